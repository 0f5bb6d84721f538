//! The `tune` command: one setting of [`Tuning`] at a time, beside the defaults.

use anyhow::Result;
use serde::Serialize;
use wgpu_optim::bench::{Layout, Step, Workload, compare};
use wgpu_optim::verify::Identity;
use wgpu_optim::{Adam, Blocking, Gpu, Tuning};

use super::default_size;
use crate::adapters::AdapterArgs;
use crate::output::{Output, progress, table};
use crate::{memory, size};

#[derive(clap::Args)]
pub struct Args {
    /// Parameters in the flat workloads [default: 2^26, or 2^24 in software]
    #[arg(long, value_parser = size::parse)]
    size: Option<u64>,
    /// Try only the settings whose names contain this
    #[arg(long, default_value = "")]
    setting: String,
}

#[derive(Clone, Copy, PartialEq)]
struct Trial {
    tuning: Tuning,
    shader_checks: bool,
}

/// A setting, the values to try, and the workloads that it bears on.
struct Knob {
    name: &'static str,
    values: &'static [u32],
    set: fn(&mut Trial, u32),
    workloads: &'static [&'static str],
}

const KNOBS: [Knob; 9] = [
    Knob {
        name: "shader_checks",
        values: &[0, 1],
        set: |trial, value| trial.shader_checks = value != 0,
        workloads: &["bare", "clipped", "q8"],
    },
    Knob {
        name: "block",
        values: &[4, 8, 16],
        set: |trial, value| trial.tuning.block = value,
        workloads: &["bare", "clipped"],
    },
    Knob {
        name: "long_words",
        values: &[0, 1],
        set: |trial, value| trial.tuning.long_words = value != 0,
        workloads: &["bare", "clipped", "q8"],
    },
    Knob {
        name: "threads",
        values: &[8, 16, 32, 64, 128, 256, 512],
        set: |trial, value| trial.tuning.threads = value,
        workloads: &["bare", "clipped", "q8"],
    },
    Knob {
        name: "update_rounds",
        values: &[1, 2, 4, 16, 64, 256],
        set: |trial, value| trial.tuning.update_rounds = value,
        workloads: &["bare", "q8"],
    },
    Knob {
        name: "measure_rounds",
        values: &[4, 16, 64, 256],
        set: |trial, value| trial.tuning.measure_rounds = value,
        workloads: &["clipped"],
    },
    Knob {
        name: "max_slots",
        values: &[4, 6, 8, 12, 16, 24, 64],
        set: |trial, value| (trial.tuning.max_slots, trial.tuning.max_array_slots) = (value, 0),
        workloads: &["separate", "pooled"],
    },
    Knob {
        name: "max_array_slots",
        values: &[0, 32, 255],
        set: |trial, value| trial.tuning.max_array_slots = value,
        workloads: &["separate", "pooled", "resnet50"],
    },
    Knob {
        name: "gather_below",
        values: &[0, 1 << 16, 1 << 20, u32::MAX],
        set: |trial, value| {
            (trial.tuning.gather_below, trial.tuning.max_array_slots) = (value.into(), 0)
        },
        workloads: &["resnet50"],
    },
];

fn workload(name: &str, size: u64) -> Result<Workload> {
    let small = |layout| (vec![4096; 200], Step { layout, ..Step::CLIPPED });
    let (lens, step) = match name {
        "bare" => (vec![size], Step::BARE),
        "clipped" => (vec![size], Step::CLIPPED),
        "q8" => (vec![size], Step::COMPACT),
        "separate" => small(Layout::Separate),
        "pooled" => small(Layout::Pooled),
        model => (super::models::lens(model)?, Step { layout: Layout::Separate, ..Step::CHECKED }),
    };
    Ok(Workload::new(Adam::default(), lens, step))
}

#[derive(Serialize)]
struct Row {
    setting: &'static str,
    workload: &'static str,
    value: u32,
    is_default: bool,
    median_ms: f64,
    /// The default's time over this one's, from the same rounds.
    speedup: f64,
}

fn try_knob(
    gpu: &Gpu,
    knob: &Knob,
    name: &'static str,
    size: u64,
    tick: impl Fn(),
) -> Result<Vec<Row>> {
    let workload = workload(name, size)?;
    let defaults = Trial { tuning: Tuning::for_device(&gpu.device), shader_checks: true };
    memory::require(gpu, 2.0 * workload.memory())?;
    let mut baseline = workload.build_random(gpu).block_on()?;
    let trials = knob.values.iter().filter_map(|&value| {
        let mut trial = defaults;
        (knob.set)(&mut trial, value);
        tick();
        (trial.tuning.supported_by(&gpu.device) == trial.tuning).then_some((value, trial))
    });
    let row = |(value, trial): (u32, Trial)| {
        let (tuning, shader_checks) = (Some(trial.tuning), trial.shader_checks);
        let mut rig =
            Workload { tuning, shader_checks, ..workload.clone() }.build_random(gpu).block_on()?;
        let timings = compare(gpu, [&mut baseline, &mut rig]).block_on()?;
        let (median_ms, speedup) =
            (timings[1].median_ms, timings[0].median_ms / timings[1].median_ms);
        Ok(Row {
            setting: knob.name,
            workload: name,
            value,
            is_default: trial == defaults,
            median_ms,
            speedup,
        })
    };
    trials.map(row).collect()
}

pub fn run(args: &Args, adapter: &AdapterArgs, output: Output) -> Result<()> {
    let knobs: Vec<_> = KNOBS.iter().filter(|knob| knob.name.contains(&args.setting)).collect();
    anyhow::ensure!(!knobs.is_empty(), "no setting has `{}` in its name", args.setting);
    let gpu = adapter.open()?;
    let size = args.size.unwrap_or_else(|| default_size(&gpu));
    let bar =
        progress(knobs.iter().map(|knob| (knob.values.len() * knob.workloads.len()) as u64).sum());
    let mut rows = Vec::new();
    for knob in knobs {
        bar.set_message(knob.name);
        for workload in knob.workloads {
            rows.extend(try_knob(&gpu, knob, workload, size, || bar.inc(1))?);
        }
    }
    drop(bar);
    let table = table(
        &rows,
        &[
            ("setting", &|row| row.setting.into()),
            ("workload", &|row| row.workload.into()),
            ("value", &|row| format!("{}{}", row.value, if row.is_default { "*" } else { " " })),
            ("ms", &|row| format!("{:.3}", row.median_ms)),
            ("speedup", &|row| format!("{:.3}", row.speedup)),
        ],
    );
    let note = "* is the default: its speedup over itself shows the noise.";
    output.print(&rows, &format!("{}\n\n{table}\n\n{note}", Identity::of(&gpu)))
}
