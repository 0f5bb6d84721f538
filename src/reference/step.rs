//! The arithmetic of one step, in f64.

use rayon::prelude::*;

use crate::options::Options;
use crate::{Clip, Group, Report, Rule};

/// Above this norm, the squares that a rule forms could overflow f32.
const LARGEST_NORM: f64 = 1e18;

/// NaN or infinite if any value is.
pub(crate) fn sum_of_squares<T: Copy + Into<f64> + Sync>(values: &[T]) -> f64 {
    let sum = |chunk: &[T]| chunk.iter().map(|&value| value.into().powi(2)).sum::<f64>();
    // Collected in order, so that runs repeat to the bit.
    values.par_chunks(1 << 16).map(sum).collect::<Vec<_>>().iter().sum()
}

/// What carries over from one step's check to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaler {
    pub loss_scale: f64,
    pub clean_steps: u32,
    pub skips: u32,
}

/// What the check decided.
pub(crate) struct Verdict {
    pub report: Report,
    options: Options,
    unscale: f64,
    norm: f64,
}

impl Scaler {
    /// `squares` is the sum over the gradients as stored, but for those of frozen groups.
    pub fn judge(&mut self, options: &Options, squares: f64) -> Verdict {
        let unscale = 1.0 / (self.loss_scale * options.grad_divisor);
        let norm = squares.sqrt() * unscale;
        let norm = if norm <= f32::MAX.into() { norm } else { f64::INFINITY };
        let after_clipping = options.clip.map_or(norm, |clip| norm.min(clip.threshold()));
        let skipped = options.check && (norm.is_infinite() || after_clipping > LARGEST_NORM);
        self.skips = self.skips.saturating_add(skipped.into());

        if let Some(dynamic) = options.loss_scale.dynamic() {
            self.clean_steps += 1;
            if !squares.is_finite() {
                self.loss_scale = (self.loss_scale * dynamic.backoff_factor).max(dynamic.min_scale);
                self.clean_steps = 0;
            } else if self.clean_steps >= dynamic.growth_interval {
                if self.loss_scale * dynamic.growth_factor <= f32::MAX.into() {
                    self.loss_scale *= dynamic.growth_factor;
                }
                self.clean_steps = 0;
            }
        }
        let Self { loss_scale, skips, .. } = *self;
        let report = Report { norm: options.check.then_some(norm), skipped, skips, loss_scale };
        Verdict { report, options: *options, unscale, norm }
    }
}

impl Verdict {
    /// The step of a tensor with this sum of squares and `steps` behind it, unless it is left alone.
    pub fn tensor_step<R: Rule>(
        &self,
        group: &Group<R>,
        squares: f64,
        steps: u32,
    ) -> Option<TensorStep<impl Fn(f64, &mut [f64]) -> f64 + Sync>> {
        if self.report.skipped || group.frozen {
            return None;
        }
        let shrink = |threshold: f64, norm: f64| (threshold / (norm + 1e-6)).min(1.0);
        let (shrink, bound) = match self.options.clip {
            None => (1.0, f64::INFINITY),
            Some(Clip::Value(bound)) => (1.0, bound),
            Some(Clip::Norm(most)) => (shrink(most, self.norm), f64::INFINITY),
            Some(Clip::TensorNorm(most)) => {
                (shrink(most, squares.sqrt() * self.unscale), f64::INFINITY)
            }
        };
        let sign = if group.maximize { -1.0 } else { 1.0 };
        let (l2, decoupled) = group.weight_decay.coefficients();
        let t = steps.saturating_add(1);
        Some(TensorStep {
            t,
            factor: sign * shrink * self.unscale,
            bound,
            l2,
            decoupled,
            lr: group.lr,
            average_gain: 1.0 - self.options.average_decay.unwrap_or(0.0),
            direction: group.rule.reference(t),
        })
    }
}

/// One tensor's step, applied an element at a time.
pub(crate) struct TensorStep<F> {
    pub t: u32,
    factor: f64,
    bound: f64,
    l2: f64,
    decoupled: f64,
    lr: f64,
    average_gain: f64,
    direction: F,
}

impl<F: Fn(f64, &mut [f64]) -> f64> TensorStep<F> {
    /// The two terms of the gradient that the rule sees: the given one, and L2 decay.
    pub fn gradient(&self, stored: f64, p: f64) -> [f64; 2] {
        [(stored * self.factor).clamp(-self.bound, self.bound), decay(self.l2, p)]
    }

    /// Advances the moments. Returns the two terms to subtract from `p`: the rule's, and decoupled decay.
    pub fn change(&self, g: f64, p: f64, moments: &mut [f64]) -> [f64; 2] {
        [self.lr * (self.direction)(g, moments), self.lr * decay(self.decoupled, p)]
    }

    pub fn average(&self, average: f64, p: f64) -> f64 {
        if average == p { p } else { average + self.average_gain * (p - average) }
    }
}

/// No decay is none even of an infinite weight.
fn decay(coefficient: f64, p: f64) -> f64 {
    if coefficient == 0.0 { 0.0 } else { coefficient * p }
}
