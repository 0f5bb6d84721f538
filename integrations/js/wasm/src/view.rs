//! Views and params between JavaScript and Rust.

use js_sys::{Array, Object};
use wasm_bindgen::prelude::*;
use wgpu_optim::backend::{Backend, Buffer as _};
use wgpu_optim::{Dtype, Param, Result};

use crate::backend::{Buffer, Device};
use crate::error::Throws;
use crate::host::Host;
use crate::input::Input;

pub type View = wgpu_optim::View<Buffer>;

const DTYPES: [(&str, Dtype); 4] =
    [("f32", Dtype::F32), ("f16", Dtype::F16), ("bf16", Dtype::Bf16), ("u32", Dtype::U32)];

/// A whole `GPUBuffer`, or `{buffer, offset, size, dtype}`. `dtype` is the default type.
pub fn read_view(device: &Device, input: &Input, dtype: Dtype) -> Result<View> {
    if let Some(buffer) = device.import(&input.value) {
        return Ok(View { len: buffer.size() / dtype.size(), buffer, dtype, offset: 0 });
    }
    let mut fields =
        input.fields().map_err(|_| input.error("must be a GPUBuffer or a range of one"))?;
    let buffer = fields.require("buffer")?;
    let buffer = device.import(&buffer.value).ok_or_else(|| buffer.error("must be a GPUBuffer"))?;
    let dtype = fields.get("dtype", |input| input.choice(&DTYPES))?.unwrap_or(dtype);
    let offset = fields.get("offset", Input::integer)?.unwrap_or(0);
    let size = fields.get("size", Input::integer)?.unwrap_or(buffer.size().saturating_sub(offset));
    fields.finish()?;
    if !size.is_multiple_of(dtype.size()) {
        return Err(
            input.error(&format!("has {size} bytes, which is not a whole number of {dtype}"))
        );
    }
    Ok(View { buffer, dtype, offset, len: size / dtype.size() })
}

/// Tensors' names, each with its views.
pub fn read_params(device: &Device, params: JsValue) -> Result<Vec<Param<Buffer>>> {
    let entries = Input::new("params", params).entries()?;
    entries.into_iter().map(|(name, views)| read_param(device, name, &views)).collect()
}

fn read_param(device: &Device, name: String, views: &Input) -> Result<Param<Buffer>> {
    let mut fields = views.fields()?;
    let weights = read_view(device, &fields.require("weights")?, Dtype::F32)?;
    let mut view = |key, dtype| fields.get(key, |input| read_view(device, input, dtype));
    let mut param = match view("grad", Dtype::F32)? {
        Some(grad) => Param::new(name, weights, grad),
        None => Param::without_grad(name, weights),
    };
    if let Some(copy) = view("copy", Dtype::F16)? {
        param = param.copy(copy);
    }
    if let Some(average) = view("average", Dtype::F32)? {
        param = param.average(average);
    }
    let selection =
        (view("mask", Dtype::U32)?, view("indices", Dtype::U32)?, view("count", Dtype::U32)?);
    fields.finish()?;
    match selection {
        (None, None, None) => Ok(param),
        (Some(mask), None, None) => Ok(param.mask(mask)),
        (None, Some(indices), Some(count)) => Ok(param.list(indices, count)),
        _ => Err(views.error("can have a `mask`, or else both `indices` and `count`")),
    }
}

pub fn object<'a>(entries: impl IntoIterator<Item = (&'a str, JsValue)>) -> JsValue {
    let pairs = entries.into_iter().map(|(key, value)| Array::of2(&key.into(), &value));
    Object::from_entries(&pairs.collect::<Array>()).expect("they are pairs").into()
}

pub fn describe_view(view: &View) -> JsValue {
    object([
        ("buffer", view.buffer.raw().into()),
        ("offset", (view.offset as f64).into()),
        ("size", ((view.len * view.dtype.size()) as f64).into()),
        ("dtype", view.dtype.to_string().into()),
    ])
}

/// Each view starts where WebGPU lets a binding start, so that the caller's kernels can bind it.
#[wasm_bindgen(js_name = allocPacked)]
pub fn alloc_packed(host: Host, shapes: JsValue, dtype: JsValue) -> Throws<JsValue> {
    let (device, shapes) = (Device::new(host)?, Input::new("shapes", shapes).shapes()?);
    let dtype = Input::new("dtype", dtype).choice(&DTYPES)?;
    let stride = u64::from(device.limits().min_storage_buffer_offset_alignment) / dtype.size();
    let padded = shapes
        .iter()
        .map(|(_, shape)| (dtype, shape.elements().div_ceil(stride).saturating_mul(stride)));
    let views = shapes.iter().zip(device.create_packed(padded)?);
    Ok(object(views.map(|((name, shape), view)| {
        (name.as_str(), describe_view(&View { len: shape.elements(), ..view }))
    })))
}
