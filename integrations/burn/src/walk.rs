//! Taking a module's weights out for a step, and putting their successors back.

use std::any::Any;
use std::collections::{HashMap, VecDeque};

use burn::backend::Wgpu;
use burn::module::{Module, ModuleMapper, Param, ParamId, ParamMapper};
use burn::optim::GradientsParams;
use burn::tensor::{Device, GradientCheckpointingStrategy, Tensor};
use wgpu_optim::{Error, Result};

use crate::census::{Listings, census};
use crate::resolve::{Lazy, Resolving};

/// The parameters that have a gradient, in one order.
pub(crate) struct Taken {
    pub names: Vec<(ParamId, String)>,
    pub weights: Resolving,
    pub grads: Resolving,
}

/// Gives back a module with the same values, whose weights are the memory in [`Taken`].
pub(crate) fn take<M: Module>(module: M, grads: GradientsParams) -> (M, Result<Taken>) {
    let listings = census(&module);
    if let Some(listing) = listings.values().find(|listing| !listing.shapes_agree) {
        let problem =
            "it is tied to a parameter of another shape: transpose it in `forward` instead".into();
        return (module, Err(Error::Tensor { name: listing.name.clone(), problem }));
    }
    let mut take = TakeOut { listings, given: grads, ..TakeOut::default() };
    let module = module.map(&mut take);
    let grads = Resolving::to_read(take.grads);
    let (weights, successors) = Resolving::to_write(take.weights);
    let mut put = PutBack { places: take.places, successors, leaves: take.leaves };
    let taken = Taken { names: take.names, weights, grads };
    (module.map(&mut put), take.error.map_or(Ok(taken), Err))
}

/// A place in the module whose weight is out.
struct Place {
    /// Of its weight among those taken.
    index: usize,
    /// Its [`ParamMapper`], whose type depends on the rank.
    mapper: Box<dyn Any>,
}

/// What autodiff knows of a weight, and its successor must keep.
enum Leaf {
    Pending {
        tracked: bool,
        distributed: bool,
        checkpointing: Option<GradientCheckpointingStrategy>,
    },
    /// The successor, as a [`Tensor`]. All places of a tied weight share it, so that
    /// the backward pass sums their gradients.
    Made(Box<dyn Any>),
}

#[derive(Default)]
struct TakeOut {
    listings: Listings,
    given: GradientsParams,
    /// That of the first weight.
    device: Option<Device>,
    indices: HashMap<ParamId, usize>,
    names: Vec<(ParamId, String)>,
    weights: Vec<Lazy>,
    grads: Vec<Lazy>,
    leaves: Vec<Leaf>,
    /// One entry for each float parameter that the walk met.
    places: VecDeque<Option<Place>>,
    error: Option<Error>,
}

impl TakeOut {
    /// The index of this place's weight, or `None` if the step leaves the place alone.
    fn index<const D: usize>(&mut self, param: &Param<Tensor<D>>) -> Option<usize> {
        let listing = self.listings.get_mut(&param.id).expect("the census saw every parameter");
        if !listing.is_stepped_in(param) {
            return None;
        }
        if let Some(&index) = self.indices.get(&param.id) {
            return Some(index);
        }
        let (grad, name) = (self.given.remove::<D>(param.id)?, std::mem::take(&mut listing.name));
        let weights = param.base().without_autodiff();
        let device = self.device.get_or_insert_with(|| weights.device());
        let fits = [&weights, &grad].iter().all(|tensor| tensor.device() == *device)
            && grad.shape() == weights.shape();
        let primitives = [weights, grad].map(Tensor::try_into_primitive::<Wgpu>);
        let (true, [Ok(weights), Ok(grad)]) = (fits, primitives) else {
            let problem = "it and its gradient must have one shape, \
                           and be on one wgpu device with the other parameters";
            self.error.get_or_insert(Error::Tensor { name, problem: problem.into() });
            return None;
        };
        let index = self.names.len();
        self.indices.insert(param.id, index);
        self.names.push((param.id, name));
        self.weights.push(weights);
        self.grads.push(grad);
        self.leaves.push(Leaf::Pending {
            tracked: param.is_require_grad(),
            distributed: param.is_autodiff() && param.is_distributed(),
            checkpointing: param.gradient_checkpointing_strategy(),
        });
        Some(index)
    }
}

impl ModuleMapper for TakeOut {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let Some(index) = self.index(&param) else {
            self.places.push_back(None);
            return param;
        };
        // The module's own reference would count as a clone and force a copy.
        // What stands in for it is lazy, so it costs Burn no operation and no memory.
        let (id, weights, mapper) = param.consume();
        self.places.push_back(Some(Place { index, mapper: Box::new(mapper) }));
        let (device, shape) = (weights.device(), weights.shape());
        let dims = shape.dims::<D>();
        Param::uninitialized(id, move |device, _| Tensor::empty(dims, device), device, false, shape)
    }
}

struct PutBack {
    places: VecDeque<Option<Place>>,
    successors: Vec<Lazy>,
    leaves: Vec<Leaf>,
}

impl ModuleMapper for PutBack {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        const SAME_WALK: &str = "a module maps its parameters in the same order each time";
        let Some(Place { index, mapper }) = self.places.pop_front().expect(SAME_WALK) else {
            return param;
        };
        let weights = match &self.leaves[index] {
            Leaf::Made(weights) => weights.downcast_ref::<Tensor<D>>().expect(SAME_WALK).clone(),
            &Leaf::Pending { tracked, distributed, checkpointing } => {
                let mut weights = Tensor::from_primitive::<Wgpu>(self.successors[index].clone());
                if let Some(strategy) = checkpointing {
                    weights =
                        Tensor::from_inner(weights).with_gradient_checkpointing_strategy(strategy);
                }
                weights = if tracked { weights.require_grad() } else { weights };
                weights = if distributed { weights.set_distributed(param.id) } else { weights };
                self.leaves[index] = Leaf::Made(Box::new(weights.clone()));
                weights
            }
        };
        let mapper = mapper.downcast::<ParamMapper<Tensor<D>>>().expect(SAME_WALK);
        Param::from_mapped_value(param.id, weights, *mapper)
    }
}
