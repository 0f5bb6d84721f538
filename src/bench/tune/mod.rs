//! Finds the fastest [`Tuning`](crate::Tuning) for a device by measurement.

mod knobs;
mod search;
mod speedup;
mod tuner;
mod workloads;

pub use search::{Decision, Trial, Tuned};
pub use speedup::Speedup;
pub use tuner::{Tuner, tune};
