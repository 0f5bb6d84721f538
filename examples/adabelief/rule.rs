//! AdaBelief's options, and the f64 twin of `adabelief.wgsl`.

use serde::{Deserialize, Serialize};
use wgpu_optim::{Constant, Formula, Moment, MomentKind, Rule, Signature, Step};

/// The serde derives are only for checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdaBelief {
    pub beta1: f64,
    pub beta2: f64,
    pub eps: f64,
}

impl Default for AdaBelief {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-16 }
    }
}

impl Rule for AdaBelief {
    fn name(&self) -> &'static str {
        "adabelief"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::decay("beta1", self.beta1),
            Constant::decay("beta2", self.beta2),
            Constant::epsilon("eps", self.eps),
        ]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let moments = [
            Moment::new("exp_avg", MomentKind::Signed),
            Moment::new("exp_avg_var", MomentKind::Square),
        ];
        Signature::new(include_str!("adabelief.wgsl"), moments)
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let Self { beta1, beta2, eps } = *self;
        let [c1, c2] = [beta1, beta2].map(|beta| 1.0 - beta.powf(step.t));
        Formula::new(move |x, state| {
            let m = beta1 * state[0] + (1.0 - beta1) * x.g;
            let s = beta2 * state[1] + (1.0 - beta2) * (x.g - m).powi(2) + eps;
            state.copy_from_slice(&[m, s]);
            x.lr * (m / c1) / ((s / c2).sqrt() + eps)
        })
    }
}
