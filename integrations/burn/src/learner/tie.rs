//! Tying weights again after Burn has made each place a leaf of its own.

use burn::module::{Module, ModuleMapper, Param};
use burn::optim::GradientsParams;
use burn::tensor::Tensor;

use crate::census::{Listings, census};

/// Gives every place of a tied weight the tensor of the first, so that the
/// backward pass sums their gradients. Burn would keep only the last place's.
pub(super) fn tie<M: Module>(module: M) -> M {
    let listings = census(&module);
    module.map(&mut Tie { listings, first: GradientsParams::new() })
}

struct Tie {
    listings: Listings,
    /// Burn's container of gradients holds tensors of any rank.
    first: GradientsParams,
}

impl ModuleMapper for Tie {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        if !param.is_require_grad() || !self.listings[&param.id].shapes_agree {
            return param;
        }
        match self.first.get::<D>(param.id) {
            Some(weights) => param.map(|_| weights),
            None => {
                self.first.register(param.id, param.base());
                param
            }
        }
    }
}
