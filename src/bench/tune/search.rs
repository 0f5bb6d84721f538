//! Hill climbing over the settings, apart from how a step is timed.

use serde::Serialize;

use super::knobs::Knob;
use super::speedup::Speedup;
use super::workloads::Probe;
use crate::spec::error::Result;
use crate::spec::tuning::Tuning;

/// What a search found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The fastest tuning.
    pub tuning: Tuning,
    /// Whether the budget was enough to try every value.
    pub complete: bool,
    /// What was tried, in order.
    pub trials: Vec<Trial>,
}

/// One value of one setting, timed beside the best tuning so far.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Trial {
    /// A field of [`Tuning`], or `shader_checks`.
    pub setting: &'static str,
    /// The value that was tried. A switch is 0 or 1.
    pub value: u64,
    /// What came of it.
    pub decision: Decision,
    /// From its last set of rounds.
    pub speedups: Vec<Speedup>,
}

/// What came of a [`Trial`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// No workload gained more than the noise.
    NoGain,
    /// A gain did not show again in fresh rounds.
    NotConfirmed,
    /// It slowed a workload by more than the noise, or all of them on average.
    Slower,
    /// It became part of the best tuning.
    Adopted,
    /// It was timed for information: the setting is not part of a tuning.
    Reported,
}

/// A first look at a candidate, or the longer look that a winner gets on newly built optimizers.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Screen,
    Confirm,
}

impl Stage {
    pub fn rounds(self) -> usize {
        match self {
            Self::Screen => 7,
            Self::Confirm => 15,
        }
    }
}

/// Runs two tunings side by side.
pub trait Stopwatch {
    fn supports(&self, tuning: &Tuning) -> bool;

    /// The first tuning's time over the second's in each round, or `None` once time has run out.
    /// There are no rounds if the device's limits refuse the probe.
    async fn ratios(
        &mut self,
        pair: [Tuning; 2],
        probe: Probe,
        stage: Stage,
    ) -> Result<Option<Vec<f64>>>;
}

/// Tries each value once. Those nearest to the best tuning so far go first, so that a short budget
/// reaches every setting.
pub async fn search(
    stopwatch: &mut impl Stopwatch,
    start: Tuning,
    knobs: &[&Knob],
) -> Result<Tuned> {
    let values = knobs.iter().flat_map(|&knob| knob.values.iter().map(move |&value| (knob, value)));
    let mut untried: Vec<_> = values.collect();
    let mut found = Tuned { tuning: start, complete: false, trials: Vec::new() };
    while let Some(next) =
        (0..untried.len()).min_by_key(|&at| untried[at].0.distance(&found.tuning, untried[at].1))
    {
        let ((knob, value), mut candidate) = (untried.remove(next), found.tuning);
        (knob.set)(&mut candidate, value);
        if candidate == found.tuning || !stopwatch.supports(&candidate) {
            continue;
        }
        let Some((decision, speedups)) = judge(stopwatch, [found.tuning, candidate], knob).await?
        else {
            return Ok(found);
        };
        if decision == Decision::Adopted {
            found.tuning = candidate;
        }
        found.trials.push(Trial { setting: knob.name, value, decision, speedups });
    }
    Ok(Tuned { complete: true, ..found })
}

async fn judge(
    stopwatch: &mut impl Stopwatch,
    pair: [Tuning; 2],
    knob: &Knob,
) -> Result<Option<(Decision, Vec<Speedup>)>> {
    let Some(first) = speedups(stopwatch, pair, knob.probes, Stage::Screen).await? else {
        return Ok(None);
    };
    if first.iter().any(Speedup::is_loss) {
        return Ok(Some((Decision::Slower, first)));
    }
    let winners: Vec<_> = first.iter().filter(|it| it.is_gain()).map(|it| it.workload).collect();
    if winners.is_empty() {
        return Ok(Some((Decision::NoGain, first)));
    }
    let Some(fresh) = speedups(stopwatch, pair, &Probe::ALL, Stage::Confirm).await? else {
        return Ok(None);
    };
    let slower_on_average = fresh.iter().map(|it| it.median).product::<f64>() < 1.0;
    let decision = if fresh.iter().any(Speedup::is_loss) {
        Decision::Slower
    } else if !fresh.iter().any(|it| it.is_gain() && winners.contains(&it.workload)) {
        Decision::NotConfirmed
    } else if slower_on_average {
        Decision::Slower
    } else {
        Decision::Adopted
    };
    Ok(Some((decision, fresh)))
}

