//! What an optimizer is: rules, options, shapes and errors, with the f64 reference.
//! This is the lowest layer, and it names no wgpu type.

pub mod config;
pub mod domain;
pub mod dtype;
pub mod error;
pub mod limits;
pub mod options;
pub mod reference;
pub mod report;
pub mod rule;
pub mod rules;
pub mod shape;
pub mod split;
pub mod tuning;
