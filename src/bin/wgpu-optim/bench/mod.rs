//! The `bench` command.

mod args;

pub use args::Args;

use anyhow::Result;
use wgpu_optim::bench::{self, Measurement, Workload};
use wgpu_optim::verify::Identity;
use wgpu_optim::{Blocking, Error, Gpu, Rule, Tuning};

use crate::adapters::AdapterArgs;
use crate::memory::{self, TooLarge};
use crate::output::{Output, progress, table};
use crate::size;

const FIRST_SWEPT: u32 = 10;

pub fn default_size(gpu: &Gpu) -> u64 {
    if Identity::of(gpu).software { 1 << 24 } else { 1 << 26 }
}

fn measure_all(gpu: &Gpu, workloads: &[Workload]) -> Result<Vec<Measurement>> {
    let bar = progress(workloads.len() as u64);
    let rows = bar.wrap_iter(workloads.iter()).map(|workload| {
        bar.set_message(format!("{} at {}", workload.rule.name(), size::format(workload.params())));
        memory::require(gpu, bench::memory(workload))?;
        Ok(bench::measure(gpu, workload).block_on()?)
    });
    rows.collect()
}

/// Doubles the size up to the limit, or until it does not fit.
fn sweep(gpu: &Gpu, args: &Args, tuning: Tuning) -> Result<Vec<Measurement>> {
    let mut rows = Vec::new();
    for power in FIRST_SWEPT..=args.size.map_or(63, u64::ilog2).max(FIRST_SWEPT) {
        match measure_all(gpu, &args.workloads(1 << power, tuning)?) {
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
    let tuning = adapter.tuning.load(&gpu)?;
    let rows = match args.sweep {
        Some(_) => sweep(&gpu, args, tuning)?,
        None => {
            let size = args.size.unwrap_or_else(|| default_size(&gpu));
            measure_all(&gpu, &args.workloads(size, tuning)?)?
        }
    };
    let table = table(
        &rows,
        &[
            ("rule", &|row| row.rule.into()),
            ("params", &|row| size::format(row.params)),
            ("tensors", &|row| row.tensors.to_string()),
            ("layout", &|row| format!("{:?}", row.step.layout).to_lowercase()),
            ("ms", &|row| format!("{:.3}", row.timing.median_ms)),
            ("ceiling ms", &|row| format!("{:.3}", row.ceiling_ms)),
            ("of ceiling", &|row| format!("{:.0}%", 100.0 * row.ceiling_ms / row.timing.median_ms)),
            ("GB/s", &|row| format!("{:.1}", row.gbps)),
            ("copy GB/s", &|row| format!("{:.1}", row.copy_gbps)),
            ("B/param", &|row| ((row.bytes_per_param * 1e3).round() / 1e3).to_string()),
            ("dispatches", &|row| row.dispatches.to_string()),
            ("host µs", &|row| format!("{:.1}", row.timing.host_us)),
        ],
    );
    let clock = if rows[0].gpu_timestamps { "GPU timestamps" } else { "the host's clock" };
    output.print(
        &rows,
        &format!(
            "{}\n{}; medians by {clock}\n\n{table}",
            adapter.tuning.heading(&gpu),
            rows[0].step
        ),
    )?;
    match &args.sweep {
        Some(path) => Ok(wgpu_optim::replace_file(path, bench::chart(&rows).as_bytes())?),
        None => Ok(()),
    }
}
