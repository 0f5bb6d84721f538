//! Proof that a submission ran.
//!
//! Metal reports a command buffer that failed, as after a GPU timeout, as completed. A readback
//! would then give zeros or old contents. So each transfer ends by copying a fresh token.

use std::sync::atomic::{AtomicU32, Ordering};

use futures_intrusive::channel::shared::{OneshotReceiver, oneshot_channel};
use wgpu::{BufferAsyncError, BufferUsages, CommandEncoder, MapMode};

use super::handle::Gpu;
use crate::spec::error::{Error, Result};

#[cfg(test)]
thread_local! {
    /// Makes this thread's transfers look as if the GPU had dropped them.
    pub static LOSES_COPIES: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Resolves when a buffer has been mapped, or to `None` if the encoder is dropped.
pub type Mapping = OneshotReceiver<Result<(), BufferAsyncError>>;

pub fn map_on_submit(encoder: &CommandEncoder, buffer: &wgpu::Buffer, mode: MapMode) -> Mapping {
    let (sender, mapping) = oneshot_channel();
    encoder.map_buffer_on_submit(buffer, mode, .., move |result| _ = sender.send(result));
    mapping
}

/// A readable buffer for some data, with the token after it.
#[derive(Debug)]
pub struct Receipt {
    pub buffer: wgpu::Buffer,
    token: [u8; 4],
    source: wgpu::Buffer,
}

impl Receipt {
    pub fn new(gpu: &Gpu, data_bytes: u64) -> Result<Self> {
        static ISSUED: AtomicU32 = AtomicU32::new(0);
        let token = (ISSUED.fetch_add(1, Ordering::Relaxed) | 1 << 31).to_le_bytes();
        let source = gpu.create("token", 4, BufferUsages::COPY_SRC, Some(&token))?;
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        Ok(Self { buffer: gpu.create("receipt", data_bytes + 4, usage, None)?, token, source })
    }

    /// Record it after all that it is to vouch for.
    pub fn record(&self, encoder: &mut CommandEncoder) -> Mapping {
        #[cfg(test)]
        if LOSES_COPIES.get() {
            return map_on_submit(encoder, &self.buffer, MapMode::Read);
        }
        encoder.copy_buffer_to_buffer(&self.source, 0, &self.buffer, self.buffer.size() - 4, 4);
        map_on_submit(encoder, &self.buffer, MapMode::Read)
    }

    /// The data, once the buffer is mapped.
    pub fn open(&self) -> Result<Vec<u8>> {
        let mapped = self.buffer.get_mapped_range(..).map_err(|_| Error::DeviceLost)?;
        let message = "the GPU reported the copy as done, but did not do it".into();
        let data = mapped.strip_suffix(&self.token).map(<[u8]>::to_vec);
        data.ok_or(Error::Device { doing: "copying a buffer", message })
    }
}

#[cfg(test)]
mod tests {
    use pollster::FutureExt;

    use super::*;

    #[test]
    fn a_submission_that_did_nothing_is_an_error_even_over_an_old_token() {
        let gpu = Gpu::open().block_on().unwrap();
        let (earlier, receipt) = (Receipt::new(&gpu, 0).unwrap(), Receipt::new(&gpu, 0).unwrap());
        for (source, arrives) in [(None, false), (Some(&earlier), false), (Some(&receipt), true)] {
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            if let Some(Receipt { source, .. }) = source {
                encoder.copy_buffer_to_buffer(source, 0, &receipt.buffer, 0, 4);
            }
            let _mapping = map_on_submit(&encoder, &receipt.buffer, MapMode::Read);
            gpu.queue.submit([encoder.finish()]);
            gpu.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
            assert_eq!(receipt.open().is_ok(), arrives);
            receipt.buffer.unmap();
        }
    }
}
