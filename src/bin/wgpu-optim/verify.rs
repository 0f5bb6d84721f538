//! The `verify` command.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use serde::Serialize;
use wgpu_optim::verify::{Case, built_in_cases};
use wgpu_optim::{AnyRule, Blocking, Error, Gpu};

use crate::adapters::{AdapterArgs, Identity};
use crate::output::{Output, progress, table};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the cases whose names contain this
    #[arg(long, default_value = "")]
    case: String,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    #[default]
    Ok,
    Failed,
    /// The library refuses the case under the device's limits.
    Refused,
}

#[derive(Default, Serialize)]
struct Row {
    case: String,
    outcome: Outcome,
    weights: f64,
    state: f64,
    norm: f64,
    bias: f64,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    identity: Identity,
    passed: bool,
    cases: Vec<Row>,
}

fn try_case(gpu: &Gpu, case: &Case<AnyRule>) -> Result<Row> {
    let row = Row { case: case.name.clone(), ..Row::default() };
    Ok(match case.run(gpu).block_on() {
        Ok(found) => Row {
            outcome: if found.passed() { Outcome::Ok } else { Outcome::Failed },
            weights: found.weights,
            state: found.state,
            norm: found.norm,
            bias: found.bias(),
            reason: found.fault(),
            ..row
        },
        Err(error @ Error::Limit { .. }) => {
            Row { outcome: Outcome::Refused, reason: Some(error.to_string()), ..row }
        }
        Err(error) => return Err(anyhow::Error::new(error).context(format!("case {}", case.name))),
    })
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<bool> {
    let mut cases = built_in_cases();
    cases.retain(|case| case.name.contains(&args.case));
    ensure!(!cases.is_empty(), "no case has `{}` in its name", args.case);

    let bar = progress(cases.len() as u64).with_message("verifying");
    // Most of the time goes to compiling, which some drivers do one kernel at a time for each device.
    let shares = cases.chunks(cases.len().div_ceil(rayon::current_num_threads().min(4)));
    let shares = shares.map(|share| Ok((adapter.open()?, share))).collect::<Result<Vec<_>>>()?;
    let rows = shares.par_iter().flat_map_iter(|(gpu, share)| {
        share.iter().map(|case| try_case(gpu, case).inspect(|_| bar.inc(1)))
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;
    drop(bar);

    let table = table(
        &rows,
        &[
            ("case", &|row| row.case.clone()),
            ("weights", &|row| format!("{:.2}", row.weights)),
            ("state", &|row| format!("{:.2}", row.state)),
            ("norm", &|row| format!("{:.2}", row.norm)),
            ("bias", &|row| format!("{:.2}", row.bias)),
            ("result", &|row| match (row.outcome, row.reason.as_deref().unwrap_or_default()) {
                (Outcome::Ok, _) => "ok".into(),
                (Outcome::Failed, reason) => format!("FAILED: {reason}"),
                (Outcome::Refused, reason) => format!("refused: {reason}"),
            }),
        ],
    );
    let count = |outcome| rows.iter().filter(|row| row.outcome == outcome).count();
    let (ok, failed, refused) =
        (count(Outcome::Ok), count(Outcome::Failed), count(Outcome::Refused));
    let identity = Identity::of(&shares[0].0);
    let text = format!(
        "{identity}\n\n{table}\n\nEach figure is the worst error as a share of its tolerance: 1 is the limit.\n\
         For bf16 and q8 the tolerance is one code, which stochastic rounding uses in full.\n\
         {ok} ok, {failed} failed, {refused} refused under the device's limits"
    );
    output.print(&Summary { identity, passed: failed == 0, cases: rows }, &text)?;
    ensure!(ok + failed > 0, "the device's limits allow none of these cases");
    Ok(failed == 0)
}
