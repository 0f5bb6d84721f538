use super::prelude::*;

/// Lion ([Chen et al., 2023](https://arxiv.org/abs/2302.06675)), as in Optax.
/// The default learning rate is 1e-4.
///
/// ```text
/// p −= lr · sign(β₁m + (1−β₁)g)         sign(0) = 0
/// m = β₂m + (1−β₂)g
/// ```
///
/// ```
/// use wgpu_optim::{Lion, Optimizer};
///
/// let config = Optimizer::builder(Lion::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lion {
    /// β₁, the momentum's share in the step's direction. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the momentum. Default: 0.99.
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

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::decay("beta1", self.beta1), Constant::decay("beta2", self.beta2)]
    }

    fn signature(&self, _rank: usize) -> Signature {
        Signature::new(wgsl!("lion"), [EXP_AVG])
    }

    fn formula(&self, _step: Step<'_>) -> Formula<'_> {
        Formula::new(move |x, state| {
            let blend = self.beta1 * state[0] + (1.0 - self.beta1) * x.g;
            average(&mut state[0], x.g, self.beta2);
            x.lr * sign(blend)
        })
    }
}
