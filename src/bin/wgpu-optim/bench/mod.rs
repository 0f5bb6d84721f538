//! The `bench` command.

mod args;
mod ceiling;
mod chart;
mod models;
pub mod timer;
pub mod tune;
mod workload;

pub use args::Args;
pub use workload::{Layout, Rig, Workload};

use anyhow::{Context, Result};
use serde::Serialize;
use wgpu_optim::{AdaDelta, Adam, AnyRule, Dtype, Error, Gpu, Rule, StateFormat, Yogi};

use crate::adapters::{AdapterArgs, Identity};
use crate::memory::{self, TooLarge};
use crate::output::{Output, progress, table};
use crate::size;
use ceiling::{Ceiling, PlainCopy};

const FIRST_SWEPT: u32 = 10;

pub fn main_rules() -> [AnyRule; 3] {
    [AdaDelta::default().into(), Adam::default().into(), Yogi::default().into()]
}

pub fn default_size(gpu: &Gpu) -> u64 {
    if Identity::of(gpu).software { 1 << 24 } else { 1 << 26 }
}

pub fn gbps(bytes: f64, ms: f64) -> f64 {
    bytes / ms / 1e6
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    identity: Identity,
    rule: &'static str,
    params: u64,
    tensors: usize,
    layout: Layout,
    checked: bool,
    clip: bool,
    weights: Dtype,
    grads: Dtype,
    state: StateFormat,
    gpu_timestamps: bool,
    median_ms: f64,
    wall_ms: f64,
    ceiling_ms: f64,
    gbps: f64,
    ceiling_gbps: f64,
    copy_gbps: f64,
    bytes_per_param: f64,
    state_bytes: u64,
    dispatches: usize,
    host_us: f64,
    submit_us: f64,
}

fn measure(gpu: &Gpu, workload: &Workload) -> Result<Row> {
    memory::require(gpu, workload.memory() + ceiling::memory(workload.memory()))?;
    let (mut rig, params) = (workload.build_random(gpu)?, workload.params());
    let bytes = rig.traffic.total() * params as f64;
    let (mut ceiling, mut copy) =
        (Ceiling::new(gpu, rig.traffic, params)?, PlainCopy::new(gpu, bytes)?);
    let timings = timer::interleave(gpu, &mut [&mut rig, &mut ceiling, &mut copy])?;
    rig.check_no_skips()?;
    let (step, ceiling_ms) = (timings[0], timings[1].median_ms);
    Ok(Row {
        identity: Identity::of(gpu),
        rule: workload.rule.name(),
        params,
        tensors: rig.params.len(),
        layout: workload.layout,
        checked: workload.checked,
        clip: workload.clip,
        weights: workload.weights,
        grads: workload.grads,
        state: workload.state,
        gpu_timestamps: timer::Clock::has_timestamps(gpu),
        median_ms: step.median_ms,
        wall_ms: step.wall_ms,
        ceiling_ms,
        gbps: gbps(bytes, step.median_ms),
        ceiling_gbps: gbps(bytes, ceiling_ms),
        copy_gbps: gbps(copy.bytes(), timings[2].median_ms),
        bytes_per_param: rig.traffic.total(),
        state_bytes: rig.optimizer.state_bytes(),
        dispatches: rig.bindings.dispatches(),
        host_us: step.host_us,
        submit_us: step.submit_us,
    })
}

fn measure_all(gpu: &Gpu, workloads: &[Workload]) -> Result<Vec<Row>> {
    let bar = progress(workloads.len() as u64);
    let rows = bar.wrap_iter(workloads.iter()).map(|workload| {
        bar.set_message(format!("{} at {}", workload.rule.name(), size::format(workload.params())));
        measure(gpu, workload)
    });
    rows.collect()
}

/// Doubles the size up to the limit, or until it does not fit.
fn sweep(gpu: &Gpu, args: &Args) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for power in FIRST_SWEPT..=args.size.map_or(63, u64::ilog2).max(FIRST_SWEPT) {
        match measure_all(gpu, &args.workloads(1 << power)?) {
            Ok(more) => rows.extend(more),
            Err(error) if !rows.is_empty() && is_too_large(&error) => break,
            Err(error) => return Err(error),
        }
    }
    Ok(rows)
}

fn is_too_large(error: &anyhow::Error) -> bool {
    error.is::<TooLarge>() || matches!(error.downcast_ref(), Some(Error::OutOfMemory(_)))
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<()> {
    let gpu = adapter.open()?;
    let rows = match args.sweep {
        Some(_) => sweep(&gpu, args)?,
        None => {
            measure_all(&gpu, &args.workloads(args.size.unwrap_or_else(|| default_size(&gpu)))?)?
        }
    };
    let table = table(
        &rows,
        &[
            ("rule", &|row| row.rule.into()),
            ("params", &|row| size::format(row.params)),
            ("tensors", &|row| row.tensors.to_string()),
            ("layout", &|row| format!("{:?}", row.layout).to_lowercase()),
            ("ms", &|row| format!("{:.3}", row.median_ms)),
            ("ceiling ms", &|row| format!("{:.3}", row.ceiling_ms)),
            ("of ceiling", &|row| format!("{:.0}%", 100.0 * row.ceiling_ms / row.median_ms)),
            ("GB/s", &|row| format!("{:.1}", row.gbps)),
            ("copy GB/s", &|row| format!("{:.1}", row.copy_gbps)),
            ("B/param", &|row| row.bytes_per_param.to_string()),
            ("dispatches", &|row| row.dispatches.to_string()),
            ("host µs", &|row| format!("{:.1}", row.host_us)),
        ],
    );
    let clock = if rows[0].gpu_timestamps { "GPU timestamps" } else { "the host's clock" };
    output.print(
        &rows,
        &format!("{}\n{}; medians by {clock}\n\n{table}", rows[0].identity, rows[0].step()),
    )?;
    match &args.sweep {
        Some(path) => {
            chart::draw(path, &rows).with_context(|| format!("drawing {}", path.display()))
        }
        None => Ok(()),
    }
}

impl Row {
    /// What kind of step was timed.
    fn step(&self) -> String {
        let kind = match (self.checked, self.clip) {
            (false, _) => "bare",
            (true, false) => "checked",
            (true, true) => "checked and clipped",
        };
        let state = format!("{:?}", self.state).to_lowercase();
        format!("{kind} step, {} weights, {} gradients, {state} state", self.weights, self.grads)
    }
}
