//! Trains a character-level transformer with Burn's Adam and with our rules, and plots the losses:
//! `cargo run --release --example transformer -- [TEXT_FILE [STEPS]]`.

mod model;

use std::error::Error;

use burn::grad_clipping::GradientClippingConfig;
use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::Device;
use indicatif::{ProgressBar, ProgressStyle};
use model::{Corpus, Outcome, Transformer, train};
use plotters::prelude::*;
use wgpu_optim::{AdaDelta, Adam, AnyRule, Config, StateFormat, Yogi};
use wgpu_optim_burn::{FusedOptimizer, parameters};

const PLOT: &str = "loss.svg";
const OWN_TEXT: &str =
    concat!(include_str!("../../../../README.md"), include_str!("../../../../docs/training.md"));

fn main() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args().skip(1);
    let text = match args.next() {
        Some(path) => std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?,
        None => OWN_TEXT.into(),
    };
    let steps = args.next().map_or(Ok(200), |steps| steps.parse().map(std::num::NonZero::get))?;
    let corpus = Corpus::new(&text).ok_or("the text is too short")?;
    let (device, setup) = Device::wgpu_options().init_with_setup()?;
    let device = device.autodiff();
    println!(
        "{}\n{:24}{:>10}{:>10}",
        setup.adapter.get_info().name,
        "optimizer",
        "loss",
        "step ms"
    );

    let model = || Transformer::new(&corpus, 1, &device);
    let style = ProgressStyle::with_template("{msg:24}{wide_bar} {pos}/{len}")?;
    let mut runs = Vec::new();
    let mut run =
        |name: &'static str,
         lr,
         step: &mut dyn FnMut(f64, Transformer, GradientsParams) -> Transformer| {
            let bar = ProgressBar::new(steps as u64).with_style(style.clone()).with_message(name);
            let outcome = train(model(), &corpus, &device, (steps, lr), |lr, model, grads| {
                bar.inc(1);
                step(lr, model, grads)
            });
            bar.finish_and_clear();
            println!(
                "{name:24}{:10.4}{:10.2}",
                outcome.final_loss,
                outcome.step_time.as_secs_f64() * 1e3
            );
            runs.push((name, outcome));
        };

    for (name, clip) in [
        ("Burn's Adam, bare", None),
        ("Burn's Adam, clipped", Some(GradientClippingConfig::Norm(1.0))),
    ] {
        let mut optimizer = AdamConfig::new().with_grad_clipping(clip).init();
        run(name, 0.01, &mut |lr, model, grads| optimizer.step(lr, model, grads));
    }
    let config = |rule: AnyRule| Config::new(rule).tensors(parameters(&model()));
    let adam = config(Adam::default().into());
    let ours = [
        ("Adam, bare", 0.01, adam.clone().unchecked()),
        ("Adam, clipped", 0.01, adam.clone().clip_norm(1.0)),
        ("Adam, clipped, q8", 0.01, adam.clip_norm(1.0).state(StateFormat::Q8)),
        ("Yogi, clipped", 0.02, config(Yogi::default().into()).clip_norm(1.0)),
        ("AdaDelta, clipped", 3.0, config(AdaDelta::default().into()).clip_norm(1.0)),
    ];
    for (name, lr, config) in ours {
        let mut optimizer = FusedOptimizer::from(config.build(&setup.device, &setup.queue)?);
        run(name, lr, &mut |lr, model, grads| optimizer.step(lr, model, grads));
    }
    plot(&runs, steps)?;
    println!("The losses are plotted in {PLOT}.");
    Ok(())
}

fn plot(runs: &[(&str, Outcome)], steps: usize) -> Result<(), Box<dyn Error>> {
    let canvas = SVGBackend::new(PLOT, (860, 480)).into_drawing_area();
    canvas.fill(&WHITE)?;
    let top = runs.iter().map(|(_, run)| run.losses[0]).fold(0.0, f32::max);
    let mut chart = ChartBuilder::on(&canvas)
        .margin(20)
        .x_label_area_size(40)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..steps as f32, 0.0..top)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .label_style(("sans-serif", 16))
        .x_desc("step")
        .y_desc("loss")
        .draw()?;
    for (index, (name, run)) in runs.iter().enumerate() {
        let colour = Palette99::pick(index).to_rgba();
        let series = chart.draw_series(LineSeries::new(
            (0..).map(|step| step as f32).zip(run.losses.clone()),
            colour,
        ))?;
        series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .label_font(("sans-serif", 16))
        .draw()?;
    Ok(canvas.present()?)
}
