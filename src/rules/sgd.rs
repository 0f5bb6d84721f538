use serde::{Deserialize, Serialize};

use super::{Constant, Moment, MomentKind, Rule};

/// Stochastic gradient descent, as in PyTorch. The default learning rate is 1e-3.
///
/// ```text
/// b = μb + g
/// p −= lr · b                           with Nesterov: lr · (g + μb)
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sgd {
    /// μ. At 0 the rule has no state, so it cannot change to or from 0. Default: 0.
    pub momentum: f64,
    /// Look ahead along the momentum. Default: false.
    pub nesterov: bool,
}

impl Rule for Sgd {
    fn name(&self) -> &'static str {
        "sgd"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn moments(&self) -> Vec<Moment> {
        if self.momentum == 0.0 {
            vec![]
        } else {
            vec![Moment::new("momentum_buffer", MomentKind::Signed)]
        }
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::number("momentum", self.momentum), Constant::flag("nesterov", self.nesterov)]
    }

    fn wgsl(&self) -> &str {
        if self.momentum == 0.0 {
            include_str!("../../shaders/rules/sgd.wgsl")
        } else {
            include_str!("../../shaders/rules/momentum.wgsl")
        }
    }

    fn reference(&self, _t: u32) -> impl Fn(f64, &mut [f64]) -> f64 + Sync {
        move |g, state| {
            let [b] = state else { return g };
            *b = self.momentum * *b + g;
            if self.nesterov { g + self.momentum * *b } else { *b }
        }
    }
}
