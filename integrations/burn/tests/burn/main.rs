//! The fused step inside Burn. One binary, since linking Burn is slow.

mod cloud;
mod convergence;
mod frozen;
mod learner;
mod mlp;
mod modes;
mod muon;
mod remap;
mod rows;
mod shapes;
mod steps;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Device, Tensor};
use wgpu_optim::{Config, Gpu, Rule};
use wgpu_optim_burn::{FusedOptimizer, parameters};

struct Shared {
    device: Device,
    gpu: Gpu,
}

/// One test at a time, because Burn has one random seed.
fn shared() -> MutexGuard<'static, Shared> {
    static SHARED: LazyLock<Mutex<Shared>> = LazyLock::new(|| {
        let (device, setup) = Device::wgpu_options().init_with_setup().unwrap();
        Mutex::new(Shared { device: device.autodiff(), gpu: Gpu::new(&setup.device, &setup.queue) })
    });
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn fused<R: Rule>(&self, config: Config<R>, module: &impl Module) -> FusedOptimizer<R> {
        config.tensors(parameters(module)).build(&self.gpu.device, &self.gpu.queue).unwrap().into()
    }
}

/// Every parameter's values, end to end.
fn values(module: &impl Module) -> Vec<f32> {
    struct Values(Vec<f32>);
    impl ModuleVisitor for Values {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            self.0.extend(param.val().into_data().iter::<f32>());
        }
    }
    let mut values = Values(Vec::new());
    module.visit(&mut values);
    values.0
}

fn largest_gap(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap()
}
