//! The engine's own part: a small character model and its passes in `model.wgsl`.

use wgpu_optim::{Blocking, Dtype, Gpu, Param, Result, Shape, View, wgpu};

const WIDTH: u64 = 32;
const CONTEXT: u64 = 3;
const BATCH: u64 = 64;

/// Adafactor and row-wise Adam keep state for each row, so they need the shapes.
pub fn tensors() -> [(&'static str, Shape); 3] {
    [
        ("embedding", [CONTEXT * WIDTH, WIDTH].into()),
        ("head", [WIDTH, WIDTH].into()),
        ("bias", WIDTH.into()),
    ]
}

pub struct Model {
    gpu: Gpu,
    weights: View,
    grads: View,
    losses: View,
    forward: Kernel,
    backward: Kernel,
    evaluate: Kernel,
}

struct Kernel {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    workgroups: u64,
}

impl Kernel {
    fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bind_group, &[]);
        pass.dispatch_workgroups(self.workgroups as u32, 1, 1);
    }
}

/// The Apache licence, in an alphabet of 32 symbols.
fn symbols() -> Vec<f32> {
    let words: Vec<_> = include_str!("../../LICENSE-APACHE").split_whitespace().collect();
    let symbol = |c: char| "abcdefghijklmnopqrstuvwxyz .,\"(".find(c).unwrap_or(31) as f32;
    words.join(" ").to_lowercase().chars().map(symbol).collect()
}

impl Model {
    pub fn new(gpu: &Gpu, dtype: Dtype, seed: u64, loss_scale: &View) -> Result<Self> {
        let (symbols, params) =
            (symbols(), tensors().iter().map(|(_, shape)| shape.elements()).sum());
        let mut rng = fastrand::Rng::with_seed(seed);
        let start: Vec<_> =
            (0..params).map(|_| Dtype::Bf16.round(0.4 * (rng.f32() - 0.5))).collect();
        let (text, weights) =
            (gpu.alloc(Dtype::F32, symbols.len() as u64)?, gpu.alloc(dtype, params)?);
        gpu.write_all([(&text, symbols), (&weights, start)]).block_on()?;
        let tape = gpu.alloc(Dtype::F32, 1 + BATCH * (1 + 3 * WIDTH))?;
        let (grads, losses) =
            (gpu.alloc(Dtype::F32, params)?, gpu.alloc(Dtype::F32, text.len - CONTEXT)?);

        let module = gpu.device.create_shader_module(wgpu::include_wgsl!("model.wgsl"));
        let views = [&text, &weights, &tape, &grads, &losses, loss_scale];
        let kernel = |entry_point, bindings: &[u32], workgroups| {
            let constants = &[("BF16", f64::from(dtype == Dtype::Bf16))];
            let pipeline = gpu.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(entry_point),
                layout: None,
                module: &module,
                entry_point: Some(entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants,
                    ..Default::default()
                },
                cache: None,
            });
            let entry = |&binding: &u32| wgpu::BindGroupEntry {
                binding,
                resource: views[binding as usize].buffer.as_entire_binding(),
            };
            let (layout, entries) = (
                &pipeline.get_bind_group_layout(0),
                &bindings.iter().map(entry).collect::<Vec<_>>(),
            );
            let bind_group = gpu.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries,
            });
            Kernel { pipeline, bind_group, workgroups }
        };
        let forward = kernel("forward", &[0, 1, 2, 5], BATCH);
        let backward = kernel("backward", &[0, 2, 3], CONTEXT + WIDTH + 1);
        let evaluate = kernel("evaluate", &[0, 1, 4], losses.len);
        Ok(Self { gpu: gpu.clone(), weights, grads, losses, forward, backward, evaluate })
    }

    /// Each tensor's range of the weights and of the gradients.
    pub fn params(&self) -> Result<Vec<Param>> {
        let mut end = 0;
        let param = |(name, shape): (&str, Shape)| {
            let start = end;
            end += shape.elements();
            Ok(Param::new(name, self.weights.slice(start..end)?, self.grads.slice(start..end)?))
        };
        tensors().into_iter().map(param).collect()
    }

    /// The forward and backward passes of the next batch.
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) {
        self.forward.record(encoder);
        self.backward.record(encoder);
    }

    /// The mean cross-entropy over the whole text.
    pub fn loss(&self) -> Result<f32> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        self.evaluate.record(&mut encoder);
        self.gpu.queue.submit([encoder.finish()]);
        Ok(self.gpu.read(&self.losses).block_on()?.iter().sum::<f32>() / self.losses.len as f32)
    }
}
