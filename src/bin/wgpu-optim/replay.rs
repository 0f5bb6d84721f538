//! The `replay` command.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use wgpu_optim::trace::Trace;
use wgpu_optim::verify::Identity;
use wgpu_optim::{Blocking, Rule};

use crate::adapters::AdapterArgs;
use crate::output::{Output, progress, table, verdict};

#[derive(clap::Args)]
pub struct Args {
    /// A safetensors file in the format of docs/traces.md
    trace: PathBuf,
    /// Write the final weights here, as `param.NAME` tensors
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<bool> {
    let trace = Trace::open(&args.trace)?;
    let existing_out = args.out.as_ref().and_then(|out| out.canonicalize().ok());
    ensure!(
        existing_out != Some(args.trace.canonicalize()?),
        "--out would overwrite the trace: name another file"
    );
    let gpu = adapter.open()?;
    let tuning = adapter.tuning.load(&gpu)?;
    let trace = trace.tuning(tuning);
    let bar = progress(trace.steps().into()).with_message("replaying");
    let replay = trace.replay(&gpu, |step| bar.set_position(step.into())).block_on()?;
    drop(bar);
    if let Some(out) = &args.out {
        wgpu_optim::replace_file(out, &replay.to_bytes()?)?;
    }

    let mut rules: Vec<_> = trace.config().groups().iter().map(|group| group.rule.name()).collect();
    rules.dedup();
    let (identity, rule) = (Identity::of(&gpu), rules.join(", "));
    let (steps, skips) = (trace.steps(), replay.report.skips);
    let table = table(
        &replay.tensors,
        &[
            ("tensor", &|tensor| tensor.name.clone()),
            ("elements", &|tensor| tensor.weights.len().to_string()),
            ("error/tolerance", &|tensor| format!("{:.3}", tensor.error)),
            ("drift", &|tensor| format!("{:.1e}", tensor.drift)),
            ("against", &|tensor| {
                if tensor.expected_by_trace { "the trace" } else { "the f64 reference" }.into()
            }),
        ],
    );
    let heading = adapter.tuning.heading(&gpu);
    let mut text = format!("{heading}\n{rule}, {steps} steps, {skips} skipped\n\n{table}\n\n");
    if let Some(stepwise) = &replay.stepwise {
        text += &format!(
            "The run drifted, as Yogi, Lion and lossy formats may, so it was checked a step at a time.\n\
             f64 reference against the trace: {:.3} of the tolerance\n\
             GPU steps against reference steps: {}\n\n",
            stepwise.reference_error,
            stepwise.findings.fault().unwrap_or("all agree".into()),
        );
    }
    text += &verdict(replay.passed);

    let tensors = replay.tensors.iter().map(|tensor| {
        json!({"name": tensor.name, "elements": tensor.weights.len(), "error": tensor.error, "drift": tensor.drift})
    });
    let stepwise = replay.stepwise.as_ref().map(|stepwise| {
        json!({"reference_error": stepwise.reference_error, "fault": stepwise.findings.fault()})
    });
    let data = json!({
        "adapter": identity.adapter,
        "software": identity.software,
        "tuning": tuning,
        "rule": rule,
        "steps": steps,
        "skips": skips,
        "passed": replay.passed,
        "tensors": tensors.collect::<Value>(),
        "stepwise": stepwise,
    });
    output.print(&data, &text)?;
    Ok(replay.passed)
}
