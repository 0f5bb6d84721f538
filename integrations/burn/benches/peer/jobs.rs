//! The ways to take a step, and their times.

use std::time::Instant;

use burn::optim::GradientsParams;
use burn::tensor::Device;
use burn::train::{Learner, LearnerModel, TrainStep};
use wgpu_optim::verify::fill_random;
use wgpu_optim::{AnyRule, Blocking, Config, Dtype, Gpu, Result, wgpu};

use crate::model::{Tensors, clip_by_hand};

const WARM_UP: usize = 3;
const ROUNDS: usize = 11;

/// What is done to a module's gradients before the optimizer gets them.
fn clipper<const D: usize>(
    by_hand: bool,
    module: &Tensors<D>,
) -> impl Fn(GradientsParams) -> GradientsParams + use<D> {
    let ids = module.ids();
    move |grads| if by_hand { clip_by_hand::<D>(&ids, grads) } else { grads }
}

/// Runs its steps, and returns the milliseconds for each.
pub type Job<'a> = Box<dyn FnMut() -> f64 + 'a>;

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

pub fn in_loop<'a, const D: usize>(
    module: Tensors<D>,
    by_hand: bool,
    (device, steps): (&'a Device, usize),
    mut step: impl FnMut(Tensors<D>, GradientsParams) -> Tensors<D> + 'a,
) -> Job<'a> {
    let (clipped, mut module) = (clipper(by_hand, &module), Some(module));
    Box::new(move || {
        let before = module.as_ref().expect("it is put back");
        let grads = (0..steps).map(|_| TrainStep::step(before, ()).grads).collect();
        timed(device, grads, |grads| module = module.take().map(|old| step(old, clipped(grads))))
    })
}

/// Times the calls that `Learner`'s loop makes after the backward pass.
pub fn in_learner<'a, M: LearnerModel + TrainStep<Input = ()>, const D: usize>(
    module: Tensors<D>,
    by_hand: bool,
    (device, steps): (&'a Device, usize),
    learner: impl FnOnce(Tensors<D>) -> Learner<M>,
) -> Job<'a> {
    let (clipped, mut learner) = (clipper(by_hand, &module), learner(module));
    Box::new(move || {
        let grads = (0..steps).map(|_| learner.train_step(()).grads).collect();
        timed(device, grads, |grads| {
            learner.lr_step();
            learner.optimizer_step(clipped(grads));
        })
    })
}

pub fn on_views<'a>(
    gpu: &'a Gpu,
    config: Config<AnyRule>,
    packed: bool,
    steps: usize,
) -> Result<Job<'a>> {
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

/// The median of each job that there is. They take turns, so that a busy machine slows them alike.
pub fn medians<const N: usize>(mut jobs: [Option<Job>; N]) -> [Option<f64>; N] {
    let round = |_| jobs.each_mut().map(|job| job.as_mut().map(|job| job()));
    let rounds: Vec<_> = (0..WARM_UP + ROUNDS).map(round).collect();
    std::array::from_fn(|job| {
        let mut times: Vec<_> =
            rounds[WARM_UP..].iter().map(|round| round[job]).collect::<Option<_>>()?;
        Some(*times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1)
    })
}
