//! Tells a gain from noise.

use serde::Serialize;

/// A smaller change than this counts as none, however steady the clock.
const LEAST_CHANGE: f64 = 1.01;

/// How much faster a candidate ran than the best tuning so far, on one workload. Above 1 is faster.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Speedup {
    /// The workload's name.
    pub workload: &'static str,
    /// The median ratio of two times from the same round.
    pub median: f64,
    /// The lower end of a confidence interval for that median: 99% over the rounds of a confirmation.
    pub low: f64,
    /// Its upper end.
    pub high: f64,
}

impl Speedup {
    /// The interval is that of the sign test, which assumes nothing about the noise's distribution.
    pub(super) fn of(workload: &'static str, mut ratios: Vec<f64>) -> Option<Self> {
        ratios.sort_by(f64::total_cmp);
        let (last, outliers) = (ratios.len().checked_sub(1)?, ratios.len() / 6);
        let [low, median, high] = [outliers, last / 2, last - outliers].map(|rank| ratios[rank]);
        Some(Self { workload, median, low, high })
    }

    /// Whether the candidate is faster by more than the noise.
    pub fn is_gain(&self) -> bool {
        self.low > LEAST_CHANGE
    }

    /// Whether it is slower by more than the noise.
    pub fn is_loss(&self) -> bool {
        self.high < 1.0 / LEAST_CHANGE
    }
}
