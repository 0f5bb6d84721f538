//! Moving a checkpoint's state onto a device.

use super::Checkpoint;
use super::format::Array;
use crate::domain::Domain;
use crate::gpu::Uploader;
use crate::rules::Form;
use crate::state::{Codec, Progress, Status};
use crate::{Config, Gpu, Optimizer, Result, Rule};

/// Elements of a tensor that are in host memory at a time.
const CHUNK: u64 = 1 << 18;

/// Where one tensor's planes start in its file.
struct Found {
    source: usize,
    planes: Vec<u64>,
}

impl Checkpoint {
    /// Builds `config` and gives it the saved state. It must have the saved rule and
    /// tensors; the rest may differ, the [state's format](Config::state) included.
    pub async fn restore<R: Rule>(
        mut self,
        config: Config<R>,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Result<Optimizer<R>> {
        self.check_tensors(config.lens())?;
        let (form, _) = config.validate()?;
        let saved_rule =
            self.manifest.groups[0].rule.get("rule").unwrap_or(&serde_json::Value::Null);
        if saved_rule != form.name {
            return Err(
                self.sources[0].error(format!("the rule is {saved_rule}, not \"{}\"", form.name))
            );
        }
        // The files must hold all that they list before anything is allocated for it.
        let codec = Codec::new(&form, self.manifest.options.state);
        let found = config.lens().map(|(name, _)| self.find(name, &form, &codec));
        let (found, progress): (Vec<_>, Vec<_>) = found.collect::<Result<_>>()?;
        let status = self.status(&config)?;

        let gpu = Gpu::new(device, queue);
        let optimizer = Optimizer::resume(config, gpu.clone(), status, &progress)?;
        let (state, widths) = (&optimizer.state, codec.widths());
        let mut uploader = Uploader::new(&gpu, state.bytes())?;
        for (tensor, (found, (_, len))) in found.iter().zip(optimizer.config.lens()).enumerate() {
            for start in (0..len).step_by(CHUNK as usize) {
                let end = len.min(start + CHUNK);
                let planes = found.planes.iter().zip(&widths).map(|(origin, &width)| {
                    let [from, to] =
                        [start, end].map(|element| origin + codec.plane_bytes(width, element));
                    self.sources[found.source].read(from..to)
                });
                let mut planes = planes.collect::<Result<Vec<_>>>()?;
                if codec != state.codec {
                    planes = state.codec.encode(&codec.decode(&planes, (end - start) as usize));
                }
                state.write(&mut uploader, tensor, start..end, &planes).await?;
            }
        }
        uploader.flush().await?;
        Ok(optimizer)
    }

    fn find(&mut self, name: &str, form: &Form, codec: &Codec) -> Result<(Found, Progress)> {
        let (source, listing) = &self.tensors[name];
        let file = &mut self.sources[*source];
        let planes = (0..codec.widths().len())
            .map(|plane| file.find(&Array::plane(form, codec, plane, listing)));
        let found = Found { source: *source, planes: planes.collect::<Result<_>>()? };
        let at = file.find(&Array::step(name))?;
        let step: i64 = bytemuck::pod_read_unaligned(&file.read(at..at + 8)?);
        let step = u32::try_from(step).map_err(|_| {
            file.error(format!("`{name}.step` is {step}, but must be from 0 to {}", u32::MAX))
        })?;
        Ok((found, Progress { step, average_started: listing.average_started.into() }))
    }

    /// A loss scale that the caller has changed starts afresh.
    fn status<R>(&self, config: &Config<R>) -> Result<Status> {
        let (saved, scale) = (&self.manifest, config.options.loss_scale);
        if scale != saved.options.loss_scale {
            return Ok(Status::new(scale.initial() as f32, 0, saved.skips, saved.steps));
        }
        Domain::Positive
            .check("loss_scale", saved.loss_scale)
            .map_err(|error| self.sources[0].error(error))?;
        Ok(Status::new(saved.loss_scale as f32, saved.clean_steps, saved.skips, saved.steps))
    }
}
