//! What the memory allows: a step's traffic with no arithmetic, and a plain copy.

use std::num::NonZero;

use super::timer::{Clock, Job};
use super::workload::Traffic;
use crate::kernels::bind_group;
use crate::verify::fill_random;
use crate::{Dtype, Gpu, Result, View};

/// Threads and rounds to try, with each type of row; each pass keeps its fastest.
const SHAPES: [(u32, u32); 8] =
    [(256, 1), (128, 1), (256, 2), (256, 4), (256, 16), (64, 16), (16, 64), (8, 512)];
/// Larger traffic goes round this much memory several times. No cache holds it.
const WORKING_SET: u64 = 1 << 30;
const COPY_BYTES: u64 = 256 << 20;

/// The most that the ceiling and the copy allocate for a workload of this many bytes.
pub fn memory(workload: f64) -> f64 {
    (3.0 * workload).min((WORKING_SET + 2 * COPY_BYTES) as f64)
}

pub struct Ceiling(Vec<Sweep>);

/// One pass.
struct Sweep {
    pipeline: wgpu::ComputePipeline,
    dispatches: Vec<(wgpu::BindGroup, [u32; 2])>,
}

/// Buffers for one dispatch, and how many 16-byte rows of the source it covers.
struct Chunk {
    source: View,
    planes: View,
    rows: u64,
}

impl Ceiling {
    pub async fn new(gpu: &Gpu, traffic: Traffic, params: u64) -> Result<Self> {
        // Streams of equal length, as near to the step's mix of reads and writes as they come.
        let planes = (traffic.updated / traffic.gradient).round().clamp(1.0, 4.0) as u64;
        let rows = |bytes_per_param: f64| (bytes_per_param * params as f64 / 16.0).ceil() as u64;
        let update_rows = rows((traffic.total() - traffic.measured) / (2 * planes + 1) as f64);

        let limits = gpu.device.limits();
        let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let chunk_rows =
            update_rows.min(largest / planes / 16).min(WORKING_SET / (planes + 1) / 16);
        let count =
            update_rows.div_ceil(chunk_rows).min(WORKING_SET / (16 * chunk_rows * (planes + 1)));
        let pair = |_| {
            Ok([
                gpu.alloc(Dtype::F32, 4 * chunk_rows)?,
                gpu.alloc(Dtype::F32, 4 * chunk_rows * planes)?,
            ])
        };
        let buffers = (0..count).map(pair).collect::<Result<Vec<_>>>()?;
        fill_random(gpu, buffers.iter().flatten(), 2).await?;

        let passes = [(0, rows(traffic.measured)), (planes, update_rows)];
        let mut sweeps = Vec::new();
        for (planes, rows) in passes.into_iter().filter(|(_, rows)| *rows > 0) {
            let starts = (0..rows).step_by(chunk_rows as usize);
            let chunks =
                starts.zip(buffers.iter().cloned().cycle()).map(|(start, [source, planes])| {
                    Chunk { source, planes, rows: chunk_rows.min(rows - start) }
                });
            sweeps.push(Sweep::fastest(gpu, planes, &chunks.collect::<Vec<_>>()).await?);
        }
        Ok(Self(sweeps))
    }
}

/// The kernel for each type of row that the device has.
fn modules(gpu: &Gpu) -> Vec<wgpu::ShaderModule> {
    let long_words = gpu.device.features().contains(wgpu::Features::SHADER_INT64);
    let module = |row| {
        let source = format!("alias Row = {row};\n{}", include_str!("../../shaders/ceiling.wgsl"));
        let source = wgpu::ShaderSource::Wgsl(source.into());
        gpu.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source })
    };
    ["vec4u"].into_iter().chain(long_words.then_some("vec2<u64>")).map(module).collect()
}

impl Sweep {
    async fn fastest(gpu: &Gpu, planes: u64, chunks: &[Chunk]) -> Result<Self> {
        let (clock, most) =
            (Clock::new(gpu)?, gpu.device.limits().max_compute_invocations_per_workgroup);
        let mut trials = Vec::new();
        for module in gpu.guarded("compiling the ceiling", || modules(gpu))? {
            for shape in SHAPES.into_iter().filter(|(threads, _)| *threads <= most) {
                // A few chunks are enough to choose by.
                let mut sample =
                    Self::new(gpu, &module, shape, planes, &chunks[..chunks.len().min(2)])?;
                let (repeats, mut best) = (clock.warm_up(&mut sample).await?, f64::INFINITY);
                for _ in 0..3 {
                    best = best.min(clock.time(&mut sample, repeats).await?.median_ms);
                }
                trials.push((best, module.clone(), shape));
            }
        }
        let winner = trials.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
        let (_, module, shape) = winner.expect("every device takes 8 threads");
        Self::new(gpu, &module, shape, planes, chunks)
    }

    fn new(
        gpu: &Gpu,
        module: &wgpu::ShaderModule,
        (threads, rounds): (u32, u32),
        planes: u64,
        chunks: &[Chunk],
    ) -> Result<Self> {
        let constants =
            &[("THREADS", threads.into()), ("ROUNDS", rounds.into()), ("PLANES", planes as f64)];
        let descriptor = wgpu::ComputePipelineDescriptor {
            label: Some("ceiling"),
            layout: None,
            module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                constants,
                ..Default::default()
            },
            cache: None,
        };
        let pipeline = gpu
            .guarded("compiling the ceiling", || gpu.device.create_compute_pipeline(&descriptor))?;
        let dispatch = |chunk: &Chunk| {
            let source = wgpu::BufferBinding {
                buffer: &chunk.source.buffer,
                offset: 0,
                size: NonZero::new(16 * chunk.rows),
            };
            let buffers = [source, chunk.planes.buffer.as_entire_buffer_binding()];
            let bind_group = bind_group(&gpu.device, &pipeline.get_bind_group_layout(0), buffers);
            let workgroups = (chunk.rows as u32).div_ceil(threads * rounds);
            let height = workgroups.div_ceil(65535);
            (bind_group, [workgroups.div_ceil(height), height])
        };
        let dispatches =
            gpu.guarded("binding the ceiling", || chunks.iter().map(dispatch).collect())?;
        Ok(Self { dispatches, pipeline })
    }
}

impl Job for Sweep {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        for (bind_group, [x, y]) in &self.dispatches {
            pass.set_bind_group(0, bind_group, &[]);
            pass.dispatch_workgroups(*x, *y, 1);
        }
        Ok(())
    }
}

impl Job for Ceiling {
    fn record(&mut self, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        self.0.iter_mut().try_for_each(|sweep| sweep.record(encoder))
    }
}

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
