//! Writing a checkpoint.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use crc32fast::Hasher;
use serde::Serialize;
use serde_json::json;

use super::arrays::Array;
use super::format::{self, CHECKSUMS_KEY, IN_MEMORY, Listing, Manifest, StoredGroup};
use super::header::MAX_HEADER_BYTES;
use crate::gpu::backend::Backend;
use crate::gpu::buffer::{Region, Usage};
use crate::gpu::handle::Gpu;
use crate::gpu::view::Param;
use crate::optimizer::access::check_values;
use crate::optimizer::bind::check_view;
use crate::optimizer::facade::Optimizer;
use crate::program::records::{Counter, Status};
use crate::program::span::Role;
use crate::spec::error::{Error, Result};
use crate::spec::reference::decision::Progress;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::{Moment, Scope};

/// A checkpoint that is about to be written; see [`Optimizer::snapshot`].
#[derive(Debug)]
#[must_use]
pub struct Snapshot<'a, R, D: Backend = Gpu> {
    optimizer: &'a Optimizer<R, D>,
    params: Option<&'a [Param<D::Buffer>]>,
    metadata: BTreeMap<String, String>,
}

/// One array, and where its bytes come from: the host, or else the GPU.
struct Entry<'a, B> {
    array: Array,
    /// Arrays of one slot lie side by side on the GPU, and so in the file.
    slot: usize,
    on_host: Vec<u8>,
    on_gpu: Vec<Region<'a, B>>,
    /// For a moment in f32, whose values are checked: its tensor and itself.
    moment: Option<(&'a str, &'a Moment)>,
    checksum: Hasher,
}

impl<'a, B> Entry<'a, B> {
    fn new(array: Array, slot: usize) -> Self {
        Self { array, slot, on_host: vec![], on_gpu: vec![], moment: None, checksum: Hasher::new() }
    }

    /// Takes in the next bytes, which start at element `first`.
    fn digest(&mut self, first: u64, bytes: &[u8]) -> Result<()> {
        self.checksum.update(bytes);
        let values = bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        // State that cannot load must not replace a file that can.
        self.moment.map_or(Ok(()), |(tensor, moment)| check_values(tensor, moment, first, values))
    }
}

/// A `Vec` that gives an error, and does not abort, when memory runs out.
struct Growing(Vec<u8>);

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl<R: Rule + Serialize, D: Backend> Optimizer<R, D> {
    /// Starts a checkpoint of the state and hyper-parameters, to which the weights and your own
    /// metadata can be added. [`Checkpoint`](crate::Checkpoint) loads it, and has an example.
    pub fn snapshot(&self) -> Snapshot<'_, R, D> {
        Snapshot { optimizer: self, params: None, metadata: BTreeMap::new() }
    }

    /// Saves the state and hyper-parameters alone: short for `snapshot().save(path)`.
    #[cfg(not(target_family = "wasm"))]
    pub async fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.snapshot().save(path).await
    }

    /// Short for `snapshot().to_bytes()`.
    pub async fn to_bytes(&self) -> Result<Vec<u8>> {
        self.snapshot().to_bytes().await
    }
}

impl<'a, R: Rule + Serialize, D: Backend> Snapshot<'a, R, D> {
    /// Also saves every tensor's weights, and its moving average if it has one.
    /// Their buffers need `COPY_SRC`.
    pub fn weights(self, params: &'a [Param<D::Buffer>]) -> Self {
        Self { params: Some(params), ..self }
    }

    /// Also saves a value of your own, such as the epoch or the position in the data.
    pub fn metadata(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.metadata.insert(key.into(), value.to_string());
        self
    }

    /// Writes the file, as of all work submitted so far.
    ///
    /// It is replaced in one move when it is whole, so a save that fails or is killed
    /// leaves the old one. The data passes through the host a few MiB at a time.
    #[cfg(not(target_family = "wasm"))]
    pub async fn save(self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let failed = |error: std::io::Error| Error::file(path, error);
        let replacement = super::replace::Replacement::start(path).map_err(failed)?;
        let mut file = std::io::BufWriter::new(&replacement.file);
        self.write(&mut file, path).await?;
        file.into_inner().map_err(|error| failed(error.into()))?;
        replacement.commit().map_err(failed)
    }

    /// The bytes of that file, for a browser or a store of your own.
    /// [`Checkpoint::from_bytes`](crate::Checkpoint::from_bytes) reads them.
    pub async fn to_bytes(self) -> Result<Vec<u8>> {
        let mut bytes = Growing(Vec::new());
        self.write(&mut bytes, IN_MEMORY.as_ref()).await?;
        Ok(bytes.0)
    }

