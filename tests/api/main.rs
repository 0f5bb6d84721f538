//! The library through its public API. One binary, so that the tests share a wgpu instance.

mod bad_input;
mod checkpoints;
mod conformance;
mod custom_rule;
mod damage;
mod faults;
mod formulas;
mod gradients;
mod groups;
mod harness;
mod layouts;
mod parts;
mod precision;
mod q8;
mod recording;
mod remap;
mod reports;
mod resume;
mod rows;
mod stored_data;
mod transfer;
mod translation;
