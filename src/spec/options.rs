//! What a step does around its rule.

use serde::{Deserialize, Serialize};

use super::domain::Domain;
use super::error::{Error, Result};
use super::rule::interface::Rule;

/// Hyper-parameters that a set of tensors shares. All can change between steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group<R> {
    /// The rule's own options.
    pub rule: R,
    /// The learning rate, before the [schedule's factor](crate::Optimizer::set_lr_factor).
    pub lr: f64,
    /// The pull of the weights toward zero.
    pub weight_decay: WeightDecay,
    /// Climb the gradient instead of descending it.
    pub maximize: bool,
    /// Treat the group's tensors as having no gradient: they are not checked,
    /// counted in the norm or updated. Their moving averages still follow them.
    pub frozen: bool,
}

impl<R: Rule> Group<R> {
    /// With the rule's default learning rate, and no decay.
    pub fn new(rule: R) -> Self {
        let lr = rule.default_lr();
        Self { rule, lr, weight_decay: WeightDecay::L2(0.0), maximize: false, frozen: false }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        Domain::NotNegative.check("lr", self.lr)?;
        let (WeightDecay::L2(decay) | WeightDecay::Decoupled(decay)) = self.weight_decay;
        Domain::NotNegative.check("weight_decay", decay)?;
        for constant in self.rule.constants() {
            constant.domain.check(constant.name, constant.value)?;
        }
        Ok(())
    }
}

/// A pull of the weights toward zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WeightDecay {
    /// Adds `decay·p` to the gradient.
    L2(f64),
    /// Subtracts `lr·decay·p` from the weight, as AdamW does.
    Decoupled(f64),
}

impl WeightDecay {
    /// The L2 and the decoupled coefficient.
    pub(crate) fn coefficients(self) -> (f64, f64) {
        match self {
            Self::L2(decay) => (decay, 0.0),
            Self::Decoupled(decay) => (0.0, decay),
        }
    }
}

/// A bound on the unscaled gradients.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Clip {
    /// On the norm of all gradients together, across groups.
    Norm(f64),
    /// On each tensor's own norm.
    TensorNorm(f64),
    /// On the size of each element.
    Value(f64),
}

impl Clip {
    pub(crate) fn threshold(self) -> f64 {
        let (Self::Norm(threshold) | Self::TensorNorm(threshold) | Self::Value(threshold)) = self;
        threshold
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Norm(_) => "clip_norm",
            Self::TensorNorm(_) => "clip_tensor_norm",
            Self::Value(_) => "clip_value",
        }
    }
}

/// The factor that the caller's loss carries, and that the step divides out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LossScale {
    /// Always this value.
    Fixed(f64),
    /// Adapted on the GPU after each step.
    Dynamic(DynamicScale),
}

impl LossScale {
    pub(crate) fn initial(self) -> f64 {
        let (Self::Fixed(initial) | Self::Dynamic(DynamicScale { initial, .. })) = self;
        initial
    }

    pub(crate) fn dynamic(self) -> Option<DynamicScale> {
        match self {
            Self::Fixed(_) => None,
            Self::Dynamic(dynamic) => Some(dynamic),
        }
    }
}

/// PyTorch's `GradScaler`, with its defaults, plus a floor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DynamicScale {
    /// The first scale. Default: 65,536.
    pub initial: f64,
    /// Multiplies the scale after `growth_interval` finite steps in a row. Default: 2.
    pub growth_factor: f64,
    /// Multiplies the scale when a gradient is not finite. Default: 0.5.
    pub backoff_factor: f64,
    /// Default: 2,000.
    pub growth_interval: u32,
    /// The scale never falls below this. Default: 2⁻¹⁴, the least normal f16.
    pub min_scale: f64,
}

impl Default for DynamicScale {
    fn default() -> Self {
        Self {
            initial: 65536.0,
            growth_factor: 2.0,
            backoff_factor: 0.5,
            growth_interval: 2000,
            min_scale: 1.0 / 16384.0,
        }
    }
}

impl DynamicScale {
    fn validate(&self) -> Result<()> {
        Domain::AboveOne.check("growth_factor", self.growth_factor)?;
        Domain::BetweenZeroAndOne.check("backoff_factor", self.backoff_factor)?;
        Domain::Positive.check("growth_interval", self.growth_interval.into())?;
        Domain::Positive.check("min_scale", self.min_scale)?;
        if self.min_scale > self.initial {
            let range = "at most the initial scale";
            return Err(Error::OutOfRange { name: "min_scale", value: self.min_scale, range });
        }
        Ok(())
    }
}

/// How the optimizer stores its moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StateFormat {
    /// Four bytes for each moment.
    #[default]
    F32,
    /// One byte for each moment, and a scale for each block of 16, rounded stochastically.
    /// Moments that 8 bits cannot hold, such as a maximum, stay in f32.
    Q8,
}

/// The options that hold for all groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    pub lr_factor: f64,
    pub check: bool,
    pub clip: Option<Clip>,
    pub loss_scale: LossScale,
    pub grad_divisor: f64,
    pub zero_grads: bool,
    pub average_decay: Option<f64>,
    pub state: StateFormat,
    pub seed: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lr_factor: 1.0,
            check: true,
            clip: None,
            loss_scale: LossScale::Fixed(1.0),
            grad_divisor: 1.0,
            zero_grads: false,
            average_decay: None,
            state: StateFormat::F32,
            seed: 0,
        }
    }
}

impl Options {
    pub fn validate(&self) -> Result<()> {
        Domain::NotNegative.check("lr_factor", self.lr_factor)?;
        Domain::Positive.check("loss_scale", self.loss_scale.initial())?;
        Domain::Positive.check("grad_divisor", self.grad_divisor)?;
        if let Some(clip) = self.clip {
            Domain::Positive.check(clip.name(), clip.threshold())?;
        }
        if let Some(decay) = self.average_decay {
            Domain::Decay.check("average_decay", decay)?;
        }
        if let Some(dynamic) = self.loss_scale.dynamic() {
            dynamic.validate()?;
        }
        let by_norm = matches!(self.clip, Some(Clip::Norm(_) | Clip::TensorNorm(_)));
        if !self.check && (by_norm || self.loss_scale.dynamic().is_some()) {
            return Err(Error::Invalid(
                "a step cannot be unchecked when it clips by norm or has a dynamic loss scale: \
                 both need the check's pass"
                    .into(),
            ));
        }
        Ok(())
    }
}
