//! Burn's Adam beside ours, in turn, on one device: `cargo bench` in this folder.
//!
//! Each time runs from the call to the GPU's completion, with the gradients already made.
//! Burn clips each tensor's norm, as it has no global norm; ours is the global norm.

use std::time::{Duration, Instant};

use burn::grad_clipping::GradientClippingConfig;
use burn::module::{Module, Param};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Device, Distribution, Tensor};
use wgpu_optim::verify::fill_random;
use wgpu_optim::{Adam, Blocking, Config, Dtype, Gpu, Result, wgpu};
use wgpu_optim_burn::{FusedOptimizer, parameters};

const WARM_UP: usize = 4;
const ROUNDS: usize = 21;
/// Burn's threads spin for a while after their work, and would take a core from the next job.
const SETTLE: Duration = Duration::from_millis(20);

#[derive(Module, Debug)]
struct Tensors {
    all: Vec<Param<Tensor<1>>>,
}

/// Runs one step, and returns its milliseconds.
type Job<'a> = Box<dyn FnMut() -> f64 + 'a>;

fn timed(work: impl FnOnce()) -> f64 {
    std::thread::sleep(SETTLE);
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn random(len: usize, device: &Device) -> Tensor<1> {
    Tensor::random([len], Distribution::Normal(0.0, 0.1), device)
}

fn module(count: usize, len: usize, device: &Device) -> Tensors {
    Tensors {
        all: (0..count)
            .map(|_| Param::from_tensor(random(len, &device.clone().autodiff())))
            .collect(),
    }
}

fn in_burn<'a>(
    module: Tensors,
    device: &'a Device,
    mut step: impl FnMut(Tensors, GradientsParams) -> Tensors + 'a,
) -> Job<'a> {
    let mut module = Some(module);
    Box::new(move || {
        let (before, mut grads) = (module.take().expect("it is put back"), GradientsParams::new());
        for param in &before.all {
            grads.register(param.id, random(param.lazy_shape().num_elements(), device));
        }
        device.sync().expect("a live device");
        timed(|| {
            module = Some(step(before, grads));
            device.sync().expect("a live device");
        })
    })
}

fn on_views<'a>(gpu: &'a Gpu, config: Config<Adam>, packed: bool) -> Result<Job<'a>> {
    let shapes = || config.lens().map(|(_, len)| (Dtype::F32, len));
    let alloc = || {
        if packed {
            gpu.alloc_packed(shapes())
        } else {
            shapes().map(|(dtype, len)| gpu.alloc(dtype, len)).collect()
        }
    };
    let (weights, grads) = (alloc()?, alloc()?);
    fill_random(gpu, weights.iter().chain(&grads), 1).block_on()?;
    let mut optimizer = config.clone().build(&gpu.device, &gpu.queue)?;
    let bindings = optimizer
        .bind(config.lens().zip(weights).zip(grads).map(|(((name, _), w), g)| (name, w, g)))?;
    Ok(Box::new(move || {
        timed(|| {
            optimizer.step(&bindings).expect("a step");
            gpu.device.poll(wgpu::PollType::wait_indefinitely()).expect("a live device");
        })
    }))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, setup) = Device::wgpu_options().init_with_setup()?;
    let gpu = Gpu::new(&setup.device, &setup.queue);
    println!("{}; median ms, and Burn's time over ours\n", setup.adapter.get_info().name);
    println!(
        "{:24}{:>9}{:>18}{:>18}{:>18}{:>10}",
        "work", "Burn", "separate", "packed", "in a module", "one flat"
    );
    for (count, len) in [(200, 4096), (1, 1 << 24)] {
        for clip in [false, true] {
            let ours = if clip {
                Config::new(Adam::default()).clip_norm(1.0)
            } else {
                Config::new(Adam::default()).unchecked()
            };
            let flat = ours.clone().tensor("flat", (count * len) as u64);
            let ours = ours.tensors(parameters(&module(count, len, &device)));
            let mut fused = FusedOptimizer::from(ours.clone().build(&gpu.device, &gpu.queue)?);
            let mut burn = AdamConfig::new()
                .with_grad_clipping(clip.then_some(GradientClippingConfig::Norm(1.0)))
                .init();
            let mut jobs = [
                in_burn(module(count, len, &device), &device, move |module, grads| {
                    burn.step(1e-3, module, grads)
                }),
                on_views(&gpu, ours.clone(), false)?,
                on_views(&gpu, ours, true)?,
                in_burn(module(count, len, &device), &device, move |module, grads| {
                    fused.step(1e-3, module, grads)
                }),
                on_views(&gpu, flat, true)?,
            ];
            let rounds: Vec<_> =
                (0..WARM_UP + ROUNDS).map(|_| jobs.each_mut().map(|job| job())).collect();
            let [burn, ours @ .., flat]: [f64; 5] = std::array::from_fn(|job| {
                let mut times: Vec<_> = rounds[WARM_UP..].iter().map(|round| round[job]).collect();
                *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
            });
            let work = format!("{count} × {len}, {}", if clip { "clipped" } else { "bare" });
            let ours = ours.map(|ms| format!("{ms:10.2} {:6.2}×", burn / ms)).concat();
            println!("{work:24}{burn:9.2}{ours}{flat:10.2}");
        }
    }
    Ok(())
}
