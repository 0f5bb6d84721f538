use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule, average};

/// RMSProp (Tieleman and Hinton, 2012), as in PyTorch. The default learning rate is 1e-2.
///
/// ```text
/// s = ρs + (1−ρ)g²
/// p −= lr · g / (√s + ε)
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RmsProp {
    /// ρ, the decay of the average; PyTorch's `alpha`. Default: 0.99.
    pub rho: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
}

impl Default for RmsProp {
    fn default() -> Self {
        Self { rho: 0.99, eps: 1e-8 }
    }
}

impl Rule for RmsProp {
    fn name(&self) -> &'static str {
        "rmsprop"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn moments(&self) -> Vec<Moment> {
        vec![Moment::new("square_avg", MomentKind::Square)]
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::decay("rho", self.rho), Constant::epsilon("eps", self.eps)]
    }

    fn wgsl(&self) -> &str {
        include_str!("../../shaders/rules/rmsprop.wgsl")
    }

    fn reference(&self, _t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        move |g, state| {
            state[0] = average(state[0], g * g, self.rho);
            g / (state[0].sqrt() + self.eps)
        }
    }
}
