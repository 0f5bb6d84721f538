use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule};

/// AdaGrad (Duchi, Hazan and Singer, 2011), as in PyTorch. The default learning rate is 1e-2.
///
/// ```text
/// s = s + g²                            it stops at 3e38 instead of overflowing
/// p −= lr · g / (√s + ε)
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdaGrad {
    /// ε, added to the root. Default: 1e-10.
    pub eps: f64,
    /// Where `s` starts. Default: 0.0.
    pub initial_accumulator: f64,
}

impl Default for AdaGrad {
    fn default() -> Self {
        Self { eps: 1e-10, initial_accumulator: 0.0 }
    }
}

impl Rule for AdaGrad {
    fn name(&self) -> &'static str {
        "adagrad"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn moments(&self) -> Vec<Moment> {
        vec![Moment { initial: self.initial_accumulator, ..Moment::new("sum", MomentKind::Square) }]
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::epsilon("eps", self.eps)]
    }

    fn wgsl(&self) -> &str {
        include_str!("../../shaders/rules/adagrad.wgsl")
    }

    fn reference(&self, _t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        let largest = 1.75 * 2f64.powi(127);
        move |g, state| {
            state[0] = (state[0] + g * g).min(largest);
            g / (state[0].sqrt() + self.eps)
        }
    }
}
