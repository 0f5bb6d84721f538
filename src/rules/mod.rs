//! Update rules: what each one stores, its options, and its formula in WGSL and in f64.

mod adadelta;
mod adagrad;
mod adam;
mod any;
pub(crate) mod json;
mod rmsprop;
mod sgd;
mod yogi;

pub use adadelta::AdaDelta;
pub use adagrad::AdaGrad;
pub use adam::Adam;
pub use any::AnyRule;
pub use rmsprop::RmsProp;
pub use sgd::Sgd;
pub use yogi::Yogi;

use crate::domain::Domain;

/// An element-wise update rule.
///
/// A rule turns a gradient and its own state into a direction `d`. The
/// optimizer does the rest: `p -= lr·d`, decay, clipping, formats and layouts.
/// `examples/lion/` implements one outside the crate.
pub trait Rule: Clone + PartialEq + std::fmt::Debug + Send + Sync {
    /// The name in checkpoints, traces and messages.
    fn name(&self) -> &'static str;

    /// The learning rate when none is given.
    fn default_lr(&self) -> f64;

    /// What is stored for each element: the fields of `State` in WGSL.
    fn moments(&self) -> Vec<Moment>;

    /// The options, with their present values: the fields of `Hyper` in WGSL.
    fn constants(&self) -> Vec<Constant>;

    /// WGSL that defines
    /// `fn direction(g: vec4f, state: ptr<function, State>, h: Hyper) -> vec4f`.
    fn wgsl(&self) -> &str;

    /// The same function in f64, for a tensor's step `t` (from 1).
    /// It gets one element's gradient and its moments, in their order.
    fn reference(&self, t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync;
}

/// One value that a rule stores for each element.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    /// Its name in WGSL and in checkpoints.
    pub name: &'static str,
    /// What it holds, which decides how it is stored in 8 bits.
    pub kind: MomentKind,
    /// Its value before the first step.
    pub initial: f64,
}

/// What a [`Moment`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MomentKind {
    /// A sum or average of gradients. If the rule also has a square, it is
    /// taken to be divided by the root of the first one.
    Signed,
    /// A sum or average of squares: never negative.
    Square,
    /// A running maximum, which cannot be stored in 8 bits.
    Maximum,
}

impl Moment {
    /// A moment that starts at zero.
    pub const fn new(name: &'static str, kind: MomentKind) -> Self {
        Self { name, kind, initial: 0.0 }
    }
}

/// One option of a rule. It can change between steps with no recompilation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant {
    pub(crate) name: &'static str,
    pub(crate) value: f64,
    pub(crate) domain: Domain,
    pub(crate) wgsl_type: &'static str,
}

impl Constant {
    /// A rate in [0, 1). In WGSL it is a `Decay`, with the fields `keep` (β),
    /// `gain` (1 − β), `debias` (1 / (1 − βᵗ)) and `root_debias`.
    pub const fn decay(name: &'static str, value: f64) -> Self {
        Self { name, value, domain: Domain::Decay, wgsl_type: "Decay" }
    }

    /// An `f32` of at least 1e-16 that keeps a divisor from zero.
    pub const fn epsilon(name: &'static str, value: f64) -> Self {
        Self { name, value, domain: Domain::Epsilon, wgsl_type: "f32" }
    }

    /// An `f32` that is not negative.
    pub const fn number(name: &'static str, value: f64) -> Self {
        Self { name, value, domain: Domain::NotNegative, wgsl_type: "f32" }
    }

    /// A `bool`.
    pub const fn flag(name: &'static str, value: bool) -> Self {
        Self { wgsl_type: "bool", ..Self::number(name, value as u8 as f64) }
    }
}

/// The part of a rule that is compiled in, and so cannot change between groups or steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    pub name: &'static str,
    pub wgsl: String,
    pub moments: Vec<(&'static str, MomentKind)>,
    /// Names and WGSL types.
    pub constants: Vec<(&'static str, &'static str)>,
}

impl Form {
    /// Whether all that it puts into a kernel is this crate's.
    pub fn is_built_in(&self) -> bool {
        AnyRule::variants().any(|(_, rule)| Self::of(&rule) == *self)
    }

    pub fn of(rule: &impl Rule) -> Self {
        Self {
            name: rule.name(),
            wgsl: rule.wgsl().to_owned(),
            moments: rule.moments().iter().map(|m| (m.name, m.kind)).collect(),
            constants: rule.constants().iter().map(|c| (c.name, c.wgsl_type)).collect(),
        }
    }
}

/// One step of an exponential moving average.
fn average(old: f64, sample: f64, beta: f64) -> f64 {
    beta * old + (1.0 - beta) * sample
}

/// `m̂ / (√v̂ + ε)` at step `t`, where the hats undo the pull of a zero start.
fn debiased_ratio(beta1: f64, beta2: f64, eps: f64, t: u32) -> impl Fn(f64, f64) -> f64 {
    let c1 = 1.0 - beta1.powf(t.into());
    let c2 = 1.0 - beta2.powf(t.into());
    move |m, v| (m / c1) / ((v / c2).sqrt() + eps)
}
