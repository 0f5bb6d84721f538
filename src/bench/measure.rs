//! Times a workload beside its ceiling.

use serde::Serialize;

use super::ceiling::{Ceiling, WORKING_SET};
use super::copy::{COPY_BYTES, PlainCopy};
use super::timer::{Clock, Job, Timing};
use super::workload::{Rig, Step, Workload};
use crate::gpu::handle::Gpu;
use crate::program::span::Selection;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::rules::adadelta::AdaDelta;
use crate::spec::rules::adam::Adam;
use crate::spec::rules::any::AnyRule;
use crate::spec::rules::yogi::Yogi;
use crate::spec::tuning::Tuning;
use crate::verify::identity::Identity;

/// AdaDelta, Adam and Yogi, with their defaults.
pub fn main_rules() -> [AnyRule; 3] {
    [AdaDelta::default().into(), Adam::default().into(), Yogi::default().into()]
}

/// A workload, and its speed on one adapter. Rates count bytes read and written.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The adapter.
    #[serde(flatten)]
    pub identity: Identity,
    /// The rule's name.
    pub rule: &'static str,
    /// Parameters in all.
    pub params: u64,
    /// Tensors that they are split into.
    pub tensors: usize,
    /// What kind of step it is.
    #[serde(flatten)]
    pub step: Step,
    /// The length of a row, if one was asked for.
    pub columns: Option<u64>,
    /// How it names its rows.
    pub selection: Selection,
    /// The share of them that it steps.
    pub selected: f64,
    /// The kernel sizes that it ran with.
    pub tuning: Tuning,
    /// Whether the times are by the GPU's timestamps, and not by the host's clock.
    pub gpu_timestamps: bool,
    /// The step's times.
    #[serde(flatten)]
    pub timing: Timing,
    /// The median time of the ceiling.
    pub ceiling_ms: f64,
    /// The step's rate.
    pub gbps: f64,
    /// The ceiling's.
    pub ceiling_gbps: f64,
    /// That of a plain copy between buffers.
    pub copy_gbps: f64,
    /// The traffic of a step: a count, not a measurement.
    pub bytes_per_param: f64,
    /// All moments, with their scales.
    pub state_bytes: u64,
    /// In one step.
    pub dispatches: usize,
}

/// About how many bytes [`measure`] allocates.
pub fn memory(workload: &Workload) -> f64 {
    let ceiling_and_copy = (3.0 * workload.memory()).min((WORKING_SET + 2 * COPY_BYTES) as f64);
    workload.memory() + ceiling_and_copy
}

/// Runs the step, the ceiling and a copy in turn, on random data.
pub async fn measure(gpu: &Gpu, workload: &Workload) -> Result<Measurement> {
    if workload.params() == 0 {
        return Err(Error::Invalid("there are no parameters to time".into()));
    }
    let (mut rig, params) = (workload.build_random(gpu).await?, workload.params());
    let bytes = rig.traffic.total() * params as f64;
    if bytes == 0.0 {
        return Err(Error::Invalid("no row is selected, so there is nothing to time".into()));
    }
    let mut ceiling = Ceiling::new(gpu, rig.traffic, params).await?;
    let mut copy = PlainCopy::new(gpu, bytes).await?;
    let mut clock = Clock::new(gpu)?;
    let timings = clock.medians(&mut [&mut rig, &mut ceiling, &mut copy]).await?;
    rig.check_no_skips().await?;
    let default_tuning = Tuning::for_device(&gpu.device);
    Ok(Measurement {
        identity: Identity::of(gpu),
        rule: workload.rule.name(),
        params,
        tensors: rig.params.len(),
        step: workload.step,
        columns: workload.columns,
        selection: workload.selection,
        selected: workload.selected,
        tuning: workload.tuning.unwrap_or(default_tuning).supported_by(&gpu.device),
        gpu_timestamps: clock.uses_timestamps(),
        timing: timings[0],
        ceiling_ms: timings[1].median_ms,
        gbps: timings[0].gbps(bytes),
        ceiling_gbps: timings[1].gbps(bytes),
        copy_gbps: timings[2].gbps(copy.bytes()),
        bytes_per_param: rig.traffic.total(),
        state_bytes: rig.optimizer.state_bytes(),
        dispatches: rig.bindings.dispatches(),
    })
}

/// Times the rigs' steps in turn, so that drift in the machine touches all of them alike.
pub async fn compare<const N: usize>(gpu: &Gpu, mut rigs: [&mut Rig; N]) -> Result<[Timing; N]> {
    let timings =
        Clock::new(gpu)?.medians(&mut rigs.each_mut().map(|rig| *rig as &mut dyn Job)).await?;
    for rig in rigs {
        rig.check_no_skips().await?;
    }
    Ok(std::array::from_fn(|index| timings[index]))
}
