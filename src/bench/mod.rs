//! Times steps beside a kernel that only moves the same bytes, and finds a device's fastest
//! tuning. It needs the `bench` feature.
//!
//! ```
//! use wgpu_optim::bench::{Step, Workload, measure};
//! use wgpu_optim::{Adam, Blocking, Gpu};
//!
//! let workload = Workload::new(Adam::default(), vec![4096], Step::CHECKED);
//! let measured = measure(&Gpu::open().block_on()?, &workload).block_on()?;
//! assert_eq!(measured.bytes_per_param, 32.0);
//! # Ok::<(), wgpu_optim::Error>(())
//! ```

mod ceiling;
mod chart;
mod copy;
mod measure;
mod timer;
mod tune;
mod workload;

pub use chart::chart;
pub use measure::{Measurement, compare, main_rules, measure, memory};
pub use timer::Timing;
pub use tune::{Decision, Speedup, Trial, Tuned, Tuner, tune};
pub use workload::{Layout, Rig, Step, Workload};
