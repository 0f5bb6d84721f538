use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule, average, debiased_ratio};

/// Adam (Kingma and Ba, 2015), as in PyTorch. The default learning rate is 1e-3.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// v = β₂v + (1−β₂)g²
/// p −= lr · (m/c₁) / (√(v/c₂) + ε)      cᵢ = 1 − βᵢᵗ
/// ```
///
/// AdamW is this rule with [`WeightDecay::Decoupled`](crate::WeightDecay::Decoupled).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adam {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
    /// Divide by the largest `v` so far (Reddi et al., 2018). Default: false.
    pub amsgrad: bool,
}

impl Default for Adam {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8, amsgrad: false }
    }
}

impl Rule for Adam {
    fn name(&self) -> &'static str {
        "adam"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn moments(&self) -> Vec<Moment> {
        let mut moments = vec![
            Moment::new("exp_avg", MomentKind::Signed),
            Moment::new("exp_avg_sq", MomentKind::Square),
        ];
        if self.amsgrad {
            moments.push(Moment::new("max_exp_avg_sq", MomentKind::Maximum));
        }
        moments
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::decay("beta1", self.beta1),
            Constant::decay("beta2", self.beta2),
            Constant::epsilon("eps", self.eps),
        ]
    }

    fn wgsl(&self) -> &str {
        if self.amsgrad {
            include_str!("../../shaders/rules/amsgrad.wgsl")
        } else {
            include_str!("../../shaders/rules/adam.wgsl")
        }
    }

    fn reference(&self, t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, t);
        move |g, state| {
            let m = average(state[0], g, self.beta1);
            let mut v = average(state[1], g * g, self.beta2);
            (state[0], state[1]) = (m, v);
            if self.amsgrad {
                v = v.max(state[2]);
                state[2] = v;
            }
            ratio(m, v)
        }
    }
}
