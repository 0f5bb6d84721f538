//! The twin of `shaders/decide.wgsl`: whether a step is taken, and the next loss scale.

use crate::spec::options::{Clip, Options};
use crate::spec::report::{Report, SkipReason};

/// Above this norm, the squares that a rule forms could overflow f32.
const LARGEST_NORM: f64 = 1e18;

/// What carries over from one step to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub loss_scale: f64,
    pub clean_steps: u32,
    pub skips: u32,
    pub consecutive_skips: u32,
    pub steps: u32,
}

/// What the check decided.
pub struct Decision {
    pub report: Report,
    /// What the stored gradients are multiplied by before they are clipped.
    pub unscale: f64,
}

/// PyTorch's `clip_grad_norm_`.
pub fn clip_factor(threshold: f64, norm: f64) -> f64 {
    (threshold / (norm + 1e-6)).min(1.0)
}

impl Progress {
    /// `squares` is the sum over the stored gradients that take part in the step.
    pub fn decide(
        &mut self,
        options: &Options,
        squares: f64,
        list_fault: Option<SkipReason>,
    ) -> Decision {
        let unscale = 1.0 / (self.loss_scale * options.grad_divisor);
        let norm = squares.sqrt() * unscale;
        let norm =
            if norm <= f32::MAX.into() && list_fault.is_none() { norm } else { f64::INFINITY };
        let after_clipping = options.clip.map_or(norm, |clip| norm.min(clip.threshold()));
        let too_large = norm.is_infinite() || after_clipping > LARGEST_NORM;
        let skip_reason = list_fault
            .or((!squares.is_finite()).then_some(SkipReason::NonFinite))
            .or(too_large.then_some(SkipReason::NormTooLarge))
            .filter(|_| options.check);
        let skipped = skip_reason.is_some();
        self.skips = self.skips.saturating_add(skipped.into());
        self.consecutive_skips = if skipped { self.consecutive_skips.saturating_add(1) } else { 0 };
        self.steps = self.steps.wrapping_add(1);
        self.adapt_loss_scale(options, !squares.is_finite());

        let clip_factor = match options.clip {
            Some(Clip::Norm(threshold)) if !skipped => clip_factor(threshold, norm),
            _ => 1.0,
        };
        let Self { loss_scale, skips, consecutive_skips, steps, .. } = *self;
        let norm = options.check.then_some(norm);
        let report = Report {
            norm,
            clip_factor,
            skipped,
            skip_reason,
            skips,
            consecutive_skips,
            steps,
            loss_scale,
        };
        Decision { report, unscale }
    }

    fn adapt_loss_scale(&mut self, options: &Options, overflowed: bool) {
        let Some(dynamic) = options.loss_scale.dynamic() else { return };
        self.clean_steps += 1;
        if overflowed {
            self.loss_scale = (self.loss_scale * dynamic.backoff_factor).max(dynamic.min_scale);
            self.clean_steps = 0;
        } else if self.clean_steps >= dynamic.growth_interval {
            if self.loss_scale * dynamic.growth_factor <= f32::MAX.into() {
                self.loss_scale *= dynamic.growth_factor;
            }
            self.clean_steps = 0;
        }
    }
}
