//! The main job: the three optimizers on a large vector, checked and timed.

use anyhow::Result;
use serde::Serialize;
use wgpu_optim::bench::{Step, Workload, compare, main_rules};
use wgpu_optim::verify::{Identity, audit_seeded_step};
use wgpu_optim::{AnyRule, Blocking, Rule, Tuning};

use crate::adapters::AdapterArgs;
use crate::output::{Output, progress, table, verdict};
use crate::{bench, memory, models, size};

#[derive(Default, PartialEq, clap::Args)]
pub struct Args {
    /// Parameters to run with no command: 16777216, 16M, 1e8 or 2^24
    /// [default: 2^26, or 2^24 in software]
    #[arg(long, value_parser = size::parse)]
    size: Option<u64>,
    /// In place of one vector, the tensors of a model, named as for `bench`
    #[arg(long, conflicts_with = "size")]
    model: Option<String>,
    /// The rules to run with no command; several with commas [default: adadelta,adam,yogi]
    #[arg(long, value_delimiter = ',')]
    rule: Vec<AnyRule>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    rule: &'static str,
    checked: bool,
    params: u64,
    tuning: Tuning,
    max_abs_error: f64,
    error: f64,
    median_ms: f64,
    gbps: f64,
    passed: bool,
    fault: Option<String>,
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<bool> {
    let gpu = adapter.open()?;
    let tuning = adapter.tuning.load(&gpu)?;
    let lens = match &args.model {
        Some(model) => models::lens(model)?,
        None => vec![args.size.unwrap_or_else(|| bench::default_size(&gpu))],
    };
    let rules = if args.rule.is_empty() { main_rules().to_vec() } else { args.rule.clone() };
    let (identity, params) =
        (Identity::of(&gpu), lens.iter().copied().fold(0, u64::saturating_add));
    // Each rule has two audits, and each audit visits an element twice.
    let bar = progress(params.saturating_mul(4 * rules.len() as u64));
    let mut rows = Vec::new();
    for rule in rules {
        bar.set_message(rule.name());
        for checked in [true, false] {
            let step = Step { checked, ..Step::CHECKED };
            let workload =
                Workload { tuning: Some(tuning), ..Workload::new(rule, lens.clone(), step) };
            memory::require(&gpu, workload.memory())?;
            let mut rig = workload.build(&gpu)?;
            let found = audit_seeded_step(&mut rig.optimizer, &rig.params, |len| bar.inc(len))
                .block_on()?;
            let [timing] = compare(&gpu, [&mut rig]).block_on()?;
            rows.push(Row {
                identity: identity.clone(),
                rule: rule.name(),
                checked,
                params,
                tuning,
                max_abs_error: found.max_abs_error,
                error: found.weights.max(found.state),
                median_ms: timing.median_ms,
                gbps: timing.gbps(rig.bytes_per_param() * params as f64),
                passed: found.passed(),
                fault: found.fault(),
            });
        }
    }
    drop(bar);

    let table = table(
        &rows,
        &[
            ("rule", &|row| row.rule.into()),
            ("step", &|row| if row.checked { "checked" } else { "bare" }.into()),
            ("max |error|", &|row| format!("{:.1e}", row.max_abs_error)),
            ("error/tolerance", &|row| format!("{:.2}", row.error)),
            ("ms", &|row| format!("{:.3}", row.median_ms)),
            ("GB/s", &|row| format!("{:.1}", row.gbps)),
            ("result", &|row| {
                format!("{} {}", verdict(row.passed), row.fault.as_deref().unwrap_or_default())
            }),
        ],
    );
    let text = format!(
        "{}\n{} f32 parameters; every weight and moment of a step is compared with the f64 reference\n\n{table}",
        adapter.tuning.heading(&gpu),
        size::format(params)
    );
    output.print(&rows, &text)?;
    Ok(rows.iter().all(|row| row.passed))
}
