//! What differs outside a browser: errors are known at once, and devices must be polled.

use std::sync::LazyLock;

use futures_intrusive::channel::shared::oneshot_channel;
use wgpu::{Adapter, Device, ErrorFilter};

use crate::{Dtype, Error, Gpu, Result, View};

pub const CAUGHT: [ErrorFilter; 3] =
    [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
pub const ADVICE: &str = "check WGPU_BACKEND, or install a driver \
                          (in software, on Debian: libvulkan1 and mesa-vulkan-drivers)";

/// Found once for the process. Creating instances concurrently has crashed drivers,
/// and two handles on one OpenGL adapter share its context but not its lock.
pub async fn adapters() -> Vec<Adapter> {
    static FOUND: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
        let descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
        pollster::block_on(
            wgpu::Instance::new(descriptor).enumerate_adapters(wgpu::Backends::all()),
        )
    });
    FOUND.clone()
}

pub fn judge(_: &Device, verdict: impl Future<Output = Result<()>>) -> Result<()> {
    pollster::block_on(verdict)
}

pub async fn late_error(_: &Device) -> Result<()> {
    Ok(())
}

/// On OpenGL, wgpu hands out a buffer even when there was no memory for it, and work on it
/// does nothing. So a large one must give back what is written to its end.
pub fn confirm_allocation(gpu: &Gpu, buffer: &wgpu::Buffer) -> Result<()> {
    if buffer.size() < 1 << 20 || gpu.device.adapter_info().backend != wgpu::Backend::Gl {
        return Ok(());
    }
    let end = View::new(buffer, Dtype::F32, buffer.size() - 4, 1);
    pollster::block_on(async {
        gpu.write(&end, &[1.0]).await?;
        if gpu.read(&end).await? != [1.0] {
            return Err(Error::OutOfMemory("allocating a buffer"));
        }
        gpu.write(&end, &[0.0]).await
    })
}

/// Polls the device until a submission is done. A thread does it, so that the
/// caller's executor is not blocked, and because polling a lost device can panic.
pub async fn drive(device: &Device, submission: wgpu::SubmissionIndex) -> Result<()> {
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
