//! Sharing a module's gradients between two optimizers.

use burn::module::{Module, ModuleVisitor, Param};
use burn::optim::GradientsParams;
use burn::tensor::Tensor;

use crate::census::{Listings, census};

/// Moves out the gradients of the parameters whose names are chosen.
pub(crate) fn split_off(
    module: &impl Module,
    grads: &mut GradientsParams,
    is_chosen: impl Fn(&str) -> bool,
) -> GradientsParams {
    let mut chosen = census(module);
    chosen.retain(|_, listing| is_chosen(&listing.name));
    let mut split = Split { chosen, from: grads, to: GradientsParams::new() };
    module.visit(&mut split);
    split.to
}

struct Split<'a> {
    chosen: Listings,
    from: &'a mut GradientsParams,
    to: GradientsParams,
}

impl ModuleVisitor for Split<'_> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        if self.chosen.contains_key(&param.id)
            && let Some(grad) = self.from.remove::<D>(param.id)
        {
            self.to.register(param.id, grad);
        }
    }
}
