//! A step's views, checked, planned and bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::runner::Runner;
use super::state::Tag;
use crate::gpu::backend::Backend;
use crate::gpu::handle::Gpu;
use crate::program::plan::builder::Job;
use crate::program::span::Claim;
use crate::spec::error::{Error, Result};

/// The dispatches of a step over particular views, from [`Optimizer::bind`](crate::Optimizer::bind).
///
/// Keep it for as long as the views stay put: stepping with it again creates
/// nothing. It keeps their buffers alive, and those of their tensors' state.
#[derive(Debug)]
pub struct Bindings<D: Backend = Gpu>(pub(crate) Arc<Bound<D>>);

#[derive(Debug)]
pub struct Bound<D: Backend> {
    pub id: u64,
    /// The id of the optimizer that made it.
    pub owner: u64,
    pub runner: Runner<D>,
    /// Each bound tensor, and whether it has a gradient.
    pub tensors: Vec<(Arc<Tag>, bool)>,
    /// The offset in the table of their gradients' norms.
    pub norms: u32,
    /// What it reads and writes, and the buffers that those spans index.
    pub claims: Vec<Claim>,
    pub buffers: Vec<D::Buffer>,
    /// The owner's count of changes to its tensors, when this was last found to be current.
    pub current_at: AtomicU64,
}

/// A number that nothing else in the process has.
pub fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl<D: Backend> Bindings<D> {
    /// How many dispatches a step takes.
    pub fn dispatches(&self) -> usize {
        self.0.runner.commands(Job::Step).count()
    }
}

impl<D: Backend> Bound<D> {
    pub fn check_current(&self, owner: u64, changes: u64) -> Result<()> {
        if self.owner != owner {
            return Err(Error::Invalid("these bindings were made by another optimizer".into()));
        }
        if self.current_at.load(Ordering::Relaxed) != changes {
            for (tag, _) in &self.tensors {
                if let Some(cause) = tag.retired.get() {
                    let problem = format!("it {cause} after these bindings were made: bind again");
                    return Err(Error::tensor(&tag.name, problem));
                }
            }
            self.current_at.store(changes, Ordering::Relaxed);
        }
        Ok(())
    }
}
