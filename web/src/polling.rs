//! Firefox looks for finished work ten times a second, and at each submission. Left alone, it would
//! add up to 100 ms to every wait, and so to every time that the page measures.

use wasm_bindgen::prelude::*;
use wgpu_optim::Gpu;

use crate::dom;

/// Submits nothing every millisecond or so, until it is dropped.
pub struct Polling {
    timer: i32,
    _submit: Closure<dyn Fn()>,
}

impl Polling {
    /// None in other browsers.
    pub fn start(gpu: &Gpu) -> Option<Self> {
        dom::user_agent().contains("Firefox").then(|| {
            let queue = gpu.queue.clone();
            let submit = Closure::<dyn Fn()>::new(move || _ = queue.submit([]));
            let timer = dom::window().set_interval_with_callback_and_timeout_and_arguments_0(
                submit.as_ref().unchecked_ref(),
                1,
            );
            Self { timer: timer.unwrap_throw(), _submit: submit }
        })
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        dom::window().clear_interval_with_handle(self.timer);
    }
}
