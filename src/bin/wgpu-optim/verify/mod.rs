//! The `verify` command.

mod child;
mod matrix;
mod report;
mod summary;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use wgpu_optim::verify::{Case, Verdict, built_in_cases};
use wgpu_optim::{AnyRule, Blocking, Gpu, wgpu};

use crate::adapters::AdapterArgs;
use crate::output::{Output, progress, table};
use report::{Report, outcome_of};
use summary::{conclude, label, summary};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the cases whose names contain this
    #[arg(long, default_value = "")]
    case: String,
    /// Run every adapter, and print one matrix
    #[arg(long)]
    all: bool,
    /// `--all` passes this to its child processes
    #[arg(long, hide = true)]
    end_with_parent: bool,
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<bool> {
    if args.end_with_parent {
        child::end_with_parent();
    }
    let mut cases = built_in_cases();
    cases.retain(|case| case.name.contains(&args.case));
    ensure!(!cases.is_empty(), "no case has `{}` in its name", args.case);
    if args.all {
        return matrix::run(&args.case, adapter, output);
    }
    let gpu = adapter.open()?;
    let tuning = adapter.tuning.load(&gpu)?;
    let tuned = |case: Case<_>| Case { config: case.config.tuning(tuning), ..case };
    let cases: Vec<_> = cases.into_iter().map(tuned).collect();
    let report = Report::new(&gpu, tuning, try_cases(&gpu, &cases, adapter)?, adapter)?;
    output.print(&report, &text(&report))?;
    conclude(&[outcome_of(&report.cases)])
}

/// Most of the time goes to compiling, which some drivers do one kernel at a time for
/// each device. So several devices share the cases, except on OpenGL, where they share one lock.
fn try_cases(gpu: &Gpu, cases: &[Case<AnyRule>], adapter: &AdapterArgs) -> Result<Vec<Verdict>> {
    let info = gpu.device.adapter_info();
    let devices = if info.backend == wgpu::Backend::Gl { 1 } else { rayon::current_num_threads() };
    let shares = cases.chunks(cases.len().div_ceil(devices.min(4)));
    let shares = shares.map(|share| Ok((adapter.open()?, share))).collect::<Result<Vec<_>>>()?;
    let bar = progress(cases.len() as u64).with_message(info.name);
    let verdicts = shares.par_iter().flat_map_iter(|(gpu, share)| {
        share.iter().map(|case| case.verdict(gpu).block_on()).inspect(|_| bar.inc(1))
    });
    Ok(verdicts.collect())
}

fn text(report: &Report) -> String {
    let figure =
        |share: f64| if share < 1e3 { format!("{share:.2}") } else { format!("{share:.0e}") };
    let table = table(
        &report.cases,
        &[
            ("case", &|row| row.verdict.case.clone()),
            ("weights", &|row| figure(row.verdict.weights)),
            ("state", &|row| figure(row.verdict.state)),
            ("norm", &|row| figure(row.verdict.norm)),
            ("bias", &|row| figure(row.verdict.bias)),
            ("result", &|row| label(row.verdict.outcome).into()),
        ],
    );
    let advice = match report.tuning_name.as_str() {
        "software" => "; `--tuning hardware` runs the kernels that GPUs get",
        _ => "",
    };
    format!(
        "{}\ntuning: {}{advice}\n\n{table}\n\nEach figure is the worst error as a share of its tolerance: 1 is the limit.\n\
         For bf16 and q8 the tolerance is one code, which stochastic rounding uses in full.\n{}",
        report.identity,
        report.tuning_name,
        summary(&report.cases)
    )
}
