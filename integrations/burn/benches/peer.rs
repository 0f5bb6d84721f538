//! Burn's Adam beside ours, in turn, on one device: `cargo bench` in this folder.
//!
//! Each time runs from the first call to the GPU's completion, with the gradients already made.
//! One step before each wait shows the latency. Several show the pace of a loop that does not wait.

use std::time::Instant;

use burn::grad_clipping::GradientClippingConfig;
use burn::module::{Module, Param, ParamId};
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::{Device, Distribution, Tensor};
use burn::train::{InferenceStep, Learner, LearnerModel, TrainOutput, TrainStep};
use wgpu_optim::verify::fill_random;
use wgpu_optim::{Adam, Blocking, Config, Dtype, Gpu, Result, wgpu};
use wgpu_optim_burn::{FusedLearner, FusedOptimizer, parameters};

const WARM_UP: usize = 3;
const ROUNDS: usize = 15;
const LR: f64 = 1e-3;

/// How Burn clips. Ours clips by the global norm in both cases.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Clip {
    None,
    /// Burn's option, which takes each tensor's norm.
    BuiltIn,
    /// The global norm from tensor operations, which is faster with many tensors.
    ByHand,
}

/// Tensors, their length, the clipping, and the steps before each wait.
const WORK: [(usize, usize, Clip, usize); 8] = [
    (200, 4096, Clip::None, 1),
    (200, 4096, Clip::None, 5),
    (200, 4096, Clip::BuiltIn, 1),
    (200, 4096, Clip::BuiltIn, 5),
    (200, 4096, Clip::ByHand, 1),
    (200, 4096, Clip::ByHand, 5),
    (1, 1 << 24, Clip::None, 1),
    (1, 1 << 24, Clip::BuiltIn, 1),
];

#[derive(Module, Debug)]
struct Tensors {
    all: Vec<Param<Tensor<1>>>,
}

/// There is no forward pass: the gradients are random.
impl TrainStep for Tensors {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) -> TrainOutput<()> {
        let mut grads = GradientsParams::new();
        for param in &self.all {
            grads.register(param.id, random(param.shape().num_elements(), &param.device().inner()));
        }
        TrainOutput { grads, item: () }
    }
}

impl InferenceStep for Tensors {
    type Input = ();
    type Output = ();

    fn step(&self, (): ()) {}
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

/// What is done to a module's gradients before Burn's optimizer gets them.
fn clipper(clip: Clip, module: &Tensors) -> impl Fn(GradientsParams) -> GradientsParams + use<> {
    let ids: Vec<ParamId> = module.all.iter().map(|param| param.id).collect();
    move |mut grads| {
        if clip == Clip::ByHand {
            let all: Vec<Tensor<1>> = ids.iter().filter_map(|&id| grads.remove(id)).collect();
            let scale = Tensor::cat(all.clone(), 0).square().sum().sqrt().clamp_min(1.0).recip();
            ids.iter().zip(all).for_each(|(&id, grad)| grads.register(id, grad * scale.clone()));
        }
        grads
    }
}

/// Runs its steps, and returns the milliseconds for each.
type Job<'a> = Box<dyn FnMut() -> f64 + 'a>;

fn ms_each(start: Instant, steps: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e3 / steps as f64
}

fn timed(device: &Device, grads: Vec<GradientsParams>, step: impl FnMut(GradientsParams)) -> f64 {
    device.sync().expect("a live device");
    let (start, steps) = (Instant::now(), grads.len());
    grads.into_iter().for_each(step);
    device.sync().expect("a live device");
    ms_each(start, steps)
}

fn in_loop<'a>(
    module: Tensors,
    clip: Clip,
    (device, steps): (&'a Device, usize),
    mut step: impl FnMut(Tensors, GradientsParams) -> Tensors + 'a,
) -> Job<'a> {
    let (clipped, mut module) = (clipper(clip, &module), Some(module));
    Box::new(move || {
        let before = module.as_ref().expect("it is put back");
        let grads = (0..steps).map(|_| TrainStep::step(before, ()).grads).collect();
        timed(device, grads, |grads| module = module.take().map(|old| step(old, clipped(grads))))
    })
}

