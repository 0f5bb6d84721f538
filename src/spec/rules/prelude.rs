//! What the built-in rules share. The functions are the twins of those in `shaders/rules/prelude.wgsl`.

pub use serde::{Deserialize, Serialize};

pub use crate::spec::rule::constant::Constant;
pub use crate::spec::rule::formula::{Element, Formula, Step};
pub use crate::spec::rule::interface::Rule;
pub use crate::spec::rule::signature::{Moment, MomentKind, Scope, Signature};

/// The first moment of Adam and its relatives, under PyTorch's name.
pub const EXP_AVG: Moment = Moment::new("exp_avg", MomentKind::Signed);
/// The second.
pub const EXP_AVG_SQ: Moment = Moment::new("exp_avg_sq", MomentKind::Square);

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/rules/", $name, ".wgsl"))
    };
}
pub(super) use wgsl;

/// The options of Adam and its relatives.
pub fn adam_constants(beta1: f64, beta2: f64, eps: f64) -> Vec<Constant> {
    let decays = [Constant::decay("beta1", beta1), Constant::decay("beta2", beta2)];
    decays.into_iter().chain([Constant::epsilon("eps", eps)]).collect()
}

/// Advances an exponential moving average, and returns its new value.
pub fn average(mean: &mut f64, sample: f64, beta: f64) -> f64 {
    *mean = beta * *mean + (1.0 - beta) * sample;
    *mean
}

/// `1 − βᵗ`: the share of a moving average that its samples make up after `t` steps.
pub fn bias_correction(beta: f64, t: f64) -> f64 {
    -(t * beta.ln()).exp_m1()
}

/// `m̂ / (√v̂ + ε)` at step `t`, where the hats are the bias corrections.
pub fn debiased_ratio(beta1: f64, beta2: f64, eps: f64, t: f64) -> impl Fn(f64, f64) -> f64 + Copy {
    let (c1, c2) = (bias_correction(beta1, t), bias_correction(beta2, t));
    move |m, v| (m / c1) / ((v / c2).sqrt() + eps)
}

/// WGSL's `sign`, which is 0 at 0.
pub fn sign(value: f64) -> f64 {
    if value == 0.0 { 0.0 } else { value.signum() }
}
