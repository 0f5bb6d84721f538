//! The device limits that bear on a step.

use serde::Deserialize;

/// The limits that decide how a step is split into dispatches. Each is WebGPU's limit of
/// that name, and they deserialize from WebGPU's spelling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(missing_docs, reason = "the WebGPU specification defines them")]
#[non_exhaustive]
pub struct Limits {
    pub max_buffer_size: u64,
    pub max_storage_buffer_binding_size: u64,
    pub max_storage_buffers_per_shader_stage: u32,
    pub min_storage_buffer_offset_alignment: u32,
    pub min_uniform_buffer_offset_alignment: u32,
    pub max_compute_workgroup_storage_size: u32,
    pub max_compute_invocations_per_workgroup: u32,
    pub max_compute_workgroup_size_x: u32,
    pub max_compute_workgroups_per_dimension: u32,
    /// wgpu's own. It is 0 where there are no binding arrays.
    #[serde(default)]
    pub max_binding_array_elements_per_shader_stage: u32,
}

impl Limits {
    /// The stricter of the two in each limit.
    pub(crate) fn within(self, other: Self) -> Self {
        macro_rules! stricter {
            ($($pick:ident $limit:ident,)*) => {
                Self { $($limit: self.$limit.$pick(other.$limit),)* }
            };
        }
        stricter! {
            min max_buffer_size,
            min max_storage_buffer_binding_size,
            min max_storage_buffers_per_shader_stage,
            max min_storage_buffer_offset_alignment,
            max min_uniform_buffer_offset_alignment,
            min max_compute_workgroup_storage_size,
            min max_compute_invocations_per_workgroup,
            min max_compute_workgroup_size_x,
            min max_compute_workgroups_per_dimension,
            min max_binding_array_elements_per_shader_stage,
        }
    }
}
