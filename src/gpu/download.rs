//! Reading buffers back.

use std::collections::VecDeque;

use super::buffer::Region;
use super::guard::if_ready;
use super::handle::Gpu;
use super::platform;
use super::receipt::{Mapping, Receipt};
use super::staging::{Copies, Staging};
use crate::spec::error::{Error, Result};

/// A readback in the caller's encoder.
#[derive(Debug)]
pub struct Download {
    receipt: Receipt,
    /// `None` once the buffer is mapped.
    mapping: Option<Mapping>,
}

impl Download {
    pub fn record(
        gpu: &Gpu,
        encoder: &mut wgpu::CommandEncoder,
        regions: &[Region<'_, wgpu::Buffer>],
    ) -> Result<Self> {
        let receipt = Receipt::new(gpu, regions.iter().map(Region::size).sum())?;
        let mut at = 0;
        for region in regions {
            encoder.copy_buffer_to_buffer(
                region.buffer,
                region.bytes.start,
                &receipt.buffer,
                at,
                region.size(),
            );
            at += region.size();
        }
        Ok(Self { mapping: Some(receipt.record(encoder)), receipt })
    }

    pub fn poll(&mut self, gpu: &Gpu) -> Result<Option<Vec<u8>>> {
        platform::poll(&gpu.device)?;
        match self.mapping.as_ref().map(|mapping| if_ready(mapping.receive())) {
            Some(None) => return Ok(None),
            Some(Some(outcome)) => Self::arrived(outcome)?,
            None => {}
        }
        self.mapping = None;
        self.receipt.open().map(Some)
    }

    pub async fn finish(mut self, gpu: &Gpu) -> Result<Vec<u8>> {
        if let Some(bytes) = self.poll(gpu)? {
            return Ok(bytes);
        }
        platform::drive(&gpu.device, None).await?;
        let mapping = self.mapping.expect("it is not mapped yet");
        // Outside a browser, all that was submitted is done by now, and waiting on would never end.
        let outcome = match cfg!(target_family = "wasm") {
            true => mapping.receive().await,
            false => if_ready(mapping.receive()).flatten(),
        };
        Self::arrived(outcome)?;
        self.receipt.open()
    }

    fn arrived(outcome: Option<Result<(), wgpu::BufferAsyncError>>) -> Result<()> {
        let unsubmitted = || Error::Invalid("the encoder with the report was not submitted".into());
        outcome.ok_or_else(unsubmitted)?.map_err(|_| Error::DeviceLost)
    }
}

impl Gpu {
    /// Hands `sink` each region's index and bytes, in order, a bounded part at a time.
    pub(super) async fn download_staged(
        &self,
        regions: &[Region<'_, wgpu::Buffer>],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let total = regions.iter().map(|region| region.size().next_multiple_of(4)).sum();
        if total == 0 {
            return Ok(());
        }
        let staging = Staging::new(self, wgpu::MapMode::Read, total)?;
        let mut left: VecDeque<_> =
            regions.iter().cloned().enumerate().filter(|(_, r)| r.size() > 0).collect();
        while !left.is_empty() {
            let mut parts = Vec::new();
            let mut copies = Copies::default();
            while let Some((index, region)) = left.front_mut()
                && copies.staged < staging.buffer.size()
            {
                let len = region.size().min(staging.buffer.size() - copies.staged);
                parts.push((*index, copies.staged as usize..(copies.staged + len) as usize));
                copies.push(region.buffer, region.bytes.start, len.next_multiple_of(4));
                region.bytes.start += len;
                left.pop_front_if(|(_, region)| region.size() == 0);
            }
            staging.exchange(&copies).await?;
            let mapped = staging.buffer.get_mapped_range(..).map_err(|_| Error::DeviceLost)?;
            for (index, part) in parts {
                sink(index, &mapped[part])?;
            }
            drop(mapped);
            staging.unmap()?;
        }
        Ok(())
    }
}
