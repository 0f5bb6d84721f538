//! [`Backend`] on a `GPUDevice`.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use wasm_bindgen::prelude::*;
use wgpu_optim::backend::{
    self, Backend, BindingType, Command, Limits, Region, Shader, Upload, Usage,
};
use wgpu_optim::{Error, Result, Tuning};

use crate::error::from_host;
use crate::host::{Encoder, Host, RawBuffer};

/// The most bytes in one readback.
const DOWNLOAD_BYTES: u64 = 4 << 20;
/// An upload waits for the queue after this many, which bounds the browser's staging memory.
const UPLOAD_BYTES: usize = 64 << 20;

#[derive(Clone, Debug)]
pub struct Device {
    host: Rc<Host>,
    limits: Limits,
}

#[derive(Clone, Debug)]
pub struct Buffer(Rc<Handle>);

#[derive(Debug)]
struct Handle {
    raw: RawBuffer,
    id: u32,
    size: u64,
    usage: u32,
    /// The host that made it, unless it is the caller's.
    owner: Option<Rc<Host>>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.owner.iter().for_each(|host| host.release(&self.raw));
    }
}

#[derive(Debug)]
pub struct BindGroup {
    raw: JsValue,
    /// Keeps them from being released, and so from being destroyed, while they are bound.
    _buffers: Vec<Buffer>,
}

impl Buffer {
    pub fn raw(&self) -> &RawBuffer {
        &self.0.raw
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self.0.id == other.0.id
    }
}

impl Eq for Buffer {}

impl Hash for Buffer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.id.hash(state);
    }
}

impl backend::Buffer for Buffer {
    fn size(&self) -> u64 {
        self.0.size
    }

    fn allows(&self, usage: Usage) -> bool {
        // The bits of `GPUBufferUsage`.
        let bit = match usage {
            Usage::CopySrc => 0x04,
            Usage::CopyDst => 0x08,
            Usage::Storage => 0x80,
        };
        self.0.usage & bit != 0
    }
}

impl Device {
    pub fn new(host: Host) -> Result<Self> {
        let limits = serde_json::from_str(&host.limits())
            .map_err(|error| Error::Invalid(format!("the device's limits: {error}")))?;
        Ok(Self { host: Rc::new(host), limits })
    }

    /// The caller's buffer, if it is one.
    pub fn import(&self, value: &JsValue) -> Option<Buffer> {
        self.wrap(value.is_object().then(|| value.clone().unchecked_into())?, None)
    }

    fn wrap(&self, raw: RawBuffer, owner: Option<Rc<Host>>) -> Option<Buffer> {
        let (usage, size, id) = (raw.usage()?, raw.size()? as u64, self.host.id_of(&raw));
        Some(Buffer(Rc::new(Handle { raw, id, size, usage, owner })))
    }

    /// Each as a `GPUBufferBinding`, rounded up to whole words.
    fn ranges<'a>(
        &self,
        regions: impl IntoIterator<Item = &'a Region<'a, Buffer>>,
    ) -> Vec<JsValue> {
        let range = |region: &Region<'_, Buffer>| {
            let size = region.size().next_multiple_of(4);
            self.host.range(region.buffer.raw(), region.bytes.start as f64, size as f64)
        };
        regions.into_iter().map(range).collect()
    }

    async fn read(&self, regions: &[Region<'_, Buffer>]) -> Result<Vec<u8>> {
        let mut encoder = self.host.create_encoder();
        let staging = self.record_download(&mut encoder, regions)?;
        self.host.submit(&encoder).map_err(from_host)?;
        self.finish_download(staging).await
    }
}

impl Backend for Device {
    type Buffer = Buffer;
    type Encoder = Encoder;
    type Submission = ();
    type Layout = JsValue;
    type Pipeline = JsValue;
    type BindGroup = BindGroup;
    type Download = JsValue;

    fn limits(&self) -> Limits {
        self.limits
    }

    fn tuning(&self, wanted: Option<Tuning>) -> Tuning {
        let default = if self.host.is_software() { Tuning::SOFTWARE } else { Tuning::HARDWARE };
        // WebGPU has neither 64-bit integers nor binding arrays.
        Tuning { long_words: false, max_array_slots: 0, ..wanted.unwrap_or(default) }
    }

    fn has_builtin_f16(&self) -> bool {
        true
    }

    fn check_earlier_calls(&self) -> Result<()> {
        self.host.check().map_err(from_host)
    }

