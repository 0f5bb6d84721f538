//! Replays the trace files that the visitor picks.

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::{File, HtmlInputElement};
use wgpu_optim::Gpu;
use wgpu_optim::trace::{Replay, Trace};

use crate::dom::{add, by_id, class_of};
use crate::polling::Polling;

pub fn accept_files(gpu: Gpu) {
    let input: HtmlInputElement = by_id("files").unchecked_into();
    let picker = input.clone();
    let picked =
        Closure::<dyn Fn()>::new(move || spawn_local(list_all(gpu.clone(), picker.clone())));
    input.set_onchange(Some(picked.into_js_value().unchecked_ref()));
    input.set_disabled(false);
}

/// One at a time, so that an error of the device is shown beside the trace that caused it.
async fn list_all(gpu: Gpu, picker: HtmlInputElement) {
    let _polling = Polling::start(&gpu);
    picker.set_disabled(true);
    let files = picker.files().unwrap_throw();
    for file in (0..files.length()).filter_map(|index| files.item(index)) {
        list(&gpu, file).await;
    }
    picker.set_disabled(false);
}

async fn list(gpu: &Gpu, file: File) {
    let item = add(&by_id("traces"), "li", &format!("{}: ", file.name()));
    let (passed, text) = match replay(gpu, &file).await {
        Ok(Replay { passed, tensors, .. }) => {
            let worst = tensors.iter().map(|tensor| tensor.error).fold(0.0, f64::max);
            (passed, format!("{}, at {worst:.2} of the tolerance", class_of(passed)))
        }
        Err(error) => (false, error.to_string()),
    };
    add(&item, "span", &text).set_class_name(class_of(passed));
}

async fn replay(gpu: &Gpu, file: &File) -> Result<Replay, Box<dyn std::error::Error>> {
    let buffer = JsFuture::from(file.array_buffer()).await.map_err(|_| "it cannot be read")?;
    let trace = Trace::from_bytes(&js_sys::Uint8Array::new(&buffer).to_vec())?;
    Ok(trace.replay(gpu, |_| ()).await?)
}
