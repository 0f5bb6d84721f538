//! wgpu-optim's fused step for Burn modules: [`FusedLearner`] for Burn's `Learner`, and
//! [`FusedOptimizer`] for a training loop of your own. `docs/burn.md` is the guide.

mod census;
mod indices;
mod leaf;
mod learner;
mod memory;
mod mode;
mod optimizer;
mod rates;
mod refused;
mod remap;
mod resolve;
mod rows;
mod split;
mod walk;

pub use census::{parameters, trainable_parameters};
pub use learner::{FusedLearner, FusedModel};
pub use optimizer::{Copies, FusedOptimizer};
pub use refused::Refused;
pub use rows::SelectedRows;
