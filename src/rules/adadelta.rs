use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule, average};

/// AdaDelta (Zeiler, 2012), as in PyTorch. It needs no learning rate: the default is 1.
///
/// ```text
/// s = ρs + (1−ρ)g²
/// d = g · √(u + ε) / √(s + ε)
/// u = ρu + (1−ρ)d²
/// p −= lr · d
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdaDelta {
    /// ρ, the decay of both averages. Default: 0.9.
    pub rho: f64,
    /// ε, added under both roots. Default: 1e-6.
    pub eps: f64,
}

impl Default for AdaDelta {
    fn default() -> Self {
        Self { rho: 0.9, eps: 1e-6 }
    }
}

impl Rule for AdaDelta {
    fn name(&self) -> &'static str {
        "adadelta"
    }

    fn default_lr(&self) -> f64 {
        1.0
    }

    fn moments(&self) -> Vec<Moment> {
        vec![
            Moment::new("square_avg", MomentKind::Square),
            Moment::new("acc_delta", MomentKind::Square),
        ]
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::decay("rho", self.rho), Constant::epsilon("eps", self.eps)]
    }

    fn wgsl(&self) -> &str {
        include_str!("../../shaders/rules/adadelta.wgsl")
    }

    fn reference(&self, _t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        move |g, state| {
            let s = average(state[0], g * g, self.rho);
            let d = g * (state[1] + self.eps).sqrt() / (s + self.eps).sqrt();
            let u = average(state[1], d * d, self.rho);
            (state[0], state[1]) = (s, u);
            d
        }
    }
}
