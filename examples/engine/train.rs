//! The training loop. Nothing is read back inside it.

use wgpu_optim::{
    AdaDelta, Adam, AnyRule, Dtype, DynamicScale, Gpu, LossScale, Optimizer, Result, StateFormat,
    Yogi,
};

use super::model::{Model, TENSORS};

const STEPS: u32 = 1000;
const STEPS_PER_SUBMIT: u32 = 50;

/// The three main rules, each with a peak learning rate that suits the model.
pub fn rules() -> [(AnyRule, f64); 3] {
    [
        (AdaDelta::default().into(), 8.0),
        (Adam::default().into(), 0.03),
        (Yogi::default().into(), 0.03),
    ]
}

/// The loss before and after training.
pub fn train(
    gpu: &Gpu,
    (rule, lr): (AnyRule, f64),
    weights: Dtype,
    state: StateFormat,
    seed: u64,
) -> Result<[f32; 2]> {
    let mut optimizer = Optimizer::builder(rule)
        .clip_norm(1.0)
        .loss_scale(LossScale::Dynamic(DynamicScale::default()))
        .state(state)
        .seed(seed)
        .tensors(TENSORS)
        .build(&gpu.device, &gpu.queue)?;
    let model = Model::new(gpu, weights, seed, &optimizer.loss_scale())?;
    let bindings = optimizer.bind(model.params()?)?;

    let before = model.loss()?;
    for first in (0..STEPS).step_by(STEPS_PER_SUBMIT as usize) {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for step in first..first + STEPS_PER_SUBMIT {
            model.record(&mut encoder);
            optimizer.set_lr(lr * f64::from(STEPS - step) / f64::from(STEPS))?;
            optimizer.record(&mut encoder, &bindings)?;
        }
        gpu.queue.submit([encoder.finish()]);
    }
    Ok([before, model.loss()?])
}
