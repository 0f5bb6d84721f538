use super::prelude::*;

/// AdaGrad ([Duchi, Hazan and Singer, 2011](https://jmlr.org/papers/v12/duchi11a.html)), as in
/// PyTorch. The default learning rate is 1e-2.
///
/// ```text
/// s = s + g²                            it stops at 3e38 instead of overflowing
/// p −= lr / (1 + (t−1)·lr_decay) · g / (√s + ε)
/// ```
///
/// ```
/// use wgpu_optim::{AdaGrad, Optimizer};
///
/// let config = Optimizer::builder(AdaGrad { lr_decay: 1e-3, ..AdaGrad::default() }).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdaGrad {
    /// ε, added to the root. Default: 1e-10.
    pub eps: f64,
    /// Where `s` starts. Default: 0.
    pub initial_accumulator: f64,
    /// How fast the learning rate falls with the step count. Default: 0.
    pub lr_decay: f64,
}

impl Default for AdaGrad {
    fn default() -> Self {
        Self { eps: 1e-10, initial_accumulator: 0.0, lr_decay: 0.0 }
    }
}

impl Rule for AdaGrad {
    fn name(&self) -> &'static str {
        "adagrad"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::epsilon("eps", self.eps), Constant::number("lr_decay", self.lr_decay)]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let sum = Moment::new("sum", MomentKind::Square).starting_at(self.initial_accumulator);
        Signature::new(wgsl!("adagrad"), [sum]).scalars(["slowdown"])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let (largest, slowdown) = (1.75 * 2f64.powi(127), 1.0 + (step.t - 1.0) * self.lr_decay);
        Formula::new(move |x, state| {
            state[0] = (state[0] + x.g * x.g).min(largest);
            x.lr / slowdown * x.g / (state[0].sqrt() + self.eps)
        })
    }
}
