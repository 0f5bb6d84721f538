//! What the memory allows: a kernel with a step's traffic and none of its arithmetic.

use std::num::NonZero;

use serde::Serialize;

use super::timer::{Clock, Job};
use super::workload::Traffic;
use crate::gpu::handle::Gpu;
use crate::gpu::view::View;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::verify::data::fill_random;

/// Larger traffic goes round this much memory several times. No cache holds it.
pub const WORKING_SET: u64 = 1 << 30;
/// Threads in a workgroup, and vectors that each takes in turn.
const GPU_SHAPES: [(u32, u32); 6] = [(256, 1), (128, 1), (256, 2), (256, 4), (256, 16), (64, 16)];
const CPU_SHAPES: [(u32, u32); 3] = [(8, 256), (8, 1024), (64, 16)];
/// The bytes of the widest vector. Every stream is a multiple of it.
const GRANULE: u64 = 32;
/// A pass that only reads writes this word if it meets it.
const MARK: u32 = 0x3f80_1234;

/// The passes of a step: one that only reads, if it is checked, and the update.
pub struct Ceiling(Vec<Pass>);

struct Pass {
    pipeline: wgpu::ComputePipeline,
    dispatches: Vec<(wgpu::BindGroup, [u32; 2])>,
}

/// One form of the kernel.
#[derive(Clone, Copy, Debug, Serialize)]
struct Variant {
    /// Buffers that it reads and writes, beside the one that it only reads.
    streams: usize,
    vector: &'static str,
    vector_bytes: u64,
    threads: u32,
    rounds: u32,
    mark: u32,
}

/// The buffers of one dispatch, source first, and the bytes that it covers in each.
struct Chunk {
    buffers: Vec<View>,
    bytes: u64,
}

impl Ceiling {
    /// Each pass takes the variant that is fastest on this device.
    pub async fn new(gpu: &Gpu, traffic: Traffic, params: u64) -> Result<Self> {
        let mut passes = Vec::new();
        for (streams, chunks) in plan(gpu, traffic, params).await? {
            passes.push(Pass::new(gpu, fastest(gpu, streams, &chunks).await?, &chunks)?);
        }
        Ok(Self(passes))
    }
}

/// The streams and chunks of each pass, filled with random data.
async fn plan(gpu: &Gpu, traffic: Traffic, params: u64) -> Result<Vec<(usize, Vec<Chunk>)>> {
    let limits = gpu.device.limits();
    // Streams of equal length, as near to the step's mix of reads and writes as they come.
    let most = limits.max_storage_buffers_per_shader_stage.clamp(2, 5) - 1;
    let streams = (traffic.updated / traffic.gradient).round().clamp(1.0, most.into()) as u64;
    let bytes = |each: f64| ((each * params as f64).ceil() as u64).next_multiple_of(GRANULE);
    let update_bytes = bytes((traffic.total() - traffic.measured) / (2 * streams + 1) as f64);

    let room = WORKING_SET / (streams + 1);
    let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(room);
    let chunk_bytes = update_bytes.min(largest / GRANULE * GRANULE);
    let set = |_| (0..=streams).map(|_| gpu.alloc(Dtype::F32, chunk_bytes / 4)).collect();
    let sets = 0..update_bytes.div_ceil(chunk_bytes).min(room / chunk_bytes);
    let sets = sets.map(set).collect::<Result<Vec<Vec<_>>>>()?;
    fill_random(gpu, sets.iter().flatten(), 2).await?;

    let chunks = |total: u64| {
        let starts = (0..total).step_by(chunk_bytes as usize).zip(sets.iter().cloned().cycle());
        starts
            .map(|(start, buffers)| Chunk { buffers, bytes: chunk_bytes.min(total - start) })
            .collect()
    };
    let passes = [(0, bytes(traffic.measured)), (streams as usize, update_bytes)];
    let passes = passes.into_iter().filter(|(_, total)| *total > 0);
    Ok(passes.map(|(streams, total)| (streams, chunks(total))).collect())
}

