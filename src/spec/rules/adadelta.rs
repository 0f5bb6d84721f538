use super::prelude::*;

/// AdaDelta ([Zeiler, 2012](https://arxiv.org/abs/1212.5701)), as in PyTorch.
/// It needs no learning rate: the default is 1.
///
/// ```text
/// s = ρs + (1−ρ)g²
/// d = g · √(u + ε) / √(s + ε)
/// u = ρu + (1−ρ)d²
/// p −= lr · d
/// ```
///
/// ```
/// use wgpu_optim::{AdaDelta, Optimizer};
///
/// let config = Optimizer::builder(AdaDelta { rho: 0.95, ..AdaDelta::default() }).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdaDelta {
    /// ρ, the decay of both averages. Default: 0.9.
    pub rho: f64,
    /// ε, added under both roots. Default: 1e-6.
    pub eps: f64,
}

impl Default for AdaDelta {
    fn default() -> Self {
        Self { rho: 0.9, eps: 1e-6 }
    }
}

impl Rule for AdaDelta {
    fn name(&self) -> &'static str {
        "adadelta"
    }

    fn default_lr(&self) -> f64 {
        1.0
    }

    fn constants(&self) -> Vec<Constant> {
        vec![Constant::decay("rho", self.rho), Constant::epsilon("eps", self.eps)]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let moments = ["square_avg", "acc_delta"].map(|name| Moment::new(name, MomentKind::Square));
        Signature::new(wgsl!("adadelta"), moments)
    }

    fn formula(&self, _step: Step<'_>) -> Formula<'_> {
        Formula::new(move |x, state| {
            let s = average(&mut state[0], x.g * x.g, self.rho);
            let d = x.g * (state[1] + self.eps).sqrt() / (s + self.eps).sqrt();
            average(&mut state[1], d * d, self.rho);
            x.lr * d
        })
    }
}
