use super::prelude::*;

/// Adamax ([Kingma and Ba, 2015](https://arxiv.org/abs/1412.6980)), as in PyTorch.
/// The default learning rate is 2e-3.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// u = max(β₂u, |g| + ε)
/// p −= lr · m / (c₁u)                   c₁ = 1 − β₁ᵗ
/// ```
///
/// ```
/// use wgpu_optim::{Adamax, Optimizer};
///
/// let config = Optimizer::builder(Adamax::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adamax {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the maximum. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the gradient's size. Default: 1e-8.
    pub eps: f64,
}

impl Default for Adamax {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8 }
    }
}

impl Rule for Adamax {
    fn name(&self) -> &'static str {
        "adamax"
    }

    fn default_lr(&self) -> f64 {
        2e-3
    }

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, _rank: usize) -> Signature {
        Signature::new(wgsl!("adamax"), [EXP_AVG, Moment::new("exp_inf", MomentKind::Maximum)])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let c1 = bias_correction(self.beta1, step.t);
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            state[1] = (self.beta2 * state[1]).max(x.g.abs() + self.eps);
            x.lr * m / (c1 * state[1])
        })
    }
}
