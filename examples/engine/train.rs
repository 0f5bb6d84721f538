//! The training loop. Nothing in it waits for the GPU.

use std::collections::VecDeque;

use wgpu_optim::{
    AnyRule, Blocking, Dtype, DynamicScale, Gpu, LossScale, Optimizer, Result, StateFormat, StepLog,
};

use super::model::{Model, tensors};

const STEPS: u32 = 1000;
const STEPS_PER_SUBMIT: u32 = 50;

/// How the weights and the optimizer's state are stored.
pub type Formats = (Dtype, StateFormat);
pub const EXACT: Formats = (Dtype::F32, StateFormat::F32);
pub const COMPACT: Formats = (Dtype::Bf16, StateFormat::Q8);

/// A peak learning rate that suits the model.
fn peak_lr(rule: AnyRule) -> f64 {
    match rule {
        AnyRule::AdaDelta(_) => 8.0,
        AnyRule::Sgd(_) => 4.0,
        AnyRule::AdaGrad(_) => 0.4,
        AnyRule::Adafactor(_) | AnyRule::Adamax(_) | AnyRule::RAdam(_) => 0.08,
        AnyRule::Lion(_) => 0.01,
        _ => 0.03,
    }
}

/// Returns the loss before and after training. `log` gets the last step of each submission.
pub fn train(
    gpu: &Gpu,
    rule: AnyRule,
    (weights, state): Formats,
    seed: u64,
    mut log: impl FnMut(StepLog),
) -> Result<[f32; 2]> {
    let mut optimizer = Optimizer::builder(rule)
        .lr(peak_lr(rule))
        .clip_norm(1.0)
        .loss_scale(LossScale::Dynamic(DynamicScale::default()))
        .state(state)
        .seed(seed)
        .tensors(tensors())
        .build(&gpu.device, &gpu.queue)?;
    let model = Model::new(gpu, weights, seed, &optimizer.loss_scale())?;
    let bindings = optimizer.bind(model.params()?)?;
    let needs_schedule = !matches!(rule, AnyRule::ScheduleFreeAdam(_));

    let before = model.loss()?;
    let mut pending = VecDeque::new();
    for first in (0..STEPS).step_by(STEPS_PER_SUBMIT as usize) {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for step in first..first + STEPS_PER_SUBMIT {
            model.record(&mut encoder);
            if needs_schedule {
                optimizer.set_lr_factor(f64::from(STEPS - step) / f64::from(STEPS))?;
            }
            optimizer.record(&mut encoder, &bindings)?;
        }
        pending.push_back(optimizer.record_report(&mut encoder, &[&bindings])?);
        gpu.queue.submit([encoder.finish()]);

        // Log the reports that have arrived, and leave the others for a later round.
        while let Some(oldest) = pending.front_mut()
            && let Some(arrived) = oldest.try_read()?
        {
            log(arrived);
            pending.pop_front();
        }
    }
    for report in pending {
        log(report.read().block_on()?);
    }

    // Schedule-free Adam is evaluated at its averaged weights. Other rules' stay as they are.
    let mut encoder = gpu.device.create_command_encoder(&Default::default());
    optimizer.record_eval_mode(&mut encoder, &bindings)?;
    gpu.queue.submit([encoder.finish()]);
    Ok([before, model.loss()?])
}
