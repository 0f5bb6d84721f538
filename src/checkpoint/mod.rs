//! Checkpoints: an optimizer's state and hyper-parameters as safetensors, with the weights if wanted.

pub mod arrays;
mod format;
pub mod header;
pub mod open;
#[cfg(not(target_family = "wasm"))]
pub mod replace;
mod restore;
pub mod save;
mod source;
#[cfg(not(target_family = "wasm"))]
mod tuning;
mod weights;
