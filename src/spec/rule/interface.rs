//! The `Rule` trait.

use super::constant::Constant;
use super::formula::{Formula, Step};
use super::signature::Signature;

/// An update rule, written twice: in WGSL for the GPU, and in f64 for the reference.
///
/// A rule turns a gradient and its own state into the amount to subtract from a weight. The
/// optimizer does the rest: clipping, decay, formats, layouts, rows and checkpoints.
/// `docs/rules.md` is the guide, and `examples/adabelief/` implements one outside the crate.
pub trait Rule: Clone + PartialEq + std::fmt::Debug + Send + Sync {
    /// The name in checkpoints, traces and messages.
    fn name(&self) -> &'static str;

    /// The learning rate when none is given.
    fn default_lr(&self) -> f64;

    /// The options, with their present values. Each is a field of `Hyper` in WGSL.
    fn constants(&self) -> Vec<Constant>;

    /// The WGSL, and the state that it needs for a tensor of `rank` dimensions.
    fn signature(&self, rank: usize) -> Signature;

    /// The f64 twin of the WGSL, for one step of one tensor. What this function computes
    /// before it returns is the twin of `prepare`.
    fn formula(&self, step: Step<'_>) -> Formula<'_>;

    /// For a rule that trains at other weights than it should be evaluated at: the `mix` in
    /// `p + mix·(z − p)`, where `z` is its [`MomentKind::Weights`](crate::MomentKind::Weights) moment.
    fn evaluation_mix(&self) -> f64 {
        0.0
    }
}
