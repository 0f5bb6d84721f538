//! The kernels: which variants there are, what each binds, and its WGSL.

pub mod accessors;
pub mod options;
pub mod rule;
pub mod shader;
pub mod variant;
pub mod wgsl;
