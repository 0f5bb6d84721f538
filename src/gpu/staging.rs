//! The bounded buffer that transfers go through.

use futures_intrusive::channel::shared::oneshot_channel;
use wgpu::{BufferUsages, MapMode};

use crate::{Error, Gpu, Result};

/// The most that a transfer holds on its way, whatever its total.
const PIECE_BYTES: u64 = 8 << 20;

/// The ranges of other buffers that lie end to end in the staging buffer.
#[derive(Default)]
pub(super) struct Copies {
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

pub(super) struct Staging<'a> {
    gpu: &'a Gpu,
    mode: MapMode,
    pub buffer: wgpu::Buffer,
}

impl<'a> Staging<'a> {
    /// For a transfer of `total` bytes. One for writing starts mapped.
    pub fn new(gpu: &'a Gpu, mode: MapMode, total: u64) -> Result<Self> {
        let size = total.min(PIECE_BYTES).min(gpu.device.limits().max_buffer_size / 4 * 4);
        let usage = match mode {
            MapMode::Read => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            MapMode::Write => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
        };
        let buffer = gpu.create("staging", size, usage, mode == MapMode::Write)?;
        Ok(Self { gpu, mode, buffer })
    }

    pub fn unmap(&self) -> Result<()> {
        self.gpu.guarded("unmapping a buffer", || self.buffer.unmap())
    }

    /// Submits copies to or from the buffer, and maps it once they are done.
    pub async fn exchange(&self, copies: &Copies) -> Result<()> {
        let submission = self.gpu.submit("copying a buffer", |encoder| {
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
        })?;
        let (sender, mapped) = oneshot_channel();
        self.gpu.guarded("mapping a buffer", || {
            self.buffer.map_async(self.mode, .., move |result| _ = sender.send(result));
        })?;
        drive(&self.gpu.device, submission).await?;
        mapped.receive().await.and_then(Result::ok).ok_or(Error::DeviceLost)
    }
}

/// Polls the device until a submission is done. A thread does it, so that the
/// caller's executor is not blocked, and because polling a lost device can panic.
async fn drive(device: &wgpu::Device, submission: wgpu::SubmissionIndex) -> Result<()> {
    let (sender, polled) = oneshot_channel();
    let device = device.clone();
    std::thread::Builder::new()
        .spawn(move || {
            let wait = wgpu::PollType::Wait { submission_index: Some(submission), timeout: None };
            let done = device.poll(wait).is_ok();
            // The caller may drop the last handle next, and that must not happen on this thread.
            drop(device);
            _ = sender.send(done);
        })
        .map_err(|error| Error::Device { doing: "waiting", message: error.to_string() })?;
    match polled.receive().await {
        Some(true) => Ok(()),
        _ => Err(Error::DeviceLost),
    }
}
