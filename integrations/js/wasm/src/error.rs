//! Errors between Rust and the `OptimizerError` of `src/error.ts`.

use wasm_bindgen::prelude::*;
use wgpu_optim::Error;

use crate::input::camel_case;

#[wasm_bindgen(raw_module = "../src/error.js")]
extern "C" {
    type OptimizerError;

    #[wasm_bindgen(constructor)]
    fn new(code: &str, message: &str) -> OptimizerError;

    #[wasm_bindgen(method, getter)]
    fn code(this: &OptimizerError) -> Option<String>;

    #[wasm_bindgen(method, getter)]
    fn message(this: &OptimizerError) -> Option<String>;
}

/// The calls and options that the core's messages name, and that JavaScript spells in camel case.
const API_NAMES: &[&str] = &[
    "average_decay",
    "cancel_step",
    "loss_scale",
    "lr_factor",
    "max_storage_buffer_binding_size",
    "record_apply",
    "record_measure",
    "record_remap",
    "record_train_mode",
    "restart_averages",
    "set_lr",
    "set_lr_factor",
    "start_missing",
];

/// The result of an exported function. Its error is thrown.
pub type Throws<T = ()> = Result<T, Exception>;

pub struct Exception(Error);

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Exception> for JsValue {
    fn from(Exception(error): Exception) -> Self {
        let (code, own_name) = match error {
            Error::OutOfRange { name, .. } => ("invalid", Some(name)),
            Error::Limit { limit, .. } => ("limit", Some(limit)),
            Error::OutOfMemory(_) => ("out-of-memory", None),
            Error::DeviceLost => ("device-lost", None),
            Error::Device { .. } | Error::Shader { .. } => ("device", None),
            Error::File { .. } => ("checkpoint", None),
            _ => ("invalid", None),
        };
        let mut message = error
            .to_string()
            .replace("`groups_mut`", "`setGroup`")
            .replace("`add_tensor`", "`addTensors`");
        for name in API_NAMES.iter().copied().chain(own_name) {
            message = message.replace(&format!("`{name}`"), &format!("`{}`", camel_case(name)));
        }
        OptimizerError::new(code, &message).into()
    }
}

/// What a `Host` threw.
pub fn from_host(thrown: JsValue) -> Error {
    let thrown: OptimizerError = thrown.unchecked_into();
    match thrown.code().as_deref() {
        Some("device-lost") => Error::DeviceLost,
        Some("out-of-memory") => Error::OutOfMemory("allocating a buffer"),
        Some("invalid") => Error::Invalid(thrown.message().unwrap_or_default()),
        _ => Error::Device {
            doing: "running this call or an earlier one",
            message: thrown.message().unwrap_or_default(),
        },
    }
}
