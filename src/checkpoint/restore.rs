//! Moving a checkpoint's state onto a device.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::arrays::Array;
use super::open::{Checkpoint, SavedTensor};
use super::source::{Reader, Source};
use crate::gpu::backend::{Backend, Upload};
use crate::gpu::buffer::Region;
use crate::gpu::handle::Gpu;
use crate::optimizer::access::check_values;
use crate::optimizer::facade::Optimizer;
use crate::program::plan::cut::pieces;
use crate::program::records::Counter;
use crate::program::span::StateKind;
use crate::program::state::codec::{Codec, Plane};
use crate::spec::config::{Config, TensorSpec};
use crate::spec::domain::Domain;
use crate::spec::error::{Error, Result};
use crate::spec::options::{LossScale, Options};
use crate::spec::reference::decision::Progress;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::{Moment, Scope, Signature};
use crate::spec::shape::Shape;

/// Elements of a tensor that are in host memory at a time.
const CHUNK: u64 = 1 << 18;

/// One tensor's arrays, found in its file.
struct Found {
    saved: usize,
    /// How its planes were saved.
    codec: Codec,
    planes: Vec<Reader>,
    /// Its moments for each row, column or tensor.
    shared: Vec<(Moment, Reader)>,
    step: u32,
}

impl Checkpoint {
    /// Makes the saved optimizer again. `tensors` are the names and the lengths or shapes that the
    /// model has now, in its own order; a missing, extra or resized one is an error.
    pub async fn load<R: Rule + Serialize + DeserializeOwned>(
        self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Shape>)>,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Result<Optimizer<R>> {
        let config = self.config_for(tensors)?;
        self.restore(config, device, queue).await
    }

    /// The saved [`config`](Self::config) with the model's tensors, as [`load`](Self::load) uses it.
    pub fn config_for<R: Rule + Serialize + DeserializeOwned>(
        &self,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Shape>)>,
    ) -> Result<Config<R>> {
        let wanted =
            tensors.into_iter().map(|(name, shape)| TensorSpec::new(name.as_ref(), shape, 0));
        let mut wanted: Vec<_> = wanted.collect();
        let found =
            self.match_tensors(wanted.iter().map(|spec| (spec.name.as_str(), &spec.shape)))?;
        let mut config = self.config()?;
        for (spec, saved) in wanted.iter_mut().zip(found) {
            match saved.map(|index| config.tensors[index].clone()) {
                Some(saved) if spec.shape.rank() > 1 => {
                    *spec = TensorSpec { shape: spec.shape.clone(), ..saved }
                }
                Some(saved) => *spec = saved,
                None if config.groups.len() == 1 => {}
                None => {
                    let problem = "is new, and there are several groups: load without it, and call `add_tensor`";
                    return Err(Error::tensor(&spec.name, problem));
                }
            }
        }
        config.tensors = wanted;
        Ok(config)
    }

    /// Builds `config` and gives it the saved state. Each tensor must have its saved rule and
    /// length; the rest may differ, the [state's format](Config::state) included.
    pub async fn restore<R: Rule>(
        self,
        config: Config<R>,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Result<Optimizer<R>> {
        self.restore_on(config, &Gpu::new(device, queue)).await
    }

    /// The same on any [`Backend`].
    pub async fn restore_on<R: Rule, D: Backend>(
        mut self,
        config: Config<R>,
        backend: &D,
    ) -> Result<Optimizer<R, D>> {
        config.validate()?;
        // The files must hold all that they list before anything is allocated for it.
        let mut found = Vec::new();
        for (tensor, saved) in self.match_tensors(config.shapes())?.into_iter().enumerate() {
            if let Some(saved) = saved {
                found.push((tensor, self.find(saved, &config, &config.tensors[tensor])?));
            }
        }
        let progress = self.progress(config.options.loss_scale)?;
        let mut optimizer = Optimizer::resume(config, backend, progress)?;
        let mut upload = backend
            .upload(optimizer.state_bytes() + (found.len() * size_of::<Counter>()) as u64)?;
        let mut counters = Vec::with_capacity(found.len());
        for (tensor, found) in &mut found {
            let SavedTensor { source, listing, .. } = &self.tensors[found.saved];
            let source = &mut self.sources[*source];
            upload_elements(&optimizer, &mut upload, *tensor, source, found).await?;
            counters.push(Counter {
                step: found.step,
                average_started: listing.average_started.into(),
                remaps: 0,
                evaluation_mix: listing.evaluation_mix.unwrap_or(0.0),
                state: upload_shared(&optimizer, &mut upload, *tensor, source, found).await?,
            });
        }
        for ((tensor, _), counter) in found.iter().zip(&counters) {
            optimizer.write_counter(&mut upload, *tensor, 0, bytemuck::bytes_of(counter)).await?;
            if counter.evaluation_mix != 0.0 {
                optimizer.in_eval_mode.insert(optimizer.config.tensors[*tensor].name.clone());
            }
        }
        upload.flush().await?;
        Ok(optimizer)
    }

    fn find<R: Rule>(
        &mut self,
        saved: usize,
        config: &Config<R>,
        spec: &TensorSpec,
    ) -> Result<Found> {
        let SavedTensor { source, listing, .. } = &self.tensors[saved];
        let (source, name) = (&mut self.sources[*source], &listing.name);
        let (saved_rule, rule) = (
            self.manifest.groups[listing.group].rule.get("rule"),
            config.groups[spec.group].rule.name(),
        );
        let saved_rule = saved_rule.unwrap_or(&serde_json::Value::Null);
        if saved_rule != rule {
            return Err(
                source.error(format!("the rule of `{name}` is {saved_rule}, not \"{rule}\""))
            );
        }
        let signature = config.signature(spec);
        let codec = Codec::new(&signature, Options::from(self.manifest.options).state);
        let planes = codec.planes.iter().map(|plane| stored_plane(source, plane)).enumerate();
        let planes = planes.map(|(index, plane)| {
            source.find(&Array::plane(name, &signature, (index, &plane), spec.len()))
        });
        let planes = planes.collect::<Result<_>>()?;
        let shared = signature.moments.iter().filter(|moment| moment.scope != Scope::Element).map(
            |&moment| {
                Ok((
                    moment,
                    source.find(&Array::floats(
                        name,
                        moment.name,
                        signature.len(moment.scope, &spec.shape),
                    ))?,
                ))
            },
        );
        let shared = shared.collect::<Result<_>>()?;
        let step: i64 = bytemuck::pod_read_unaligned(&source.read_whole(&Array::step(name))?);
        let step = u32::try_from(step).map_err(|_| {
            source.error(format!("`{name}.step` is {step}, but must be from 0 to {}", u32::MAX))
        })?;
        Ok(Found { saved, codec, planes, shared, step })
    }

    /// A dynamic scale goes on from what it has learned, unless the caller has changed where it starts.
    fn progress(&self, scale: LossScale) -> Result<Progress> {
        let saved = &self.manifest;
        let (skips, consecutive_skips, steps) = (saved.skips, saved.consecutive_skips, saved.steps);
        let fresh = Progress {
            loss_scale: scale.initial(),
            clean_steps: 0,
            skips,
            consecutive_skips,
            steps,
        };
        match (scale.dynamic(), Options::from(saved.options).loss_scale.dynamic()) {
            (Some(now), Some(before)) if now.initial == before.initial => {
                let valid = Domain::Positive.check("loss_scale", saved.loss_scale);
                valid.map_err(|error| self.sources[0].error(error))?;
                let loss_scale = saved.loss_scale.max(now.min_scale);
                Ok(Progress { loss_scale, clean_steps: saved.clean_steps, ..fresh })
            }
            _ => Ok(fresh),
        }
    }
}

