//! Finds the fastest [`Tuning`](crate::Tuning) for a device by measurement.

#[cfg(not(target_family = "wasm"))]
mod file;
mod knobs;
mod search;
mod speedup;
mod tuner;
mod workloads;

pub use search::{Decision, Trial, Tuned};
pub use speedup::Speedup;
pub use tuner::{Tuner, tune};
