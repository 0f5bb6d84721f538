//! Recorded runs, to hold an adapter against another framework. `docs/traces.md` has the format.
//!
//! ```
//! use wgpu_optim::{Blocking, Gpu, trace::Trace};
//!
//! let trace = Trace::open("tests/traces/adam.safetensors")?;
//! let replay = trace.replay(&Gpu::open().block_on()?, |_| ()).block_on()?;
//! assert!(replay.passed);
//! # Ok::<(), wgpu_optim::Error>(())
//! ```

mod describe;
mod parse;
mod recording;
mod replay;
mod run;

pub use recording::Trace;
pub use replay::{Replay, ReplayedTensor, Stepwise};
