//! Filling buffers. `Queue::write_buffer` would lose the device if it ran out of memory.

use super::backend::Upload;
use super::handle::Gpu;
use super::staging::{Copies, Staging};
use crate::spec::error::{Error, Result};

/// Gathers writes of whole words, and sends them a few MiB at a time.
pub struct Uploader<'a> {
    staging: Staging<'a>,
    copies: Copies,
}

impl<'a> Uploader<'a> {
    /// For about `total` bytes.
    pub fn new(gpu: &'a Gpu, total: u64) -> Result<Self> {
        Ok(Self {
            staging: Staging::new(gpu, wgpu::MapMode::Write, total)?,
            copies: Copies::default(),
        })
    }

    /// It asks for no more than it writes, because a browser copies all that is asked for.
    fn stage(&self, at: u64, bytes: &[u8]) -> Result<()> {
        let lead = at % wgpu::MAP_ALIGNMENT;
        let mapped = self.staging.buffer.get_mapped_range_mut(at - lead..at + bytes.len() as u64);
        mapped.map_err(|_| Error::DeviceLost)?.slice(lead as usize..).copy_from_slice(bytes);
        Ok(())
    }
}

impl Upload<wgpu::Buffer> for Uploader<'_> {
    async fn write(
        &mut self,
        buffer: &wgpu::Buffer,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> Result<()> {
        while !bytes.is_empty() {
            if self.copies.staged == self.staging.buffer.size() {
                self.flush().await?;
            }
            let at = self.copies.staged;
            let len = (bytes.len() as u64).min(self.staging.buffer.size() - at);
            let (part, rest) = bytes.split_at(len as usize);
            self.stage(at, part)?;
            self.copies.push(buffer, offset, len);
            (offset, bytes) = (offset + len, rest);
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.copies.staged > 0 {
            self.staging.unmap()?;
            self.staging.exchange(&std::mem::take(&mut self.copies)).await?;
        }
        Ok(())
    }
}
