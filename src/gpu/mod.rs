//! A device and its queue, with helpers to allocate, upload and read back.

mod adapter;
mod download;
mod guard;
#[cfg_attr(target_family = "wasm", path = "web.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
mod platform;
mod staging;
mod upload;

pub use adapter::adapters;
pub(crate) use download::Region;
pub(crate) use guard::if_ready;
pub(crate) use upload::Uploader;

use wgpu::BufferUsages;

use crate::error::require_limit;
use crate::{Dtype, Error, Result, View};

/// The usage of the buffers that this crate allocates.
const WORKING: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// A device and its queue.
///
/// Everything that waits is async. Outside a browser, `Blocking::block_on` is the blocking form.
///
/// ```
/// use wgpu_optim::{Blocking, Dtype, Gpu};
///
/// let gpu = Gpu::open().block_on()?;
/// let view = gpu.alloc(Dtype::Bf16, 3)?;
/// gpu.write(&view, &[1.0, 2.0, 3.0]).block_on()?;
/// assert_eq!(gpu.read(&view).block_on()?, [1.0, 2.0, 3.0]);
/// # Ok::<(), wgpu_optim::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gpu {
    /// The device.
    pub device: wgpu::Device,
    /// Its queue.
    pub queue: wgpu::Queue,
}

impl Gpu {
    /// Wraps the caller's device. No handler is installed on it.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        Self { device: device.clone(), queue: queue.clone() }
    }

    /// Allocates `len` zeros in a buffer of their own.
    pub fn alloc(&self, dtype: Dtype, len: u64) -> Result<View> {
        let buffer = self.buffer("tensor", len.saturating_mul(dtype.size()))?;
        Ok(View::new(&buffer, dtype, 0, len))
    }

    /// Allocates a view of zeros for each type and length, in as few buffers as the
    /// device allows, each at a multiple of 32 bytes.
    pub fn alloc_packed(
        &self,
        shapes: impl IntoIterator<Item = (Dtype, u64)>,
    ) -> Result<Vec<View>> {
        let room = self.device.limits().max_buffer_size;
        let mut sizes = vec![0u64];
        let mut places = Vec::new();
        for (dtype, len) in shapes {
            let bytes = len.saturating_mul(dtype.size());
            require_limit("max_buffer_size", bytes, room)?;
            let mut offset = sizes[sizes.len() - 1].next_multiple_of(32);
            if offset + bytes.next_multiple_of(4) > room {
                sizes.push(0);
                offset = 0;
            }
            let index = sizes.len() - 1;
            sizes[index] = offset + bytes;
            places.push((index, dtype, offset, len));
        }
        let buffers = sizes.iter().map(|&size| self.buffer("tensors", size));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        Ok(places
            .iter()
            .map(|&(i, dtype, offset, len)| View::new(&buffers[i], dtype, offset, len))
            .collect())
    }

    /// A storage buffer of zeros.
    pub(crate) fn buffer(&self, label: &str, bytes: u64) -> Result<wgpu::Buffer> {
        let buffer = self.create(label, bytes, WORKING, false)?;
        platform::confirm_allocation(self, &buffer).map(|()| buffer)
    }

    /// A storage buffer that starts as `contents`, and has `usage` besides.
    pub(crate) fn buffer_with(
        &self,
        label: &str,
        usage: BufferUsages,
        contents: &[u8],
    ) -> Result<wgpu::Buffer> {
        let buffer = self.create(label, contents.len() as u64, WORKING | usage, true)?;
        let mut mapped = buffer.get_mapped_range_mut(..).map_err(|_| Error::DeviceLost)?;
        mapped.slice(..contents.len()).copy_from_slice(contents);
        drop(mapped);
        self.guarded("filling a buffer", || buffer.unmap())?;
        Ok(buffer)
    }

    fn create(
        &self,
        label: &str,
        bytes: u64,
        usage: BufferUsages,
        mapped: bool,
    ) -> Result<wgpu::Buffer> {
        require_limit("max_buffer_size", bytes, self.device.limits().max_buffer_size)?;
        self.guarded("allocating a buffer", || {
            self.device.create_buffer(&wgpu::BufferDescriptor {
                label: Some(label),
                size: bytes.next_multiple_of(4).max(4),
                usage,
                mapped_at_creation: mapped,
            })
        })
    }

    /// Records commands and submits them. The caller guards it.
    pub(crate) fn submit(
        &self,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> wgpu::SubmissionIndex {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        record(&mut encoder);
        self.queue.submit([encoder.finish()])
    }
}
