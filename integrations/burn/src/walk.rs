//! Pairing a module's weights with what a kernel reads beside them, and making the module their only owner.
//!
//! In a steady step it already is, and the module comes back as it was. A weight that has a clone,
//! or is in several places, is taken out, and a second walk puts its successor in every place.

use std::any::Any;
use std::collections::{HashMap, VecDeque};

use burn::module::{Module, ModuleMapper, Param, ParamId, ParamMapper};
use burn::tensor::Tensor;
use wgpu_optim::{Error, Result};

use crate::census::Listings;
use crate::leaf::Leaf;
use crate::resolve::{Lazy, lazy, successors};

pub(crate) const ONE_DEVICE: &str =
    "it, its gradient and its indices must be on one wgpu device with the other parameters";

/// Chooses the parameters to write.
pub(crate) trait Inputs {
    /// What is read beside a chosen parameter, or what is wrong with it. Each is chosen only once.
    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        weights: &Tensor<D>,
    ) -> Option<Result<Vec<Lazy>, String>>;
}

/// A chosen parameter.
pub(crate) struct Pair {
    pub id: ParamId,
    pub name: String,
    /// Its only other clones are the module's.
    pub weights: Lazy,
    pub inputs: Vec<Lazy>,
}

/// Gives back a module with the same values.
pub(crate) fn pair<M: Module>(
    module: M,
    listings: Listings,
    inputs: impl Inputs,
) -> (M, Result<Vec<Pair>>) {
    if let Some(listing) = listings.values().find(|listing| !listing.shapes_agree) {
        let problem =
            "it is tied to a parameter of another shape: transpose it in `forward` instead".into();
        return (module, Err(Error::Tensor { name: listing.name.clone(), problem }));
    }
    let mut walk = TakeOut {
        listings,
        inputs,
        pairs: vec![],
        leaves: HashMap::new(),
        places: Places::new(),
        error: None,
    };
    let mut module = module.map(&mut walk);
    let TakeOut { pairs, leaves, places, error, .. } = walk;
    let (out, mut pairs): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|pair| leaves.contains_key(&pair.id));
    if !out.is_empty() {
        let (old, rest): (Vec<_>, Vec<_>) =
            out.into_iter().map(|pair| (pair.weights, (pair.id, pair.name, pair.inputs))).unzip();
        let mut put = PutBack { places, leaves, successors: HashMap::new(), made: HashMap::new() };
        for (weights, (id, name, inputs)) in successors(old).into_iter().zip(rest) {
            put.successors.insert(id, weights.clone());
            pairs.push(Pair { id, name, weights, inputs });
        }
        module = module.map(&mut put);
    }
    (module, error.map_or(Ok(pairs), Err))
}

/// For each float parameter in the order of the walk, its [`ParamMapper`] if its weight is out.
type Places = VecDeque<Option<Box<dyn Any>>>;

struct TakeOut<I> {
    listings: Listings,
    inputs: I,
    pairs: Vec<Pair>,
    /// Of the weights that are out.
    leaves: HashMap<ParamId, Leaf>,
    places: Places,
    error: Option<Error>,
}

impl<I: Inputs> TakeOut<I> {
    /// Pairs a weight with its inputs, and says whether it must come out of this place.
    fn pair<const D: usize>(&mut self, id: ParamId, weights: &Tensor<D>) -> bool {
        let listing = self.listings.get_mut(&id).expect("the census saw every parameter");
        if !listing.is_stepped_in(weights) {
            return false;
        }
        let Some(inputs) = self.inputs.take(id, weights) else {
            return self.leaves.contains_key(&id);
        };
        let name = std::mem::take(&mut listing.name);
        let is_shared = listing.places > 1 || !weights.can_mut();
        let pair = match (lazy(weights.clone()), inputs) {
            (Some(weights), Ok(inputs)) if on_one_device(&weights, &inputs, self.pairs.first()) => {
                Pair { id, name, weights, inputs }
            }
            (_, inputs) => {
                let problem = inputs.err().unwrap_or_else(|| ONE_DEVICE.into());
                self.error.get_or_insert(Error::Tensor { name, problem });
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

fn on_one_device(weights: &Lazy, inputs: &[Lazy], first: Option<&Pair>) -> bool {
    let mut others = inputs.iter().chain(first.map(|first| &first.weights));
    others.all(|other| other.client.device() == weights.client.device())
}

impl<I: Inputs> ModuleMapper for TakeOut<I> {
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
