//! Plans the dispatches of a step or a remap, and lays out their table.

pub mod batch;
pub mod builder;
pub mod cut;
pub mod lines;
pub mod passes;
pub mod ranges;
pub mod remap;
pub mod step;
#[cfg(test)]
mod tests;
