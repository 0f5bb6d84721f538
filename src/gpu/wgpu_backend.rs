//! [`Backend`] on wgpu.

use std::collections::HashSet;
use std::num::NonZero;

use wgpu::{BufferBindingType, BufferUsages, CommandEncoder};

use super::backend::{Backend, Command};
use super::buffer::Region;
use super::download::Download;
use super::guard::{if_ready, is_lost};
use super::handle::Gpu;
use super::platform;
use super::upload::Uploader;
use crate::program::kernel::shader::{BindingType, HYPERPARAMETER_GROUP, Shader};
use crate::spec::error::{Error, Result};
use crate::spec::limits::Limits;
use crate::spec::tuning::Tuning;

impl From<wgpu::Limits> for Limits {
    fn from(limits: wgpu::Limits) -> Self {
        // Metal counts the one uniform binding with the storage bindings.
        let beside_uniform =
            limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(1);
        Self {
            max_buffer_size: limits.max_buffer_size,
            max_storage_buffer_binding_size: limits.max_storage_buffer_binding_size,
            max_storage_buffers_per_shader_stage: limits
                .max_storage_buffers_per_shader_stage
                .min(beside_uniform),
            min_storage_buffer_offset_alignment: limits.min_storage_buffer_offset_alignment,
            min_uniform_buffer_offset_alignment: limits.min_uniform_buffer_offset_alignment,
            max_compute_workgroup_storage_size: limits.max_compute_workgroup_storage_size,
            max_compute_invocations_per_workgroup: limits.max_compute_invocations_per_workgroup,
            max_compute_workgroup_size_x: limits.max_compute_workgroup_size_x,
            max_compute_workgroups_per_dimension: limits.max_compute_workgroups_per_dimension,
            max_binding_array_elements_per_shader_stage: limits
                .max_binding_array_elements_per_shader_stage,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    layout: wgpu::BindGroupLayout,
    has_arrays: bool,
}

impl Gpu {
    fn create_module(&self, shader: &Shader) -> Result<wgpu::ShaderModule> {
        let source = wgpu::ShaderSource::Wgsl(shader.source().into());
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(shader.entry_point), source };
        let checks = match shader.checks_bounds {
            true => wgpu::ShaderRuntimeChecks::checked(),
            false => wgpu::ShaderRuntimeChecks::unchecked(),
        };
        let checks =
            wgpu::ShaderRuntimeChecks { force_loop_bounding: shader.bounds_loops, ..checks };
        let mut module = None;
        let outcome = self.guarded("compiling a shader", || {
            // SAFETY: the plan keeps every index within its binding and every loop is bounded by a
            // tile or a table. A rule keeps all checks unless it is built in or the caller vouches for it.
            #[expect(unsafe_code, reason = "naga's loop counters cost 7% in software")]
            let created = unsafe { self.device.create_shader_module_trusted(descriptor, checks) };
            module.insert(created).clone()
        });
        outcome.map_err(|error| module.and_then(|module| first_fault(&module)).unwrap_or(error))
    }
}

fn first_fault(module: &wgpu::ShaderModule) -> Option<Error> {
    let fault = if_ready(module.get_compilation_info())?.messages.into_iter().next()?;
    let line = fault.location.map(|location| location.line_number);
    Some(Error::Shader { rule: "", line, message: fault.message.trim().to_owned() })
}

impl Backend for Gpu {
    type Buffer = wgpu::Buffer;
    type Encoder = CommandEncoder;
    type Submission = wgpu::SubmissionIndex;
    type Layout = Layout;
    type Pipeline = wgpu::ComputePipeline;
    type BindGroup = wgpu::BindGroup;
    type Download = Download;

    fn limits(&self) -> Limits {
        self.device.limits().into()
    }

    fn tuning(&self, wanted: Option<Tuning>) -> Tuning {
        wanted.unwrap_or_else(|| Tuning::for_device(&self.device)).supported_by(&self.device)
    }

    fn has_builtin_f16(&self) -> bool {
        platform::has_builtin_f16(&self.device)
    }

    fn check_earlier_calls(&self) -> Result<()> {
        self.check_late_errors()
    }

    fn check_ownership<'a>(&self, buffers: impl Iterator<Item = &'a wgpu::Buffer>) -> Result<()> {
        // Buffers of two instances can be equal, so their sizes tell more of them apart.
        #[expect(clippy::mutable_key_type, reason = "a buffer is hashed by its id")]
        let mut seen = HashSet::new();
        let mut distinct = buffers.filter(|&buffer| seen.insert((buffer, buffer.size())));
        let foreign = if !platform::owns_queue(self) {
            "the queue"
        } else if !distinct.all(|buffer| platform::owns_buffer(&self.device, buffer)) {
            "a buffer"
        } else {
            return Ok(());
        };
        if is_lost(&self.device) {
            return Err(Error::DeviceLost);
        }
        Err(Error::Invalid(format!("{foreign} belongs to another device or `wgpu::Instance`")))
    }

