//! The `Host` of `src/host.ts`, and the WebGPU objects that pass through it.

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// A `GPUBuffer`.
    #[wasm_bindgen(typescript_type = "GPUBuffer")]
    #[derive(Clone, Debug)]
    pub type RawBuffer;

    /// Undefined for an object that is not a buffer.
    #[wasm_bindgen(method, getter)]
    pub fn size(this: &RawBuffer) -> Option<f64>;

    #[wasm_bindgen(method, getter)]
    pub fn usage(this: &RawBuffer) -> Option<u32>;

    #[derive(Debug)]
    pub type Host;

    #[wasm_bindgen(method)]
    pub fn limits(this: &Host) -> String;

    #[wasm_bindgen(method, js_name = isSoftware)]
    pub fn is_software(this: &Host) -> bool;

    #[wasm_bindgen(method, js_name = idOf)]
    pub fn id_of(this: &Host, buffer: &RawBuffer) -> u32;

    #[wasm_bindgen(method, catch)]
    pub fn check(this: &Host) -> Result<(), JsValue>;

    #[wasm_bindgen(method, catch)]
    pub async fn drain(this: &Host) -> Result<(), JsValue>;

    #[wasm_bindgen(method, catch, js_name = createBuffer)]
    pub fn create_buffer(
        this: &Host,
        label: &str,
        size: f64,
        contents: &[u8],
    ) -> Result<RawBuffer, JsValue>;

    #[wasm_bindgen(method)]
    pub fn release(this: &Host, buffer: &RawBuffer);

    #[wasm_bindgen(method, catch)]
    pub fn write(this: &Host, buffer: &RawBuffer, offset: f64, bytes: &[u8])
    -> Result<(), JsValue>;

    #[wasm_bindgen(method, catch, js_name = createLayout)]
    pub fn create_layout(this: &Host, types: Vec<JsValue>) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = createModule)]
    pub fn create_module(this: &Host, code: &str) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = createPipeline)]
    pub fn create_pipeline(
        this: &Host,
        module: JsValue,
        entry_point: &str,
        layouts: Vec<JsValue>,
    ) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = createBindGroup)]
    pub fn create_bind_group(
        this: &Host,
        layout: &JsValue,
        ranges: Vec<JsValue>,
    ) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method)]
    pub fn range(this: &Host, buffer: &RawBuffer, offset: f64, size: f64) -> JsValue;

    #[wasm_bindgen(method, js_name = createEncoder)]
    pub fn create_encoder(this: &Host) -> Encoder;

    #[wasm_bindgen(method, catch)]
    pub fn submit(this: &Host, encoder: &Encoder) -> Result<(), JsValue>;

    #[wasm_bindgen(method, catch, js_name = recordReadback)]
    pub fn record_readback(
        this: &Host,
        encoder: &Encoder,
        ranges: Vec<JsValue>,
    ) -> Result<JsValue, JsValue>;

    #[wasm_bindgen(method, catch, js_name = finishReadback)]
    pub async fn finish_readback(this: &Host, staging: JsValue) -> Result<Uint8Array, JsValue>;

    /// A `GPUCommandEncoder`. Recording never throws: WebGPU reports mistakes when it is finished.
    #[wasm_bindgen(typescript_type = "GPUCommandEncoder")]
    pub type Encoder;

    #[wasm_bindgen(method, js_name = copyBufferToBuffer)]
    pub fn copy(this: &Encoder, from: &RawBuffer, start: f64, to: &RawBuffer, at: f64, size: f64);

    #[wasm_bindgen(method, js_name = beginPass)]
    pub fn begin_pass(this: &Host, encoder: &Encoder) -> Pass;

    /// A `GPUComputePassEncoder`.
    pub type Pass;

    #[wasm_bindgen(method, js_name = setPipeline)]
    pub fn set_pipeline(this: &Pass, pipeline: &JsValue);

    #[wasm_bindgen(method, js_name = setBindGroup)]
    pub fn set_bind_group(this: &Pass, index: u32, group: &JsValue);

    #[wasm_bindgen(method, js_name = dispatchWorkgroups)]
    pub fn dispatch_workgroups(this: &Pass, x: u32, y: u32);

    #[wasm_bindgen(method)]
    pub fn end(this: &Pass);
}
