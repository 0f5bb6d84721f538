//! The module that is stepped, and its gradients.

use burn::module::{Module, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{Device, Distribution, Tensor};
use burn::train::{InferenceStep, TrainOutput, TrainStep};

#[derive(Module, Debug)]
pub struct Tensors<const D: usize> {
    all: Vec<Param<Tensor<D>>>,
}

impl<const D: usize> Tensors<D> {
    pub fn new(count: usize, shape: [usize; D], device: &Device) -> Self {
        let device = device.clone().autodiff();
        let random = |_| Tensor::random(shape, Distribution::Normal(0.0, 0.1), &device);
        Self { all: (0..count).map(random).map(Param::from_tensor).collect() }
    }

    pub fn ids(&self) -> Vec<ParamId> {
        self.all.iter().map(|param| param.id).collect()
    }
}

/// There is no forward pass. Each gradient is a new tensor, as after a backward pass.
impl<const D: usize> TrainStep for Tensors<D> {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) -> TrainOutput<()> {
        let mut grads = GradientsParams::new();
        for param in &self.all {
            grads.register(param.id, param.val().inner() * 0.5 + 0.1);
        }
        TrainOutput { grads, item: () }
    }
}

impl<const D: usize> InferenceStep for Tensors<D> {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) {}
}

/// Clips to a global norm of 1 with tensor operations. With many tensors
/// that is faster than Burn's option, which takes each tensor's norm.
pub fn clip_by_hand<const D: usize>(
    ids: &[ParamId],
    mut grads: GradientsParams,
) -> GradientsParams {
    let all: Vec<Tensor<D>> = ids.iter().filter_map(|&id| grads.remove(id)).collect();
    let joined = if let [one] = &all[..] { one.clone() } else { Tensor::cat(all.clone(), 0) };
    let scale = joined.square().sum().sqrt().clamp_min(1.0).recip().unsqueeze::<D>();
    ids.iter().zip(all).for_each(|(&id, grad)| grads.register(id, grad * scale.clone()));
    grads
}
