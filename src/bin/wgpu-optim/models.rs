//! The tensor lists of real models.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

/// The lengths of a built-in model's parameters, or of the float tensors in a model's files.
pub fn lens(model: &str) -> Result<Vec<u64>> {
    match model.to_lowercase().replace('-', "").as_str() {
        "gpt2" => Ok(gpt2()),
        "resnet50" => Ok(resnet50()),
        "tinyllama" => Ok(tinyllama()),
        _ => from_files(model.as_ref()).with_context(|| {
            format!(
                "`{model}` is not gpt2, resnet50, tinyllama, a safetensors file, \
                 or a Hugging Face model's folder or index.json"
            )
        }),
    }
}

fn from_files(path: &Path) -> Result<Vec<u64>> {
    let mut lens = Vec::new();
    for shard in shards(path)? {
        lens.extend(from_header(&shard).with_context(|| shard.display().to_string())?);
    }
    ensure!(!lens.is_empty(), "it has no parameters");
    Ok(lens)
}

/// The safetensors files that hold each of a model's tensors once.
fn shards(path: &Path) -> Result<BTreeSet<PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Index {
        /// The file of each tensor.
        weight_map: BTreeMap<String, String>,
    }

    if path.is_dir() {
        let files =
            path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()?;
        // A folder may hold the same weights again under other names, so the usual ones go first.
        let usual =
            ["model.safetensors.index.json", "model.safetensors"].map(|name| path.join(name));
        let ends = |file: &PathBuf, ending| file.to_string_lossy().ends_with(ending);
        let indexes = files.iter().filter(|file| ends(file, ".safetensors.index.json"));
        if let Some(main) = usual.iter().chain(indexes).find(|file| file.is_file()) {
            return shards(main);
        }
        let found: BTreeSet<_> =
            files.into_iter().filter(|file| ends(file, ".safetensors")).collect();
        ensure!(!found.is_empty(), "the folder has no safetensors file");
        Ok(found)
    } else if path.extension().is_some_and(|extension| extension == "json") {
        let index: Index = serde_json::from_reader(BufReader::new(File::open(path)?))?;
        Ok(index.weight_map.values().map(|file| path.with_file_name(file)).collect())
    } else {
        Ok([path.to_owned()].into())
    }
}

/// Only the header is read, so the rest of the file need not be there.
fn from_header(path: &Path) -> Result<Vec<u64>> {
    let mut file = BufReader::new(File::open(path)?);
    let mut prefix = [0; 8];
    file.read_exact(&mut prefix)?;
    let header: Metadata = serde_json::from_reader(file.take(u64::from_le_bytes(prefix)))?;
    let infos = header.offset_keys().into_iter().filter_map(|key| header.info(&key));
    let counted = |dtype: Dtype| dtype.to_string().contains('F');
    let lens = infos
        .filter(|info| counted(info.dtype))
        .map(|info| info.shape.iter().product::<usize>() as u64);
    Ok(lens.filter(|&len| len > 0).collect())
}

/// GPT-2 124M, with its output layer tied to the embedding.
fn gpt2() -> Vec<u64> {
    let d = 768;
    let linear = |inputs: u64, outputs: u64| [inputs * outputs, outputs];
    let layer =
        [[d, d], linear(d, 3 * d), linear(d, d), [d, d], linear(d, 4 * d), linear(4 * d, d)]
            .concat();
    [vec![50_257 * d, 1024 * d], layer.repeat(12), vec![d, d]].concat()
}

fn resnet50() -> Vec<u64> {
    let conv =
        |inputs: u64, outputs: u64, side: u64| [inputs * outputs * side * side, outputs, outputs];
    let mut lens = conv(3, 64, 7).to_vec();
    let mut inputs = 64;
    for (width, blocks) in [(64, 3), (128, 4), (256, 6), (512, 3)] {
        for block in 0..blocks {
            lens.extend(
                [conv(inputs, width, 1), conv(width, width, 3), conv(width, 4 * width, 1)].concat(),
            );
            if block == 0 {
                lens.extend(conv(inputs, 4 * width, 1));
            }
            inputs = 4 * width;
        }
    }
    lens.extend([inputs * 1000, 1000]);
    lens
}

/// TinyLlama 1.1B.
fn tinyllama() -> Vec<u64> {
    let (d, keys, hidden, words) = (2048, 256, 5632, 32_000);
    let layer = [d * d, d * keys, d * keys, d * d, d * hidden, d * hidden, hidden * d, d, d];
    [vec![words * d], layer.repeat(22), vec![d, words * d]].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_models_have_their_published_sizes() {
        let models = [
            ("gpt2", 148, 124_439_808),
            ("ResNet-50", 161, 25_557_032),
            ("tinyllama", 201, 1_100_048_384),
        ];
        for (model, tensors, params) in models {
            let lens = super::lens(model).unwrap();
            assert_eq!((lens.len(), lens.iter().sum::<u64>()), (tensors, params));
        }
    }
}
