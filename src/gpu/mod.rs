//! Runs a program on a device: the [`Backend`](backend::Backend) interface, and its implementation on wgpu.

pub mod adapter;
pub mod backend;
pub mod buffer;
mod download;
mod guard;
pub mod handle;
#[cfg_attr(target_family = "wasm", path = "web.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "native.rs")]
mod platform;
pub mod receipt;
mod staging;
pub mod transfer;
mod upload;
mod values;
pub mod view;
mod wgpu_backend;
