use super::prelude::*;

/// Adam with one second moment for each row, as in the Gaussian splat trainer Brush. It holds half
/// of [`Adam`](crate::Adam)'s state. The default learning rate is 1e-3. Give it
/// [shapes](crate::Shape); on a tensor of one dimension it is Adam.
///
/// ```text
/// m = β₁m + (1−β₁)g
/// v = β₂v + (1−β₂) · the row's mean g²
/// p −= lr · (m/c₁) / (√(v/c₂) + ε)      cᵢ = 1 − βᵢᵗ
/// ```
///
/// ```
/// use wgpu_optim::{Optimizer, RowwiseAdam};
///
/// let config = Optimizer::builder(RowwiseAdam::default()).tensor("sh", [100_000, 48]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowwiseAdam {
    /// β₁, the decay of the gradient's average. Default: 0.9.
    pub beta1: f64,
    /// β₂, the decay of the second moment. Default: 0.999.
    pub beta2: f64,
    /// ε, added to the root. Default: 1e-8.
    pub eps: f64,
}

impl Default for RowwiseAdam {
    fn default() -> Self {
        Self { beta1: 0.9, beta2: 0.999, eps: 1e-8 }
    }
}

impl Rule for RowwiseAdam {
    fn name(&self) -> &'static str {
        "rowwise_adam"
    }

    fn default_lr(&self) -> f64 {
        1e-3
    }

    fn constants(&self) -> Vec<Constant> {
        adam_constants(self.beta1, self.beta2, self.eps)
    }

    fn signature(&self, rank: usize) -> Signature {
        match rank {
            0 | 1 => Signature::new(wgsl!("adam"), [EXP_AVG, EXP_AVG_SQ]),
            _ => Signature::new(wgsl!("rowwise_adam"), [EXP_AVG, EXP_AVG_SQ.per(Scope::Row)]),
        }
    }

    fn formula(&self, step: Step<'_>) -> Formula<'_> {
        let ratio = debiased_ratio(self.beta1, self.beta2, self.eps, step.t);
        Formula::new(move |x, state| {
            let m = average(&mut state[0], x.g, self.beta1);
            let v = state.get_mut(1).map_or(x.row, |v| average(v, x.g * x.g, self.beta2));
            x.lr * ratio(m, v)
        })
        .update_line(move |mut old, mean_square| average(&mut old, mean_square, self.beta2))
    }
}