    /// `path` names the file in errors.
    async fn write(&self, file: &mut impl Write, path: &Path) -> Result<()> {
        let (optimizer, failed) =
            (self.optimizer, |error: std::io::Error| Error::file(path, error));
        optimizer.validate_hyperparameters()?;
        if optimizer.open_step.decided {
            optimizer.require_no_open_step("save")?;
        }
        let status = optimizer.read_status().await?;
        let counters =
            optimizer.read_counters(&Vec::from_iter(0..optimizer.config.tensors.len())).await?;
        let mut entries = self.state_entries(&counters);
        entries.extend(self.weight_entries(&counters)?);
        // What the host has comes first. Wider types come before narrower ones, which keeps each aligned.
        entries.sort_by_key(|entry| {
            (Reverse(entry.array.dtype.bitsize()), entry.on_host.is_empty(), entry.slot)
        });

        let texts = self.texts(&status, &counters).map_err(|error| Error::file(path, error))?;
        file.write_all(&header(&texts, &entries).map_err(|problem| Error::file(path, problem))?)
            .map_err(failed)?;
        let (mut owners, mut regions) = (Vec::new(), Vec::new());
        for (index, entry) in entries.iter_mut().enumerate() {
            let on_host = std::mem::take(&mut entry.on_host);
            entry.digest(0, &on_host)?;
            file.write_all(&on_host).map_err(failed)?;
            regions.append(&mut entry.on_gpu);
            owners.resize(regions.len(), index);
        }
        let mut written = vec![0; entries.len()];
        let sink = |region: usize, bytes: &[u8]| {
            let index = owners[region];
            entries[index].digest(written[index] / 4, bytes)?;
            written[index] += bytes.len() as u64;
            file.write_all(bytes).map_err(failed)
        };
        optimizer.backend.download(&regions, sink).await?;

        entries.sort_by(|a, b| a.array.key.cmp(&b.array.key));
        let arrays = entries.into_iter().map(|entry| entry.checksum.finalize());
        let checksums: Vec<_> =
            [crc32fast::hash(texts.concat().as_bytes())].into_iter().chain(arrays).collect();
        file.write_all(bytemuck::cast_slice(&checksums)).map_err(failed)
    }

