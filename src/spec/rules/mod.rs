//! The built-in rules. Each has its WGSL under `shaders/rules/`.

pub mod adadelta;
pub mod adafactor;
pub mod adagrad;
pub mod adam;
pub mod adamax;
pub mod any;
pub mod lamb;
pub mod lion;
pub mod nadam;
mod prelude;
pub mod radam;
pub mod rmsprop;
pub mod rowwise_adam;
pub mod schedule_free;
pub mod sgd;
pub mod yogi;
