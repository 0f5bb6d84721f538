//! The fused step inside Burn. One binary, since linking Burn is slow.

mod convergence;
mod steps;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use burn::module::Module;
use burn::tensor::Device;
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
