//! Lion's options, and the f64 twin of `lion.wgsl`.

use serde::{Deserialize, Serialize};
use wgpu_optim::{Constant, Moment, MomentKind, Rule};

/// The serde derives are only for checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lion {
    pub beta1: f64,
    pub beta2: f64,
}

impl Default for Lion {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.99 }
    }
}

impl Rule for Lion {
    fn name(&self) -> &'static str {
        "lion"
    }

    fn default_lr(&self) -> f64 {
        1e-4
    }

    fn moments(&self) -> Vec<Moment> {
        vec![Moment::new("exp_avg", MomentKind::Signed)]
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::decay("beta1", self.beta1), Constant::decay("beta2", self.beta2)]
    }

    fn wgsl(&self) -> &str {
        include_str!("lion.wgsl")
    }

    fn reference(&self, _t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        move |g, state| {
            let blend = self.beta1 * state[0] + (1.0 - self.beta1) * g;
            state[0] = self.beta2 * state[0] + (1.0 - self.beta2) * g;
            if blend == 0.0 { 0.0 } else { blend.signum() }
        }
    }
}
