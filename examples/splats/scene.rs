//! The Gaussians on the GPU, and the passes of `splats.wgsl` over them.

use image::{DynamicImage, RgbImage};
use wgpu_optim::{Blocking, Dtype, Gpu, Param, Result, View, wgpu};

/// One row of the tensor, as `splats.wgsl` has it.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Splat {
    pub centre: [f32; 2],
    pub log_scale: [f32; 2],
    pub colour: [f32; 3],
    pub angle: f32,
}

pub const TENSOR: &str = "splats";
pub const COLUMNS: u64 = (size_of::<Splat>() / size_of::<f32>()) as u64;
/// The side of the square that one step sees, in pixels.
const TILE: u32 = 96;
/// What stands for 1 on the canvas.
const WHITE: f32 = 65536.0;

/// The arrays that have a row for each Gaussian.
pub struct Rows {
    pub splats: View,
    grads: View,
    visible: View,
    /// The squared error under each Gaussian, summed since these rows were made.
    pub errors: View,
    /// The old row that each one came from.
    pub sources: View,
}

impl Rows {
    pub fn new(gpu: &Gpu, count: u64) -> Result<Self> {
        Ok(Self {
            splats: gpu.alloc(Dtype::F32, count * COLUMNS)?,
            grads: gpu.alloc(Dtype::F32, count * COLUMNS)?,
            visible: gpu.alloc(Dtype::U32, count)?,
            errors: gpu.alloc(Dtype::F32, count)?,
            sources: gpu.alloc(Dtype::U32, count)?,
        })
    }

    pub fn count(&self) -> u64 {
        self.visible.len
    }

    pub fn param(&self) -> Param {
        Param::new(TENSOR, self.splats.clone(), self.grads.clone()).mask(self.visible.clone())
    }
}

#[derive(Clone, Copy)]
pub enum Pass {
    Forward,
    Backward,
    Separate,
}

pub struct Scene {
    pub rows: Rows,
    gpu: Gpu,
    size: (u32, u32),
    tile: View,
    goal: View,
    canvas: View,
    layout: wgpu::BindGroupLayout,
    pipelines: [wgpu::ComputePipeline; 3],
}

impl Scene {
    pub fn new(gpu: &Gpu, picture: &RgbImage, splats: &[Splat]) -> Result<Self> {
        let (rows, len) = (Rows::new(gpu, splats.len() as u64)?, picture.len() as u64);
        let (goal, canvas) = (gpu.alloc(Dtype::F32, len)?, gpu.alloc(Dtype::U32, len)?);
        gpu.write(&goal, &DynamicImage::from(picture.clone()).into_rgb32f()).block_on()?;
        gpu.write(&rows.splats, bytemuck::cast_slice(splats)).block_on()?;

        let entries: [_; 8] = std::array::from_fn(|binding| wgpu::BindGroupLayoutEntry {
            binding: binding as u32,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer {
                ty: wgpu::BufferBindingType::Storage { read_only: false },
                has_dynamic_offset: false,
                min_binding_size: None,
            },
            count: None,
        });
        let (device, label) = (&gpu.device, Some("splats"));
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label,
            entries: &entries,
        });
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            bind_group_layouts: &[Some(&layout)],
            ..Default::default()
        });
        let module = device.create_shader_module(wgpu::include_wgsl!("splats.wgsl"));
        let pipelines = ["forward", "backward", "separate"].map(|entry_point| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: Some(entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[("WHITE", WHITE.into())],
                    ..Default::default()
                },
                cache: None,
            })
        });
        let (size, tile) = (picture.dimensions(), gpu.alloc(Dtype::U32, 6)?);
        Ok(Self { rows, gpu: gpu.clone(), size, tile, goal, canvas, layout, pipelines })
    }

    pub fn record(&self, encoder: &mut wgpu::CommandEncoder, pass: Pass) {
        let Rows { splats, grads, visible, errors, sources } = &self.rows;
        let views = [&self.tile, &self.goal, &self.canvas, splats, grads, visible, errors, sources];
        let entries: [_; 8] = std::array::from_fn(|binding| wgpu::BindGroupEntry {
            binding: binding as u32,
            resource: views[binding].buffer.as_entire_binding(),
        });
        let descriptor =
            wgpu::BindGroupDescriptor { label: None, layout: &self.layout, entries: &entries };
        let mut compute = encoder.begin_compute_pass(&Default::default());
        compute.set_pipeline(&self.pipelines[pass as usize]);
        compute.set_bind_group(0, &self.gpu.device.create_bind_group(&descriptor), &[]);
        compute.dispatch_workgroups(self.rows.count().div_ceil(64) as u32, 1, 1);
    }

    /// Draws each tile in turn. `then` records whatever follows a tile's forward pass.
    pub fn draw_tiles(
        &self,
        mut then: impl FnMut(&mut wgpu::CommandEncoder) -> Result<()>,
    ) -> Result<()> {
        let (Gpu { device, queue }, (width, height)) = (&self.gpu, self.size);
        for y in (0..height).step_by(TILE as usize) {
            for x in (0..width).step_by(TILE as usize) {
                let tile = [x, y, width.min(x + TILE), height.min(y + TILE), width];
                queue.write_buffer(&self.tile.buffer, 0, bytemuck::bytes_of(&tile));
                let mut encoder = device.create_command_encoder(&Default::default());
                if (x, y) == (0, 0) {
                    encoder.clear_buffer(&self.canvas.buffer, 0, None);
                }
                self.record(&mut encoder, Pass::Forward);
                then(&mut encoder)?;
                queue.submit([encoder.finish()]);
            }
        }
        Ok(())
    }

    pub fn render(&self) -> Result<RgbImage> {
        self.draw_tiles(|_| Ok(()))?;
        let canvas = self.gpu.read_u32(&self.canvas).block_on()?;
        let level = |sum: u32| (sum.cast_signed() as f32 / WHITE * 255.0).round() as u8;
        let ((width, height), levels) = (self.size, canvas.into_iter().map(level).collect());
        Ok(RgbImage::from_raw(width, height, levels).expect("the canvas has every pixel"))
    }
}
