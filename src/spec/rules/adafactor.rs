use super::prelude::*;

/// Adafactor ([Shazeer and Stern, 2018](https://arxiv.org/abs/1804.04235)), as in PyTorch.
/// The default learning rate is 1e-2. It factors over the last two dimensions, so give it
/// [shapes](crate::Shape); a tensor of one dimension keeps a full `V`.
///
/// ```text
/// R, C move toward the row and column means of g², by t^beta2_decay
/// V = R·C / max(mean R, ε₁)
/// u = g / √max(V, ε₁²)
/// p −= max(ε₂, rms p) · min(lr, 1/√t) · u / max(1, rms(u)/d)
/// ```
///
/// ```
/// use wgpu_optim::{Adafactor, Optimizer};
///
/// let config = Optimizer::builder(Adafactor::default()).tensor("w", [768, 3072]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adafactor {
    /// The exponent of the step count in the averages' gain. Default: -0.8.
    pub beta2_decay: f64,
    /// ε₁, the floor of the root. Default: 2⁻²³, the machine epsilon of f32.
    pub eps1: f64,
    /// ε₂, the floor of the weights' size. Default: 1e-3.
    pub eps2: f64,
    /// The threshold at which the update's RMS is clipped. Default: 1.
    pub d: f64,
}

impl Default for Adafactor {
    fn default() -> Self {
        Self { beta2_decay: -0.8, eps1: f32::EPSILON.into(), eps2: 1e-3, d: 1.0 }
    }
}

impl Rule for Adafactor {
    fn name(&self) -> &'static str {
        "adafactor"
    }

    fn default_lr(&self) -> f64 {
        1e-2
    }

    fn constants(&self) -> Vec<Constant> {
        vec![
            Constant::not_positive("beta2_decay", self.beta2_decay),
            Constant::epsilon("eps1", self.eps1),
            Constant::number("eps2", self.eps2),
            Constant::positive("d", self.d),
        ]
    }

    fn signature(&self, rank: usize) -> Signature {
        let square = |name| Moment::new(name, MomentKind::Square);
        let (variance, moments) = match rank {
            // Steps grow with the weights, so the errors of an 8-bit variance would compound.
            0 | 1 => (wgsl!("adafactor/full"), vec![square("variance").in_f32()]),
            _ => (
                wgsl!("adafactor/factored"),
                vec![square("row_var").per(Scope::Row), square("col_var").per(Scope::Column)],
            ),
        };
        Signature::new([wgsl!("adafactor/update"), variance].concat(), moments)
            .scalars(["gain"])
            .reduces(true)
            .over_last_two_dims()
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let (keep, root_len) = (1.0 - step.t.powf(self.beta2_decay), step.len.sqrt());
        let max_lr = 1.0 / step.t.sqrt();
        let direction = move |x: &Element, state: &[f64]| {
            let factored = || x.row * x.column / x.row_mean.max(self.eps1);
            x.g / state.first().copied().unwrap_or_else(factored).sqrt().max(self.eps1)
        };
        Formula::new(move |x, state| {
            let size = (x.weight_norm / root_len).max(self.eps2) * x.lr.min(max_lr);
            size * direction(x, state) / (x.norm / root_len / self.d).max(1.0)
        })
        .reduce(move |x, state| {
            if let [variance] = state {
                average(variance, x.g * x.g, keep);
            }
            direction(x, state)
        })
        .update_line(move |mut old, mean_square| average(&mut old, mean_square, keep))
    }
}
