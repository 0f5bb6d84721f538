use super::prelude::*;

/// Schedule-free Adam ([Defazio et al., 2024](https://arxiv.org/abs/2405.15682)), as in the
/// `schedulefree` package. The default learning rate is 2.5e-3.
///
/// It trains at other weights than it should be evaluated at: see
/// [`Optimizer::record_eval_mode`](crate::Optimizer::record_eval_mode).
///
/// ```text
/// w = (the largest lr so far)²          k = w / Σw
/// v = β₂v + (1−β₂)g²
/// d = g / (√(v/c₂) + ε) + decay·p       c₂ = 1 − β₂ᵗ; with decoupled decay
/// p += k(z − p) + lr · (β₁(1−k) − 1) · d
/// z −= lr · d                           z starts as the weights
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, ScheduleFreeAdam};
///
/// let config = Optimizer::builder(ScheduleFreeAdam::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScheduleFreeAdam {
    /// β₁, the average's share in the training weights; above 0. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
}

impl Default for ScheduleFreeAdam {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8 }
    }
}

impl Rule for ScheduleFreeAdam {
    fn name(&self) -> &'static str {
        "schedule_free_adam"
    }

    fn default_lr(&self) -> f64 {
        2.5e-3
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::positive_decay("beta1", self.beta1),
            Constant::decay("beta2", self.beta2),
            Constant::epsilon("eps", self.eps),
        ]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let z = Moment::new("z", MomentKind::Weights);
        let [lr_max, count] = ["lr_max", "weight_count"]
            .map(|name| Moment::new(name, MomentKind::Square).per(Scope::Tensor));
        Signature::new(wgsl!("schedule_free"), [z, EXP_AVG_SQ, lr_max, count])
            .scalars(["k"])
            .applies_decay()
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let (lr_max, mut k) = (step.state[0].max(step.lr), 0.0);
        if lr_max > 0.0 {
            step.state[1] = step.state[1] * (step.state[0] / lr_max).powi(2) + 1.0;
            k = 1.0 / step.state[1];
        }
        step.state[0] = lr_max;
        let c2 = bias_correction(self.beta2, step.t);
        Formula::new(move |x, state| {
            let (z, v) = (state[0], average(&mut state[1], x.g * x.g, self.beta2));
            let descent = x.lr * (x.g / ((v / c2).sqrt() + self.eps) + x.decay);
            state[0] = z - descent;
            k * (x.p - z) + (1.0 - self.beta1 * (1.0 - k)) * descent
        })
    }

    fn evaluation_mix(&self) -> f64 {
        1.0 - 1.0 / self.beta1
    }
}
