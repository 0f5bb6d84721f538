//! The `Optimizer` type, and building one.

use std::collections::{BTreeMap, HashSet};
use std::mem::offset_of;
use std::sync::Arc;

use super::bindings::{Bound, unique_id};
use super::hyperparameters::Hyperparameters;
use super::pipelines::Pipelines;
use super::state::State;
use crate::gpu::backend::Backend;
use crate::gpu::handle::Gpu;
use crate::gpu::view::View;
use crate::program::hyperparameters::encode;
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::rule::CompiledRule;
use crate::program::records::Status;
use crate::program::state::codec::Codec;
use crate::program::state::q8::BLOCK;
use crate::spec::config::{Config, Execution, Names};
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::spec::reference::decision::Progress;
use crate::spec::rule::interface::Rule;

/// A rule's state for a set of named tensors, and the kernels that step them.
///
/// The caller owns the weights and gradients. Nothing in a step waits for the
/// GPU or reads back, and a recorded step changes nothing on the GPU until it is submitted.
#[derive(Debug)]
pub struct Optimizer<R, D: Backend = Gpu> {
    pub(crate) id: u64,
    pub(crate) backend: D,
    pub(crate) config: Config<R>,
    pub(crate) names: Names,
    pub(crate) pipelines: Pipelines<D>,
    pub(crate) state: State<D>,
    pub(crate) status: D::Buffer,
    /// The compiled rule of each group, for each rank of tensor that it has had.
    pub(crate) group_rules: Vec<BTreeMap<usize, usize>>,
    /// Every tensor's column rates, end to end.
    pub(crate) column_lr: Vec<f32>,
    /// As of the latest recorded step, which had this many `Bindings`.
    pub(crate) hyperparameters: Hyperparameters<D>,
    pub(crate) parts: u32,
    /// How many steps have been cancelled or started over. The GPU tells their sums from a new step's by it.
    pub(crate) restarts: u32,
    /// Whether the config may have changed since then.
    pub(crate) edited: bool,
    /// How often `Bindings` may have gone stale.
    pub(crate) changes: u64,
    pub(crate) open_step: OpenStep<D>,
    /// The ids of the latest `Bindings` that were found fit to share a step.
    pub(crate) compatible: Vec<u64>,
    /// The ids of the `Bindings` of the latest step, while their gradient norms can still be reported.
    pub(crate) latest_step: Vec<u64>,
    /// The tensors whose weights are those to evaluate.
    pub(crate) in_eval_mode: HashSet<String>,
}

/// A step that has been measured, and not yet applied in full.
#[derive(Debug)]
pub struct OpenStep<D: Backend> {
    /// Those that are left to apply. With none, no step is open.
    pub parts: Vec<Arc<Bound<D>>>,
    pub decided: bool,
    /// Whether each group was frozen when the step was measured.
    pub frozen: Vec<bool>,
}

impl<D: Backend> Default for OpenStep<D> {
    fn default() -> Self {
        Self { parts: vec![], decided: false, frozen: vec![] }
    }
}

impl<R: Rule> Config<R> {
    /// Splits the work as if the device's limits were no higher than these.
    pub fn limits(mut self, limits: wgpu::Limits) -> Self {
        self.execution.limits = Some(limits.into());
        self
    }

