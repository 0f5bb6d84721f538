//! The `tune` command.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use wgpu_optim::bench::{Decision, Speedup, Trial, Tuned, Tuner};
use wgpu_optim::verify::Identity;
use wgpu_optim::{Blocking, Tuning};

use crate::adapters::AdapterArgs;
use crate::output::{Output, spinner, table};
use crate::{memory, size};

#[derive(clap::Args)]
pub struct Args {
    /// The time to spend [default: 10, or 30 in software]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// Save the best tuning here, for `--tuning` or `Tuning::load`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Parameters in each large workload [default: 2^25, or 2^20 in software]
    #[arg(long, value_parser = size::parse)]
    size: Option<u64>,
    /// Try only the settings whose names contain this
    #[arg(long, default_value = "")]
    setting: String,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    let span = number.and_then(|number| Duration::try_from_secs_f64(number).ok());
    span.ok_or("give a number of seconds, such as 10 or 2.5")
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    identity: Identity,
    start: Tuning,
    #[serde(flatten)]
    tuned: Tuned,
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<()> {
    let gpu = adapter.open()?;
    let mut tuner = Tuner::new(&gpu);
    tuner.start = adapter.tuning.load(&gpu)?;
    tuner.budget = args.budget.unwrap_or(tuner.budget);
    tuner.size = args.size.unwrap_or(tuner.size);
    tuner.setting.clone_from(&args.setting);
    memory::require(&gpu, tuner.memory())?;

    let bar = spinner(format!("tuning for up to {:?}", tuner.budget));
    let tuned = tuner.run(&gpu).block_on()?;
    drop(bar);
    let report = Report { identity: Identity::of(&gpu), start: tuner.start, tuned };
    output.print(&report, &text(&report)?)?;
    Ok(args.out.iter().try_for_each(|out| report.tuned.tuning.save(out))?)
}

fn label(decision: Decision) -> &'static str {
    match decision {
        Decision::NoGain => "no gain",
        Decision::NotConfirmed => "not confirmed",
        Decision::Slower => "slower",
        Decision::Adopted => "ADOPTED",
        _ => "for information",
    }
}

fn text(Report { identity, start, tuned }: &Report) -> Result<String> {
    let rows =
        tuned.trials.iter().flat_map(|trial| trial.speedups.iter().map(move |it| (trial, it)));
    let rows: Vec<(&Trial, &Speedup)> = rows.collect();
    let table = table(
        &rows,
        &[
            ("setting", &|(trial, _)| trial.setting.into()),
            ("value", &|(trial, _)| trial.value.to_string()),
            ("workload", &|(_, speedup)| speedup.workload.into()),
            ("speedup", &|(_, speedup)| format!("{:.3}", speedup.median)),
            ("noise", &|(_, speedup)| format!("{:.3} to {:.3}", speedup.low, speedup.high)),
            ("decision", &|(trial, _)| label(trial.decision).into()),
        ],
    );
    let budget = match tuned.complete {
        true => "",
        false => "The time ran out before every value was tried; a larger --budget tries more.\n",
    };
    let verdict = match tuned.tuning == *start {
        true => "Nothing beat the starting tuning by more than the noise",
        false => "The best tuning",
    };
    let tuning = serde_json::to_string_pretty(&tuned.tuning)?;
    Ok(format!("{identity}\n\n{table}\n\n{budget}{verdict}:\n{tuning}"))
}
