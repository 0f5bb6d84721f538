//! WGSL to SPIR-V, as wgpu's Vulkan backend writes it for a built-in rule on this driver.

use anyhow::{Result, anyhow};
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};

pub struct Shader {
    pub words: Vec<u32>,
    pub entry_point: &'static str,
    pub buffers: Vec<Buffer>,
}

/// A buffer binding that the shader declares.
pub struct Buffer {
    pub group: u32,
    pub binding: u32,
    pub uniform: bool,
}

pub fn translate(wgsl: &str, entry_point: &'static str) -> Result<Shader> {
    let module =
        naga::front::wgsl::parse_str(wgsl).map_err(|error| anyhow!(error.emit_to_string(wgsl)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module)?;
    let shader_stage = naga::ShaderStage::Compute;
    let (module, info) = naga::back::pipeline_constants::process_overrides(
        &module,
        &info,
        Some((shader_stage, entry_point)),
        &Default::default(),
    )?;
    let options = spv::Options {
        lang_version: (1, 6),
        flags: spv::WriterFlags::LABEL_VARYINGS | spv::WriterFlags::FORCE_POINT_SIZE,
        // The driver has robustBufferAccess2, so wgpu leaves the bounds of buffers to it.
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        // With an empty map, each binding keeps its numbers.
        fake_missing_bindings: true,
        ..Default::default()
    };
    let pipeline = spv::PipelineOptions { shader_stage, entry_point: entry_point.into() };
    let buffers = module.global_variables.iter().filter_map(|(_, variable)| {
        let naga::ResourceBinding { group, binding } = variable.binding?;
        Some(Buffer { group, binding, uniform: variable.space == naga::AddressSpace::Uniform })
    });
    Ok(Shader {
        words: spv::write_vec(&module, &info, &options, Some(&pipeline))?,
        entry_point,
        buffers: buffers.collect(),
    })
}
