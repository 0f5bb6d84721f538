//! Continues a run from a checkpoint, such as one converted from PyTorch:
//! `cargo run --example resume -- STATE STEPS [f32|q8]`.
//!
//! STEPS is a safetensors file with F32 gradients as `grad.STEP.NAME`, from step 1, and optionally
//! each step's learning-rate factor as the F64 array `lr_factor`. This takes those steps and saves
//! over STATE, in the given state format or else the one that it had.
//!
//! The weights come from STATE, or from STEPS if it has them as F32 `param.NAME`. The final ones
//! are saved in STATE.

use std::error::Error;

use safetensors::SafeTensors;
use wgpu_optim::{AnyRule, Blocking, Checkpoint, Dtype, Gpu, Param};

/// The values of an array, if the file has it.
fn array<T: bytemuck::Pod>(
    file: &SafeTensors<'_>,
    key: &str,
    dtype: safetensors::Dtype,
) -> Result<Option<Vec<T>>, String> {
    match file.tensor(key) {
        Ok(array) if array.dtype() == dtype => Ok(Some(bytemuck::pod_collect_to_vec(array.data()))),
        Ok(array) => Err(format!("`{key}` is {}, but must be {dtype}", array.dtype())),
        Err(_) => Ok(None),
    }
}

/// The number of the last step with a gradient. Each gradient must be for one of the tensors.
fn last_step(file: &SafeTensors<'_>, params: &[Param]) -> Result<usize, String> {
    let step_of = |key: &str| {
        let (step, name) = key.split_once('.')?;
        let known = params.iter().any(|param| param.name() == name);
        step.parse::<usize>().ok().filter(|&step| step > 0 && known)
    };
    file.names().iter().filter_map(|key| key.strip_prefix("grad.")).try_fold(0, |last, key| {
        Ok(step_of(key).ok_or(format!("`grad.{key}` fits no step or no tensor"))?.max(last))
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().collect();
    let (state, steps, format) = match &args[..] {
        [_, state, steps] => (state, steps, None),
        [_, state, steps, format] => (state, steps, Some(format.as_str())),
        _ => return Err("usage: resume STATE STEPS [f32|q8]".into()),
    };
    let gpu = Gpu::open().block_on()?;
    let bytes = std::fs::read(steps)?;
    let steps = SafeTensors::deserialize(&bytes)?;
    let floats = |key: String| array::<f32>(&steps, &key, safetensors::Dtype::F32);

    let mut checkpoint = Checkpoint::open(state)?;
    let mut params = Vec::new();
    for (name, shape) in checkpoint.shapes() {
        let alloc = || gpu.alloc(Dtype::F32, shape.elements());
        params.push(Param::new(name, alloc()?, alloc()?));
    }
    if steps.tensor("lr").is_ok() {
        return Err("STEPS has rates in `lr`: give their factors as `lr_factor` instead".into());
    }
    if steps.names().iter().any(|key| key.starts_with("param.")) {
        for param in &params {
            let missing = format!("there is no `param.{}`", param.name());
            let values = floats(format!("param.{}", param.name()))?.ok_or(missing)?;
            gpu.write(param.weights(), &values).block_on()?;
        }
    } else {
        checkpoint.restore_weights(&gpu, &params).block_on()?;
    }

    let metadata = checkpoint.metadata().clone();
    let mut config = checkpoint.config::<AnyRule>()?;
    if let Some(format) = format {
        config = config.state(serde_json::from_value(format.into())?);
    }
    let mut optimizer = checkpoint.restore(config, &gpu.device, &gpu.queue).block_on()?;

    let factors = array::<f64>(&steps, "lr_factor", safetensors::Dtype::F64)?;
    for step in 1..=last_step(&steps, &params)? {
        if let Some(factors) = &factors {
            optimizer.set_lr_factor(*factors.get(step - 1).ok_or("`lr_factor` is too short")?)?;
        }
        let mut with_gradient = Vec::new();
        for param in &params {
            if let Some(values) = floats(format!("grad.{step}.{}", param.name()))? {
                gpu.write(param.grad(), &values).block_on()?;
                with_gradient.push(param.clone());
            }
        }
        optimizer.step(&optimizer.bind(with_gradient)?)?;
    }

    // The metadata goes on, because a PyTorch scheduler keeps its settings there.
    let mut snapshot = optimizer.snapshot();
    for (key, value) in metadata {
        snapshot = snapshot.metadata(key, value);
    }
    Ok(snapshot.weights(&params).save(state).block_on()?)
}
