//! The library's modules form layers, with no ring among them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// From the lowest.
const LAYERS: [&str; 8] =
    ["spec", "program", "gpu", "optimizer", "checkpoint", "verify", "trace", "bench"];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Without its comments, whose links may point anywhere.
fn code(path: &Path) -> String {
    let text = std::fs::read_to_string(path).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The names in each path that starts with `start`, after it.
fn paths<'a>(code: &'a str, start: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    let ends = |letter: char| !letter.is_alphanumeric() && !"_:".contains(letter);
    code.split(start)
        .skip(1)
        .map(move |rest| rest.split(ends).next().unwrap().split("::").collect())
}

#[test]
fn a_layer_uses_only_those_below_it_and_names_the_module_that_owns_a_name() {
    let folders = std::fs::read_dir("src").unwrap().map(|entry| entry.unwrap().file_name());
    let unlisted: BTreeSet<_> =
        folders.filter(|name| !LAYERS.iter().any(|layer| name == layer)).collect();
    assert_eq!(unlisted, ["bin".into(), "lib.rs".into()].into());
    for (level, layer) in LAYERS.iter().enumerate() {
        for file in files(&Path::new("src").join(layer)) {
            for path in paths(&code(&file), "crate::") {
                assert!(LAYERS[..=level].contains(&path[0]), "{file:?} uses crate::{path:?}");
            }
        }
    }
}

#[test]
fn the_two_lowest_layers_name_no_wgpu_type() {
    for file in LAYERS[..2].iter().flat_map(|layer| files(&Path::new("src").join(layer))) {
        assert!(!code(&file).contains("wgpu::"), "{file:?}");
    }
}

#[test]
fn no_files_import_each_other_in_a_ring() {
    let all = files(Path::new("src"));
    let imports = |file: &PathBuf| {
        let code = code(file);
        let roots = [("crate::", Path::new("src")), ("super::", file.parent().unwrap())];
        let mut used = BTreeSet::new();
        for (start, root) in roots {
            for path in paths(&code, start) {
                let module = |len| root.join(path[..len].join("/")).with_extension("rs");
                used.extend(
                    (1..=path.len()).map(module).filter(|used| all.contains(used) && used != file),
                );
            }
        }
        (file.clone(), used)
    };
    let mut left: BTreeMap<_, _> = all.iter().map(imports).collect();
    assert!(left[Path::new("src/optimizer/step.rs")].contains(Path::new("src/spec/error.rs")));
    // Peel off the files that import none of the rest, or that none of the rest import.
    while let Some(outside) = left.iter().find_map(|(file, used)| {
        let imports = used.iter().any(|used| left.contains_key(used));
        (!imports || !left.values().any(|used| used.contains(file))).then(|| file.clone())
    }) {
        left.remove(&outside);
    }
    assert!(left.is_empty(), "these form a ring: {:#?}", left.keys());
}
