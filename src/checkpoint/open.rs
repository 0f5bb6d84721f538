//! An opened checkpoint: what it has, and choosing what to take from it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{Listing, MANIFEST_KEY, Manifest, TENSORS_KEY, USER_KEY};
use super::source::Source;
use crate::spec::config::{Config, TensorSpec};
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::shape::Shape;

/// What an [`Optimizer`](crate::Optimizer) saved, opened and checked.
///
/// Loading makes a new optimizer, so a load that fails harms nothing. Any
/// layout, limits and adapter can take up any checkpoint.
///
/// ```
/// # use wgpu_optim::{Adam, Blocking, Checkpoint, Dtype, Gpu, Optimizer, Param};
/// # let gpu = Gpu::open().block_on()?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("run.safetensors");
/// # let params = [Param::new("w", gpu.alloc(Dtype::F32, 8)?, gpu.alloc(Dtype::F32, 8)?)];
/// let optimizer = Optimizer::builder(Adam::default()).tensor("w", 8).build(&gpu.device, &gpu.queue)?;
/// optimizer.snapshot().weights(&params).metadata("epoch", 3).save(&path).block_on()?;
///
/// let mut checkpoint = Checkpoint::open(&path)?;
/// assert_eq!(checkpoint.metadata()["epoch"], "3");
/// checkpoint.restore_weights(&gpu, &params).block_on()?;
/// let resumed: Optimizer<Adam> = checkpoint.load([("w", 8)], &gpu.device, &gpu.queue).block_on()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) sources: Vec<Source>,
    pub(super) manifest: Manifest,
    metadata: BTreeMap<String, String>,
    /// In the order that they were saved.
    pub(super) tensors: Vec<SavedTensor>,
    pub(super) starts_missing: bool,
}

#[derive(Debug)]
pub struct SavedTensor {
    /// Its name now. The listing has the one in the file.
    pub name: String,
    /// The index of the file that has it.
    pub source: usize,
    pub listing: Listing,
}

