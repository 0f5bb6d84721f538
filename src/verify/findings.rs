//! What audits found.

use std::collections::BTreeMap;

/// The worst that some audited steps did. Errors are shares of their tolerance: 1 is the limit.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// The worst error of a weight or of its average.
    pub weights: f64,
    /// The worst error of a moment.
    pub state: f64,
    /// The worst error of a reported norm.
    pub norm: f64,
    /// The largest distance of a weight from the reference's.
    pub max_abs_error: f64,
    pub(super) fault: Option<String>,
    pub(super) roundings: BTreeMap<&'static str, Rounding>,
}

/// Sums of one quantity's rounding errors, in codes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rounding {
    count: f64,
    /// Along each value's move: rounding to nearest holds small moves back.
    along_move: f64,
    /// Away from zero: cutting off digits shrinks values.
    outward: f64,
}

impl Rounding {
    /// A value counts only if it is known to well within a code. Where terms cancel, the
    /// arithmetic's own error can be many codes of the tiny result.
    pub fn note(&mut self, [before, exact, stored]: [f64; 3], gap: f64, uncertainty: f64) {
        let error = (stored - exact) / gap;
        if error.is_finite() && uncertainty < gap / 16.0 {
            self.count += 1.0;
            self.along_move += error * (exact - before).signum();
            self.outward += error * exact.signum();
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.along_move += other.along_move;
        self.outward += other.outward;
    }

    /// The tolerance is twelve standard deviations of independent roundings at
    /// their widest, and six where the four that share a draw move as one.
    fn bias(&self) -> f64 {
        self.along_move.abs().max(self.outward.abs()) / (6.0 * self.count.max(1.0).sqrt())
    }
}

impl Findings {
    /// Whether all was within tolerance.
    pub fn passed(&self) -> bool {
        self.fault().is_none()
    }

    /// The first thing that was wrong.
    pub fn fault(&self) -> Option<String> {
        let biased = self.roundings.iter().find(|(_, rounding)| rounding.bias() > 1.0);
        self.fault.clone().or(biased.map(|(name, _)| format!("the rounding of {name} is biased")))
    }

    /// The worst bias of stochastic rounding.
    pub fn bias(&self) -> f64 {
        self.roundings.values().map(Rounding::bias).fold(0.0, f64::max)
    }

    /// Takes in the findings of later steps.
    pub fn merge(&mut self, later: Self) {
        self.weights = self.weights.max(later.weights);
        self.state = self.state.max(later.state);
        self.norm = self.norm.max(later.norm);
        self.max_abs_error = self.max_abs_error.max(later.max_abs_error);
        self.fault = self.fault.take().or(later.fault);
        for (name, rounding) in &later.roundings {
            self.roundings.entry(name).or_default().add(rounding);
        }
    }

    pub(super) fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds {
            self.fault.get_or_insert_with(fault);
        }
    }
}

/// `distance / tolerance`, and infinite for a NaN.
pub fn share(distance: f64, tolerance: f64) -> f64 {
    match distance / tolerance {
        _ if distance == 0.0 => 0.0,
        share if share.is_nan() => f64::INFINITY,
        share => share,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves many values from 1 by `change` codes, and stores them as `round` says.
    fn passes(change: f64, mut round: impl FnMut(f64) -> f64) -> bool {
        let mut findings = Findings::default();
        let rounding = findings.roundings.entry("v").or_default();
        (0..1 << 18)
            .for_each(|_| rounding.note([1.0, 1.0 + change, round(1.0 + change)], 1.0, 1e-3));
        findings.passed()
    }

    #[test]
    fn a_weight_that_cancels_to_near_zero_shows_no_bias() {
        let mut findings = Findings::default();
        findings.roundings.entry("weights").or_default().note([0.1, 1e-16, 7e-9], 1e-18, 4e-7);
        assert_eq!(findings.fault(), None);
    }

    #[test]
    fn only_stochastic_rounding_is_unbiased() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert!(passes(0.03, |exact| (exact + rng.f64()).floor()));
        assert!(
            !passes(0.03, f64::round) && !passes(-0.03, f64::round) && !passes(0.5, f64::trunc)
        );
    }
}
