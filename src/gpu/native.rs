//! What differs outside a browser: errors are known at once, and devices must be polled.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use futures_intrusive::channel::shared::oneshot_channel;
use wgpu::{Adapter, Device, ErrorFilter};

use super::handle::Gpu;
use super::view::View;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};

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

pub fn settle(_: &Device, outcome: impl Future<Output = Result<()>>) -> Result<()> {
    pollster::block_on(outcome)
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

/// Whether a call's validation error reaches this device.
///
/// wgpu tells no object's device, and takes one of another `Instance` for whichever of its own has
/// the same id. But an object reports errors to its own device, so a harmless wrong call shows
/// which that is. Another device's default handler panics.
fn error_reaches(device: &Device, call: impl FnOnce()) -> bool {
    let scope = device.push_error_scope(ErrorFilter::Validation);
    _ = catch_unwind(AssertUnwindSafe(call));
    pollster::block_on(scope.pop()).is_some()
}

/// A buffer that is or can be mapped cannot be tried, and passes.
pub fn owns_buffer(device: &Device, buffer: &wgpu::Buffer) -> bool {
    let mappable = wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::MAP_WRITE;
    buffer.usage().intersects(mappable)
        || buffer.size() < 4
        || buffer.get_mapped_range(..4).is_ok()
        || error_reaches(device, || buffer.unmap())
}

pub fn owns_queue(gpu: &Gpu) -> bool {
    let usage = wgpu::BufferUsages::COPY_SRC;
    let descriptor =
        wgpu::BufferDescriptor { label: None, size: 0, usage, mapped_at_creation: false };
    let unwritable = gpu.device.create_buffer(&descriptor);
    error_reaches(&gpu.device, || gpu.queue.write_buffer(&unwritable, 1, &[]))
}

/// Only the adapter has the flag that says so, and a caller may give us only its device.
pub fn has_builtin_f16(device: &Device) -> bool {
    let source = "fn widen(word: u32) -> vec2f { return unpack2x16float(word); }";
    let descriptor = wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(source.into()),
    };
    !error_reaches(device, || drop(device.create_shader_module(descriptor)))
}

/// Runs the callbacks of work that is done, without waiting. Polling a lost device can panic.
pub fn poll(device: &Device) -> Result<()> {
    let polled = catch_unwind(AssertUnwindSafe(|| device.poll(wgpu::PollType::Poll)));
    polled.ok().and_then(Result::ok).map(drop).ok_or(Error::DeviceLost)
}

/// Polls the device until a submission, or all so far, is done. A thread does it, so that the
/// caller's executor is not blocked, and because polling a lost device can panic.
pub async fn drive(device: &Device, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
    let (sender, polled) = oneshot_channel();
    let device = device.clone();
    std::thread::Builder::new()
        .spawn(move || {
            let wait = wgpu::PollType::Wait { submission_index: submission, timeout: None };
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
