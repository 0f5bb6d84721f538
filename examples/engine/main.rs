//! A small training engine whose own passes share an encoder with the optimizer.
//!
//! `cargo run --release --example engine` compares f32 with bf16 weights and `q8` state.
//! `cargo run --release --example engine -- lamb` trains with any one rule, and logs as it goes.

mod model;
mod train;

use std::process::ExitCode;

use train::{COMPACT, EXACT, train};
use wgpu_optim::{AdaDelta, Adam, AnyRule, Blocking, Gpu, Result, Rule, StepLog, Yogi};

fn main() -> ExitCode {
    let outcome = match std::env::args().nth(1) {
        Some(name) => name.parse().and_then(train_and_log),
        None => compare_formats(),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

fn train_and_log(rule: AnyRule) -> Result<()> {
    let print = |StepLog { report, tensor_norms, .. }| {
        let (step, skips, scale) = (report.steps, report.skips, report.loss_scale);
        println!("step {step:4}  skipped {skips}  loss scale {scale}  norms {tensor_norms:.3?}");
    };
    let [first, last] = train(&Gpu::open().block_on()?, rule, EXACT, 1, print)?;
    println!("{}: the loss fell from {first:.4} to {last:.4}", rule.name());
    Ok(())
}

fn compare_formats() -> Result<()> {
    let gpu = Gpu::open().block_on()?;
    let rules: [AnyRule; _] =
        [AdaDelta::default().into(), Adam::default().into(), Yogi::default().into()];
    println!("rule      seed  first loss  f32 loss  bf16+q8 loss  difference");
    for rule in rules {
        for seed in 1..=3 {
            let [first, exact] = train(&gpu, rule, EXACT, seed, drop)?;
            let [_, compact] = train(&gpu, rule, COMPACT, seed, drop)?;
            let (name, difference) = (rule.name(), 100.0 * (compact / exact - 1.0));
            println!(
                "{name:8}  {seed:4}  {first:10.4}  {exact:8.4}  {compact:12.4}  {difference:+9.2}%"
            );
        }
    }
    Ok(())
}
