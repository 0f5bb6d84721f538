//! What a step did.

use std::fmt;

use serde::Serialize;

/// What the latest step did.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The global norm of the unscaled gradients, before clipping. It is infinite if a
    /// gradient was not finite or a list of rows was invalid, and `None` if the step is unchecked.
    pub norm: Option<f64>,
    /// What clipping by the global norm multiplied the gradients by: 1 if it did not clip.
    pub clip_factor: f64,
    /// Whether the step was skipped.
    pub skipped: bool,
    /// Why it was.
    pub skip_reason: Option<SkipReason>,
    /// How many steps have been skipped in all.
    pub skips: u32,
    /// How many steps in a row have been skipped, up to and including this one.
    pub consecutive_skips: u32,
    /// How many steps have run, taken or skipped.
    pub steps: u32,
    /// The loss scale for the next backward pass.
    pub loss_scale: f64,
}

/// Why a step was skipped. Where several hold, a report gives the one listed last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// The norm is past f32's range, or is above 1e18 after clipping.
    NormTooLarge = 1,
    /// A gradient is NaN or infinite.
    NonFinite,
    /// A list names a row twice.
    RepeatedRow,
    /// A list names a row that its tensor does not have.
    RowOutOfRange,
    /// A list's count is larger than its view of indices.
    CountTooLarge,
    /// An encoder with one of the step's `record_measure` calls was not submitted first.
    NotMeasured,
}

impl SkipReason {
    pub(crate) const ALL: [Self; 6] = [
        Self::NormTooLarge,
        Self::NonFinite,
        Self::RepeatedRow,
        Self::RowOutOfRange,
        Self::CountTooLarge,
        Self::NotMeasured,
    ];
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NormTooLarge => "the gradient norm is too large",
            Self::NonFinite => "a gradient is NaN or infinite",
            Self::RepeatedRow => "a list names a row twice",
            Self::RowOutOfRange => "a list names a row out of range",
            Self::CountTooLarge => "a list's count is larger than the list",
            Self::NotMeasured => "the commands that measure the gradients were not submitted first",
        })
    }
}
