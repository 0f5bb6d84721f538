#![doc = include_str!("../README.md")]

// The layers, from the lowest. Each uses only those before it.
mod spec;

mod program;

mod gpu;

mod optimizer;

mod checkpoint;

pub mod verify;

pub mod trace;

#[cfg(feature = "bench")]
pub mod bench;

/// Running the optimizer on a WebGPU device that wgpu does not own.
pub mod backend {
    pub use crate::gpu::backend::{Backend, Command, Upload};
    pub use crate::gpu::buffer::{Buffer, Region, Usage};
    pub use crate::program::kernel::shader::{BindingType, Shader};
    pub use crate::spec::limits::Limits;
}

pub use checkpoint::open::Checkpoint;
#[cfg(not(target_family = "wasm"))]
pub use checkpoint::replace::replace_file;
pub use checkpoint::save::Snapshot;
pub use gpu::adapter::adapters;
pub use gpu::handle::Gpu;
pub use gpu::view::{Param, View};
pub use optimizer::access::TensorState;
pub use optimizer::bindings::Bindings;
pub use optimizer::facade::Optimizer;
pub use optimizer::report::{PendingReport, StepLog};
/// Gives every future of this crate a blocking form: `.block_on()`.
#[cfg(not(target_family = "wasm"))]
pub use pollster::FutureExt as Blocking;
pub use program::span::Selection;
pub use spec::config::Config;
pub use spec::dtype::Dtype;
pub use spec::error::{Error, Result};
pub use spec::options::{Clip, DynamicScale, Group, LossScale, StateFormat, WeightDecay};
pub use spec::reference::optimizer::Reference;
pub use spec::reference::rows::{Rows, fresh};
pub use spec::report::{Report, SkipReason};
pub use spec::rule::constant::Constant;
pub use spec::rule::formula::{Element, Formula, Step};
pub use spec::rule::interface::Rule;
pub use spec::rule::signature::{Moment, MomentKind, Scope, Signature};
pub use spec::rules::adadelta::AdaDelta;
pub use spec::rules::adafactor::Adafactor;
pub use spec::rules::adagrad::AdaGrad;
pub use spec::rules::adam::Adam;
pub use spec::rules::adamax::Adamax;
pub use spec::rules::any::AnyRule;
pub use spec::rules::lamb::Lamb;
pub use spec::rules::lion::Lion;
pub use spec::rules::nadam::NAdam;
pub use spec::rules::radam::RAdam;
pub use spec::rules::rmsprop::RmsProp;
pub use spec::rules::rowwise_adam::RowwiseAdam;
pub use spec::rules::schedule_free::ScheduleFreeAdam;
pub use spec::rules::sgd::Sgd;
pub use spec::rules::yogi::Yogi;
pub use spec::shape::Shape;
pub use spec::split::balanced_split;
pub use spec::tuning::Tuning;
pub use wgpu;
