//! Choosing an adapter, and the `adapters` command.

use anyhow::Result;
use clap::ValueEnum;
use indicatif::HumanBytes;
use serde::Serialize;
use wgpu_optim::verify::Identity;
use wgpu_optim::{Blocking, Gpu, wgpu};

use crate::output::{Output, table};
use crate::tuning::TuningArg;

#[derive(clap::Args)]
pub struct AdapterArgs {
    /// An index from `adapters`, or part of a name [default: $WGPU_ADAPTER_NAME, or the best]
    #[arg(long, global = true)]
    pub adapter: Option<String>,
    /// The limits to open the device with
    #[arg(long, global = true, value_enum, default_value_t = Limits::Adapter)]
    limits: Limits,
    #[command(flatten)]
    pub tuning: TuningArg,
}

#[derive(Clone, Copy, ValueEnum)]
enum Limits {
    /// The highest that the adapter has
    Adapter,
    /// WebGPU's defaults: 128 MiB a binding, 256 MiB a buffer, 8 bindings
    Default,
    /// Those of OpenGL ES 3.1: 4 bindings
    Downlevel,
}

impl AdapterArgs {
    fn find(&self) -> Result<wgpu::Adapter> {
        Ok(Gpu::find_adapter(self.adapter.as_deref()).block_on()?)
    }

    /// The chosen adapter's place in the list.
    pub fn index(&self) -> Result<usize> {
        let chosen = self.find()?;
        let index = wgpu_optim::adapters().block_on().iter().position(|other| *other == chosen);
        Ok(index.expect("it was chosen from the list"))
    }

    /// The options that open the adapter at `index` with these limits and this tuning.
    pub fn options_for(&self, index: usize) -> Vec<String> {
        let limits = self.limits.to_possible_value().expect("no value is hidden");
        let options = [format!("--adapter={index}"), format!("--limits={}", limits.get_name())];
        options.into_iter().chain(self.tuning.option()).collect()
    }

    pub fn open(&self) -> Result<Gpu> {
        let adapter = self.find()?;
        let limits = match self.limits {
            Limits::Adapter => adapter.limits(),
            Limits::Default => wgpu::Limits::default(),
            Limits::Downlevel => wgpu::Limits::downlevel_defaults(),
        };
        Ok(Gpu::open_adapter(&adapter, limits.or_worse_values_from(&adapter.limits()))
            .block_on()?)
    }
}

/// The limits that bear on a step.
#[derive(Serialize)]
pub struct MainLimits {
    max_buffer_size: u64,
    max_storage_buffer_binding_size: u64,
    max_storage_buffers_per_shader_stage: u32,
    min_storage_buffer_offset_alignment: u32,
    max_compute_invocations_per_workgroup: u32,
    max_compute_workgroups_per_dimension: u32,
}

impl From<wgpu::Limits> for MainLimits {
    fn from(limits: wgpu::Limits) -> Self {
        Self {
            max_buffer_size: limits.max_buffer_size,
            max_storage_buffer_binding_size: limits.max_storage_buffer_binding_size,
            max_storage_buffers_per_shader_stage: limits.max_storage_buffers_per_shader_stage,
            min_storage_buffer_offset_alignment: limits.min_storage_buffer_offset_alignment,
            max_compute_invocations_per_workgroup: limits.max_compute_invocations_per_workgroup,
            max_compute_workgroups_per_dimension: limits.max_compute_workgroups_per_dimension,
        }
    }
}

#[derive(Serialize)]
struct Row {
    index: usize,
    #[serde(flatten)]
    identity: Identity,
    chosen: bool,
    #[serde(flatten)]
    limits: MainLimits,
    timestamps: bool,
}

pub fn run(args: &AdapterArgs, output: Output) -> Result<()> {
    let chosen = args.index()?;
    let row = |(index, adapter): (usize, &wgpu::Adapter)| Row {
        index,
        identity: adapter.get_info().into(),
        chosen: index == chosen,
        limits: adapter.limits().into(),
        timestamps: adapter.features().contains(wgpu::Features::TIMESTAMP_QUERY_INSIDE_ENCODERS),
    };
    let rows: Vec<_> = wgpu_optim::adapters().block_on().iter().enumerate().map(row).collect();
    let table = table(
        &rows,
        &[
            ("#", &|row| format!("{}{}", row.index, if row.chosen { "*" } else { " " })),
            ("adapter", &|row| row.identity.adapter.clone()),
            ("backend", &|row| row.identity.backend.into()),
            ("kind", &|row| if row.identity.software { "software" } else { "hardware" }.into()),
            ("buffer", &|row| HumanBytes(row.limits.max_buffer_size).to_string()),
            ("binding", &|row| HumanBytes(row.limits.max_storage_buffer_binding_size).to_string()),
            ("bindings", &|row| row.limits.max_storage_buffers_per_shader_stage.to_string()),
            ("threads", &|row| row.limits.max_compute_invocations_per_workgroup.to_string()),
            ("timestamps", &|row| if row.timestamps { "yes" } else { "no" }.into()),
        ],
    );
    output.print(
        &rows,
        &format!("{table}\n\n* is the one that commands use; --adapter picks another."),
    )
}
