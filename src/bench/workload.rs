//! What gets timed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::timer::Job;
use crate::verify::fill_random;
use crate::{
    AnyRule, Bindings, Config, Dtype, DynamicScale, Error, Gpu, LossScale, Optimizer, Param,
    Result, Rule, StateFormat, Tuning, View,
};

/// Where a workload's tensors lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Weights share buffers, and so do gradients.
    Packed,
    /// Every weight and every gradient has its own buffer.
    Separate,
    /// Every weight has its own buffer and the gradients share some, as in Burn.
    Pooled,
}

/// A kind of step.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Step {
    /// Where the tensors lie.
    pub layout: Layout,
    /// Whether it has the finite check.
    pub checked: bool,
    /// Whether it clips by the global norm.
    pub clip: bool,
    /// Whether it has a dynamic loss scale.
    pub loss_scale: bool,
    /// The type of the weights.
    pub weights: Dtype,
    /// The type of the gradients.
    pub grads: Dtype,
    /// The format of the state.
    pub state: StateFormat,
}

impl Step {
    /// The library's default, in f32, on packed tensors.
    pub const CHECKED: Self = Self {
        layout: Layout::Packed,
        checked: true,
        clip: false,
        loss_scale: false,
        weights: Dtype::F32,
        grads: Dtype::F32,
        state: StateFormat::F32,
    };
    /// With no check.
    pub const BARE: Self = Self { checked: false, ..Self::CHECKED };
    /// With clipping.
    pub const CLIPPED: Self = Self { clip: true, ..Self::CHECKED };
    /// The least traffic: bare, in bf16 and `q8`.
    pub const COMPACT: Self =
        Self { weights: Dtype::Bf16, grads: Dtype::Bf16, state: StateFormat::Q8, ..Self::BARE };
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.checked, self.clip) {
            (false, _) => "bare",
            (true, false) => "checked",
            (true, true) => "checked and clipped",
        };
        let state = format!("{:?}", self.state).to_lowercase();
        write!(f, "{kind} step, {} weights, {} gradients, {state} state", self.weights, self.grads)
    }
}

/// A step over some tensors.
#[derive(Clone, Debug)]
pub struct Workload {
    /// The rule.
    pub rule: AnyRule,
    /// The length of each tensor.
    pub lens: Vec<u64>,
    /// The kind of step.
    pub step: Step,
    /// In place of the adapter's.
    pub tuning: Option<Tuning>,
    /// Whether the kernels keep the checks that [`Config::trust_shaders`] leaves out.
    pub shader_checks: bool,
}

/// A workload on a device.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rig {
    /// Its optimizer.
    pub optimizer: Optimizer<AnyRule>,
    /// Its views.
    pub params: Vec<Param>,
    /// Those views, bound.
    pub bindings: Bindings,
    pub(super) traffic: Traffic,
}

/// The bytes that a step moves for each parameter.
#[derive(Clone, Copy, Debug)]
pub(super) struct Traffic {
    /// Weights and state: read and written.
    pub updated: f64,
    /// Read by the update pass.
    pub gradient: f64,
    /// Read by the check's pass.
    pub measured: f64,
}

impl Traffic {
    pub fn total(&self) -> f64 {
        2.0 * self.updated + self.gradient + self.measured
    }
}

impl Workload {
    /// With the adapter's own tuning.
    pub fn new(rule: impl Into<AnyRule>, lens: Vec<u64>, step: Step) -> Self {
        Self { rule: rule.into(), lens, step, tuning: None, shader_checks: true }
    }

    /// Parameters in all.
    pub fn params(&self) -> u64 {
        self.lens.iter().fold(0, |sum, &len| sum.saturating_add(len))
    }

    /// About how many bytes it allocates.
    pub fn memory(&self) -> f64 {
        let moment = if self.step.state == StateFormat::Q8 { 1.25 } else { 4.0 };
        let each = (self.step.weights.size() + self.step.grads.size()) as f64
            + moment * self.rule.moments().len() as f64;
        each * self.params() as f64 + 4096.0 * self.lens.len() as f64
    }

    /// With all values zero. A tensor that is larger than a buffer becomes several.
    pub fn build(&self, gpu: &Gpu) -> Result<Rig> {
        let most = 1 << (gpu.device.limits().max_buffer_size / 4).ilog2();
        let pieces =
            |&len: &u64| (0..len).step_by(most as usize).map(move |start| (len - start).min(most));
        let lens: Vec<_> = self.lens.iter().flat_map(pieces).collect();
        let alloc = |dtype, shared: bool| -> Result<Vec<View>> {
            match shared {
                true => gpu.alloc_packed(lens.iter().map(|&len| (dtype, len))),
                false => lens.iter().map(|&len| gpu.alloc(dtype, len)).collect(),
            }
        };
        let weights = alloc(self.step.weights, self.step.layout == Layout::Packed)?;
        let grads = alloc(self.step.grads, self.step.layout != Layout::Separate)?;
        let params = (0..)
            .map(|index: u64| index.to_string())
            .zip(weights)
            .zip(grads)
            .map(|((name, weights), grad)| Param::new(name, weights, grad));
        self.build_over(gpu, params.collect())
    }

    /// A new optimizer over views that an earlier build allocated.
    pub(super) fn build_over(&self, gpu: &Gpu, params: Vec<Param>) -> Result<Rig> {
        let lens = params.iter().map(|param| (param.name(), param.weights().len));
        let mut config = Config::new(self.rule).state(self.step.state).tensors(lens);
        if !self.step.checked {
            config = config.unchecked();
        }
        if self.step.clip {
            config = config.clip_norm(1.0);
        }
        if self.step.loss_scale {
            config = config.loss_scale(LossScale::Dynamic(DynamicScale::default()));
        }
        if let Some(tuning) = self.tuning {
            config = config.tuning(tuning);
        }
        #[expect(unsafe_code, reason = "`tune` measures what the checks cost")]
        if !self.shader_checks {
            // SAFETY: the rule is a built-in one.
            config = unsafe { config.trust_shaders() };
        }
        let optimizer = config.build(&gpu.device, &gpu.queue)?;

        let gradient = self.step.grads.size() as f64;
        let traffic = Traffic {
            updated: self.step.weights.size() as f64 + optimizer.state_bytes_per_param(),
            gradient,
            measured: if self.step.checked { gradient } else { 0.0 },
        };
        Ok(Rig { bindings: optimizer.bind(params.clone())?, optimizer, params, traffic })
    }

    /// With random weights and gradients: zeros can run faster than real data.
    pub async fn build_random(&self, gpu: &Gpu) -> Result<Rig> {
        let rig = self.build(gpu)?;
        let views = rig.params.iter().map(Param::weights).chain(rig.params.iter().map(Param::grad));
        fill_random(gpu, views, 1).await?;
        Ok(rig)
    }
}

impl Job for Rig {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.optimizer.record(encoder, &self.bindings)
    }
}

impl Rig {
    /// The bytes that a step reads and writes for each parameter.
    pub fn bytes_per_param(&self) -> f64 {
        self.traffic.total()
    }

    /// Fails if a step was skipped: it does next to nothing, so its time would flatter.
    pub async fn check_no_skips(&self) -> Result<()> {
        match self.optimizer.report().await?.skips {
            0 => Ok(()),
            skips => Err(Error::Invalid(format!("{skips} of the timed steps were skipped"))),
        }
    }
}
