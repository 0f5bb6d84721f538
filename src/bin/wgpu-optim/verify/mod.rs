//! The `verify` command.

mod matrix;
mod report;

use anyhow::{Result, ensure};
use rayon::prelude::*;
use wgpu_optim::verify::{Case, Outcome, Verdict, built_in_cases};
use wgpu_optim::{AnyRule, Blocking, Gpu, wgpu};

use crate::adapters::AdapterArgs;
use crate::output::{Output, progress, table};
use report::{Report, Row, outcome_of};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the cases whose names contain this
    #[arg(long, default_value = "")]
    case: String,
    /// Run every adapter, and print one matrix
    #[arg(long)]
    all: bool,
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<bool> {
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

/// Whether the numbers agreed, given each adapter's outcome.
fn conclude(outcomes: &[Outcome]) -> Result<bool> {
    if outcomes.contains(&Outcome::Failed) {
        return Ok(false);
    }
    ensure!(!outcomes.contains(&Outcome::Error), "some cases could not be finished");
    ensure!(!outcomes.contains(&Outcome::Refused), "a device's limits allow none of these cases");
    Ok(true)
}

fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Ok => "ok",
        Outcome::Failed => "FAILED",
        Outcome::Refused => "refused",
        Outcome::Error => "ERROR",
    }
}

/// The counts, and then each case that is not ok.
fn summary(rows: &[Row]) -> String {
    let count = |outcome| rows.iter().filter(|row| row.verdict.outcome == outcome).count();
    let [ok, failed, errors, refused] =
        [Outcome::Ok, Outcome::Failed, Outcome::Error, Outcome::Refused].map(count);
    let mut text = format!(
        "{ok} ok, {failed} failed, {errors} with errors, {refused} refused under the device's limits\n"
    );
    for Row { verdict: Verdict { case, outcome, reason, .. }, repeat } in rows {
        if let Some(reason) = reason {
            text += &format!("{case} {}: {reason}\n", label(*outcome));
        }
        if let Some(repeat) = repeat {
            text += &format!("  to repeat it: {repeat}\n");
        }
    }
    text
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mismatch_outranks_an_error_and_nothing_run_is_no_pass() {
        use Outcome::{Error, Failed, Ok, Refused};
        let concluded = |outcomes: &[Outcome]| conclude(outcomes).ok();
        assert_eq!(concluded(&[Outcome::of_all([Ok, Refused])]), Some(true));
        assert_eq!(concluded(&[Outcome::of_all([Ok, Failed, Error]), Error]), Some(false));
        assert_eq!([concluded(&[Ok, Error]), concluded(&[Ok, Refused])], [None, None]);
    }
}