    /// WebGPU refuses another device's buffers itself, with a late error.
    fn check_ownership<'a>(&self, _: impl Iterator<Item = &'a Buffer>) -> Result<()> {
        Ok(())
    }

    fn create_buffer(&self, label: &str, size: u64, contents: &[u8]) -> Result<Buffer> {
        let available = self.limits.max_buffer_size;
        if size > available {
            return Err(Error::Limit { limit: "max_buffer_size", needed: size, available });
        }
        let raw = self.host.create_buffer(label, size as f64, contents).map_err(from_host)?;
        Ok(self.wrap(raw, Some(self.host.clone())).expect("a buffer has a size and a usage"))
    }

    fn create_layout(&self, bindings: &[BindingType]) -> Result<JsValue> {
        let name = |binding: &BindingType| match binding {
            BindingType::Uniform => "uniform",
            BindingType::ReadOnly => "read-only-storage",
            BindingType::ReadWrite => "storage",
            _ => unreachable!("the tuning allows no binding arrays"),
        };
        self.host
            .create_layout(bindings.iter().map(name).map(Into::into).collect())
            .map_err(from_host)
    }

    fn check_shader(&self, shader: &Shader) -> Result<()> {
        self.host.create_module(shader.source()).map(drop).map_err(from_host)
    }

    fn create_pipeline(&self, shader: &Shader, layouts: &[Option<&JsValue>]) -> Result<JsValue> {
        let module = self.host.create_module(shader.source()).map_err(from_host)?;
        let layouts = layouts.iter().map(|layout| layout.cloned().unwrap_or(JsValue::NULL));
        self.host
            .create_pipeline(module, shader.entry_point(), layouts.collect())
            .map_err(from_host)
    }

    fn create_bind_group(
        &self,
        layout: &JsValue,
        bindings: &[Vec<Region<'_, Buffer>>],
    ) -> Result<BindGroup> {
        let regions = bindings.iter().flatten();
        let raw = self.host.create_bind_group(layout, self.ranges(regions.clone()));
        let _buffers = regions.map(|region| region.buffer.clone()).collect();
        Ok(BindGroup { raw: raw.map_err(from_host)?, _buffers })
    }

    fn record_pass<'a>(
        &self,
        encoder: &mut Encoder,
        hyperparameters: &BindGroup,
        commands: impl Iterator<Item = &'a Command<Self>>,
    ) {
        let pass = self.host.begin_pass(encoder);
        pass.set_bind_group(1, &hyperparameters.raw);
        for Command { pipeline, bind_group, grid: [x, y], .. } in commands {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &bind_group.raw);
            pass.dispatch_workgroups(*x, *y);
        }
        pass.end();
    }

    fn record_copy(
        &self,
        encoder: &mut Encoder,
        from: Region<'_, Buffer>,
        to: &Buffer,
        offset: u64,
    ) {
        let (start, size) = (from.bytes.start as f64, from.size() as f64);
        encoder.copy(from.buffer.raw(), start, to.raw(), offset as f64, size);
    }

    fn submit(&self, _: &'static str, record: impl FnOnce(&mut Encoder)) -> Result<()> {
        let mut encoder = self.host.create_encoder();
        record(&mut encoder);
        self.host.submit(&encoder).map_err(from_host)
    }

    async fn download(
        &self,
        regions: &[Region<'_, Buffer>],
        mut sink: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let pieces = regions.iter().enumerate().flat_map(|(index, Region { buffer, bytes })| {
            bytes.clone().step_by(DOWNLOAD_BYTES as usize).map(move |start| {
                (
                    index,
                    Region { buffer: *buffer, bytes: start..bytes.end.min(start + DOWNLOAD_BYTES) },
                )
            })
        });
        let mut pieces = pieces.peekable();
        while pieces.peek().is_some() {
            let (mut indices, mut batch, mut room) = (Vec::new(), Vec::new(), DOWNLOAD_BYTES);
            while let Some((index, piece)) = pieces.next_if(|(_, piece)| piece.size() <= room) {
                room -= piece.size().next_multiple_of(4);
                indices.push(index);
                batch.push(piece);
            }
            let (bytes, mut start) = (self.read(&batch).await?, 0);
            for (index, piece) in indices.into_iter().zip(batch) {
                let size = piece.size() as usize;
                sink(index, &bytes[start..start + size])?;
                start += size.next_multiple_of(4);
            }
        }
        Ok(())
    }

    fn upload(&self, _: u64) -> Result<impl Upload<Buffer>> {
        Ok(Uploader { host: &self.host, queued: 0 })
    }

    fn record_download(
        &self,
        encoder: &mut Encoder,
        regions: &[Region<'_, Buffer>],
    ) -> Result<JsValue> {
        self.host.record_readback(encoder, self.ranges(regions)).map_err(from_host)
    }

    /// Nothing tells when the caller submits an encoder, so only `finish_download` can map its buffer.
    fn poll_download(&self, _: &mut JsValue) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn finish_download(&self, staging: JsValue) -> Result<Vec<u8>> {
        Ok(self.host.finish_readback(staging).await.map_err(from_host)?.to_vec())
    }
}

struct Uploader<'a> {
    host: &'a Host,
    queued: usize,
}

impl Upload<Buffer> for Uploader<'_> {
    async fn write(&mut self, buffer: &Buffer, offset: u64, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            self.host.write(buffer.raw(), offset as f64, bytes).map_err(from_host)?;
        }
        self.queued += bytes.len();
        if self.queued >= UPLOAD_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        self.queued = 0;
        self.host.drain().await.map_err(from_host)
    }
}
