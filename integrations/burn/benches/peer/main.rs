//! Burn's optimizers beside ours, in turn, on one device: `cargo bench` in this folder.
//! `cargo bench --bench peer -- lamb 200` runs only the rows whose names have all of those words.
//!
//! Each time runs from the first call to the GPU's completion, with the gradients already made.
//! One step before each wait shows the latency. Several show the pace of a loop that does not wait.

mod jobs;
mod model;

use burn::grad_clipping::GradientClippingConfig;
use burn::optim::{AdafactorConfig, AdamConfig, LambConfig, LionConfig, ModuleOptimizer};
use burn::tensor::Device;
use burn::train::Learner;
use wgpu_optim::{Adafactor, Adam, AnyRule, Config, Gpu, Lamb, Lion, Result, Rule};
use wgpu_optim_burn::{FusedLearner, FusedOptimizer, parameters};

use jobs::{in_learner, in_loop, medians, on_views};
use model::Tensors;

const LR: f64 = 1e-3;

/// One row of the table.
struct Work<const D: usize> {
    ours: AnyRule,
    burn: fn() -> ModuleOptimizer,
    count: usize,
    shape: [usize; D],
    clips: bool,
    /// The steps before each wait.
    steps: usize,
    /// Whether to also time `Learner`, packed views and one flat tensor. What
    /// those add or save does not depend on the rule, so only Adam's rows do.
    in_full: bool,
}

fn adam() -> impl Iterator<Item = Work<1>> {
    let (ours, burn) = (Adam::default().into(), || AdamConfig::new().init());
    let work = move |(count, len, steps)| {
        [false, true].map(|clips| Work {
            ours,
            burn,
            count,
            shape: [len],
            clips,
            steps,
            in_full: true,
        })
    };
    [(200, 4096, 1), (200, 4096, 5), (1, 1 << 24, 1)].into_iter().flat_map(work)
}

fn other_rules() -> impl Iterator<Item = Work<2>> {
    let rules: [(AnyRule, fn() -> ModuleOptimizer); 3] = [
        (Lion::default().into(), || LionConfig::new().init()),
        (Lamb::default().into(), || LambConfig::new().init()),
        (Adafactor::default().into(), || AdafactorConfig::new().init()),
    ];
    rules.into_iter().flat_map(|(ours, burn)| {
        [(200, 64, false), (200, 64, true), (1, 4096, true)].map(|(count, side, clips)| Work {
            ours,
            burn,
            count,
            shape: [side; 2],
            clips,
            steps: 1,
            in_full: false,
        })
    })
}

impl<const D: usize> Work<D> {
    fn name(&self) -> String {
        let shape = self.shape.map(|size| size.to_string()).join("x");
        let clipping = if self.clips { "clipped" } else { "bare" };
        format!("{} {} of {shape} {clipping}", self.ours.name(), self.count)
    }

    /// Prints the row, if its name has all of `words`.
    fn run(&self, words: &[String], device: &Device, gpu: &Gpu) -> Result<()> {
        let (name, &Self { count, shape, clips, steps, in_full, .. }) = (self.name(), self);
        if !words.iter().all(|word| name.split(' ').any(|part| part == word)) {
            return Ok(());
        }
        let (module, pace) = (|| Tensors::new(count, shape, device), (device, steps));
        let ours = Config::new(self.ours);
        let ours = if clips { ours.clip_norm(1.0) } else { ours.unchecked() };
        let flat = ours.clone().tensor("flat", (count * shape.iter().product::<usize>()) as u64);
        let ours = ours.tensors(parameters(&module()));
        let mut fused = FusedOptimizer::from(ours.clone().build(&gpu.device, &gpu.queue)?);
        let learner = in_full.then(|| FusedLearner::new(ours.clone(), &gpu.device, &gpu.queue));

        let theirs = |by_hand: bool| match clips && !by_hand {
            true => (self.burn)().with_grad_clipping(GradientClippingConfig::Norm(1.0).init()),
            false => (self.burn)(),
        };
        let burns_loop = |by_hand| {
            let mut burn = theirs(by_hand);
            in_loop(module(), by_hand, pace, move |module, grads| burn.step(LR, module, grads))
        };
        let burns_learner = |by_hand| {
            in_learner(module(), by_hand, pace, |module| Learner::new(module, theirs(by_hand), LR))
        };
        let our_learner = |learner: FusedLearner<_>| {
            in_learner(module(), false, pace, |module| learner.init(module, LR))
        };
        let [burn, by_hand, ours @ .., flat, in_burns, in_burns_by_hand, in_ours] = medians([
            Some(burns_loop(false)),
            clips.then(|| burns_loop(true)),
            Some(in_loop(module(), false, pace, move |module, grads| {
                fused.step(LR, module, grads)
            })),
            Some(on_views(gpu, ours.clone(), false, steps)?),
            in_full.then(|| on_views(gpu, ours, true, steps)).transpose()?,
            in_full.then(|| on_views(gpu, flat, true, steps)).transpose()?,
            in_full.then(|| burns_learner(false)),
            (in_full && clips).then(|| burns_learner(true)),
            learner.transpose()?.map(our_learner),
        ]);
        let (fastest, in_burns) = (least([burn, by_hand]), least([in_burns, in_burns_by_hand]));
        let [module, separate, packed] = ours.map(|ms| ratio(ms, fastest));
        let [burn, by_hand, flat, burns] = [burn, by_hand, flat, in_burns].map(time);
        let cells =
            [burn, by_hand, module, separate, packed, flat, burns, ratio(in_ours, in_burns)];
        print_row(&name, &steps.to_string(), cells.each_ref().map(String::as_str));
        Ok(())
    }
}

fn least(times: [Option<f64>; 2]) -> Option<f64> {
    times.into_iter().flatten().reduce(f64::min)
}

fn time(ms: Option<f64>) -> String {
    ms.map_or_else(String::new, |ms| format!("{ms:.2}"))
}

fn ratio(ms: Option<f64>, burn: Option<f64>) -> String {
    ms.zip(burn).map_or_else(String::new, |(ms, burn)| format!("{ms:.2}{:6.1}×", burn / ms))
}

fn print_row(name: &str, steps: &str, cells: [&str; 8]) {
    let widths = [9, 9, 15, 15, 15, 10, 16, 15];
    let cells = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:>width$}"));
    println!("{name:33}{steps:>5}{}", cells.collect::<String>().trim_end());
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Cargo passes `--bench`.
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let (device, setup) = Device::wgpu_options().init_with_setup()?;
    let gpu = Gpu::new(&setup.device, &setup.queue);
    let adapter = setup.adapter.get_info().name;
    println!("{adapter}; median ms a step, and the faster of Burn's times over ours\n");
    let (burns, ours) = ("Burn's Learner", "our Learner");
    let titles = ["Burn", "by hand", "in a module", "separate", "packed", "one flat", burns, ours];
    print_row("work", "steps", titles);
    adam().try_for_each(|work| work.run(&words, &device, &gpu))?;
    Ok(other_rules().try_for_each(|work| work.run(&words, &device, &gpu))?)
}
