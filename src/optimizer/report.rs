//! Reading what steps did, with or without waiting.

use std::sync::Arc;

use super::bindings::Bindings;
use super::facade::Optimizer;
use super::state::Tag;
use crate::gpu::backend::Backend;
use crate::gpu::buffer::Region;
use crate::gpu::handle::Gpu;
use crate::gpu::transfer::read_bytes;
use crate::program::plan::builder::Job;
use crate::program::records::Status;
use crate::spec::error::{Error, Result};
use crate::spec::reference::decision::Progress;
use crate::spec::report::{Report, SkipReason};
use crate::spec::rule::interface::Rule;

/// A report on its way from the GPU; see [`Optimizer::record_report`].
#[derive(Debug)]
#[must_use]
pub struct PendingReport<D: Backend = Gpu> {
    backend: D,
    download: D::Download,
    checked: bool,
    /// The tensor of each norm after the status, and whether it has a gradient.
    tensors: Vec<(Arc<Tag>, bool)>,
}

/// A step's report, with the gradient norms that were asked for.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct StepLog {
    /// The report.
    pub report: Report,
    /// Each tensor's name, and the norm of its unscaled gradient before clipping. It is 0 for a frozen one.
    pub tensor_norms: Vec<(String, f64)>,
}

impl Status {
    pub(crate) fn progress(&self) -> Progress {
        let Self { clean_steps, skips, consecutive_skips, steps, .. } = *self;
        Progress {
            loss_scale: self.loss_scale.into(),
            clean_steps,
            skips,
            consecutive_skips,
            steps,
        }
    }

    fn report(&self, checked: bool) -> Result<Report> {
        if self.misordered != 0 {
            let problem = "a step left some tensors out, because it ran before an encoder that \
                           was recorded earlier (with `record_apply`, `record_remap` or \
                           `record_train_mode`) had been submitted";
            return Err(Error::Invalid(problem.into()));
        }
        Ok(Report {
            norm: checked.then_some(f32::from_bits(self.norm).into()),
            clip_factor: self.clip_factor.into(),
            skipped: self.skipped != 0,
            skip_reason: SkipReason::ALL
                .into_iter()
                .find(|&reason| reason as u32 == self.skip_reason),
            skips: self.skips,
            consecutive_skips: self.consecutive_skips,
            steps: self.steps,
            loss_scale: self.loss_scale.into(),
        })
    }
}

fn parse(bytes: &[u8], checked: bool, tensors: &[(Arc<Tag>, bool)]) -> Result<StepLog> {
    let (status, norms) = bytes.split_at(size_of::<Status>());
    let norms = norms.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes).into());
    let with_grad = tensors.iter().zip(norms).filter(|((_, has_grad), _)| *has_grad);
    Ok(StepLog {
        report: bytemuck::pod_read_unaligned::<Status>(status).report(checked)?,
        tensor_norms: with_grad.map(|((tag, _), norm)| (tag.name.clone(), norm)).collect(),
    })
}

impl<D: Backend> PendingReport<D> {
    /// The report, if the GPU has got that far. This never waits.
    pub fn try_read(&mut self) -> Result<Option<StepLog>> {
        let bytes = self.backend.poll_download(&mut self.download)?;
        bytes.map(|bytes| parse(&bytes, self.checked, &self.tensors)).transpose()
    }

    /// The report, waiting for the GPU if it has not arrived yet.
    pub async fn read(self) -> Result<StepLog> {
        parse(&self.backend.finish_download(self.download).await?, self.checked, &self.tensors)
    }
}

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Reads what the latest submitted step did. This waits for the GPU.
    pub async fn report(&self) -> Result<Report> {
        self.read_status().await?.report(self.config.options.check)
    }

    pub(crate) async fn read_status(&self) -> Result<Status> {
        Ok(bytemuck::pod_read_unaligned(
            &read_bytes(&self.backend, &[Region::whole(&self.status)]).await?,
        ))
    }

    /// Records a copy of the report of the latest recorded step, to read some steps later while
    /// training goes on. For each of that step's `Bindings` in `norms_of`, it also has each tensor's gradient norm.
    ///
    /// ```
    /// # use std::collections::VecDeque;
    /// # use wgpu_optim::{Adam, Blocking, Dtype, Gpu, Optimizer};
    /// # let gpu = Gpu::open().block_on()?;
    /// # let mut optimizer = Optimizer::builder(Adam::default()).tensor("w", 4).build(&gpu.device, &gpu.queue)?;
    /// # let bindings = optimizer.bind([("w", gpu.alloc(Dtype::F32, 4)?, gpu.alloc(Dtype::F32, 4)?)])?;
    /// let mut pending = VecDeque::new();
    /// for _ in 0..10 {
    ///     let mut encoder = gpu.device.create_command_encoder(&Default::default());
    ///     optimizer.record(&mut encoder, &bindings)?;
    ///     pending.push_back(optimizer.record_report(&mut encoder, &[&bindings])?);
    ///     gpu.queue.submit([encoder.finish()]);
    ///     while let Some(oldest) = pending.front_mut() && let Some(log) = oldest.try_read()? {
    ///         println!("step {}: {:?}", log.report.steps, log.tensor_norms);
    ///         pending.pop_front();
    ///     }
    /// }
    /// # Ok::<(), wgpu_optim::Error>(())
    /// ```
    pub fn record_report(
        &self,
        encoder: &mut D::Encoder,
        norms_of: &[&Bindings<D>],
    ) -> Result<PendingReport<D>> {
        self.require_no_open_step("report")?;
        let checked = self.config.options.check;
        if !checked && !norms_of.is_empty() {
            return Err(Error::Invalid("an unchecked step measures no norms".into()));
        }
        for Bindings(bound) in norms_of {
            bound.check_current(self.id, self.changes)?;
            if !self.latest_step.contains(&bound.id) {
                let problem =
                    "gradient norms can be reported only right after a step of those bindings";
                return Err(Error::Invalid(problem.into()));
            }
            bound.runner.make_ready(&self.backend, &self.pipelines, Job::GradientNorms)?;
        }
        let (mut regions, mut tensors) = (vec![Region::whole(&self.status)], Vec::new());
        for Bindings(bound) in norms_of {
            self.record_job(encoder, bound, Job::GradientNorms);
            let start = 4 * u64::from(bound.norms);
            regions.push(Region {
                buffer: bound.runner.table(),
                bytes: start..start + 4 * bound.tensors.len() as u64,
            });
            tensors.extend(bound.tensors.iter().cloned());
        }
        let download = self.backend.record_download(encoder, &regions)?;
        Ok(PendingReport { backend: self.backend.clone(), download, checked, tensors })
    }
}
