//! The few calls that the optimizer makes on a device.

use std::fmt::Debug;

use super::buffer::{Buffer, Region};
use super::view::View;
use crate::program::kernel::shader::{BindingType, Shader};
use crate::spec::dtype::Dtype;
use crate::spec::error::{Result, require_limit};
use crate::spec::limits::Limits;
use crate::spec::tuning::Tuning;

/// Many drivers mishandle offsets past this, and wgpu offers larger buffers on only a few.
const LARGEST_PACKED_BUFFER: u64 = i32::MAX as u64;

/// A WebGPU device. [`Gpu`](crate::Gpu) is the one on wgpu; implement this to run the optimizer
/// on a device that wgpu does not own, and pass it to [`Config::build_on`](crate::Config::build_on).
#[expect(async_fn_in_trait, reason = "a browser's futures cannot be sent between threads")]
pub trait Backend: Clone + Debug {
    /// A buffer.
    type Buffer: Buffer;
    /// A command encoder.
    type Encoder;
    /// What a submission returns.
    type Submission;
    /// A bind group layout.
    type Layout: Clone + Debug;
    /// A compute pipeline.
    type Pipeline: Clone + Debug;
    /// A bind group.
    type BindGroup: Debug;
    /// A readback that has been recorded in the caller's encoder.
    type Download: Debug;

    /// The device's limits.
    fn limits(&self) -> Limits;

    /// `wanted`, or else the device's default, without what the device lacks.
    fn tuning(&self, wanted: Option<Tuning>) -> Tuning;

    /// Whether shaders may call `unpack2x16float`.
    fn has_builtin_f16(&self) -> bool;

    /// Fails if the device has by now refused an earlier call. It does not wait.
    fn check_earlier_calls(&self) -> Result<()>;

    /// Fails if it can tell that a buffer, or its own queue, belongs to another device.
    fn check_ownership<'a>(&self, buffers: impl Iterator<Item = &'a Self::Buffer>) -> Result<()>
    where
        Self::Buffer: 'a;

    /// A buffer of `size` bytes, a positive multiple of 4, that starts as `contents` and then
    /// zeros. It can be bound as storage and copied to and from; one with contents, as a uniform too.
    fn create_buffer(&self, label: &str, size: u64, contents: &[u8]) -> Result<Self::Buffer>;

    /// A layout of compute bindings, from binding 0 on.
    fn create_layout(&self, bindings: &[BindingType]) -> Result<Self::Layout>;

    /// Compiles a shader only to check it. A fault in the source is an [`Error::Shader`](crate::Error::Shader).
    fn check_shader(&self, shader: &Shader) -> Result<()>;

    /// A pipeline with these bind groups. The last is never `None`.
    fn create_pipeline(
        &self,
        shader: &Shader,
        layouts: &[Option<&Self::Layout>],
    ) -> Result<Self::Pipeline>;

    /// A bind group, from binding 0 on. Each binding has one region, unless it is an array.
    fn create_bind_group(
        &self,
        layout: &Self::Layout,
        bindings: &[Vec<Region<'_, Self::Buffer>>],
    ) -> Result<Self::BindGroup>;

    /// Records one compute pass, in which bind group 1 is `hyperparameters`.
    fn record_pass<'a>(
        &self,
        encoder: &mut Self::Encoder,
        hyperparameters: &Self::BindGroup,
        commands: impl Iterator<Item = &'a Command<Self>>,
    ) where
        Self: 'a;

    /// Records a copy to byte `offset` of `to`.
    fn record_copy(
        &self,
        encoder: &mut Self::Encoder,
        from: Region<'_, Self::Buffer>,
        to: &Self::Buffer,
        offset: u64,
    );

    /// Records commands in a new encoder and submits them. `doing` names them in errors.
    fn submit(
        &self,
        doing: &'static str,
        record: impl FnOnce(&mut Self::Encoder),
    ) -> Result<Self::Submission>;

    /// Reads regions after all work submitted so far. `sink` gets each one's index and bytes,
    /// in order, a few MiB at most at a time.
    async fn download(
        &self,
        regions: &[Region<'_, Self::Buffer>],
        sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()>;

    /// Starts an upload of about `total` bytes.
    fn upload(&self, total: u64) -> Result<impl Upload<Self::Buffer>>;

    /// Records a readback of regions of whole words, end to end.
    fn record_download(
        &self,
        encoder: &mut Self::Encoder,
        regions: &[Region<'_, Self::Buffer>],
    ) -> Result<Self::Download>;

    /// Its bytes if they have arrived. It does not wait.
    fn poll_download(&self, download: &mut Self::Download) -> Result<Option<Vec<u8>>>;

    /// Waits for its bytes. Its encoder must have been submitted.
    async fn finish_download(&self, download: Self::Download) -> Result<Vec<u8>>;

    /// A buffer of at least `bytes` zeros.
    fn create_zeros(&self, label: &str, bytes: u64) -> Result<Self::Buffer> {
        require_limit("max_buffer_size", bytes, self.limits().max_buffer_size)?;
        self.create_buffer(label, bytes.next_multiple_of(4).max(4), &[])
    }

    /// A view of zeros for each type and length, each at a multiple of 32 bytes, in as few
    /// buffers as the device allows. Buffers stay under 2 GiB unless one view needs more.
    fn create_packed(
        &self,
        views: impl IntoIterator<Item = (Dtype, u64)>,
    ) -> Result<Vec<View<Self::Buffer>>> {
        let largest = self.limits().max_buffer_size;
        let (mut sizes, mut places) = (vec![0u64], Vec::new());
        for (dtype, len) in views {
            let bytes = len.saturating_mul(dtype.size());
            require_limit("max_buffer_size", bytes, largest)?;
            let mut offset = sizes[sizes.len() - 1].next_multiple_of(32);
            if offset > 0 && offset + bytes.next_multiple_of(4) > largest.min(LARGEST_PACKED_BUFFER)
            {
                sizes.push(0);
                offset = 0;
            }
            let index = sizes.len() - 1;
            sizes[index] = offset + bytes;
            places.push((index, dtype, offset, len));
        }
        let buffers = sizes.iter().map(|&size| self.create_zeros("tensors", size));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let view = |(index, dtype, offset, len): (usize, _, _, _)| View {
            buffer: buffers[index].clone(),
            dtype,
            offset,
            len,
        };
        Ok(places.into_iter().map(view).collect())
    }
}

/// Writes to buffers, in the queue's order.
#[expect(async_fn_in_trait, reason = "a browser's futures cannot be sent between threads")]
pub trait Upload<B> {
    /// Writes whole words from byte `offset`. They may be held back until [`flush`](Self::flush).
    async fn write(&mut self, buffer: &B, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Sends what has been held back. Call it last.
    async fn flush(&mut self) -> Result<()>;
}

/// One dispatch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Command<D: Backend> {
    /// Its pipeline.
    pub pipeline: D::Pipeline,
    /// Bind group 0.
    pub bind_group: D::BindGroup,
    /// Bind group 2, where it has binding arrays.
    pub arrays: Option<D::BindGroup>,
    /// The workgroups in x and y.
    pub grid: [u32; 2],
}
