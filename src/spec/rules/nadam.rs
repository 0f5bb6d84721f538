use super::prelude::*;

/// NAdam (Dozat, "Incorporating Nesterov Momentum into Adam", 2016), as in PyTorch.
/// The default learning rate is 2e-3. `m`, `v` and `c₂` are [`Adam`](crate::Adam)'s.
///
/// ```text
/// μₜ = β₁(1 − ½·0.96^(tψ))              Π = μ₁…μₜ
/// p −= lr · (g(1−μₜ)/(1−Π) + m·μₜ₊₁/(1−Π·μₜ₊₁)) / (√(v/c₂) + ε)
/// ```
///
/// ```
/// use wgpu_optim::{NAdam, Optimizer};
///
/// let config = Optimizer::builder(NAdam::default()).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NAdam {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
    /// ψ, how fast the momentum rises to β₁. Default: 4e-3.
    pub momentum_decay: f64,
}

impl Default for NAdam {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8, momentum_decay: 4e-3 }
    }
}

impl Rule for NAdam {
    fn name(&self) -> &'static str {
        "nadam"
    }

    fn default_lr(&self) -> f64 {
        2e-3
    }

    fn constants(&self) -> Vec<Constant> {
        let decay = Constant::number("momentum_decay", self.momentum_decay);
        [adam_constants(self.beta1, self.beta2, self.eps), vec![decay]].concat()
    }

    fn signature(&self, _rank: usize) -> Signature {
        let product = Moment::new("mu_product", MomentKind::Square).per(Scope::Tensor);
        Signature::new(wgsl!("nadam"), [EXP_AVG, EXP_AVG_SQ, product.starting_at(1.0)])
            .scalars(["g_share", "m_share"])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let [mu, next] = [step.t, step.t + 1.0]
            .map(|t| self.beta1 * (1.0 - 0.5 * 0.96f64.powf(t * self.momentum_decay)));
        step.state[0] *= mu;
        let (product, c2) = (step.state[0], bias_correction(self.beta2, step.t));
        let (g_share, m_share) = ((1.0 - mu) / (1.0 - product), next / (1.0 - product * next));
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            let v = average(&mut state[1], x.g * x.g, self.beta2);
            x.lr * (g_share * x.g + m_share * m) / ((v / c2).sqrt() + self.eps)
        })
    }
}
