//! From a description, views and limits to a program as plain data: WGSL, tables, the layout of
//! the state, and dispatches. It names no wgpu type, so any size can be tested with no device.

pub mod hyperparameters;
pub mod kernel;
pub mod plan;
pub mod record;
pub mod records;
pub mod span;
pub mod state;