    fn create_buffer(&self, label: &str, size: u64, contents: &[u8]) -> Result<wgpu::Buffer> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        if contents.is_empty() {
            let buffer = self.create(label, size, usage, None)?;
            return platform::confirm_allocation(self, &buffer).map(|()| buffer);
        }
        self.create(label, size, usage | BufferUsages::UNIFORM, Some(contents))
    }

    fn create_layout(&self, bindings: &[BindingType]) -> Result<Layout> {
        let entry = |(binding, &kind)| {
            let ty = match kind {
                BindingType::Uniform => BufferBindingType::Uniform,
                _ => BufferBindingType::Storage { read_only: kind == BindingType::ReadOnly },
            };
            wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty,
                    has_dynamic_offset: false,
                    min_binding_size: None,
                },
                count: if let BindingType::Array(len) = kind { NonZero::new(len) } else { None },
            }
        };
        let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
        let descriptor = wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries };
        let layout =
            self.guarded("making a layout", || self.device.create_bind_group_layout(&descriptor))?;
        Ok(Layout { layout, has_arrays: entries.iter().any(|entry| entry.count.is_some()) })
    }

    fn check_shader(&self, shader: &Shader) -> Result<()> {
        self.create_module(shader).map(drop)
    }

    fn create_pipeline(
        &self,
        shader: &Shader,
        layouts: &[Option<&Layout>],
    ) -> Result<wgpu::ComputePipeline> {
        let module = self.create_module(shader)?;
        let layouts: Vec<_> = layouts.iter().map(|layout| Some(&(*layout)?.layout)).collect();
        self.guarded("compiling a pipeline", || {
            let layout = wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &layouts,
                ..Default::default()
            };
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(shader.entry_point),
                layout: Some(&self.device.create_pipeline_layout(&layout)),
                module: &module,
                entry_point: Some(shader.entry_point),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            })
        })
    }

    fn create_bind_group(
        &self,
        Layout { layout, has_arrays }: &Layout,
        bindings: &[Vec<Region<'_, wgpu::Buffer>>],
    ) -> Result<wgpu::BindGroup> {
        let buffers = bindings.iter().map(|regions| {
            let buffers = regions.iter().map(|region| wgpu::BufferBinding {
                buffer: region.buffer,
                offset: region.bytes.start,
                size: NonZero::new(region.size()),
            });
            buffers.collect::<Vec<_>>()
        });
        let buffers: Vec<_> = buffers.collect();
        let entries = (0..).zip(&buffers).map(|(binding, buffers)| wgpu::BindGroupEntry {
            binding,
            resource: match has_arrays {
                true => wgpu::BindingResource::BufferArray(buffers),
                false => wgpu::BindingResource::Buffer(buffers[0].clone()),
            },
        });
        let descriptor = wgpu::BindGroupDescriptor {
            label: None,
            layout,
            entries: &entries.collect::<Vec<_>>(),
        };
        self.guarded("binding the views", || self.device.create_bind_group(&descriptor))
    }

    fn record_pass<'a>(
        &self,
        encoder: &mut CommandEncoder,
        hyperparameters: &wgpu::BindGroup,
        commands: impl Iterator<Item = &'a Command<Self>>,
    ) {
        let descriptor =
            wgpu::ComputePassDescriptor { label: Some("optimizer step"), timestamp_writes: None };
        let mut pass = encoder.begin_compute_pass(&descriptor);
        pass.set_bind_group(HYPERPARAMETER_GROUP as u32, hyperparameters, &[]);
        for Command { pipeline, bind_group, arrays, grid: [x, y] } in commands {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, bind_group, &[]);
            if let Some(arrays) = arrays {
                pass.set_bind_group(2, arrays, &[]);
            }
            pass.dispatch_workgroups(*x, *y, 1);
        }
    }

    fn record_copy(
        &self,
        encoder: &mut CommandEncoder,
        from: Region<'_, wgpu::Buffer>,
        to: &wgpu::Buffer,
        offset: u64,
    ) {
        encoder.copy_buffer_to_buffer(from.buffer, from.bytes.start, to, offset, from.size());
    }

    fn submit(
        &self,
        doing: &'static str,
        record: impl FnOnce(&mut CommandEncoder),
    ) -> Result<wgpu::SubmissionIndex> {
        self.guarded(doing, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            self.queue.submit([encoder.finish()])
        })
    }

    async fn download(
        &self,
        regions: &[Region<'_, wgpu::Buffer>],
        sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.download_staged(regions, sink).await
    }

    #[expect(refining_impl_trait, reason = "only a named type shows that its futures are `Send`")]
    fn upload(&self, total: u64) -> Result<Uploader<'_>> {
        Uploader::new(self, total)
    }

    fn record_download(
        &self,
        encoder: &mut CommandEncoder,
        regions: &[Region<'_, wgpu::Buffer>],
    ) -> Result<Download> {
        Download::record(self, encoder, regions)
    }

    fn poll_download(&self, download: &mut Download) -> Result<Option<Vec<u8>>> {
        download.poll(self)
    }

    async fn finish_download(&self, download: Download) -> Result<Vec<u8>> {
        download.finish(self).await
    }
}
