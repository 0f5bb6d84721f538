//! The counts that live on the GPU, because skipping is decided there.

use bytemuck::{Pod, Zeroable};

use crate::config::TensorSpec;
use crate::error::require_limit;
use crate::gpu::{Region, Uploader};
use crate::{Config, Gpu, Result};

/// What the latest step did.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The global norm of the unscaled gradients, before clipping. It is infinite
    /// if a gradient was not finite, and `None` if the step is unchecked.
    pub norm: Option<f64>,
    /// Whether the step was skipped.
    pub skipped: bool,
    /// How many steps have been skipped in all.
    pub skips: u32,
    /// The loss scale for the next backward pass.
    pub loss_scale: f64,
}

/// `Status` in `shaders/shared/control.wgsl`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Status {
    pub loss_scale: f32,
    pub clean_steps: u32,
    pub skips: u32,
    pub skipped: u32,
    pub sums: [f32; 4],
    pub norm: f32,
    pub step_scale: f32,
    pub steps: u32,
    padding: u32,
}

impl Status {
    /// Before a step.
    pub fn new(loss_scale: f32, clean_steps: u32, skips: u32, steps: u32) -> Self {
        Self { loss_scale, step_scale: loss_scale, clean_steps, skips, steps, ..Self::default() }
    }
}

/// The part of a tensor's counter that steps change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Progress {
    pub step: u32,
    pub average_started: u32,
}

/// `Counter` in `shaders/shared/control.wgsl`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Counter {
    progress: Progress,
    noise_key: u32,
    group: u32,
}

#[derive(Debug)]
pub(crate) struct Tally {
    pub status: wgpu::Buffer,
    pub counters: wgpu::Buffer,
}

impl Tally {
    /// Tensors beyond those in `progress` start fresh.
    pub fn new<R>(
        gpu: &Gpu,
        config: &Config<R>,
        status: Status,
        progress: &[Progress],
    ) -> Result<Self> {
        let counter = |(index, tensor): (usize, &TensorSpec)| Counter {
            progress: progress.get(index).copied().unwrap_or_default(),
            noise_key: xxhash_rust::xxh3::xxh3_64_with_seed(
                tensor.name.as_bytes(),
                config.options.seed,
            ) as u32,
            group: tensor.group as u32,
        };
        // A binding cannot be empty, so there is one spare.
        let counters: Vec<_> =
            config.tensors.iter().enumerate().map(counter).chain([Counter::zeroed()]).collect();
        let counters = bytemuck::cast_slice(&counters);
        let room = gpu.device.limits().max_storage_buffer_binding_size;
        require_limit("max_storage_buffer_binding_size", counters.len() as u64, room)?;
        Ok(Self {
            status: gpu.buffer_with(
                "optimizer status",
                wgpu::BufferUsages::UNIFORM,
                bytemuck::bytes_of(&status),
            )?,
            counters: gpu.buffer_with("step counts", wgpu::BufferUsages::empty(), counters)?,
        })
    }

    pub async fn read_status(&self, gpu: &Gpu) -> Result<Status> {
        let region = Region { buffer: &self.status, bytes: 0..self.status.size() };
        Ok(bytemuck::pod_read_unaligned(&gpu.read_bytes(&[region]).await?))
    }

    pub async fn write_step(
        &self,
        uploader: &mut Uploader<'_>,
        tensor: usize,
        step: u32,
    ) -> Result<()> {
        uploader.write(&self.counters, self.counter(tensor).bytes.start, &step.to_le_bytes()).await
    }

    fn counter(&self, tensor: usize) -> Region<'_> {
        let size = size_of::<Counter>() as u64;
        Region { buffer: &self.counters, bytes: tensor as u64 * size..(tensor as u64 + 1) * size }
    }

    pub async fn read_progress(
        &self,
        gpu: &Gpu,
        tensors: impl Iterator<Item = usize>,
    ) -> Result<Vec<Progress>> {
        let regions: Vec<_> = tensors.map(|tensor| self.counter(tensor)).collect();
        let counters: Vec<Counter> = bytemuck::pod_collect_to_vec(&gpu.read_bytes(&regions).await?);
        Ok(counters.iter().map(|counter| counter.progress).collect())
    }
}
