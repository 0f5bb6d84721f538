//! wgpu-optim's fused step for Burn modules: [`FusedLearner`] for Burn's `Learner`, and
//! [`FusedOptimizer`] for a training loop of your own. `docs/burn.md` is the guide.

mod census;
mod learner;
mod memory;
mod optimizer;
mod resolve;
mod split;
mod walk;

pub use census::parameters;
pub use learner::{FusedLearner, FusedModel};
pub use optimizer::{Copies, FusedOptimizer, Refused};
