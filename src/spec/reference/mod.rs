//! The optimizer on the CPU, in f64.

pub mod decision;
pub mod optimizer;
pub mod rows;
pub mod step;
