//! The optimizer.

use std::mem::offset_of;

use wgpu::CommandEncoder;

use crate::bindings::Job;
use crate::config::{Execution, Names};
use crate::domain::Domain;
use crate::kernels::{Blueprint, Kernels};
use crate::settings::Settings;
use crate::state::{BLOCK, Codec, Progress, State, Status, Tally};
use crate::{
    Bindings, Config, Dtype, Error, Gpu, Group, Param, Report, Result, Rule, Tuning, View,
};

/// A rule's state for a set of named tensors, and the kernels that step them.
///
/// The caller owns the weights and gradients. Nothing in a step waits for the
/// GPU or reads back, and a recorded step changes nothing until it is submitted.
#[derive(Debug)]
pub struct Optimizer<R> {
    pub(crate) gpu: Gpu,
    pub(crate) config: Config<R>,
    pub(crate) names: Names,
    pub(crate) kernels: Kernels,
    pub(crate) state: State,
    pub(crate) tally: Tally,
    /// As of the latest recorded step.
    settings: Settings<R>,
}

impl<R: Rule> Optimizer<R> {
    /// Starts describing an optimizer.
    pub fn builder(rule: R) -> Config<R> {
        Config::new(rule)
    }

    pub(crate) fn new(config: Config<R>, gpu: Gpu) -> Result<Self> {
        let status = Status::new(config.options.loss_scale.initial() as f32, 0, 0, 0);
        let optimizer = Self::resume(config, gpu, status, &[])?;
        optimizer.state.fill_initial(&optimizer.gpu, &optimizer.config)?;
        Ok(optimizer)
    }

    /// With moments of zero, and these counts.
    pub(crate) fn resume(
        config: Config<R>,
        gpu: Gpu,
        status: Status,
        progress: &[Progress],
    ) -> Result<Self> {
        let (form, names) = config.validate()?;
        let codec = Codec::new(&form, config.options.state);
        let Execution { limits, tuning, trusted_shaders } = config.execution.clone();
        let limits = limits.iter().fold(gpu.device.limits(), wgpu::Limits::or_worse_values_from);
        let tuning = tuning.unwrap_or_else(|| Tuning::for_device(&gpu.device));
        tuning.validate()?;
        let blueprint = Blueprint {
            knows_rule: trusted_shaders || form.is_built_in(),
            form,
            codec: codec.clone(),
            options: config.options,
            tuning: tuning.supported_by(&gpu.device),
            limits,
            trusted_shaders,
        };
        let kernels = Kernels::new(&gpu, blueprint)?;
        let tally = Tally::new(&gpu, &config, status, progress)?;
        let state = State::new(&gpu, &config, codec, kernels.blueprint.shard_bytes())?;
        let settings = Settings::new(&gpu, &kernels, &config)?;
        Ok(Self { gpu, config, names, kernels, state, tally, settings })
    }

    /// Plans a step over these views. A tensor that is left out has no gradient:
    /// it is not decayed, and its step count stays.
    ///
    /// The first time that it meets a combination of types and layout, this compiles a kernel.
    pub fn bind(&self, params: impl IntoIterator<Item = impl Into<Param>>) -> Result<Bindings> {
        Bindings::new(self, &params.into_iter().map(Into::into).collect::<Vec<_>>())
    }

    /// Records one step, with the hyper-parameters as they are now.
    /// Any number of steps can share an encoder.
    pub fn record(&mut self, encoder: &mut CommandEncoder, bindings: &Bindings) -> Result<()> {
        self.record_job(Job::Step, encoder, bindings)
    }

    /// Records one step and submits it.
    pub fn step(&mut self, bindings: &Bindings) -> Result<wgpu::SubmissionIndex> {
        self.get_ready(bindings)?;
        self.gpu.guarded("submitting a step", || {
            self.gpu
                .submit(|encoder| bindings.record(encoder, &self.settings.bind_group, Job::Step))
        })
    }

    /// Records no step, but writes each bound [copy](Param::copy) from the weights, and
    /// starts each [average](Param::average) that has not started. Use it before the
    /// first forward pass.
    pub fn record_refresh(
        &mut self,
        encoder: &mut CommandEncoder,
        bindings: &Bindings,
    ) -> Result<()> {
        self.record_job(Job::Refresh, encoder, bindings)
    }

