//! Turns wgpu's errors, which would otherwise be panics, into this crate's.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use wgpu::Device;

use super::handle::Gpu;
use super::platform;
use crate::spec::error::{Error, Result, require_limit};

/// A future's output, if it needs no waiting.
pub fn if_ready<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl Gpu {
    /// Fails if a browser has by now refused one of the device's earlier calls.
    pub(super) fn check_late_errors(&self) -> Result<()> {
        if_ready(platform::late_error(&self.device)).unwrap_or(Ok(()))
    }

    /// Runs wgpu calls without waiting. In a browser, their error comes from a later call.
    pub(crate) fn guarded<T>(&self, doing: &'static str, calls: impl FnOnce() -> T) -> Result<T> {
        self.check_late_errors()?;
        let (watch, value) = (Watch::open(&self.device), calls());
        platform::settle(&self.device, watch.close(self.device.clone(), doing)).map(|()| value)
    }

    pub(super) fn create_unfilled(
        &self,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
        mapped_at_creation: bool,
    ) -> Result<wgpu::Buffer> {
        require_limit("max_buffer_size", size, self.device.limits().max_buffer_size)?;
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation };
        self.guarded("allocating a buffer", || self.device.create_buffer(&descriptor))
    }

    /// A buffer that starts as `contents`, and then zeros.
    pub(super) fn create(
        &self,
        label: &str,
        size: u64,
        usage: wgpu::BufferUsages,
        contents: Option<&[u8]>,
    ) -> Result<wgpu::Buffer> {
        let buffer = self.create_unfilled(label, size, usage, contents.is_some())?;
        if let Some(contents) = contents {
            let mut mapped = buffer.get_mapped_range_mut(..).map_err(|_| Error::DeviceLost)?;
            mapped.slice(..contents.len()).copy_from_slice(contents);
            drop(mapped);
            self.guarded("filling a buffer", || buffer.unmap())?;
        }
        Ok(buffer)
    }

    /// Runs wgpu calls, and waits until it is known that they and all earlier ones had no error.
    pub(super) async fn confirmed<T>(
        &self,
        doing: &'static str,
        calls: impl FnOnce() -> T,
    ) -> Result<T> {
        let (value, outcome) = {
            let watch = Watch::open(&self.device);
            (calls(), watch.close(self.device.clone(), doing))
        };
        platform::late_error(&self.device).await?;
        outcome.await.map(|()| value)
    }
}

/// Catches the errors of the calls that this thread makes while it is open.
struct Watch([wgpu::ErrorScopeGuard; platform::CAUGHT.len()]);

impl Watch {
    fn open(device: &Device) -> Self {
        Self(platform::CAUGHT.map(|filter| device.push_error_scope(filter)))
    }

    fn close(mut self, device: Device, doing: &'static str) -> impl Future<Output = Result<()>> {
        // Innermost first, so a failed allocation outranks the errors that follow from it.
        self.0.reverse();
        let caught = self.0.map(wgpu::ErrorScopeGuard::pop);
        async move {
            for error in caught {
                return Err(match error.await {
                    None => continue,
                    Some(wgpu::Error::OutOfMemory { .. }) => Error::OutOfMemory(doing),
                    Some(_) if is_lost(&device) => Error::DeviceLost,
                    Some(error) => {
                        Error::Device { doing, message: error.to_string().trim().to_owned() }
                    }
                });
            }
            Ok(())
        }
    }
}

/// wgpu tells only the device's owner of a loss, and otherwise hands out objects that are invalid.
pub fn is_lost(device: &Device) -> bool {
    let _ignored = device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
    let usage = wgpu::BufferUsages::MAP_WRITE;
    let probe = wgpu::BufferDescriptor { label: None, size: 4, usage, mapped_at_creation: true };
    device.create_buffer(&probe).get_mapped_range_mut(..).is_err()
}