/// A plane as a file has it. Version 1 pads a single scale to a whole word.
fn stored_plane(source: &Source, plane: &Plane) -> Plane {
    let padded = source.version == 1 && plane.kind == StateKind::Scales;
    Plane { width: if padded { plane.width.max(4) } else { plane.width }, ..*plane }
}

async fn upload_elements<R: Rule, D: Backend>(
    optimizer: &Optimizer<R, D>,
    upload: &mut impl Upload<D::Buffer>,
    tensor: usize,
    source: &mut Source,
    Found { codec, planes: readers, .. }: &mut Found,
) -> Result<()> {
    let (spec, rule) = (&optimizer.config.tensors[tensor], optimizer.rule_of(tensor));
    for elements in pieces(0..spec.len(), CHUNK) {
        let len = elements.end - elements.start;
        let mut planes = Vec::new();
        for (plane, reader) in codec.planes.iter().zip(&mut *readers) {
            let stored = stored_plane(source, plane);
            let bytes = source.read(reader, stored.bytes(len))?;
            let unpadded =
                |bytes: Vec<u8>| bytes.chunks(4).flat_map(|word| [word[0], word[1]]).collect();
            planes.push(if stored == *plane { bytes } else { unpadded(bytes) });
        }
        let moments = codec.decode(&planes, len as usize);
        check_moments(&spec.name, &rule.signature, elements.start, &moments)
            .map_err(|error| source.error(error))?;
        if *codec != rule.codec {
            planes = rule.codec.encode(&moments);
        }
        optimizer.write_elements(upload, tensor, elements, &planes).await?;
    }
    Ok(())
}

fn check_moments(
    name: &str,
    signature: &Signature,
    first: u64,
    moments: &[Vec<f32>],
) -> Result<()> {
    let mut moments = signature.per(Scope::Element).zip(moments);
    moments
        .try_for_each(|(moment, values)| check_values(name, moment, first, values.iter().copied()))
}

/// Uploads the moments for each row and column, and returns those for the whole tensor.
async fn upload_shared<R: Rule, D: Backend>(
    optimizer: &Optimizer<R, D>,
    upload: &mut impl Upload<D::Buffer>,
    tensor: usize,
    source: &mut Source,
    found: &mut Found,
) -> Result<[f32; 4]> {
    let mut scalars = Vec::new();
    for (moment, reader) in &mut found.shared {
        let bytes = source.read(reader, u64::MAX)?;
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(&bytes);
        let checked =
            check_values(&optimizer.config.tensors[tensor].name, moment, 0, values.iter().copied());
        checked.map_err(|error| source.error(error))?;
        if moment.scope == Scope::Tensor {
            scalars.extend(values);
        } else if let Some(Region { buffer, bytes: place }) =
            optimizer.line_region(tensor, moment.scope)
        {
            upload.write(buffer, place.start, &bytes).await?;
        }
    }
    Ok(std::array::from_fn(|index| scalars.get(index).copied().unwrap_or(0.0)))
}
