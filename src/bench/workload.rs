//! What gets timed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::timer::Job;
use crate::gpu::backend::Backend;
use crate::gpu::handle::Gpu;
use crate::gpu::view::{Param, View};
use crate::optimizer::bindings::Bindings;
use crate::optimizer::facade::Optimizer;
use crate::program::plan::cut::pieces;
use crate::program::span::Selection;
use crate::spec::config::Config;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::spec::options::{DynamicScale, LossScale, StateFormat};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;
use crate::spec::rules::any::AnyRule;
use crate::spec::shape::Shape;
use crate::spec::tuning::Tuning;
use crate::verify::data::fill_random;

/// Where a workload's tensors lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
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
    /// The length of a row. Each tensor is cut down to whole rows. With `None`, tensors are flat,
    /// except that a rule with state for each row gets rows of up to 1,024.
    pub columns: Option<u64>,
    /// How a step names its rows.
    pub selection: Selection,
    /// The share of the rows that a mask or a list selects, at random.
    pub selected: f64,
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
    /// Read by the check's pass, or read again by a rule with two passes.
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
        Self {
            rule: rule.into(),
            lens,
            step,
            tuning: None,
            shader_checks: true,
            columns: None,
            selection: Selection::All,
            selected: 1.0,
        }
    }

    fn row_len(&self) -> u64 {
        self.columns.unwrap_or(1).max(1)
    }

    fn shape(&self, len: u64) -> Shape {
        let has_rows = || self.rule.signature(2).has(Scope::Row);
        let columns =
            self.columns.or_else(|| has_rows().then(|| 1 << len.trailing_zeros().min(10)));
        columns.map_or(len.into(), |columns| [len / columns.max(1), columns].into())
    }

    fn selected_rows(&self, len: u64) -> u64 {
        let share =
            if self.selection == Selection::All { 1.0 } else { self.selected.clamp(0.0, 1.0) };
        (self.shape(len).rows() as f64 * share).round() as u64
    }

    /// Parameters in all.
    pub fn params(&self) -> u64 {
        self.lens.iter().fold(0, |sum, &len| sum.saturating_add(len - len % self.row_len()))
    }

    /// About how many bytes it allocates.
    pub fn memory(&self) -> f64 {
        let moment = if self.step.state == StateFormat::Q8 { 1.25 } else { 4.0 };
        let each = (self.step.weights.size() + self.step.grads.size()) as f64
            + moment * self.rule.signature(1).per(Scope::Element).count() as f64;
        each * self.params() as f64 + 4096.0 * self.lens.len() as f64
    }

    /// With all values zero. A tensor that is larger than a buffer becomes several.
    pub fn build(&self, gpu: &Gpu) -> Result<Rig> {
        let (largest, row) =
            (1 << (gpu.device.limits().max_buffer_size / 4).ilog2(), self.row_len());
        let most = (largest / row).max(1) * row;
        let parts = self.lens.iter().flat_map(|len| pieces(0..len - len % row, most));
        let lens: Vec<_> = parts.map(|part| part.end - part.start).collect();
        let grad_len = |&len: &u64| match self.selection {
            Selection::List => self.selected_rows(len) * self.shape(len).columns(),
            _ => len,
        };
        let alloc = |dtype, lens: &[u64], shared: bool| -> Result<Vec<View>> {
            match shared {
                true => gpu.alloc_packed(lens.iter().map(|&len| (dtype, len))),
                false => lens.iter().map(|&len| gpu.alloc(dtype, len)).collect(),
            }
        };
        let weights = alloc(self.step.weights, &lens, self.step.layout == Layout::Packed)?;
        let grad_lens: Vec<_> = lens.iter().map(grad_len).collect();
        let grads = alloc(self.step.grads, &grad_lens, self.step.layout != Layout::Separate)?;
        let params =
            (0..).map(|index: u64| index.to_string()).zip(weights).zip(grads).map(
                |((name, weights), grad)| self.select_rows(gpu, Param::new(name, weights, grad)),
            );
        self.build_over(gpu, params.collect::<Result<_>>()?)
    }

    /// Gives a tensor its mask or list of random rows, if the workload has those.
    fn select_rows(&self, gpu: &Gpu, param: Param) -> Result<Param> {
        if self.selection == Selection::All {
            return Ok(param);
        }
        let view = |values: &[u32]| {
            let contents = if values.is_empty() { &[0] } else { values };
            let buffer = gpu.create_buffer(
                "rows",
                size_of_val(contents) as u64,
                bytemuck::cast_slice(contents),
            )?;
            Ok(View::new(&buffer, Dtype::U32, 0, values.len() as u64))
        };
        let len = param.weights().len;
        let (mut rows, count) =
            (Vec::from_iter(0..self.shape(len).rows() as u32), self.selected_rows(len) as u32);
        fastrand::Rng::with_seed(len).shuffle(&mut rows);
        Ok(match self.selection {
            Selection::List => param.list(view(&rows[..count as usize])?, view(&[count])?),
            _ => param
                .mask(view(&rows.iter().map(|&rank| u32::from(rank < count)).collect::<Vec<_>>())?),
        })
    }

    /// A new optimizer over views that an earlier build allocated.
    pub(super) fn build_over(&self, gpu: &Gpu, params: Vec<Param>) -> Result<Rig> {
        let lens = params.iter().map(|param| (param.name(), self.shape(param.weights().len)));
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

        let traffic = self.traffic(&optimizer);
        Ok(Rig { bindings: optimizer.bind(params.clone())?, optimizer, params, traffic })
    }

    /// It leaves out masks, lists, and the partial sums over rows and columns.
    fn traffic(&self, optimizer: &Optimizer<AnyRule>) -> Traffic {
        let stepped =
            |(_, shape): (_, &Shape)| self.selected_rows(shape.elements()) * shape.columns();
        let share = optimizer.config().shapes().map(stepped).sum::<u64>() as f64
            / self.params().max(1) as f64;
        let gradient = share * self.step.grads.size() as f64;
        let updated = share * (self.step.weights.size() as f64 + optimizer.state_bytes_per_param());
        let signature = self.rule.signature(self.shape(self.params()).rank());
        let first_pass = self.step.checked || signature.has(Scope::Row);
        let reads =
            u8::from(first_pass) + u8::from(signature.reduces && signature.update_reads_gradient);
        let measured = f64::from(reads) * gradient + if signature.reduces { updated } else { 0.0 };
        Traffic { updated, gradient, measured }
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
