//! A plain copy between buffers, to compare rates with.

use super::timer::Job;
use crate::gpu::handle::Gpu;
use crate::gpu::view::View;
use crate::spec::dtype::Dtype;
use crate::spec::error::Result;
use crate::verify::data::fill_random;

/// The most that each of its two buffers holds.
pub const COPY_BYTES: u64 = 256 << 20;

/// `copy_buffer_to_buffer`.
pub struct PlainCopy([View; 2]);

impl PlainCopy {
    /// Moves as many bytes as given, counting reads and writes, up to a bound.
    pub async fn new(gpu: &Gpu, bytes: f64) -> Result<Self> {
        let len = (bytes as u64 / 2).min(COPY_BYTES).min(gpu.device.limits().max_buffer_size) / 4;
        let views = [gpu.alloc(Dtype::F32, len.max(1))?, gpu.alloc(Dtype::F32, len.max(1))?];
        fill_random(gpu, &views[..1], 3).await?;
        Ok(Self(views))
    }

    pub fn bytes(&self) -> f64 {
        2.0 * self.0[0].buffer.size() as f64
    }
}

impl Job for PlainCopy {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let [from, to] = &self.0;
        encoder.copy_buffer_to_buffer(&from.buffer, 0, &to.buffer, 0, None);
        Ok(())
    }
}
