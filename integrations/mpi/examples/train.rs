//! Fits weights to noisy targets on any number of ranks, saving as it goes and resuming if it can:
//! `mpirun -n 2 target/debug/examples/train FOLDER STEPS`.
//!
//! Each rank leaves its outcome in FOLDER. For tests, `TRAIN_FAULT` names a fault that
//! strikes in step 4, and `TRAIN_UNSHARDED` runs a plain optimizer.

use std::error::Error;
use std::path::Path;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use wgpu_optim::verify::random_gradient;
use wgpu_optim::{Adam, Blocking, Config, Dtype, Gpu, Param};
use wgpu_optim_mpi::{Sharded, latest};

const TENSORS: [(&str, u64); 6] =
    [("a", 1600), ("b", 1203), ("c", 800), ("d", 400), ("e", 397), ("f", 5)];
/// The ranks share out this many examples in each step.
const BATCH: u64 = 4;

type Weights = Vec<Vec<f32>>;

/// The mean gradient of some of a step's examples, each of which pulls toward its own target.
fn gradients(weights: &Weights, step: u64, examples: &[u64]) -> Weights {
    let of_tensor = |(tensor, weights): (u64, &Vec<f32>)| {
        let mut grad = weights.clone();
        for example in examples {
            let target = random_gradient(grad.len() as u64, step << 16 | example << 8 | tensor);
            grad.iter_mut()
                .zip(target)
                .for_each(|(g, target)| *g -= target / examples.len() as f32);
        }
        grad
    };
    (0..).zip(weights).map(of_tensor).collect()
}

fn main() {
    wgpu_optim_mpi::run(train);
}

fn train(world: &SimpleCommunicator) -> Result<(), Box<dyn Error>> {
    let [_, folder, steps] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: train FOLDER STEPS".into());
    };

    let (rank, ranks, steps) = (world.rank() as u64, world.size() as u64, steps.parse::<u64>()?);
    let examples: Vec<_> = (0..BATCH).filter(|example| example % ranks == rank % BATCH).collect();

    let gpu = Gpu::open().block_on()?;
    let alloc = || gpu.alloc_packed(TENSORS.map(|(_, len)| (Dtype::F32, len)));
    let (weights, grads) = (alloc()?, alloc()?);
    let params = TENSORS
        .iter()
        .zip(&weights)
        .zip(&grads)
        .map(|(((name, _), w), g)| Param::new(*name, w.clone(), g.clone()));
    let config = Config::new(Adam::default()).lr(0.05).clip_norm(1.0).zero_grads().tensors(TENSORS);

    let (checkpoint, files) = latest(folder)?.unzip();
    let (done, start): (u64, Weights) = match files {
        Some(files) => serde_json::from_slice(&std::fs::read(files.join("weights.json"))?)?,
        None => (0, TENSORS.iter().map(|&(_, len)| vec![1.0; len as usize]).collect()),
    };
    gpu.write_all(weights.iter().zip(&start)).block_on()?;
    let mut plain = std::env::var_os("TRAIN_UNSHARDED")
        .map(|_| config.clone().build(&gpu.device, &gpu.queue))
        .transpose()?;
    let mut sharded = Sharded::resume(world, &gpu, config, params.clone().collect(), checkpoint)?;

    let mut now = start;
    for step in done + 1..=steps {
        let fault = std::env::var("TRAIN_FAULT").ok().filter(|_| step == 4).unwrap_or_default();
        let mut own = gradients(&now, step, &examples);
        match fault.as_str() {
            _ if rank + 1 < ranks => {}
            "nan" => own[0][7] = f32::NAN,
            "bad-rate" => sharded.optimizer_mut().groups_mut()[0].lr = -1.0,
            "die" => std::process::abort(),
            "panic" => panic!("a test's panic"),
            "error" => return Err("a test's error".into()),
            "own-rate" => sharded.optimizer_mut().set_lr(0.5)?,
            _ => {}
        }
        gpu.write_all(grads.iter().zip(own)).block_on()?;
        match &mut plain {
            Some(plain) => _ = plain.step(&plain.bind(params.clone())?)?,
            None => sharded.step()?,
        }
        now = gpu.read_all(&weights).block_on()?;
        sharded.save(folder, |files: &Path| match fault.as_str() {
            "die-saving" => std::process::abort(),
            _ => std::fs::write(files.join("weights.json"), serde_json::to_vec(&(step, &now))?),
        })?;
    }

    let (optimizer, zeroed) =
        (sharded.optimizer(), gpu.read_all(&grads).block_on()?.concat().iter().all(|&g| g == 0.0));
    let outcome = serde_json::json!({
        "state_bytes": optimizer.state_bytes(),
        "report": plain.as_ref().unwrap_or(optimizer).report().block_on()?,
        "resumed_at": done,
        "grads_zeroed": zeroed,
        "weights": now.concat(),
    });
    Ok(std::fs::write(Path::new(folder).join(format!("outcome-{rank}.json")), outcome.to_string())?)
}
