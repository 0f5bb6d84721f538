//! An optimizer's compute pipelines, each compiled when it is first needed.

mod blueprint;
mod compose;
mod groups;

pub(crate) use blueprint::Blueprint;
pub(crate) use groups::{array_group, bind_group};

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Mutex, PoisonError};

use wgpu::BufferBindingType;

use crate::gpu::if_ready;
use crate::view::ByRole;
use crate::{Dtype, Error, Gpu, Result};
use groups::layout;

const READ: BufferBindingType = BufferBindingType::Storage { read_only: true };
const WRITE: BufferBindingType = BufferBindingType::Storage { read_only: false };

/// The kernels of a step. In order: measure, total tensors, decide, prepare, update.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    Pass(Shape),
    TotalTensors,
    Decide,
    Prepare,
}

/// A sweep over the caller's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pass {
    Measure,
    Update,
}

/// What a pass is specialised for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub pass: Pass,
    pub dtypes: ByRole<Dtype>,
    pub wide: bool,
    pub slots: Slots,
}

/// How a pass binds the caller's buffers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slots {
    /// A binding each, in group 0. For each, a bit for each role in it.
    Listed(Vec<u8>),
    /// One binding array, in group 2: wgpu keeps arrays apart from uniforms.
    Array,
}

impl Slots {
    pub fn listed(&self) -> &[u8] {
        match self {
            Self::Listed(roles) => roles,
            Self::Array => &[],
        }
    }
}

impl Kernel {
    pub fn is_update(&self) -> bool {
        matches!(self, Self::Pass(Shape { pass: Pass::Update, .. }))
    }

    fn has_array(&self) -> bool {
        matches!(self, Self::Pass(Shape { slots: Slots::Array, .. }))
    }

    fn entry_point(&self) -> &'static str {
        match self {
            Self::Pass(Shape { pass: Pass::Measure, .. }) => "measure",
            Self::Pass(Shape { pass: Pass::Update, .. }) => "update",
            Self::TotalTensors => "total_tensors",
            Self::Decide => "decide",
            Self::Prepare => "prepare",
        }
    }

    fn file(&self) -> String {
        match self {
            Self::TotalTensors => "decide.wgsl".into(),
            _ => format!("{}.wgsl", self.entry_point()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    /// Of group 0: the launch, the table, then the kernel's other buffers.
    pub layout: wgpu::BindGroupLayout,
    /// Of group 2.
    pub array_layout: Option<wgpu::BindGroupLayout>,
}

#[derive(Debug)]
pub(crate) struct Kernels {
    pub blueprint: Blueprint,
    /// Of group 1, which every kernel but the update has.
    pub settings_layout: wgpu::BindGroupLayout,
    gpu: Gpu,
    compiled: Mutex<HashMap<Kernel, Pipeline>>,
}

impl Kernels {
    /// Checks the rule's WGSL, so that a mistake there shows when the optimizer is built.
    pub fn new(gpu: &Gpu, blueprint: Blueprint) -> Result<Self> {
        blueprint.check()?;
        let settings_layout =
            gpu.guarded("making a layout", || layout(&gpu.device, [READ], None))?;
        let kernels =
            Self { blueprint, settings_layout, gpu: gpu.clone(), compiled: Mutex::default() };
        let dtypes = [Some(Dtype::F32), Some(Dtype::F32), None, None];
        kernels.module(&Kernel::Pass(Shape {
            pass: Pass::Update,
            dtypes,
            wide: true,
            slots: Slots::Listed(vec![1, 2]),
        }))?;
        Ok(kernels)
    }

    pub fn pipeline(&self, kernel: &Kernel) -> Result<Pipeline> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if !compiled.contains_key(kernel) {
            compiled.insert(kernel.clone(), self.compile(kernel)?);
        }
        Ok(compiled[kernel].clone())
    }

    pub fn sources(&self) -> Vec<String> {
        let compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        compiled.keys().map(|kernel| compose::compose(&self.blueprint, kernel)).collect()
    }

    fn module(&self, kernel: &Kernel) -> Result<wgpu::ShaderModule> {
        let source = wgpu::ShaderSource::Wgsl(compose::compose(&self.blueprint, kernel).into());
        let descriptor = wgpu::ShaderModuleDescriptor { label: Some(kernel.entry_point()), source };
        let mut module = None;
        let outcome = self.gpu.guarded("compiling a shader", || {
            module.insert(self.create_module(kernel, descriptor)).clone()
        });
        let module = module.filter(|_| kernel.is_update());
        outcome.map_err(|error| module.and_then(|module| self.blame_rule(&module)).unwrap_or(error))
    }

    #[expect(unsafe_code, reason = "kernels that are known to be sound leave out checks")]
    fn create_module(
        &self,
        kernel: &Kernel,
        descriptor: wgpu::ShaderModuleDescriptor<'_>,
    ) -> wgpu::ShaderModule {
        // SAFETY: the plan keeps every index within its binding and every loop is bounded by a
        // tile or a table. A rule keeps all checks unless it is built in or the caller vouches for it.
        unsafe {
            self.gpu.device.create_shader_module_trusted(descriptor, self.blueprint.checks(kernel))
        }
    }

    fn blame_rule(&self, module: &wgpu::ShaderModule) -> Option<Error> {
        let form = &self.blueprint.form;
        let fault = if_ready(module.get_compilation_info())?.messages.into_iter().next()?;
        let line = fault.location.map(|location| location.line_number);
        let line = line.filter(|&line| line as usize <= form.wgsl.lines().count());
        Some(Error::Shader { rule: form.name, line, message: fault.message.trim().to_owned() })
    }

    fn compile(&self, kernel: &Kernel) -> Result<Pipeline> {
        let module = self.module(kernel)?;
        let device = &self.gpu.device;
        let (table, settings) =
            if kernel.is_update() { (READ, None) } else { (WRITE, Some(&self.settings_layout)) };

        let others = match kernel {
            Kernel::Pass(shape) => {
                self.blueprint.state_bindings(shape.pass) + shape.slots.listed().len()
            }
            _ => 2,
        };
        self.gpu.guarded("compiling a pipeline", || {
            let kinds = [BufferBindingType::Uniform, table].into_iter().chain(vec![WRITE; others]);
            let array_layout = kernel
                .has_array()
                .then(|| layout(device, [WRITE], NonZero::new(self.blueprint.array_slots())));
            let layout = layout(device, kinds, None);
            let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout), settings, array_layout.as_ref()],
                ..Default::default()
            });
            let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(kernel.entry_point()),
                layout: Some(&pipeline_layout),
                module: &module,
                entry_point: Some(kernel.entry_point()),
                compilation_options: wgpu::PipelineCompilationOptions {
                    zero_initialize_workgroup_memory: false,
                    ..Default::default()
                },
                cache: None,
            });
            Pipeline { pipeline, layout, array_layout }
        })
    }
}
