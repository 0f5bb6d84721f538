//! The optimizer: its state on a device, and the lifecycle of a step.

pub mod access;
pub mod bind;
pub mod bindings;
pub mod facade;
mod hyperparameters;
mod pipelines;
pub mod report;
mod runner;
mod settings;
pub mod state;
mod step;
mod tensors;
