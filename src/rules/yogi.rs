use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule, average, debiased_ratio};

/// Yogi (Zaheer et al., 2018), as in Optax but with `m` starting at zero.
/// The default learning rate is 1e-2.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// v = v + (1−β₂) · g² · sign(g² − v)    sign(0) = 0
/// p −= lr · (m/c₁) / (√(v/c₂) + ε)      cᵢ = 1 − βᵢᵗ
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Yogi {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-3.
    pub eps: f64,
    /// Where `v` starts; 0 gives the textbook form. Default: 1e-6.
    pub initial_accumulator: f64,
}

impl Default for Yogi {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-3, initial_accumulator: 1e-6 }
    }
}

impl Rule for Yogi {
    fn name(&self) -> &'static str {
        "yogi"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn moments(&self) -> Vec<Moment> {
        vec![
            Moment::new("exp_avg", MomentKind::Signed),
            Moment {
                initial: self.initial_accumulator,
                ..Moment::new("exp_avg_sq", MomentKind::Square)
            },
        ]
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::decay("beta1", self.beta1),
            Constant::decay("beta2", self.beta2),
            Constant::epsilon("eps", self.eps),
        ]
    }

    fn wgsl(&self) -> &str {
        include_str!("../../shaders/rules/yogi.wgsl")
    }

    fn reference(&self, t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, t);
        move |g, state| {
            let m = average(state[0], g, self.beta1);
            let gap = g * g - state[1];
            let sign = if gap == 0.0 { 0.0 } else { gap.signum() };
            let v = state[1] + (1.0 - self.beta2) * g * g * sign;
            (state[0], state[1]) = (m, v);
            ratio(m, v)
        }
    }
}
