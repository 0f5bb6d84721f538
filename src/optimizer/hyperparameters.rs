//! The hyper-parameters on the GPU.
//!
//! Each set of values gets a small buffer of its own that is never written again, so steps that
//! share an encoder each see theirs. `Queue::write_buffer` would land before the whole submission.

use crate::gpu::backend::Backend;
use crate::gpu::buffer::Region;
use crate::spec::error::Result;

#[derive(Debug)]
pub struct Hyperparameters<D: Backend> {
    pub words: Vec<u32>,
    pub bind_group: D::BindGroup,
}

impl<D: Backend> Hyperparameters<D> {
    pub fn new(backend: &D, layout: &D::Layout, words: Vec<u32>) -> Result<Self> {
        let bytes = bytemuck::cast_slice(&words);
        let buffer = backend.create_buffer("hyper-parameters", bytes.len() as u64, bytes)?;
        let bind_group = backend.create_bind_group(layout, &[vec![Region::whole(&buffer)]])?;
        Ok(Self { words, bind_group })
    }
}
