//! The error that hands a module back.

use std::fmt;

use wgpu_optim::{Error, Result};

/// A call that was refused. `?` keeps the cause and drops the module.
#[derive(Debug)]
pub struct Refused<M> {
    /// The module, unchanged.
    pub module: M,
    /// The cause.
    pub error: Error,
}

impl<M> Refused<M> {
    /// The module, with the outcome of the call that it was given to.
    pub(crate) fn unless(outcome: Result<()>, module: M) -> Result<M, Box<Self>> {
        match outcome {
            Ok(()) => Ok(module),
            Err(error) => Err(Box::new(Self { module, error })),
        }
    }
}

impl<M> fmt::Display for Refused<M> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(formatter)
    }
}

impl<M: fmt::Debug> std::error::Error for Refused<M> {}

impl<M> From<Box<Refused<M>>> for Error {
    fn from(refused: Box<Refused<M>>) -> Self {
        refused.error
    }
}
