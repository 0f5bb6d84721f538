//! The main job: the three optimizers on a large vector, checked and timed.

use anyhow::Result;
use serde::Serialize;
use wgpu_optim::verify::audit_seeded_step;
use wgpu_optim::{Blocking, Rule};

use crate::adapters::{AdapterArgs, Identity};
use crate::bench::{self, Workload, timer};
use crate::output::{Output, progress, table, verdict};
use crate::{memory, size};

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
    for rule in bench::main_rules() {
        bar.set_message(rule.name());
        for checked in [true, false] {
            let workload = Workload { checked, ..Workload::new(rule, vec![params]) };
            memory::require(&gpu, workload.memory())?;
            let mut rig = workload.build(&gpu)?;
            let found = audit_seeded_step(&mut rig.optimizer, &rig.params, |len| bar.inc(len))
                .block_on()?;
            let median_ms = timer::interleave(&gpu, &mut [&mut rig])?[0].median_ms;
            rig.check_no_skips()?;
            rows.push(Row {
                identity: identity.clone(),
                rule: rule.name(),
                checked,
                params,
                max_abs_error: found.max_abs_error,
                error: found.weights.max(found.state),
                median_ms,
                gbps: bench::gbps(rig.traffic.total() * params as f64, median_ms),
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
