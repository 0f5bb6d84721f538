//! Continues a run from a checkpoint, such as one converted from PyTorch:
//! `cargo run --example resume -- STATE TRACE`.
//!
//! TRACE is a safetensors file with the weights as `param.NAME` and further
//! gradients as `grad.STEP.NAME`, all F32. This takes those steps, saves the
//! state over STATE, and prints the weights as JSON.

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use wgpu_optim::{AnyRule, Blocking, Checkpoint, Dtype, Gpu, Param};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, state, trace] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: resume STATE TRACE".into());
    };
    let gpu = Gpu::open().block_on()?;
    let bytes = std::fs::read(trace)?;
    let trace = SafeTensors::deserialize(&bytes)?;
    let mut views = BTreeMap::new();
    for (key, tensor) in
        trace.iter().filter(|(_, tensor)| tensor.dtype() == safetensors::Dtype::F32)
    {
        let values: Vec<f32> = bytemuck::pod_collect_to_vec(tensor.data());
        let view = gpu.alloc(Dtype::F32, values.len() as u64)?;
        gpu.write(&view, &values).block_on()?;
        views.insert(key, view);
    }
    let weights =
        || views.iter().filter_map(|(key, view)| Some((key.strip_prefix("param.")?, view)));

    let lens = weights().map(|(name, view)| (name, view.len));
    let mut optimizer =
        Checkpoint::open(state)?.load::<AnyRule>(lens, &gpu.device, &gpu.queue).block_on()?;
    for step in 1.. {
        let grad = |name| views.get(format!("grad.{step}.{name}").as_str()).cloned();
        let params =
            weights().filter_map(|(name, view)| Some(Param::new(name, view.clone(), grad(name)?)));
        let params: Vec<_> = params.collect();
        if params.is_empty() {
            break;
        }
        optimizer.step(&optimizer.bind(params)?)?;
    }
    optimizer.save(state).block_on()?;

    let values = gpu.read_all(weights().map(|(_, view)| view)).block_on()?;
    let named: BTreeMap<_, _> = weights().map(|(name, _)| name).zip(values).collect();
    println!("{}", serde_json::to_string(&named)?);
    Ok(())
}
