#![doc = include_str!("../README.md")]

#[cfg(feature = "bench")]
pub mod bench;
mod bindings;
mod checkpoint;
mod config;
mod domain;
mod error;
mod gpu;
mod header;
mod kernels;
mod optimizer;
mod options;
mod plan;
mod reference;
mod rules;
mod settings;
mod split;
mod state;
pub mod trace;
mod tuning;
pub mod verify;
mod view;

pub use bindings::Bindings;
pub use checkpoint::Checkpoint;
pub use config::Config;
pub use error::{Error, Result};
pub use gpu::{Gpu, adapters};
pub use optimizer::Optimizer;
pub use options::{Clip, DynamicScale, Group, LossScale, StateFormat, WeightDecay};
/// Gives every future of this crate a blocking form: `.block_on()`.
#[cfg(not(target_family = "wasm"))]
pub use pollster::FutureExt as Blocking;
pub use reference::Reference;
pub use rules::{
    AdaDelta, AdaGrad, Adam, AnyRule, Constant, Moment, MomentKind, RmsProp, Rule, Sgd, Yogi,
};
pub use split::balanced_split;
pub use state::{Report, TensorState};
pub use tuning::Tuning;
pub use view::{Dtype, Param, View};
pub use wgpu;
