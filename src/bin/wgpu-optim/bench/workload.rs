//! What gets timed. `cargo bench` uses this file too.

use anyhow::{Result, ensure};
use serde::Serialize;
use wgpu_optim::verify::fill_random;
use wgpu_optim::{
    AnyRule, Bindings, Blocking, Dtype, DynamicScale, Gpu, LossScale, Optimizer, Param, Rule,
    StateFormat, Tuning, View,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Weights share buffers, and so do gradients
    Packed,
    /// Every weight and every gradient has its own buffer
    Separate,
    /// Every weight has its own buffer and the gradients share some, as in Burn
    Pooled,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub rule: AnyRule,
    pub lens: Vec<u64>,
    pub layout: Layout,
    pub checked: bool,
    pub clip: bool,
    pub loss_scale: bool,
    pub weights: Dtype,
    pub grads: Dtype,
    pub state: StateFormat,
    pub tuning: Option<Tuning>,
    pub shader_checks: bool,
}

/// A workload on a device.
pub struct Rig {
    pub optimizer: Optimizer<AnyRule>,
    pub params: Vec<Param>,
    pub bindings: Bindings,
    pub traffic: Traffic,
}

/// The bytes that a step moves for each parameter.
#[derive(Clone, Copy)]
pub struct Traffic {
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
    /// The default step, in f32, on packed tensors.
    pub fn new(rule: AnyRule, lens: Vec<u64>) -> Self {
        Self {
            rule,
            lens,
            layout: Layout::Packed,
            checked: true,
            clip: false,
            loss_scale: false,
            weights: Dtype::F32,
            grads: Dtype::F32,
            state: StateFormat::F32,
            tuning: None,
            shader_checks: true,
        }
    }

    pub fn params(&self) -> u64 {
        self.lens.iter().fold(0, |sum, &len| sum.saturating_add(len))
    }

    /// About how many bytes it allocates.
    pub fn memory(&self) -> f64 {
        let moment = if self.state == StateFormat::Q8 { 1.25 } else { 4.0 };
        let each = (self.weights.size() + self.grads.size()) as f64
            + moment * self.rule.moments().len() as f64;
        each * self.params() as f64 + 4096.0 * self.lens.len() as f64
    }

    /// With all values zero. A tensor that is larger than a buffer becomes several.
    pub fn build(&self, gpu: &Gpu) -> Result<Rig> {
        let most = 1 << (gpu.device.limits().max_buffer_size / 4).ilog2();
        let pieces =
            |&len: &u64| (0..len).step_by(most as usize).map(move |start| (len - start).min(most));
        let lens: Vec<_> = self.lens.iter().flat_map(pieces).collect();
        let names = || (0..).map(|index: u64| index.to_string());

        let mut config = Optimizer::builder(self.rule)
            .state(self.state)
            .tensors(names().zip(lens.iter().copied()));
        if !self.checked {
            config = config.unchecked();
        }
        if self.clip {
            config = config.clip_norm(1.0);
        }
        if self.loss_scale {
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

        let alloc = |dtype, shared: bool| -> wgpu_optim::Result<Vec<View>> {
            match shared {
                true => gpu.alloc_packed(lens.iter().map(|&len| (dtype, len))),
                false => lens.iter().map(|&len| gpu.alloc(dtype, len)).collect(),
            }
        };
        let weights = alloc(self.weights, self.layout == Layout::Packed)?;
        let grads = alloc(self.grads, self.layout != Layout::Separate)?;
        let params = names()
            .zip(weights)
            .zip(grads)
            .map(|((name, weights), grad)| Param::new(name, weights, grad));
        let params: Vec<_> = params.collect();
        let gradient = self.grads.size() as f64;
        let traffic = Traffic {
            updated: self.weights.size() as f64 + optimizer.state_bytes_per_param(),
            gradient,
            measured: if self.checked { gradient } else { 0.0 },
        };
        Ok(Rig { bindings: optimizer.bind(params.clone())?, optimizer, params, traffic })
    }

    /// With random weights and gradients: zeros can run faster than real data.
    pub fn build_random(&self, gpu: &Gpu) -> Result<Rig> {
        let rig = self.build(gpu)?;
        let views = rig.params.iter().map(Param::weights).chain(rig.params.iter().map(Param::grad));
        fill_random(gpu, views, 1).block_on()?;
        Ok(rig)
    }
}

impl Rig {
    /// A skipped step does next to nothing, so its time would flatter.
    pub fn check_no_skips(&self) -> Result<()> {
        let skips = self.optimizer.report().block_on()?.skips;
        ensure!(skips == 0, "{skips} of the timed steps were skipped");
        Ok(())
    }
}