    /// Records the first half of a step, which measures the gradients into
    /// [`squares`](Self::squares). The halves are for optimizers that each hold a
    /// [share](crate::balanced_split) of one model, and must skip and clip as one.
    pub fn record_measure(
        &mut self,
        encoder: &mut CommandEncoder,
        bindings: &Bindings,
    ) -> Result<()> {
        self.record_job(Job::Measure, encoder, bindings)
    }

    /// Four f32 that stand for the gradients' norm and whether they are finite. Between
    /// the halves of a step, replace them with their element-wise sum over all shares.
    pub fn squares(&self) -> View {
        View::new(&self.tally.status, Dtype::F32, offset_of!(Status, sums) as u64, 4)
    }

    /// Records the second half of a step, with the same bindings as the first.
    pub fn record_apply(
        &mut self,
        encoder: &mut CommandEncoder,
        bindings: &Bindings,
    ) -> Result<()> {
        self.record_job(Job::Apply, encoder, bindings)
    }

    fn record_job(
        &mut self,
        job: Job,
        encoder: &mut CommandEncoder,
        bindings: &Bindings,
    ) -> Result<()> {
        self.get_ready(bindings)?;
        bindings.record(encoder, &self.settings.bind_group, job);
        Ok(())
    }

    fn get_ready(&mut self, bindings: &Bindings) -> Result<()> {
        self.gpu.check_earlier_calls()?;
        if bindings.owner != self.tally.status {
            return Err(Error::Invalid("these bindings were made by another optimizer".into()));
        }
        if !self.settings.matches(&self.config) {
            self.settings = Settings::new(&self.gpu, &self.kernels, &self.config)?;
        }
        Ok(())
    }

    /// Sets the learning rate of every group, for steps recorded from now on.
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        Domain::NotNegative.check("lr", lr)?;
        self.config.groups.iter_mut().for_each(|group| group.lr = lr);
        Ok(())
    }

    /// Sets the [divisor](Config::grad_divisor), for steps recorded from now on.
    pub fn set_grad_divisor(&mut self, divisor: f64) -> Result<()> {
        Domain::Positive.check("grad_divisor", divisor)?;
        self.config.options.grad_divisor = divisor;
        Ok(())
    }

    /// Sets the [average's decay](Config::average_decay), for steps recorded from now on.
    pub fn set_average_decay(&mut self, decay: f64) -> Result<()> {
        Domain::Decay.check("average_decay", decay)?;
        self.config.options.average_decay = Some(decay);
        Ok(())
    }

    /// Each group's hyper-parameters. They are checked when the next step is recorded.
    pub fn groups_mut(&mut self) -> &mut [Group<R>] {
        &mut self.config.groups
    }

    /// The index of a tensor's group.
    pub fn group_of(&self, name: &str) -> Result<usize> {
        Ok(self.config.tensors[self.names.index(name)?].group)
    }

    /// The description, with the hyper-parameters as they are now.
    pub fn config(&self) -> &Config<R> {
        &self.config
    }

    /// One f32 for the caller's loss kernel to multiply by, and never to write.
    /// It starts a buffer that can be bound as uniform or as storage.
    pub fn loss_scale(&self) -> View {
        View::new(&self.tally.status, Dtype::F32, 0, 1)
    }

    /// The GPU memory that the moments take, with their scales in `q8`.
    pub fn state_bytes(&self) -> u64 {
        self.state.bytes()
    }

    /// The same for each parameter, leaving out the padding of tensors to 16 elements.
    pub fn state_bytes_per_param(&self) -> f64 {
        self.state.codec.widths().iter().sum::<u64>() as f64 / BLOCK as f64
    }

    /// The WGSL of each kernel that has been compiled so far, for those who write rules or port them.
    pub fn shader_sources(&self) -> Vec<String> {
        self.kernels.sources()
    }

    /// Reads what the latest submitted step did. This waits for the GPU.
    pub async fn report(&self) -> Result<Report> {
        let status = self.tally.read_status(&self.gpu).await?;
        Ok(Report {
            norm: self.config.options.check.then_some(status.norm.into()),
            skipped: status.skipped != 0,
            skips: status.skips,
            loss_scale: status.loss_scale.into(),
        })
    }
}