    /// Allocates the state on the caller's device.
    pub fn build(self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Optimizer<R>> {
        self.build_on(&Gpu::new(device, queue))
    }

    /// The same on any [`Backend`].
    pub fn build_on<D: Backend>(self, backend: &D) -> Result<Optimizer<R, D>> {
        let progress =
            Progress { loss_scale: self.options.loss_scale.initial(), ..Progress::default() };
        Optimizer::resume(self, backend, progress)
    }
}

impl<R: Rule> Optimizer<R> {
    /// Starts describing an optimizer.
    pub fn builder(rule: R) -> Config<R> {
        Config::new(rule)
    }
}

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// With fresh state for every tensor.
    pub(crate) fn resume(mut config: Config<R>, backend: &D, progress: Progress) -> Result<Self> {
        let names = config.validate()?;
        config.edits_all_groups = true;
        let Execution { limits, tuning, trusted_shaders } = config.execution;
        tuning.iter().try_for_each(|tuning| tuning.validate())?;
        backend.check_ownership([].into_iter())?;
        let own = backend.limits();
        let limits = [limits.map_or(own, |limits| limits.within(own)), own];
        let (tuning, builtin_f16) = (backend.tuning(tuning), backend.has_builtin_f16());
        let options =
            KernelOptions::new(config.options, tuning, limits, trusted_shaders, builtin_f16)?;
        let (state, pipelines) = (State::new(&options), Pipelines::new(backend, options)?);

        let Progress { loss_scale, clean_steps, skips, consecutive_skips, steps } = progress;
        let status = Status {
            loss_scale: loss_scale as f32,
            step_scale: loss_scale as f32,
            clip_factor: 1.0,
            clean_steps,
            skips,
            consecutive_skips,
            steps,
            ..Status::default()
        };
        let status = bytemuck::bytes_of(&status);
        let words = encode(&config, 1, 0, &[]);
        let tensors = std::mem::take(&mut config.tensors);
        let mut optimizer = Self {
            id: unique_id(),
            backend: backend.clone(),
            names,
            state,
            status: backend.create_buffer("optimizer status", status.len() as u64, status)?,
            group_rules: vec![BTreeMap::new(); config.groups.len()],
            column_lr: vec![],
            hyperparameters: Hyperparameters::new(
                backend,
                &pipelines.hyperparameter_layout,
                words,
            )?,
            pipelines,
            config,
            parts: 1,
            restarts: 0,
            edited: false,
            changes: 0,
            open_step: OpenStep::default(),
            compatible: vec![],
            latest_step: vec![],
            in_eval_mode: HashSet::new(),
        };
        (0..optimizer.group_rules.len())
            .try_for_each(|group| optimizer.rule_for(group, 1).map(drop))?;
        optimizer.append(tensors)?;
        Ok(optimizer)
    }

    /// The index of a group's compiled rule for tensors of this rank.
    pub(crate) fn rule_for(&mut self, group: usize, rank: usize) -> Result<usize> {
        if let Some(&rule) = self.group_rules[group].get(&rank) {
            return Ok(rule);
        }
        let rule = self.pipelines.rule_index(&self.config.groups[group].rule, rank)?;
        self.group_rules[group].insert(rank, rule);
        Ok(rule)
    }

    pub(crate) fn rule_of(&self, tensor: usize) -> &CompiledRule {
        &self.pipelines.options.rules[self.state.tensors[tensor].rule]
    }

    /// The description, with the tensors and hyper-parameters as they are now.
    pub fn config(&self) -> &Config<R> {
        &self.config
    }

    /// The device that it was built on.
    pub fn backend(&self) -> &D {
        &self.backend
    }

    /// The index of a tensor's group.
    pub fn group_of(&self, name: &str) -> Result<usize> {
        Ok(self.config.tensors[self.names.index(name)?].group)
    }

    pub(crate) fn status_view(&self, offset: usize, len: u64) -> View<D::Buffer> {
        View { buffer: self.status.clone(), dtype: Dtype::F32, offset: offset as u64, len }
    }

    /// One f32 for the caller's loss kernel to multiply by, and never to write.
    /// It starts a buffer that can be bound as uniform or as storage.
    pub fn loss_scale(&self) -> View<D::Buffer> {
        self.status_view(offset_of!(Status, loss_scale), 1)
    }

    /// What the latest step decided, for the caller's own kernels to read and never to write.
    /// It starts a buffer that can be bound as uniform or as storage, as this struct:
    ///
    /// ```wgsl
    /// struct Status { loss_scale: f32, norm: f32, clip_factor: f32, skipped: u32 }
    /// ```
    pub fn status(&self) -> View<D::Buffer> {
        self.status_view(0, 4)
    }

    /// The GPU memory that the moments take, with their scales in `q8`.
    pub fn state_bytes(&self) -> u64 {
        self.state.bytes()
    }

    /// The same for each parameter, leaving out padding and the state of rows and columns.
    pub fn state_bytes_per_param(&self) -> f64 {
        let per_param = |codec: &Codec| {
            codec.planes.iter().map(|plane| plane.width).sum::<u64>() as f64 / BLOCK as f64
        };
        let lens = || self.config.lens().map(|(_, len)| len as f64);
        let bytes =
            lens().enumerate().map(|(tensor, len)| len * per_param(&self.rule_of(tensor).codec));
        match lens().sum::<f64>() {
            0.0 => per_param(&self.pipelines.options.rules[0].codec),
            params => bytes.sum::<f64>() / params,
        }
    }

    /// The WGSL of each kernel that has been compiled so far, for those who write rules or port them.
    pub fn shader_sources(&self) -> Vec<String> {
        self.pipelines.sources()
    }
}
