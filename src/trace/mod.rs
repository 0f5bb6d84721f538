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

mod parse;
mod replay;

pub use replay::{Replay, ReplayedTensor, Stepwise};

use std::collections::BTreeMap;
use std::path::Path;

use crate::{AnyRule, Config, Dtype, Error, Result, Tuning};

/// A trace, read and checked.
#[derive(Debug)]
pub struct Trace {
    /// Its tensors are in the order of `tensors`.
    config: Config<AnyRule>,
    steps: u32,
    lrs: Option<Vec<f64>>,
    tensors: Vec<Tensor>,
    /// The gradients of each step that has any, with the index of each one's tensor.
    grads: BTreeMap<u32, Vec<(usize, Values)>>,
}

#[derive(Debug)]
struct Tensor {
    name: String,
    shape: Vec<usize>,
    start: Values,
    expect: Option<Vec<f64>>,
}

#[derive(Debug)]
struct Values {
    dtype: Dtype,
    values: Vec<f32>,
}

impl Trace {
    /// Reads a trace file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        parse::parse(&bytes).map_err(|problem| Error::file(path, problem))
    }

    /// Reads a trace from the bytes of its file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse::parse(bytes).map_err(|problem| Error::file("the trace".as_ref(), problem))
    }

    /// The optimizer that it describes.
    pub fn config(&self) -> &Config<AnyRule> {
        &self.config
    }

    /// Replays it under this tuning, in place of the adapter's.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { config: self.config.tuning(tuning), ..self }
    }

    /// The number of steps.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    fn lr(&self, step: u32) -> f64 {
        self.lrs.as_ref().map_or(self.config.groups[0].lr, |lrs| lrs[step as usize - 1])
    }
}
