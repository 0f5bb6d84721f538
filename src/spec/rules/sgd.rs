use super::prelude::*;

/// Stochastic gradient descent with momentum (Sutskever et al., "On the importance of
/// initialization and momentum in deep learning", 2013), as in PyTorch. The default learning rate is 1e-3.
///
/// ```text
/// b = μb + (1−τ)g                       the first step is not dampened
/// p −= lr · b                           with Nesterov: lr · (g + μb)
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, Sgd};
///
/// let config = Optimizer::builder(Sgd { momentum: 0.9, ..Sgd::default() }).tensor("w", 1000);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sgd {
    /// μ. At 0 the rule has no state, so it cannot change to or from 0. Default: 0.
    pub momentum: f64,
    /// Look ahead along the momentum. Default: false.
    pub nesterov: bool,
    /// τ, the share of each gradient that is left out of the momentum. Default: 0.
    pub dampening: f64,
}

impl Rule for Sgd {
    fn name(&self) -> &'static str {
        "sgd"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::momentum("momentum", self.momentum),
            Constant::flag("nesterov", self.nesterov),
            Constant::number("dampening", self.dampening),
        ]
    }

    fn signature(&self, _rank: usize) -> Signature {
        if self.momentum == 0.0 {
            return Signature::new(wgsl!("sgd"), []);
        }
        Signature::new(wgsl!("momentum"), [Moment::new("momentum_buffer", MomentKind::Signed)])
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let gain = if step.t == 1.0 { 1.0 } else { 1.0 - self.dampening };
        Formula::new(move |x, state| {
            let [b] = state else { return x.lr * x.g };
            *b = self.momentum * *b + gain * x.g;
            x.lr * if self.nesterov { x.g + self.momentum * *b } else { *b }
        })
    }
}
