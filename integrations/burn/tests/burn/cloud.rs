//! A module of points, with parameters of three ranks, and its twin in the core's `Reference`.

use burn::module::{Module, Param};
use burn::optim::GradientsParams;
use burn::tensor::{Device, Int, Tensor, TensorData};
use wgpu_optim::{Config, Reference, Rule};
use wgpu_optim_burn::{FusedOptimizer, parameters};

use crate::mlp::wave;
use crate::{Shared, largest_gap, values};

pub const LR: f64 = 0.01;
pub const NAMES: [&str; 3] = ["means", "colors", "opacities"];

#[derive(Module, Debug)]
pub struct Cloud {
    pub means: Param<Tensor<2>>,
    pub colors: Param<Tensor<3>>,
    pub opacities: Param<Tensor<1>>,
}

impl Cloud {
    pub fn new(device: &Device) -> Self {
        Self {
            means: Param::from_tensor(wave(1, [5, 3], device)),
            colors: Param::from_tensor(wave(2, [5, 2, 4], device)),
            opacities: Param::from_tensor(wave(3, [5], device)),
        }
    }

    /// From a backward pass, and also on the host in the order of [`NAMES`].
    pub fn grads(&self, step: usize) -> (GradientsParams, [Vec<f32>; 3]) {
        fn term<const D: usize>(param: &Param<Tensor<D>>, step: usize) -> (Tensor<1>, Vec<f32>) {
            let slope = wave(10 + step, param.dims(), &param.device());
            ((param.val() * slope.clone()).sum(), slope.into_data().iter().collect())
        }
        let (a, b, c) =
            (term(&self.means, step), term(&self.colors, step), term(&self.opacities, step));
        (GradientsParams::from_grads((a.0 + b.0 + c.0).backward(), self), [a.1, b.1, c.1])
    }
}

pub fn ints(values: &[i32], device: &Device) -> Tensor<1, Int> {
    Tensor::from_data(TensorData::new(values.to_vec(), [values.len()]), device)
}

/// A cloud and its optimizer, beside the reference.
pub struct Twins<R> {
    pub cloud: Cloud,
    pub optimizer: FusedOptimizer<R>,
    pub reference: Reference<R>,
}

impl<R: Rule> Twins<R> {
    pub fn new(shared: &Shared, config: Config<R>) -> Self {
        let (cloud, config) = (Cloud::new(&shared.device), config.lr(LR));
        let mut reference = Reference::new(config.clone().tensors(parameters(&cloud))).unwrap();
        let weights = [values(&cloud.means), values(&cloud.colors), values(&cloud.opacities)];
        for (name, weights) in NAMES.into_iter().zip(weights) {
            reference.set_weights(name, &weights).unwrap();
        }
        Self { optimizer: shared.fused(config, &cloud), cloud, reference }
    }

    /// Takes dense steps, and compares after each.
    pub fn steps(mut self, steps: std::ops::Range<usize>) -> Self {
        for step in steps {
            let (grads, host) = self.cloud.grads(step);
            self.cloud = self.optimizer.step(LR, self.cloud, grads);
            self.reference.step(NAMES.into_iter().zip(host.iter().map(Vec::as_slice))).unwrap();
            self.assert_agree();
        }
        self
    }

    #[track_caller]
    pub fn assert_agree(&self) {
        assert_near(&self.cloud, NAMES.map(|name| self.reference.weights(name).unwrap()));
    }
}

#[track_caller]
pub fn assert_near(cloud: &Cloud, expected: [Vec<f64>; 3]) {
    let expected: Vec<_> = expected.concat().into_iter().map(|weight| weight as f32).collect();
    let gap = largest_gap(&values(cloud), &expected);
    assert!(gap < 1e-6, "{gap:e} from the reference");
}
