//! Checkpoints: an optimizer's state and hyper-parameters as safetensors.

mod file;
mod format;
mod restore;
mod save;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::TensorSpec;
use crate::rules::json::from_object;
use crate::{Config, Error, Optimizer, Result, Rule};
use file::Source;
use format::{Listing, MANIFEST_KEY, Manifest, TENSORS_KEY};

/// What errors call a checkpoint that has no path.
const IN_MEMORY: &str = "the checkpoint";

/// What an [`Optimizer`] saved, opened and checked.
///
/// Loading makes a new optimizer, so a load that fails harms nothing. Any
/// layout, limits and adapter can take up any checkpoint.
///
/// ```
/// # use wgpu_optim::{Adam, Blocking, Checkpoint, Gpu, Optimizer};
/// # let Gpu { device, queue } = Gpu::open().block_on()?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("optimizer.safetensors");
/// let optimizer = Optimizer::builder(Adam::default()).lr(0.1).tensor("w", 8).build(&device, &queue)?;
/// optimizer.save(&path).block_on()?;
///
/// let resumed: Optimizer<Adam> = Checkpoint::open(&path)?.load([("w", 8)], &device, &queue).block_on()?;
/// assert_eq!(resumed.config().groups()[0].lr, 0.1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Checkpoint {
    sources: Vec<Source>,
    manifest: Manifest,
    /// Each tensor by name, with the index of the file that has it.
    tensors: BTreeMap<String, (usize, Listing)>,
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

    /// Takes the bytes of one file, such as those of [`Optimizer::to_bytes`].
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new(vec![Source::from_bytes(bytes)?])
    }

    fn new(sources: Vec<Source>) -> Result<Self> {
        let first =
            sources.first().ok_or_else(|| Error::Invalid("a checkpoint needs a file".into()))?;
        let manifest: Manifest = first.json(MANIFEST_KEY)?;
        let mut tensors = BTreeMap::new();
        for (index, source) in sources.iter().enumerate() {
            if source.json::<Manifest>(MANIFEST_KEY)? != manifest {
                return Err(
                    source.error("its step count or hyper-parameters differ from the first file's")
                );
            }
            for listing in source.json::<Vec<Listing>>(TENSORS_KEY)? {
                if listing.group >= manifest.groups.len() {
                    return Err(source
                        .error(format!("tensor `{}` is in a group that it lacks", listing.name)));
                }
                if let Some((_, twin)) = tensors.insert(listing.name.clone(), (index, listing)) {
                    return Err(
                        source.error(format!("tensor `{}` is in the checkpoint twice", twin.name))
                    );
                }
            }
        }
        if manifest.groups.is_empty() {
            return Err(first.error("it has no group"));
        }
        Ok(Self { sources, manifest, tensors })
    }

    /// Keeps only some tensors, such as one rank's share.
    #[must_use]
    pub fn retain(mut self, mut keep: impl FnMut(&str) -> bool) -> Self {
        self.tensors.retain(|name, _| keep(name));
        self
    }

    /// Starts the weights' moving averages again from the weights, for a caller that did not save them.
    #[must_use]
    pub fn restart_averages(mut self) -> Self {
        self.tensors.values_mut().for_each(|(_, listing)| listing.average_started = false);
        self
    }

    /// The saved optimizer's description, to amend and hand to [`restore`](Self::restore).
    /// [`AnyRule`](crate::AnyRule) reads any built-in rule.
    pub fn config<R: Rule + Serialize + DeserializeOwned>(&self) -> Result<Config<R>> {
        let groups =
            self.manifest.groups.iter().map(|group| Ok(group.with_rule(from_object(&group.rule)?)));
        let groups = groups
            .collect::<serde_json::Result<_>>()
            .map_err(|error| self.sources[0].error(error))?;
        let spec = |(_, tensor): &(_, Listing)| TensorSpec {
            name: tensor.name.clone(),
            len: tensor.len,
            group: tensor.group,
        };
        let tensors = self.tensors.values().map(spec).collect();
        Ok(Config {
            groups,
            tensors,
            options: self.manifest.options,
            execution: Default::default(),
        })
    }

    /// Makes the saved optimizer again. `tensors` are the names and lengths that the
    /// model has now, in any order; a missing, extra or resized one is an error.
    pub async fn load<R: Rule + Serialize + DeserializeOwned>(
        self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Result<Optimizer<R>> {
        self.check_tensors(tensors)?;
        let config = self.config()?;
        self.restore(config, device, queue).await
    }

    fn check_tensors(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, u64)>,
    ) -> Result<()> {
        let mut wanted = HashSet::new();
        for (name, len) in tensors {
            let name = name.as_ref();
            let (_, saved) = self
                .tensors
                .get(name)
                .ok_or_else(|| Error::tensor(name, "is not in the checkpoint"))?;
            if saved.len != len {
                return Err(Error::tensor(
                    name,
                    format!("has {len} elements, but {} in the checkpoint", saved.len),
                ));
            }
            wanted.insert(&saved.name);
        }
        match self.tensors.keys().find(|name| !wanted.contains(name)) {
            Some(extra) => Err(Error::tensor(
                extra,
                "is in the checkpoint but not in the model; `retain` leaves it out",
            )),
            None => Ok(()),
        }
    }
}
