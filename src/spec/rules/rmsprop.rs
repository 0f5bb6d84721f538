use super::prelude::*;

/// RMSProp (Tieleman and Hinton, 2012; centred as in [Graves, 2013](https://arxiv.org/abs/1308.0850)),
/// as in PyTorch. The default learning rate is 1e-2.
///
/// ```text
/// s = ρs + (1−ρ)g²
/// a = ρa + (1−ρ)g                       if centred; otherwise a = 0
/// b = μb + g / (√(s − a²) + ε)
/// p −= lr · b
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, RmsProp};
///
/// let config = Optimizer::builder(RmsProp { centered: true, ..RmsProp::default() }).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RmsProp {
    /// ρ, the decay of the averages; PyTorch's `alpha`. Default: 0.99.
    pub rho: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
    /// Divide by the gradient's standard deviation. Default: false.
    pub centered: bool,
    /// μ. At 0 there is no buffer `b`, so it cannot change to or from 0. Default: 0.
    pub momentum: f64,
}

impl Default for RmsProp {
    fn default() -> Self {
        Self { rho: 0.99, eps: 1e-8, centered: false, momentum: 0.0 }
    }
}

impl Rule for RmsProp {
    fn name(&self) -> &'static str {
        "rmsprop"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::decay("rho", self.rho),
            Constant::epsilon("eps", self.eps),
            Constant::momentum("momentum", self.momentum),
        ]
    }

    fn signature(&self, _rank: usize) -> Signature {
        let square = Moment::new("square_avg", MomentKind::Square);
        // Rounding either term of `s − a²` could leave nothing to divide by.
        let centered = [square, Moment::new("grad_avg", MomentKind::Signed)].map(Moment::in_f32);
        let (variance, mut moments) = match self.centered {
            true => (wgsl!("rmsprop/centered"), centered.to_vec()),
            false => (wgsl!("rmsprop/uncentered"), vec![square]),
        };
        let mut update = wgsl!("rmsprop/plain");
        if self.momentum != 0.0 {
            update = wgsl!("rmsprop/momentum");
            moments.push(Moment::new("momentum_buffer", MomentKind::Normalized));
        }
        Signature::new([variance, update].concat(), moments)
    }

    fn formula(&self, _step: Step<'_>) -> Formula<'_> {
        Formula::new(move |x, state| {
            let mut variance = average(&mut state[0], x.g * x.g, self.rho);
            if self.centered {
                variance = (variance - average(&mut state[1], x.g, self.rho).powi(2)).max(0.0);
            }
            let d = x.g / (variance.sqrt() + self.eps);
            let Some(b) = state.get_mut(1 + usize::from(self.centered)) else { return x.lr * d };
            *b = self.momentum * *b + d;
            x.lr * *b
        })
    }
}
