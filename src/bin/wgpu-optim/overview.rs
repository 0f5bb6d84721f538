//! The main job: the three optimizers on a large vector, checked and timed.

use anyhow::Result;
use serde::Serialize;
use wgpu_optim::bench::{Step, Workload, compare, main_rules};
use wgpu_optim::verify::{Identity, audit_seeded_step};
use wgpu_optim::{Blocking, Rule};

use crate::adapters::AdapterArgs;

use crate::output::{Output, progress, table, verdict};
use crate::{bench, memory, size};

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    rule: &'static str,
    checked: bool,
    params: u64,
    max_abs_error: f64,
    error: f64,
    median_ms: f64,
    gbps: f64,
    passed: bool,
    fault: Option<String>,
}

pub fn run(size: Option<u64>, adapter: &AdapterArgs, output: Output) -> Result<bool> {
    let gpu = adapter.open()?;
    let (identity, params) =
        (Identity::of(&gpu), size.unwrap_or_else(|| bench::default_size(&gpu)));
    let bar = progress(params.saturating_mul(12));
    let mut rows = Vec::new();
    for rule in main_rules() {
        bar.set_message(rule.name());
        for checked in [true, false] {
            let workload = Workload::new(rule, vec![params], Step { checked, ..Step::CHECKED });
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
        "{identity}\n{} f32 parameters; every weight and moment of a step is compared with the f64 reference\n\n{table}",
        size::format(params)
    );
    output.print(&rows, &text)?;
    Ok(rows.iter().all(|row| row.passed))
}
