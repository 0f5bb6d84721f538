//! The bounded buffer that transfers go through.

use wgpu::{BufferUsages, MapMode};

use super::handle::Gpu;
use super::platform;
use super::receipt::{Receipt, map_on_submit};
use crate::spec::error::{Error, Result};

/// The most that a transfer holds on its way, whatever its total.
const STAGING_BYTES: u64 = 8 << 20;

/// The ranges of other buffers that lie end to end in the staging buffer.
#[derive(Default)]
pub struct Copies {
    /// A buffer, an offset in it, and a length.
    runs: Vec<(wgpu::Buffer, u64, u64)>,
    pub staged: u64,
}

impl Copies {
    pub fn push(&mut self, buffer: &wgpu::Buffer, offset: u64, len: u64) {
        match self.runs.last_mut() {
            Some((last, start, run)) if last == buffer && *start + *run == offset => *run += len,
            _ => self.runs.push((buffer.clone(), offset, len)),
        }
        self.staged += len;
    }
}

pub struct Staging<'a> {
    gpu: &'a Gpu,
    mode: MapMode,
    pub buffer: wgpu::Buffer,
}

impl<'a> Staging<'a> {
    /// For a transfer of `total` bytes. One for writing starts mapped.
    pub fn new(gpu: &'a Gpu, mode: MapMode, total: u64) -> Result<Self> {
        let size = total.min(STAGING_BYTES).min(gpu.device.limits().max_buffer_size / 4 * 4);
        let usage = match mode {
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
        };
        let buffer = gpu.create_unfilled("staging", size.max(4), usage, mode == MapMode::Write)?;
        Ok(Self { gpu, mode, buffer })
    }

    pub fn unmap(&self) -> Result<()> {
        self.gpu.guarded("unmapping a buffer", || self.buffer.unmap())
    }

    /// Submits copies to or from the buffer, and maps it once they are done.
    pub async fn exchange(&self, copies: &Copies) -> Result<()> {
        let receipt = Receipt::new(self.gpu, 0)?;
        let copy_and_map = || {
            let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
            self.record(&mut encoder, copies);
            let mappings =
                [map_on_submit(&encoder, &self.buffer, self.mode), receipt.record(&mut encoder)];
            (self.gpu.queue.submit([encoder.finish()]), mappings)
        };
        let (submission, mappings) = self.gpu.confirmed("copying a buffer", copy_and_map).await?;
        platform::drive(&self.gpu.device, Some(submission)).await?;
        for mapping in mappings {
            mapping.receive().await.and_then(Result::ok).ok_or(Error::DeviceLost)?;
        }
        receipt.open().map(drop)
    }

    fn record(&self, encoder: &mut wgpu::CommandEncoder, copies: &Copies) {
        let mut at = 0;
        for &(ref other, offset, len) in &copies.runs {
            match self.mode {
                MapMode::Read => {
                    encoder.copy_buffer_to_buffer(other, offset, &self.buffer, at, len)
                }
                MapMode::Write => {
                    encoder.copy_buffer_to_buffer(&self.buffer, at, other, offset, len)
                }
            }
            at += len;
        }
    }
}