    fn state_entries(&self, counters: &[Counter]) -> Vec<Entry<'a, D::Buffer>> {
        let (optimizer, mut entries) = (self.optimizer, Vec::new());
        for (tensor, (spec, counter)) in optimizer.config.tensors.iter().zip(counters).enumerate() {
            let (name, rule) = (spec.name.as_str(), optimizer.rule_of(tensor));
            let (signature, on_host) =
                (&rule.signature, i64::from(counter.step).to_le_bytes().into());
            entries.push(Entry { on_host, ..Entry::new(Array::step(name), 0) });
            for (index, plane) in rule.codec.planes.iter().enumerate() {
                let moment =
                    signature.per(Scope::Element).nth(index).filter(|_| plane.code.is_none());
                entries.push(Entry {
                    on_gpu: optimizer.plane_regions(tensor, index, 0..spec.len()),
                    moment: moment.map(|moment| (name, moment)),
                    ..Entry::new(Array::plane(name, signature, (index, plane), spec.len()), index)
                });
            }
            for (moment, (scope, index)) in signature.moments.iter().zip(signature.places()) {
                let array = || Array::floats(name, moment.name, signature.len(scope, &spec.shape));
                let entry = || Entry {
                    moment: Some((name, moment)),
                    ..Entry::new(array(), usize::MAX - 2)
                };
                entries.push(match scope {
                    Scope::Element => continue,
                    Scope::Tensor => {
                        Entry { on_host: counter.state[index].to_le_bytes().into(), ..entry() }
                    }
                    _ => Entry {
                        on_gpu: optimizer.line_region(tensor, scope).into_iter().collect(),
                        ..entry()
                    },
                });
            }
        }
        entries
    }

    fn weight_entries(&self, counters: &[Counter]) -> Result<Vec<Entry<'a, D::Buffer>>> {
        let (Some(params), optimizer) = (self.params, self.optimizer) else { return Ok(vec![]) };
        let mut by_tensor = vec![None; counters.len()];
        for param in params {
            if by_tensor[optimizer.names.index(param.name())?].replace(param).is_some() {
                return Err(Error::tensor(param.name(), "has two sets of weights to save"));
            }
        }
        let mut entries = Vec::new();
        for ((spec, counter), param) in optimizer.config.tensors.iter().zip(counters).zip(by_tensor)
        {
            let roles = [(Role::Weights, true), (Role::Average, counter.average_started != 0)];
            for (slot, (role, _)) in
                roles.into_iter().enumerate().filter(|(_, (_, needed))| *needed)
            {
                let missing =
                    || format!("its {} view is missing from the weights to save", role.name());
                let view = param.and_then(|param| param.view(role)).ok_or_else(missing);
                let view = view.and_then(|view| {
                    check_view(role, view, spec.len(), Usage::CopySrc).map(|()| view)
                });
                let view = view.map_err(|problem| Error::tensor(&spec.name, problem))?;
                let array = Array::view(&spec.name, role, view.dtype, &spec.shape);
                entries.push(Entry {
                    on_gpu: vec![view.region()],
                    ..Entry::new(array, usize::MAX - 1 + slot)
                });
            }
        }
        optimizer.backend.check_ownership(entries.iter().map(|entry| entry.on_gpu[0].buffer))?;
        Ok(entries)
    }

    /// The manifest, the tensors and the caller's metadata, as JSON.
    fn texts(&self, status: &Status, counters: &[Counter]) -> serde_json::Result<[String; 3]> {
        let config = &self.optimizer.config;
        let Progress { loss_scale, clean_steps, skips, consecutive_skips, steps } =
            status.progress();
        let (groups, options) = (
            config.groups.iter().map(StoredGroup::new).collect::<Result<_, _>>()?,
            config.options.into(),
        );
        let manifest =
            Manifest { groups, options, loss_scale, clean_steps, skips, consecutive_skips, steps };
        let listings = config.tensors.iter().zip(counters).map(|(spec, counter)| Listing {
            name: spec.name.clone(),
            len: spec.len(),
            shape: Some(spec.shape.dims().into()),
            group: spec.group,
            average_started: counter.average_started != 0,
            column_lr: spec.column_lr.clone(),
            evaluation_mix: Some(counter.evaluation_mix).filter(|&mix| mix != 0.0),
        });
        let listings = serde_json::to_string(&listings.collect::<Vec<_>>())?;
        Ok([serde_json::to_string(&manifest)?, listings, serde_json::to_string(&self.metadata)?])
    }
}

/// The file up to its data. It is written here so that the same checkpoint always has the same bytes.
fn header<B>(
    [manifest, tensors, user]: &[String; 3],
    entries: &[Entry<'_, B>],
) -> Result<Vec<u8>, &'static str> {
    let metadata = json!({
        format::VERSION_KEY: format::VERSION.to_string(),
        format::MANIFEST_KEY: manifest,
        format::TENSORS_KEY: tensors,
        format::USER_KEY: user,
    });
    let shape = vec![1 + entries.len() as u64, 4];
    let checksums = Array { key: CHECKSUMS_KEY.into(), dtype: safetensors::Dtype::U8, shape };
    let (mut header, mut start) = (format!(r#"{{"__metadata__":{metadata}"#), 0);
    for array @ Array { key, dtype, shape } in
        entries.iter().map(|entry| &entry.array).chain([&checksums])
    {
        let (key, end) = (json!(key), start + array.bytes());
        header += &format!(
            r#",{key}:{{"dtype":"{dtype}","shape":{shape:?},"data_offsets":[{start},{end}]}}"#
        );
        start = end;
    }
    let mut header = (header + "}").into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MAX_HEADER_BYTES {
        return Err("too many tensors for one safetensors header of 100 MB");
    }
    Ok([&(header.len() as u64).to_le_bytes()[..], &header].concat())
}

#[cfg(test)]
mod tests {
    use pollster::FutureExt;

    use crate::gpu::handle::Gpu;
    use crate::gpu::receipt::LOSES_COPIES;
    use crate::spec::config::Config;
    use crate::spec::rules::adam::Adam;

    #[test]
    fn a_lost_transfer_does_not_replace_a_good_file() {
        let gpu = Gpu::open().block_on().unwrap();
        let optimizer = Config::new(Adam::default()).tensor("w", 5).build_on(&gpu).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "an earlier save").unwrap();
        LOSES_COPIES.set(true);
        let error = optimizer.save(&file).block_on().unwrap_err();
        assert!(error.to_string().contains("did not do it"), "{error}");
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "an earlier save");
    }
}
