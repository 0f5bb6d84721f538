//! Pairing a module's weights with their gradients, and making the module their only owner.
//!
//! In a steady step it already is, and the module comes back as it was. A weight that has a clone,
//! or is in several places, is taken out, and a second walk puts its successor in every place.

use std::any::Any;
use std::collections::{HashMap, VecDeque};

use burn::backend::Wgpu;
use burn::module::{Module, ModuleMapper, Param, ParamId, ParamMapper};
use burn::optim::GradientsParams;
use burn::tensor::{GradientCheckpointingStrategy, Tensor};
use wgpu_optim::{Error, Result};

use crate::census::{Listings, census};
use crate::resolve::{Lazy, successors};

/// A parameter that has a gradient.
pub(crate) struct Pair {
    pub id: ParamId,
    pub name: String,
    /// Its only other clones are the module's.
    pub weights: Lazy,
    pub grad: Lazy,
}

/// Gives back a module with the same values.
pub(crate) fn pair<M: Module>(module: M, grads: GradientsParams) -> (M, Result<Vec<Pair>>) {
    let listings = census(&module);
    if let Some(listing) = listings.values().find(|listing| !listing.shapes_agree) {
        let problem =
            "it is tied to a parameter of another shape: transpose it in `forward` instead".into();
        return (module, Err(Error::Tensor { name: listing.name.clone(), problem }));
    }
    let mut walk = TakeOut { listings, grads, ..TakeOut::default() };
    let mut module = module.map(&mut walk);
    let TakeOut { pairs, leaves, places, error, .. } = walk;
    let (out, mut pairs): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|pair| leaves.contains_key(&pair.id));
    if !out.is_empty() {
        let (old, rest): (Vec<_>, Vec<_>) =
            out.into_iter().map(|pair| (pair.weights, (pair.id, pair.name, pair.grad))).unzip();
        let mut put = PutBack { places, leaves, successors: HashMap::new(), made: HashMap::new() };
        for (weights, (id, name, grad)) in successors(old).into_iter().zip(rest) {
            put.successors.insert(id, weights.clone());
            pairs.push(Pair { id, name, weights, grad });
        }
        module = module.map(&mut put);
    }
    (module, error.map_or(Ok(pairs), Err))
}

/// What autodiff knows of a weight, and its successor must keep.
#[derive(Clone, Copy)]
struct Leaf {
    tracked: bool,
    distributed: bool,
    checkpointing: Option<GradientCheckpointingStrategy>,
}

impl Leaf {
    fn of<const D: usize>(weights: &Tensor<D>) -> Self {
        Self {
            tracked: weights.is_require_grad(),
            distributed: weights.is_autodiff() && weights.is_distributed(),
            checkpointing: weights.gradient_checkpointing_strategy(),
        }
    }

    fn around<const D: usize>(self, id: ParamId, weights: Lazy) -> Tensor<D> {
        let mut weights = Tensor::from_primitive::<Wgpu>(weights);
        if let Some(strategy) = self.checkpointing {
            weights = Tensor::from_inner(weights).with_gradient_checkpointing_strategy(strategy);
        }
        weights = if self.tracked { weights.require_grad() } else { weights };
        if self.distributed { weights.set_distributed(id) } else { weights }
    }
}

/// For each float parameter in the order of the walk, its [`ParamMapper`] if its weight is out.
type Places = VecDeque<Option<Box<dyn Any>>>;

#[derive(Default)]
struct TakeOut {
    listings: Listings,
    grads: GradientsParams,
    pairs: Vec<Pair>,
    /// Of the weights that are out.
    leaves: HashMap<ParamId, Leaf>,
    places: Places,
    error: Option<Error>,
}

impl TakeOut {
    /// Pairs a weight with its gradient, and says whether it must come out of this place.
    fn pair<const D: usize>(&mut self, id: ParamId, weights: &Tensor<D>) -> bool {
        let listing = self.listings.get_mut(&id).expect("the census saw every parameter");
        if !listing.is_stepped_in(weights) {
            return false;
        }
        let Some(grad) = self.grads.remove::<D>(id) else { return self.leaves.contains_key(&id) };
        let name = std::mem::take(&mut listing.name);
        let is_shared = listing.places > 1 || !weights.can_mut();
        let lazy =
            [weights.clone().without_autodiff(), grad].map(Tensor::try_into_primitive::<Wgpu>);
        let pair = match lazy {
            [Ok(weights), Ok(grad)] if fit(&weights, &grad, self.pairs.first()) => {
                Pair { id, name, weights, grad }
            }
            _ => {
                let problem = "it and its gradient must have one shape, \
                               and be on one wgpu device with the other parameters";
                self.error.get_or_insert(Error::Tensor { name, problem: problem.into() });
                return false;
            }
        };
        if is_shared {
            self.leaves.insert(id, Leaf::of(weights));
        }
        self.pairs.push(pair);
        is_shared
    }
}

fn fit(weights: &Lazy, grad: &Lazy, first: Option<&Pair>) -> bool {
    let device = first.map_or(weights, |first| &first.weights).client.device();
    weights.shape == grad.shape
        && weights.client.device() == device
        && grad.client.device() == device
}

impl ModuleMapper for TakeOut {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        // Clones of a `Param` share one reference to the tensor, so this is what makes them count.
        let (id, weights, mapper) = param.consume();
        if !self.pair(id, &weights) {
            self.places.push_back(None);
            return Param::from_mapped_value(id, weights, mapper);
        }
        self.places.push_back(Some(Box::new(mapper)));
        // What stands in for the weight is lazy, so it costs Burn no operation and no memory.
        let (device, shape) = (weights.device(), weights.shape());
        let dims = shape.dims::<D>();
        Param::uninitialized(id, move |device, _| Tensor::empty(dims, device), device, false, shape)
    }
}

struct PutBack {
    places: Places,
    leaves: HashMap<ParamId, Leaf>,
    successors: HashMap<ParamId, Lazy>,
    /// All places of a tied weight get one [`Tensor`], so that the backward pass sums their gradients.
    made: HashMap<ParamId, Box<dyn Any>>,
}

impl ModuleMapper for PutBack {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        const SAME_WALK: &str = "a module maps its parameters in the same order each time";
        let Some(mapper) = self.places.pop_front().expect(SAME_WALK) else { return param };
        let mapper = mapper.downcast::<ParamMapper<Tensor<D>>>().expect(SAME_WALK);
        let id = param.id;
        let make = || Box::new(self.leaves[&id].around::<D>(id, self.successors[&id].clone())) as _;
        let weights = self.made.entry(id).or_insert_with(make).downcast_ref::<Tensor<D>>();
        Param::from_mapped_value(id, weights.expect(SAME_WALK).clone(), *mapper)
    }
}