/// Stops at the first loss, which already decides the trial.
async fn speedups(
    stopwatch: &mut impl Stopwatch,
    pair: [Tuning; 2],
    probes: &[Probe],
    stage: Stage,
) -> Result<Option<Vec<Speedup>>> {
    let mut all = Vec::new();
    for &probe in probes {
        let Some(ratios) = stopwatch.ratios(pair, probe, stage).await? else { return Ok(None) };
        all.extend(Speedup::of(probe.name(), ratios));
        if all.iter().any(Speedup::is_loss) {
            break;
        }
    }
    Ok(Some(all))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::tune::knobs::KNOBS;
    use pollster::FutureExt;

    /// A device whose times are a formula, each off by a random share up to `noise`.
    struct Simulated<F> {
        time: F,
        noise: f64,
        random: fastrand::Rng,
        comparisons_left: usize,
    }

    impl<F: Fn(Tuning, Probe, Stage) -> f64> Stopwatch for Simulated<F> {
        fn supports(&self, tuning: &Tuning) -> bool {
            !tuning.long_words
        }

        async fn ratios(
            &mut self,
            pair: [Tuning; 2],
            probe: Probe,
            stage: Stage,
        ) -> Result<Option<Vec<f64>>> {
            let Some(left) = self.comparisons_left.checked_sub(1) else { return Ok(None) };
            self.comparisons_left = left;
            let mut time =
                |tuning| (self.time)(tuning, probe, stage) * (1.0 + self.noise * self.random.f64());
            Ok(Some((0..stage.rounds()).map(|_| time(pair[0]) / time(pair[1])).collect()))
        }
    }

    fn tuned(
        noise: f64,
        comparisons_left: usize,
        time: impl Fn(Tuning, Probe, Stage) -> f64,
    ) -> Tuned {
        let mut device =
            Simulated { time, noise, random: fastrand::Rng::with_seed(1), comparisons_left };
        search(&mut device, Tuning::HARDWARE, &Vec::from_iter(KNOBS)).block_on().unwrap()
    }

    fn decision(found: &Tuned, setting: &str, value: u64) -> Decision {
        let mut trials = found.trials.iter();
        trials.find(|trial| (trial.setting, trial.value) == (setting, value)).unwrap().decision
    }

    #[test]
    fn it_climbs_to_the_best_values_that_the_device_supports() {
        let off = |value: u32, best: u32| f64::from(value.ilog2().abs_diff(best.ilog2()));
        let found = tuned(0.03, usize::MAX, |tuning, _, _| {
            let words = if tuning.long_words { 0.5 } else { 1.0 };
            words * 1.1f64.powf(off(tuning.threads, 64) + off(tuning.update_rounds, 16))
        });
        assert_eq!(found.tuning, Tuning { threads: 64, update_rounds: 16, ..Tuning::HARDWARE });
        assert!(found.complete);
    }

    #[test]
    fn a_gain_within_the_noise_changes_nothing() {
        let time = |tuning: Tuning, _, _| if tuning.threads == 128 { 0.97 } else { 1.0 };
        assert_eq!(tuned(0.3, usize::MAX, time).tuning, Tuning::HARDWARE);
        assert_eq!(tuned(0.01, usize::MAX, time).tuning.threads, 128);
    }

    #[test]
    fn a_winner_must_win_again() {
        let found = tuned(0.01, usize::MAX, |tuning, _, stage| {
            if tuning.threads == 128 && stage == Stage::Screen { 0.5 } else { 1.0 }
        });
        assert_eq!(decision(&found, "threads", 128), Decision::NotConfirmed);
        assert_eq!(found.tuning, Tuning::HARDWARE);
    }

    #[test]
    fn a_winner_must_slow_no_other_workload() {
        let found = tuned(0.01, usize::MAX, |tuning, probe, _| match (tuning.threads, probe) {
            (128, Probe::Pooled) => 1.05,
            (128, _) => 0.5,
            _ => 1.0,
        });
        assert_eq!(decision(&found, "threads", 128), Decision::Slower);
        assert_eq!(found.tuning, Tuning::HARDWARE);
    }

    #[test]
    fn a_winner_that_there_is_no_time_to_confirm_is_not_adopted() {
        let time = |tuning: Tuning, _, _| if tuning.update_rounds == 1 { 0.5 } else { 1.0 };
        let needed = KNOBS[0].probes.len() + Probe::ALL.len();
        let [short, enough] = [needed - 1, needed].map(|budget| tuned(0.01, budget, time));
        assert_eq!((short.tuning, short.complete), (Tuning::HARDWARE, false));
        assert_eq!((enough.tuning.update_rounds, enough.complete), (1, false));
    }
}
