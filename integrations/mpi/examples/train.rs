//! Fits weights to noisy targets on any number of ranks, saving as it goes and resuming if it can:
//! `mpirun -n 2 target/debug/examples/train FOLDER STEPS [OPTION...]`.
//!
//! Each rank leaves its outcome in FOLDER. For tests, `TRAIN_FAULT` names a fault of the last
//! rank, and `TRAIN_UNSHARDED` runs a plain optimizer.

use std::error::Error;
use std::path::Path;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use wgpu_optim::verify::random_gradient;
use wgpu_optim::{
    Adam, AnyRule, Blocking, Config, Dtype, DynamicScale, Gpu, LossScale, Param, Rule, StateFormat,
    Tuning, wgpu,
};
use wgpu_optim_mpi::{Sharded, latest};

const USAGE: &str =
    "usage: train FOLDER STEPS [q8] [dynamic-scale] [every-rule] [uneven-ranks] [weights-json]";
const TENSORS: [(&str, u64); 6] =
    [("a", 1600), ("b", 1203), ("c", 800), ("d", 400), ("e", 397), ("f", 5)];
/// The ranks share out this many examples in each step.
const BATCH: u64 = 4;

type Weights = Vec<Vec<f32>>;

/// The mean gradient of some of a step's examples, each of which pulls toward its own target.
fn gradients(weights: &Weights, step: u64, examples: &[u64], loss_scale: f32) -> Weights {
    let of_tensor = |(tensor, weights): (u64, &Vec<f32>)| {
        let mut grad = weights.clone();
        for example in examples {
            let target = random_gradient(grad.len() as u64, step << 16 | example << 8 | tensor);
            grad.iter_mut()
                .zip(target)
                .for_each(|(g, target)| *g -= target / examples.len() as f32);
        }
        grad.into_iter().map(|g| g * loss_scale).collect()
    };
    (0..).zip(weights).map(of_tensor).collect()
}

fn configure(options: &[String], rank: u64) -> Result<Config<AnyRule>, &'static str> {
    let config = Config::new(Adam::default().into()).lr(0.05).clip_norm(1.0).zero_grads();
    let mut config = config.tensors(TENSORS);
    let scale = DynamicScale { initial: 1024.0, growth_interval: 2, ..Default::default() };
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 4096, ..Default::default() };
    for option in options {
        config = match option.as_str() {
            "q8" => config.state(StateFormat::Q8),
            "dynamic-scale" => config.loss_scale(LossScale::Dynamic(scale)),
            "every-rule" => AnyRule::all().into_iter().fold(config, add_matrix),
            "uneven-ranks" if rank == 1 => config.tuning(Tuning::HARDWARE).limits(limits.clone()),
            "uneven-ranks" | "weights-json" => config,
            _ => return Err(USAGE),
        };
    }
    Ok(config)
}

/// Adds a group with this rule, and with one matrix that has the rule's name.
fn add_matrix(config: Config<AnyRule>, rule: AnyRule) -> Config<AnyRule> {
    let lr = match rule {
        AnyRule::AdaDelta(_) => 10.0,
        AnyRule::Sgd(_) => 4.0,
        AnyRule::RAdam(_) => 1.0,
        AnyRule::RmsProp(_) => 0.01,
        _ => 0.05,
    };
    config.group(rule).lr(lr).tensor(rule.name(), [30, 37])
}

fn main() {
    wgpu_optim_mpi::run(train);
}

