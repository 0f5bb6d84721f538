//! A wgpu device and its queue.

/// A device and its queue, with helpers to open one, allocate, upload and read back.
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
}
