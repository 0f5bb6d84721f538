use super::prelude::*;

/// Adam ([Kingma and Ba, 2015](https://arxiv.org/abs/1412.6980)), as in PyTorch. The default
/// learning rate is 1e-3. AdamW is this rule with decoupled weight decay.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// v = β₂v + (1−β₂)g²
/// p −= lr · (m/c₁) / (√(v/c₂) + ε)      cᵢ = 1 − βᵢᵗ
/// ```
///
/// ```
/// use wgpu_optim::{Adam, Optimizer, WeightDecay};
///
/// let config = Optimizer::builder(Adam { beta2: 0.95, ..Adam::default() })
///     .weight_decay(WeightDecay::Decoupled(0.1))
///     .tensor("w", 1000);
/// ```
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

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, _rank: usize) -> Signature {
        if self.amsgrad {
            let maximum = Moment::new("max_exp_avg_sq", MomentKind::Maximum);
            Signature::new(wgsl!("amsgrad"), [EXP_AVG, EXP_AVG_SQ, maximum])
        } else {
            Signature::new(wgsl!("adam"), [EXP_AVG, EXP_AVG_SQ])
        }
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, step.t);
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            let v = average(&mut state[1], x.g * x.g, self.beta2);
            let [_, _, maximum] = state else { return x.lr * ratio(m, v) };
            *maximum = maximum.max(v);
            x.lr * ratio(m, *maximum)
        })
    }
}