fn variants(gpu: &Gpu, streams: usize) -> Vec<Variant> {
    let device = &gpu.device;
    let mut vectors = vec![("vec4u", 16)];
    if device.features().contains(wgpu::Features::SHADER_INT64) {
        vectors.extend([("vec2<u64>", 16), ("vec4<u64>", 32)]);
    }
    let shapes = match device.adapter_info().device_type {
        wgpu::DeviceType::Cpu => &CPU_SHAPES[..],
        _ => &GPU_SHAPES[..],
    };
    let most = device.limits().max_compute_invocations_per_workgroup;
    let of_vector = |(vector, vector_bytes)| {
        shapes.iter().map(move |&(threads, rounds)| Variant {
            streams,
            vector,
            vector_bytes,
            threads: threads.min(most),
            rounds,
            mark: MARK,
        })
    };
    vectors.into_iter().flat_map(of_vector).collect()
}

/// By each variant's best time, which other work on the machine disturbs the least.
async fn fastest(gpu: &Gpu, streams: usize, chunks: &[Chunk]) -> Result<Variant> {
    let variants = variants(gpu, streams);
    // A few chunks are enough to choose by.
    let sample = |&variant| Pass::new(gpu, variant, &chunks[..chunks.len().min(2)]);
    let mut samples = variants.iter().map(sample).collect::<Result<Vec<_>>>()?;
    let mut jobs: Vec<_> = samples.iter_mut().map(|pass| pass as &mut dyn Job).collect();
    let runs = Clock::new(gpu)?.interleave(&mut jobs, |rounds, _| rounds < 4).await?;
    let best =
        runs.iter().map(|runs| runs.iter().map(|run| run.median_ms).fold(f64::MAX, f64::min));
    let winner = best.zip(variants).min_by(|a, b| a.0.total_cmp(&b.0));
    Ok(winner.expect("there is always a variant").1)
}

/// With the options that a built-in rule's kernels get.
#[expect(unsafe_code, reason = "loop counters would slow the ceiling, and the step has none")]
fn compile(gpu: &Gpu, variant: Variant) -> Result<wgpu::ComputePipeline> {
    let template = include_str!("../../shaders/ceiling.wgsl");
    let source =
        minijinja::Environment::new().render_str(template, minijinja::value::Serde(variant));
    let source = source.map_err(|error| Error::Invalid(error.to_string()))?;
    let label = Some("ceiling");
    let module =
        wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
    let checks = wgpu::ShaderRuntimeChecks {
        force_loop_bounding: false,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    gpu.guarded("compiling the ceiling", || {
        // SAFETY: the kernel's one loop runs at most `ROUNDS` times.
        let module = unsafe { gpu.device.create_shader_module_trusted(module, checks) };
        gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    })
}

impl Pass {
    fn new(gpu: &Gpu, variant: Variant, chunks: &[Chunk]) -> Result<Self> {
        let pipeline = compile(gpu, variant)?;
        let dispatch = |chunk: &Chunk| {
            let buffers =
                chunk.buffers[..=variant.streams.max(1)].iter().map(|view| wgpu::BufferBinding {
                    buffer: &view.buffer,
                    offset: 0,
                    size: NonZero::new(chunk.bytes),
                });
            let entry = |(binding, buffer)| wgpu::BindGroupEntry {
                binding,
                resource: wgpu::BindingResource::Buffer(buffer),
            };
            let (layout, entries) = (
                &pipeline.get_bind_group_layout(0),
                &(0..).zip(buffers).map(entry).collect::<Vec<_>>(),
            );
            let bind_group = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries,
            });
            let vectors = (chunk.bytes / variant.vector_bytes) as u32;
            let workgroups = vectors.div_ceil(variant.threads * variant.rounds);
            let height = workgroups.div_ceil(65535);
            (bind_group, [workgroups.div_ceil(height), height])
        };
        let dispatches =
            gpu.guarded("binding the ceiling", || chunks.iter().map(dispatch).collect())?;
        Ok(Self { dispatches, pipeline })
    }
}