/// Times the calls that `Learner`'s loop makes after the backward pass.
fn in_learner<'a, M: LearnerModel + TrainStep<Input = ()>>(
    module: Tensors,
    clip: Clip,
    (device, steps): (&'a Device, usize),
    learner: impl FnOnce(Tensors) -> Learner<M>,
) -> Job<'a> {
    let (clipped, mut learner) = (clipper(clip, &module), learner(module));
    Box::new(move || {
        let grads = (0..steps).map(|_| learner.train_step(()).grads).collect();
        timed(device, grads, |grads| {
            learner.lr_step();
            learner.optimizer_step(clipped(grads));
        })
    })
}

fn on_views<'a>(gpu: &'a Gpu, config: Config<Adam>, packed: bool, steps: usize) -> Result<Job<'a>> {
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
        let start = Instant::now();
        (0..steps).for_each(|_| _ = optimizer.step(&bindings).expect("a step"));
        gpu.device.poll(wgpu::PollType::wait_indefinitely()).expect("a live device");
        ms_each(start, steps)
    }))
}

/// The jobs take turns, so that a busy machine slows them alike.
fn medians<const N: usize>(mut jobs: [Job; N]) -> [f64; N] {
    let rounds: Vec<_> = (0..WARM_UP + ROUNDS).map(|_| jobs.each_mut().map(|job| job())).collect();
    std::array::from_fn(|job| {
        let mut times: Vec<_> = rounds[WARM_UP..].iter().map(|round| round[job]).collect();
        *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
    })
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (device, setup) = Device::wgpu_options().init_with_setup()?;
    let gpu = Gpu::new(&setup.device, &setup.queue);
    println!("{}; median ms a step, and Burn's time over ours\n", setup.adapter.get_info().name);
    println!(
        "{:14}{:9}{:>5}{:>9}{:>17}{:>17}{:>17}{:>10}{:>16}{:>17}",
        "work",
        "clip",
        "steps",
        "Burn",
        "separate",
        "packed",
        "in a module",
        "one flat",
        "Burn's Learner",
        "our Learner"
    );
    for (count, len, clip, steps) in WORK {
        let (module, pace) = (|| module(count, len, &device), (&device, steps));
        let ours = Config::new(Adam::default());
        let ours = if clip == Clip::None { ours.unchecked() } else { ours.clip_norm(1.0) };
        let flat = ours.clone().tensor("flat", (count * len) as u64);
        let ours = ours.tensors(parameters(&module()));
        let mut fused = FusedOptimizer::from(ours.clone().build(&gpu.device, &gpu.queue)?);
        let learner = FusedLearner::new(ours.clone(), &gpu.device, &gpu.queue)?;
        let built_in = (clip == Clip::BuiltIn).then_some(GradientClippingConfig::Norm(1.0));
        let theirs = AdamConfig::new().with_grad_clipping(built_in);
        let mut burn = theirs.init();

        let [burn, ours @ .., flat, burns_learner, our_learner] = medians([
            in_loop(module(), clip, pace, move |module, grads| burn.step(LR, module, grads)),
            on_views(&gpu, ours.clone(), false, steps)?,
            on_views(&gpu, ours, true, steps)?,
            in_loop(module(), Clip::None, pace, move |module, grads| fused.step(LR, module, grads)),
            on_views(&gpu, flat, true, steps)?,
            in_learner(module(), clip, pace, |module| Learner::new(module, theirs.init(), LR)),
            in_learner(module(), Clip::None, pace, |module| learner.init(module, LR)),
        ]);
        let cell = |ms: f64, burn: f64| format!("{ms:10.2}{:6.1}×", burn / ms);
        println!(
            "{:14}{:9}{steps:5}{burn:9.2}{}{flat:10.2}{burns_learner:16.2}{}",
            format!("{count} × {len}"),
            format!("{clip:?}"),
            ours.map(|ms| cell(ms, burn)).concat(),
            cell(our_learner, burns_learner)
        );
    }
    Ok(())
}
