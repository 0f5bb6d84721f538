//! Keeping a weight's place in autodiff when its tensor is replaced.

use burn::backend::Wgpu;
use burn::module::ParamId;
use burn::tensor::{GradientCheckpointingStrategy, Tensor};

use crate::resolve::Lazy;

/// What autodiff knows of a weight, and its successor must keep.
#[derive(Clone, Copy)]
pub(crate) struct Leaf {
    tracked: bool,
    distributed: bool,
    checkpointing: Option<GradientCheckpointingStrategy>,
}

impl Leaf {
    pub fn of<const D: usize>(weights: &Tensor<D>) -> Self {
        Self {
            tracked: weights.is_require_grad(),
            distributed: weights.is_autodiff() && weights.is_distributed(),
            checkpointing: weights.gradient_checkpointing_strategy(),
        }
    }

    pub fn around<const D: usize>(self, id: ParamId, weights: Lazy) -> Tensor<D> {
        let mut weights = Tensor::from_primitive::<Wgpu>(weights);
        if let Some(strategy) = self.checkpointing {
            weights = Tensor::from_inner(weights).with_gradient_checkpointing_strategy(strategy);
        }
        weights = if self.tracked { weights.require_grad() } else { weights };
        if self.distributed { weights.set_distributed(id) } else { weights }
    }
}