impl Job for Pass {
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
        self.0.iter_mut().try_for_each(|pass| pass.record(encoder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pollster::FutureExt;

    /// Checked Adam in f32.
    const ADAM: Traffic = Traffic { updated: 12.0, gradient: 4.0, measured: 4.0 };
    /// Three chunks, of which the last is no whole workgroup.
    const PARAMS: u64 = 40_008;

    fn small_bindings() -> Gpu {
        let adapter = Gpu::find_adapter(None).block_on().unwrap();
        let limits = wgpu::Limits { max_storage_buffer_binding_size: 64 << 10, ..adapter.limits() };
        Gpu::open_adapter(&adapter, limits).block_on().unwrap()
    }

    /// This device's variants, and one of a GPU's that has no loop.
    fn tried(gpu: &Gpu, streams: usize) -> Vec<Variant> {
        let mut all = variants(gpu, streams);
        all.push(Variant { threads: 128, rounds: 1, ..all[0] });
        all
    }

    fn run(gpu: &Gpu, pass: &mut Pass) {
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        pass.record(&mut encoder).unwrap();
        gpu.queue.submit([encoder.finish()]);
    }

    fn words(gpu: &Gpu, chunks: &[Chunk], stream: usize) -> Vec<u32> {
        let views = chunks.iter().map(|chunk| &chunk.buffers[stream]);
        bytemuck::pod_collect_to_vec(&gpu.read_all(views).block_on().unwrap().concat())
    }

    #[test]
    fn the_passes_cover_a_steps_bytes() {
        let gpu = small_bindings();
        let compact = Traffic { updated: 4.25, gradient: 2.0, measured: 0.0 };
        for (traffic, expected) in [(ADAM, 32.0), (compact, 10.5)] {
            let passes = plan(&gpu, traffic, PARAMS).block_on().unwrap();
            let moved = passes.iter().flat_map(|(streams, chunks)| {
                chunks.iter().map(move |chunk| (2 * *streams as u64 + 1) * chunk.bytes)
            });
            let each = moved.sum::<u64>() as f64 / PARAMS as f64;
            approx::assert_abs_diff_eq!(each, expected, epsilon = 0.005);
        }
    }

    #[test]
    fn the_update_pass_reads_and_writes_every_word() {
        let gpu = small_bindings();
        let (streams, chunks) = plan(&gpu, ADAM, PARAMS).block_on().unwrap().remove(1);
        assert_eq!((streams, chunks.len()), (3, 3));
        let source = words(&gpu, &chunks, 0);
        for variant in tried(&gpu, streams) {
            let mut expected = [1, 2, 3].map(|stream| words(&gpu, &chunks, stream));
            for target in &mut expected {
                target
                    .iter_mut()
                    .zip(&source[..PARAMS as usize])
                    .for_each(|(old, new)| *old ^= new);
            }
            run(&gpu, &mut Pass::new(&gpu, variant, &chunks).unwrap());
            assert!(
                [1, 2, 3].map(|stream| words(&gpu, &chunks, stream)) == expected,
                "{variant:?}"
            );
        }
    }

    #[test]
    fn the_reading_pass_finds_a_mark_wherever_it_is() {
        let gpu = small_bindings();
        let (streams, chunks) = plan(&gpu, ADAM, PARAMS).block_on().unwrap().remove(0);
        let len = chunks[0].buffers[0].len as usize;
        for variant in tried(&gpu, streams) {
            let mut pass = Pass::new(&gpu, variant, &chunks).unwrap();
            // Even places, so that the mark is also the value of a 64-bit word.
            for place in [0, 2, 4, 6, len - 2, len + 4098, PARAMS as usize - 2, PARAMS as usize] {
                let mut source = vec![0.0; 3 * len];
                source[place] = f32::from_bits(MARK);
                for (chunk, values) in chunks.iter().zip(source.chunks(len)) {
                    gpu.write(&chunk.buffers[0], values).block_on().unwrap();
                    gpu.write(&chunk.buffers[1], &vec![0.0; len]).block_on().unwrap();
                }
                run(&gpu, &mut pass);
                let found = words(&gpu, &chunks, 1)[place / len * len] == MARK;
                assert_eq!(found, place < PARAMS as usize, "{variant:?} at {place}");
            }
        }
    }
}
