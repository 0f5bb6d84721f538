use super::prelude::*;

/// RAdam ([Liu et al., 2020](https://arxiv.org/abs/1908.03265)), as in PyTorch.
/// The default learning rate is 1e-3. `m`, `v` and `cᵢ` are [`Adam`](crate::Adam)'s.
///
/// ```text
/// ρ∞ = 2/(1−β₂) − 1                     ρ = ρ∞ − 2tβ₂ᵗ/c₂
/// r² = (ρ−4)(ρ−2)ρ∞ / ((ρ∞−4)(ρ∞−2)ρ)
/// p −= lr · r · (m/c₁) · √c₂/(√v + ε)   if ρ > 5
/// p −= lr · m/c₁                        otherwise
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, RAdam};
///
/// let config = Optimizer::builder(RAdam::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RAdam {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
}

impl Default for RAdam {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8 }
    }
}

impl Rule for RAdam {
    fn name(&self) -> &'static str {
        "radam"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, _rank: usize) -> Signature {
        Signature::new(wgsl!("radam"), [EXP_AVG, EXP_AVG_SQ]).scalars(["rectifier"])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let [c1, c2] = [self.beta1, self.beta2].map(|beta| bias_correction(beta, step.t));
        let limit = 2.0 / (1.0 - self.beta2) - 1.0;
        // ρ is below t, which rounding could hide when β₂ is near 1.
        let rho = (limit - 2.0 * step.t * self.beta2.powf(step.t) / c2).min(step.t);
        let term = |rho: f64| (rho - 4.0) * (rho - 2.0) / rho;
        let rectifier = (rho > 5.0).then(|| (term(rho) / term(limit) * c2).sqrt());
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            let v = average(&mut state[1], x.g * x.g, self.beta2);
            x.lr * m / c1 * rectifier.map_or(1.0, |r| r / (v.sqrt() + self.eps))
        })
    }
}
