use super::prelude::*;

/// Yogi (Zaheer et al., "Adaptive Methods for Nonconvex Optimization", 2018), as in Optax but with
/// `m` starting at zero. The default learning rate is 1e-2.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// v = v + (1−β₂) · g² · sign(g² − v)    sign(0) = 0
/// p −= lr · (m/c₁) / (√(v/c₂) + ε)      cᵢ = 1 − βᵢᵗ
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, Yogi};
///
/// let config = Optimizer::builder(Yogi::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Yogi {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-3.
    pub eps: f64,
    /// Where `v` starts; 0 gives the textbook form. Default: 1e-6.
    pub initial_accumulator: f64,
}

impl Default for Yogi {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-3, initial_accumulator: 1e-6 }
    }
}

impl Rule for Yogi {
    fn name(&self) -> &'static str {
        "yogi"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, _rank: usize) -> Signature {
        Signature::new(wgsl!("yogi"), [EXP_AVG, EXP_AVG_SQ.starting_at(self.initial_accumulator)])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, step.t);
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            state[1] += (1.0 - self.beta2) * x.g * x.g * sign(x.g * x.g - state[1]);
            x.lr * ratio(m, state[1])
        })
    }
}
