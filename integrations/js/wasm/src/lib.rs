//! The WebAssembly module inside the npm package: wgpu-optim's `Optimizer`, on a device that
//! JavaScript owns. The TypeScript in `../src` makes the calls to WebGPU, and is the public interface.

mod backend;
mod checkpoint;
mod config;
mod error;
mod host;
mod input;
mod optimizer;
mod report;
mod view;

use wasm_bindgen::prelude::*;

/// Without this, a panic shows only as `RuntimeError: unreachable`.
#[wasm_bindgen(start)]
fn start() {
    std::panic::set_hook(Box::new(|panic| wasm_bindgen::throw_str(&format!("wgpu-optim {panic}"))));
}
