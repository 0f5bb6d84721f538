use super::prelude::*;

/// LAMB ([You et al., 2020](https://arxiv.org/abs/1904.00962)), as in Optax.
/// The default learning rate is 1e-3. `m`, `v` and `cᵢ` are [`Adam`](crate::Adam)'s.
///
/// ```text
/// u = (m/c₁) / (√(v/c₂) + ε) + decay·p  with decoupled decay
/// p −= lr · u · ‖p‖/‖u‖                 over the tensor; lr · u if either norm is 0
/// ```
///
/// ```
/// use wgpu_optim::{Lamb, Optimizer};
///
/// let config = Optimizer::builder(Lamb::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lamb {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-6.
    pub eps: f64,
}

impl Default for Lamb {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-6 }
    }
}

impl Rule for Lamb {
    fn name(&self) -> &'static str {
        "lamb"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, _rank: usize) -> Signature {
        Signature::new(wgsl!("lamb"), [EXP_AVG, EXP_AVG_SQ]).reduces(false).applies_decay()
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, step.t);
        let direction = move |x: &Element, state: &[f64]| ratio(state[0], state[1]) + x.decay;
        Formula::new(move |x, state| {
            let trust =
                if x.norm > 0.0 && x.weight_norm > 0.0 { x.weight_norm / x.norm } else { 1.0 };
            x.lr * trust * direction(x, state)
        })
        .reduce(move |x, state| {
            average(&mut state[0], x.g, self.beta1);
            average(&mut state[1], x.g * x.g, self.beta2);
            direction(x, state)
        })
    }
}
