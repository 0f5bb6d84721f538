//! What the reference makes of one element, and how far a GPU may differ.

use super::findings::share;
use crate::spec::reference::step::TensorStep;
use crate::spec::rule::signature::{Moment, MomentKind};

pub const ULP: f64 = f32::EPSILON as f64;
/// The rounding of the gradient that a rule sees, mostly through the norm that clips it.
pub const GRADIENT_ERROR: f64 = 16.0 * ULP;
/// The rounding of a rule's own arithmetic, with WGSL's bounds for roots and division.
pub const RULE_ERROR: f64 = 32.0 * ULP;
/// A GPU may flush what is subnormal.
pub const FLUSH: f64 = 4.0 * f32::MIN_POSITIVE as f64;

/// What the reference makes of one value, over all roundings of the gradient.
///
/// The range is a few ulps wide unless terms cancel, or the rule jumps within
/// it, as Yogi's sign does at a near tie. Only then is either branch accepted.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    pub exact: f64,
    low: f64,
    high: f64,
    tolerance: f64,
}

impl Expected {
    pub fn new(exact: f64, tolerance: f64) -> Self {
        // A tolerance relative to an infinite weight would pass anything.
        let tolerance = if tolerance.is_finite() { tolerance + FLUSH } else { FLUSH };
        Self { exact, low: exact, high: exact, tolerance }
    }

    pub fn admit(&mut self, value: f64) {
        (self.low, self.high) = (self.low.min(value), self.high.max(value));
    }

    /// The largest size that it may have.
    pub fn largest(&self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// How far a GPU's value may be from the exact one before it is rounded to be stored.
    pub fn uncertainty(&self) -> f64 {
        self.high - self.low + self.tolerance
    }

    /// The error of a value that is stored to within `gap`, as a share of the tolerance.
    pub fn error(&self, got: f64, gap: f64) -> f64 {
        let beyond = if got < self.low { self.low - got } else { got - self.high };
        if (self.low..=self.high).contains(&got) {
            0.0
        } else {
            share(beyond, self.tolerance + gap)
        }
    }
}

/// One element before a step.
pub struct Before<'a> {
    pub index: usize,
    pub stored_grad: f64,
    pub weight: f64,
    pub moments: &'a [f64],
}

/// Finds what elements should become.
pub struct Expecter<'a> {
    step: &'a TensorStep<'a>,
    kinds: Vec<MomentKind>,
    /// The ways to move the inputs: the gradient, and the terms that are added to the rule's result.
    nudges: &'static [[f64; 2]],
    scratch: Vec<f64>,
}

impl<'a> Expecter<'a> {
    /// `adds_terms` is whether the rule adds weight decay itself.
    pub fn new(
        step: &'a TensorStep<'a>,
        moments: impl Iterator<Item = &'a Moment>,
        adds_terms: bool,
    ) -> Self {
        let kinds: Vec<_> = moments.map(|moment| moment.kind).collect();
        // Such a term can cancel a normalized step, which hardly moves with the gradient.
        let adds_terms = adds_terms || kinds.iter().any(|&kind| is_added(kind));
        let nudges = &[[0.0, 0.0], [-1.0, 0.0], [1.0, 0.0], [0.0, -1.0], [0.0, 1.0]];
        Self {
            step,
            scratch: vec![0.0; kinds.len()],
            kinds,
            nudges: &nudges[..if adds_terms { 5 } else { 3 }],
        }
    }

    /// The new weight. The new moments go to `moments`. A rule's second pass reads its state as it
    /// was stored, so `stored` gives each moment that was rounded in between.
    pub fn expect(
        &mut self,
        before: &Before<'_>,
        stored: impl Fn(usize) -> Option<f64>,
        moments: &mut [Expected],
    ) -> Expected {
        let (p, exact) =
            (before.weight, self.step.element(before.index, before.stored_grad, before.weight));
        let [g, l2] = self.step.gradient(before.stored_grad, p);
        let mut weight = Expected::default();
        for (trial, &[side, term_side]) in self.nudges.iter().enumerate() {
            for ((value, &old), &kind) in
                self.scratch.iter_mut().zip(before.moments).zip(&self.kinds)
            {
                let old = if kind == MomentKind::Weights && old.is_nan() { exact.p } else { old };
                *value = match kind {
                    // A signed moment can be flushed on its way to the weight, as the gradient can.
                    MomentKind::Signed => old + side * FLUSH,
                    _ if is_added(kind) => old + term_side * GRADIENT_ERROR * old.abs(),
                    _ => old,
                };
            }
            let mut x = exact;
            x.g += side * (GRADIENT_ERROR * (g.abs() + l2.abs()) + FLUSH);
            x.decay += term_side * GRADIENT_ERROR * x.decay.abs();
            self.step.reduce(&x, &mut self.scratch);
            let mut note = |scratch: &[f64]| {
                for (expected, &value) in moments.iter_mut().zip(scratch) {
                    if trial == 0 {
                        *expected = Expected::new(value, RULE_ERROR * value.abs());
                    }
                    expected.admit(value);
                }
            };
            let rounded = (0..self.kinds.len()).any(|moment| stored(moment).is_some());
            if rounded {
                note(&self.scratch);
                self.scratch
                    .iter_mut()
                    .enumerate()
                    .for_each(|(moment, value)| *value = stored(moment).unwrap_or(*value));
            }
            let [change, decay] = self.step.update(&x, &mut self.scratch);
            if !rounded {
                note(&self.scratch);
            }
            let new = p - change - decay;
            if trial == 0 {
                weight = Expected::new(
                    new,
                    ULP * p.abs().max(new.abs()) + RULE_ERROR * (change.abs() + decay.abs()),
                );
            }
            weight.admit(new);
        }
        weight
    }
}

fn is_added(kind: MomentKind) -> bool {
    matches!(kind, MomentKind::Normalized | MomentKind::Weights)
}
