//! Runs the search on a device, within a time budget.

use std::collections::HashMap;
use std::time::Duration;

use web_time::Instant;

use super::knobs::KNOBS;
use super::search::{Decision, Stage, Stopwatch, Trial, Tuned, search};
use super::speedup::Speedup;
use super::workloads::Probe;
use crate::bench::timer::{Clock, Timing};
use crate::bench::workload::{Rig, Workload};
use crate::gpu::handle::Gpu;
use crate::spec::error::{Error, Result};
use crate::spec::tuning::Tuning;
use crate::verify::identity::Identity;

/// No field of a tuning, since leaving the checks out is unsafe. It is only timed.
const SHADER_CHECKS: &str = "shader_checks";

/// Finds the fastest tuning for this device within `budget`. [`Tuner`] has more options.
///
/// ```
/// use std::time::Duration;
/// use wgpu_optim::{Adam, Blocking, Gpu, Optimizer, bench};
///
/// let gpu = Gpu::open().block_on()?;
/// let tuned = bench::tune(&gpu, Duration::from_secs(1)).block_on()?;
/// let config = Optimizer::builder(Adam::default()).tuning(tuned.tuning).tensor("w", 4096);
/// let optimizer = config.build(&gpu.device, &gpu.queue)?;
/// # Ok::<(), wgpu_optim::Error>(())
/// ```
pub async fn tune(gpu: &Gpu, budget: Duration) -> Result<Tuned> {
    Tuner { budget, ..Tuner::new(gpu) }.run(gpu).await
}

/// A search for the fastest [`Tuning`].
///
/// It changes one setting at a time. A value is adopted only if it gains more than the measured
/// noise, does so again in fresh rounds, and slows none of the workloads.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tuner {
    /// The time for all of it. It stops after the round or the compilation in which this ends.
    pub budget: Duration,
    /// The parameters in each large workload.
    pub size: u64,
    /// The tuning to beat.
    pub start: Tuning,
    /// Only the settings whose names contain this are tried.
    pub setting: String,
}

impl Tuner {
    /// From the device's default, on 2²⁵ parameters for 10 s; in software, on 2²⁰ for 30 s.
    pub fn new(gpu: &Gpu) -> Self {
        let (seconds, size) =
            if Identity::of(gpu).software { (30, 1 << 20) } else { (10, 1 << 25) };
        let (budget, start) = (Duration::from_secs(seconds), Tuning::for_device(&gpu.device));
        Self { budget, size, start, setting: String::new() }
    }

    /// About how many bytes it allocates.
    pub fn memory(&self) -> f64 {
        let each = Probe::ALL.map(|probe| probe.workload(self.size).memory());
        each.iter().sum::<f64>() + each.into_iter().fold(0.0, f64::max)
    }

    /// Runs the search.
    pub async fn run(&self, gpu: &Gpu) -> Result<Tuned> {
        let knobs: Vec<_> = KNOBS.iter().filter(|knob| knob.name.contains(&self.setting)).collect();
        let times_checks = SHADER_CHECKS.contains(&self.setting);
        if knobs.is_empty() && !times_checks {
            let names: Vec<_> = KNOBS.iter().map(|knob| knob.name).chain([SHADER_CHECKS]).collect();
            return Err(Error::Invalid(format!(
                "no setting has `{}` in its name; there are {}",
                self.setting,
                names.join(", ")
            )));
        }
        if self.size == 0 {
            return Err(Error::Invalid("there are no parameters to time".into()));
        }
        self.start.validate()?;
        let mut clock = Clock::new(gpu)?;
        // Shorter than a benchmark's: latency weighs on both sides of a ratio.
        clock.span_ms = 2.0;
        let mut session =
            Session { gpu, tuner: self, clock, began: Instant::now(), baselines: HashMap::new() };
        let mut found = search(&mut session, self.start.supported_by(&gpu.device), &knobs).await?;
        if found.complete && times_checks {
            let trial = session.without_shader_checks(found.tuning).await?;
            found.complete = trial.is_some();
            found.trials.extend(trial);
        }
        Ok(found)
    }
}

struct Session<'a> {
    gpu: &'a Gpu,
    tuner: &'a Tuner,
    clock: Clock<'a>,
    began: Instant,
    /// Each probe under the tuning that it last had to beat. Candidates share its views.
    baselines: HashMap<Probe, (Tuning, Rig)>,
}

impl Session<'_> {
    async fn without_shader_checks(&mut self, tuning: Tuning) -> Result<Option<Trial>> {
        let mut speedups = Vec::new();
        for probe in [Probe::Bare, Probe::Clipped, Probe::Compact] {
            let Some(ratios) = self.compare([tuning; 2], false, probe, Stage::Confirm).await?
            else {
                return Ok(None);
            };
            speedups.extend(Speedup::of(probe.name(), ratios));
        }
        Ok(Some(Trial { setting: SHADER_CHECKS, value: 0, decision: Decision::Reported, speedups }))
    }

    async fn compare(
        &mut self,
        [best, candidate]: [Tuning; 2],
        shader_checks: bool,
        probe: Probe,
        stage: Stage,
    ) -> Result<Option<Vec<f64>>> {
        let (gpu, began, budget) = (self.gpu, self.began, self.tuner.budget);
        let in_time = || began.elapsed() < budget;
        if !in_time() {
            return Ok(None);
        }
        let workload = Workload { tuning: Some(best), ..probe.workload(self.tuner.size) };
        let mut baseline = match self.baselines.remove(&probe) {
            Some((tuning, rig)) if tuning == best && stage == Stage::Screen => rig,
            // New state too, in case the old lay in slower memory.
            Some((_, rig)) => workload.build_over(gpu, rig.params)?,
            None => match workload.build_random(gpu).await {
                Err(Error::Limit { .. }) => return Ok(Some(Vec::new())),
                built => built?,
            },
        };
        let workload = Workload { tuning: Some(candidate), shader_checks, ..workload };
        let mut rig = workload.build_over(gpu, baseline.params.clone())?;

        let more = |rounds, _| rounds < stage.rounds() && in_time();
        let runs = self.clock.interleave(&mut [&mut baseline, &mut rig], more).await?;
        baseline.check_no_skips().await?;
        rig.check_no_skips().await?;
        self.baselines.insert(probe, (best, baseline));

        let ms = |run: &Timing| if probe.has_many_buffers() { run.wall_ms } else { run.median_ms };
        let ratios: Vec<_> = runs[0].iter().zip(&runs[1]).map(|(a, b)| ms(a) / ms(b)).collect();
        Ok((ratios.len() == stage.rounds()).then_some(ratios))
    }
}

impl Stopwatch for Session<'_> {
    fn supports(&self, tuning: &Tuning) -> bool {
        let most_threads = self.gpu.device.limits().max_compute_invocations_per_workgroup;
        tuning.supported_by(&self.gpu.device) == *tuning
            && tuning.threads <= most_threads.max(self.tuner.start.threads)
    }

    async fn ratios(
        &mut self,
        pair: [Tuning; 2],
        probe: Probe,
        stage: Stage,
    ) -> Result<Option<Vec<f64>>> {
        self.compare(pair, true, probe, stage).await
    }
}
