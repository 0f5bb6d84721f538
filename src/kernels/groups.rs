//! Bind groups of buffers, and their layouts.

use std::num::NonZero;

use wgpu::BufferBindingType;

/// From binding 0 on. With a `count`, each is an array.
pub(super) fn layout(
    device: &wgpu::Device,
    kinds: impl IntoIterator<Item = BufferBindingType>,
    count: Option<NonZero<u32>>,
) -> wgpu::BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

/// Binds buffers from binding 0 on.
pub(crate) fn bind_group<'a>(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    buffers: impl IntoIterator<Item = wgpu::BufferBinding<'a>>,
) -> wgpu::BindGroup {
    let entry = |(binding, buffer)| wgpu::BindGroupEntry {
        binding,
        resource: wgpu::BindingResource::Buffer(buffer),
    };
    let entries: Vec<_> = (0..).zip(buffers).map(entry).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
}

/// Binds buffers as one array.
pub(crate) fn array_group(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    buffers: &[wgpu::BufferBinding<'_>],
) -> wgpu::BindGroup {
    let entry =
        wgpu::BindGroupEntry { binding: 0, resource: wgpu::BindingResource::BufferArray(buffers) };
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &[entry] })
}