impl Checkpoint {
    /// Opens one file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_all([path])
    }

    /// Opens files that share out the tensors of one run, at one step.
    pub fn open_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        Self::new(paths.into_iter().map(|path| Source::open(path.as_ref())).collect::<Result<_>>()?)
    }

    /// Takes the bytes of one file, such as those of [`Optimizer::to_bytes`](crate::Optimizer::to_bytes).
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new(vec![Source::from_bytes(bytes)?])
    }

    fn new(sources: Vec<Source>) -> Result<Self> {
        let first =
            sources.first().ok_or_else(|| Error::Invalid("a checkpoint needs a file".into()))?;
        let manifest: Manifest = first.json(MANIFEST_KEY)?;
        if manifest.groups.is_empty() {
            return Err(first.error("it has no group"));
        }
        let metadata = if first.version > 1 { first.json(USER_KEY)? } else { BTreeMap::new() };
        let mut tensors = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            if source.json::<Manifest>(MANIFEST_KEY)? != manifest {
                return Err(
                    source.error("its step count or hyper-parameters differ from the first file's")
                );
            }
            for listing in source.json::<Vec<Listing>>(TENSORS_KEY)? {
                let name = listing.name.clone();
                if listing.group >= manifest.groups.len() {
                    return Err(
                        source.error(format!("tensor `{name}` is in a group that it lacks"))
                    );
                }
                if listing.shape().elements() != listing.len {
                    return Err(source.error(format!("the shape and length of `{name}` disagree")));
                }
                tensors.push(SavedTensor { name, source: index, listing });
            }
        }
        Self { sources, manifest, metadata, tensors, starts_missing: false }.with_distinct_names()
    }

    fn with_distinct_names(self) -> Result<Self> {
        let mut seen = HashSet::new();
        if let Some(twin) = self.tensors.iter().find(|tensor| !seen.insert(&tensor.name)) {
            return Err(self.sources[twin.source]
                .error(format!("tensor `{}` is in the checkpoint twice", twin.name)));
        }
        Ok(self)
    }

    /// How many steps had run when it was saved, taken or skipped.
    pub fn steps(&self) -> u32 {
        self.manifest.steps
    }

    /// What was saved with [`Snapshot::metadata`](crate::Snapshot::metadata).
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// Each tensor's name and shape, in the order that they were saved.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = (&str, Shape)> {
        self.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor.listing.shape()))
    }

    /// Keeps only some tensors, such as one rank's share.
    #[must_use]
    pub fn retain(mut self, mut keep: impl FnMut(&str) -> bool) -> Self {
        self.tensors.retain(|tensor| keep(&tensor.name));
        self
    }

    /// Gives the tensors other names. No two may get the same one.
    pub fn rename(mut self, mut rename: impl FnMut(&str) -> String) -> Result<Self> {
        self.tensors.iter_mut().for_each(|tensor| tensor.name = rename(&tensor.name));
        self.with_distinct_names()
    }

    /// Lets the model have tensors that the checkpoint lacks. They get fresh state, and keep their weights.
    #[must_use]
    pub fn start_missing(self) -> Self {
        Self { starts_missing: true, ..self }
    }

    /// Starts the weights' moving averages again from the weights, for a caller that did not save them.
    #[must_use]
    pub fn restart_averages(mut self) -> Self {
        self.tensors.iter_mut().for_each(|tensor| tensor.listing.average_started = false);
        self
    }

    /// The saved optimizer's description, to amend and hand to [`restore`](Self::restore).
    /// [`AnyRule`](crate::AnyRule) reads any built-in rule.
    pub fn config<R: Rule + Serialize + DeserializeOwned>(&self) -> Result<Config<R>> {
        let groups =
            self.manifest.groups.iter().map(|group| group.group()).collect::<Result<_, _>>();
        let groups = groups.map_err(|error| self.sources[0].error(error))?;
        let spec = |SavedTensor { name, listing, .. }: &SavedTensor| TensorSpec {
            column_lr: listing.column_lr.clone(),
            ..TensorSpec::new(name, listing.shape(), listing.group)
        };
        Ok(Config::from_parts(
            groups,
            self.tensors.iter().map(spec).collect(),
            self.manifest.options.into(),
        ))
    }

    /// For each of the model's tensors, the index of the saved one, unless it may be missing.
    /// A flat shape on either side matches any of that length.
    pub(super) fn match_tensors<'a>(
        &self,
        tensors: impl Iterator<Item = (&'a str, &'a Shape)>,
    ) -> Result<Vec<Option<usize>>> {
        let indices: HashMap<_, _> =
            self.tensors.iter().map(|tensor| tensor.name.as_str()).zip(0..).collect();
        let mut unused = vec![true; self.tensors.len()];
        let mut find = |(name, shape): (&str, &Shape)| {
            let Some(&index) = indices.get(name) else {
                let problem = "is not in the checkpoint; `start_missing` gives it fresh state";
                return if self.starts_missing {
                    Ok(None)
                } else {
                    Err(Error::tensor(name, problem))
                };
            };
            let saved = self.tensors[index].listing.shape();
            let (len, saved_len) = (shape.elements(), saved.elements());
            if len != saved_len {
                return Err(Error::tensor(
                    name,
                    format!("has {len} elements, but {saved_len} in the checkpoint"),
                ));
            }
            if shape.rank() > 1 && saved.rank() > 1 && *shape != saved {
                return Err(Error::tensor(
                    name,
                    format!("has the shape {shape:?}, but {saved:?} in the checkpoint"),
                ));
            }
            unused[index] = false;
            Ok(Some(index))
        };
        let found = tensors.map(&mut find).collect::<Result<_>>()?;
        match self.tensors.iter().zip(unused).find(|(_, unused)| *unused) {
            Some((extra, _)) => Err(Error::tensor(
                &extra.name,
                "is in the checkpoint but not in the model; `retain` leaves it out",
            )),
            None => Ok(found),
        }
    }
}
