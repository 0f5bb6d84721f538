//! Saving and loading. `src/checkpoint.ts` documents it.

use js_sys::{Array, Function};
use wasm_bindgen::prelude::*;
use wgpu_optim::{Error, Result};

use crate::backend::Device;
use crate::config::with_shared_options;
use crate::error::Throws;
use crate::host::Host;
use crate::input::Input;
use crate::optimizer::Optimizer;
use crate::view::{object, read_params};

#[wasm_bindgen]
impl Optimizer {
    pub async fn save(&self, options: JsValue) -> Throws<Vec<u8>> {
        let mut fields = Input::new("options", options).fields()?;
        let weights =
            fields.get("weights", |input| read_params(&self.device, input.value.clone()))?;
        let mut snapshot = self.core.snapshot();
        if let Some(params) = &weights {
            snapshot = snapshot.weights(params);
        }
        for (key, value) in fields.get("metadata", Input::entries)?.unwrap_or_default() {
            snapshot = snapshot.metadata(key, value.string()?);
        }
        fields.finish()?;
        Ok(snapshot.to_bytes().await?)
    }
}

/// Each method uses it up, so that JavaScript has nothing to free.
#[wasm_bindgen]
pub struct Checkpoint(wgpu_optim::Checkpoint);

#[wasm_bindgen]
impl Checkpoint {
    #[wasm_bindgen(constructor)]
    pub fn new(bytes: Vec<u8>, options: JsValue) -> Throws<Self> {
        let mut fields = Input::new("options", options).fields()?;
        let mut checkpoint = wgpu_optim::Checkpoint::from_bytes(bytes)?;
        if let Some(rename) = fields.get("rename", Input::function)? {
            let mut names = ask(&checkpoint, "rename", &rename, Input::string)?.into_iter();
            checkpoint = checkpoint.rename(|_| names.next().expect("there is one for each"))?;
        }
        if let Some(retain) = fields.get("retain", Input::function)? {
            let mut kept = ask(&checkpoint, "retain", &retain, Input::boolean)?.into_iter();
            checkpoint = checkpoint.retain(|_| kept.next() == Some(true));
        }
        if fields.get("startMissing", Input::boolean)? == Some(true) {
            checkpoint = checkpoint.start_missing();
        }
        if fields.get("restartAverages", Input::boolean)? == Some(true) {
            checkpoint = checkpoint.restart_averages();
        }
        fields.finish()?;
        Ok(Self(checkpoint))
    }

    pub fn describe(self) -> JsValue {
        let metadata = self.0.metadata().iter().map(|(key, value)| (key.as_str(), value.into()));
        let shapes = self.0.shapes().map(|(name, shape)| {
            (
                name,
                shape.dims().iter().map(|&dim| JsValue::from(dim as f64)).collect::<Array>().into(),
            )
        });
        object([
            ("steps", self.0.steps().into()),
            ("metadata", object(metadata)),
            ("shapes", object(shapes)),
        ])
    }

    #[wasm_bindgen(js_name = restoreWeights)]
    pub async fn restore_weights(mut self, host: Host, params: JsValue) -> Throws {
        let device = Device::new(host)?;
        Ok(self.0.restore_weights(&device, &read_params(&device, params)?).await?)
    }

    pub async fn load(self, host: Host, options: JsValue) -> Throws<Optimizer> {
        let (device, mut fields) = (Device::new(host)?, Input::new("options", options).fields()?);
        let config = match fields.get("tensors", Input::shapes)? {
            Some(tensors) => self.0.config_for(tensors)?,
            None => self.0.config()?,
        };
        let config = with_shared_options(config, &mut fields)?;
        fields.finish()?;
        Ok(Optimizer { core: self.0.restore_on(config, &device).await?, device })
    }
}

/// What the caller's function says of each tensor's name.
fn ask<T>(
    checkpoint: &wgpu_optim::Checkpoint,
    option: &str,
    function: &Function,
    read: fn(&Input) -> Result<T>,
) -> Result<Vec<T>> {
    let answer = |(name, _): (&str, _)| {
        let call = format!("{option}({name:?})");
        match function.call1(&JsValue::UNDEFINED, &name.into()) {
            Ok(value) => read(&Input::new(call, value)),
            Err(thrown) => Err(Error::Invalid(format!("`{call}` threw {thrown:?}"))),
        }
    };
    checkpoint.shapes().map(answer).collect()
}