fn train(world: &SimpleCommunicator) -> Result<(), Box<dyn Error>> {
    let [_, folder, steps, options @ ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(USAGE.into());
    };
    let (rank, ranks, steps) = (world.rank() as u64, world.size() as u64, steps.parse::<u64>()?);
    let examples: Vec<_> = (0..BATCH).filter(|example| example % ranks == rank % BATCH).collect();
    let fault = std::env::var("TRAIN_FAULT").unwrap_or_default();

    let (gpu, mut config) = (Gpu::open().block_on()?, configure(options, rank)?);
    let alloc = || gpu.alloc_packed(config.lens().map(|(_, len)| (Dtype::F32, len)));
    let (weights, grads) = (alloc()?, alloc()?);
    let param = |(i, (name, _)): (usize, (&str, u64))| {
        Param::new(name, weights[i].clone(), grads[i].clone())
    };
    let mut params: Vec<_> = config.lens().enumerate().map(param).collect();
    let integers = |len| gpu.alloc(Dtype::U32, len);
    match fault.as_str() {
        _ if rank + 1 < ranks => {}
        "mask" => params[0] = params[0].clone().mask(integers(1600)?),
        "list" => params[0] = params[0].clone().list(integers(1600)?, integers(1)?),
        "copy" => params[0] = params[0].clone().copy(gpu.alloc(Dtype::F16, 1600)?),
        "no-grad" => params[0] = Param::without_grad("a", weights[0].clone()),
        "own-clip" => config = config.clip_norm(2.0),
        _ => {}
    }

    let (mut checkpoint, files) = latest(folder)?.unzip();
    let done: u64 = match checkpoint.as_mut().zip(files) {
        None => {
            let ones = weights.iter().map(|view| (view, vec![1.0; view.len as usize]));
            gpu.write_all(ones).block_on()?;
            0
        }
        Some((checkpoint, _)) if checkpoint.metadata().contains_key("step") => {
            checkpoint.restore_weights(&gpu, &params).block_on()?;
            checkpoint.metadata()["step"].parse()?
        }
        // The checkpoint has the state alone, and the weights are in a file of this program's own.
        Some((_, files)) => {
            let (step, saved): (u64, Weights) =
                serde_json::from_slice(&std::fs::read(files.join("weights.json"))?)?;
            gpu.write_all(weights.iter().zip(saved)).block_on()?;
            step
        }
    };
    let mut plain = std::env::var_os("TRAIN_UNSHARDED")
        .map(|_| config.clone().build(&gpu.device, &gpu.queue))
        .transpose()?;
    let mut sharded = Sharded::resume(world, &gpu, config, params.clone(), checkpoint)?;

    let read_weights = || gpu.read_all(&weights).block_on();
    for step in done + 1..=steps {
        let fault = if step == 4 { fault.as_str() } else { "" };
        let scale = plain.as_ref().unwrap_or(sharded.optimizer()).loss_scale();
        let mut own = gradients(&read_weights()?, step, &examples, gpu.read(&scale).block_on()?[0]);
        match fault {
            _ if rank + 1 < ranks => {}
            "nan" => own[0][7] = f32::NAN,
            "bad-rate" | "mended-rate" => sharded.optimizer_mut().groups_mut()[0].lr = -1.0,
            "die" => std::process::abort(),
            "panic" => panic!("a test's panic"),
            "error" => return Err("a test's error".into()),
            "own-rate" => sharded.optimizer_mut().set_lr(0.5)?,
            _ => {}
        }
        gpu.write_all(grads.iter().zip(own)).block_on()?;
        if fault == "mended-rate" {
            sharded.step().expect_err("one rank's rate is negative");
            sharded.optimizer_mut().groups_mut()[0].lr = 0.05;
            // These are refused while a step is open.
            sharded.eval_mode()?;
            sharded.train_mode()?;
        }
        match &mut plain {
            Some(plain) => _ = plain.step(&plain.bind(params.clone())?)?,
            None => sharded.step()?,
        }

        if fault == "die-saving" {
            sharded.save(folder, |_| std::process::abort())?;
        } else if options.iter().any(|option| option == "weights-json") {
            let json = serde_json::to_vec(&(step, read_weights()?))?;
            sharded.save(folder, |files| std::fs::write(files.join("weights.json"), json))?;
        } else {
            sharded.save_with_weights(folder, [("step", step)])?;
        }
    }

    match &mut plain {
        Some(plain) => {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            plain.record_eval_mode(&mut encoder, &plain.bind(params)?)?;
            gpu.queue.submit([encoder.finish()]);
        }
        None => sharded.eval_mode()?,
    }
    let (optimizer, zeroed) =
        (sharded.optimizer(), gpu.read_all(&grads).block_on()?.concat().iter().all(|&g| g == 0.0));
    let outcome = serde_json::json!({
        "state_bytes": optimizer.state_bytes(),
        "report": plain.as_ref().unwrap_or(optimizer).report().block_on()?,
        "resumed_at": done,
        "grads_zeroed": zeroed,
        "weights": read_weights()?.concat(),
    });
    Ok(std::fs::write(Path::new(folder).join(format!("outcome-{rank}.json")), outcome.to_string())?)
}
