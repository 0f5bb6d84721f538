//! Going through a module's parameters.

use std::collections::HashMap;

use burn::backend::Wgpu;
use burn::module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{Shape, Tensor};
use wgpu_optim::{Error, Result};

use crate::resolve::Resolving;

/// The name and length of each float parameter, for [`Config::tensors`](wgpu_optim::Config::tensors).
///
/// A name is the parameter's path, such as `layers.0.weight`. A tied one is listed once, by its first.
pub fn parameters(module: &impl Module) -> Vec<(String, u64)> {
    let mut listed: Vec<_> = census(module).into_values().collect();
    listed.sort_by_key(|listing| listing.order);
    listed.into_iter().map(|listing| (listing.name, listing.shape.num_elements() as u64)).collect()
}

struct Listing {
    order: usize,
    name: String,
    shape: Shape,
    /// Whether it requires a gradient in any place. If so, places that do not are
    /// frozen clones, such as a target network's, and are left as they are.
    tracked: bool,
    /// The places that a step changes: more than one if it is tied.
    places: usize,
    shapes_agree: bool,
}

#[derive(Default)]
struct Census {
    path: Vec<String>,
    listings: HashMap<ParamId, Listing>,
}

fn census(module: &impl Module) -> HashMap<ParamId, Listing> {
    let mut census = Census::default();
    module.visit(&mut census);
    census.listings
}

impl ModuleVisitor for Census {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let (order, shape, tracked) =
            (self.listings.len(), param.lazy_shape(), param.is_require_grad());
        let first = || Listing {
            order,
            name: self.path.join("."),
            shape: shape.clone(),
            tracked,
            places: 0,
            shapes_agree: true,
        };
        let listing = self.listings.entry(param.id).or_insert_with(first);
        if tracked && !listing.tracked {
            (listing.tracked, listing.places) = (true, 0);
        }
        listing.places += usize::from(tracked == listing.tracked);
        listing.shapes_agree &= shape == listing.shape;
    }
}

/// A parameter that has a gradient.
pub(crate) struct Taken {
    pub id: ParamId,
    pub name: String,
    pub memory: Resolving,
}

/// Gives back a module with the same values, whose weights are the memory in each [`Taken`].
pub(crate) fn take<M: Module>(module: M, grads: GradientsParams) -> (M, Result<Vec<Taken>>) {
    let listings = census(&module);
    if let Some(Listing { name, .. }) = listings.values().find(|listing| !listing.shapes_agree) {
        let problem =
            "it is tied to a parameter of another shape: transpose it in `forward` instead".into();
        return (module, Err(Error::Tensor { name: name.clone(), problem }));
    }
    let mut taker = Taker { listings, grads, taken: Vec::new(), tied: Retie::default() };
    let mut module = module.map(&mut taker);
    if !taker.tied.0.is_empty() {
        module = module.map(&mut taker.tied);
    }
    (module, taker.taken.into_iter().collect())
}

struct Taker {
    listings: HashMap<ParamId, Listing>,
    grads: GradientsParams,
    taken: Vec<Result<Taken>>,
    tied: Retie,
}

impl ModuleMapper for Taker {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let listing = self.listings.get_mut(&param.id).expect("the census saw every parameter");
        let steps = param.is_require_grad() == listing.tracked;
        let Some(grad) = steps.then(|| self.grads.remove::<D>(param.id)).flatten() else {
            return param;
        };
        let (id, weights, mapper) = param.consume();
        listing.places -= 1;
        if listing.places > 0 {
            // A tied weight's other places would count as clones and force a copy.
            // All but the last hold the gradient, which has the right shape, until they are tied again.
            self.grads.register(id, grad.clone());
            self.tied.0.register(id, grad.clone());
            let stand_in =
                if listing.tracked { Tensor::from_inner(grad).require_grad() } else { grad };
            return Param::from_mapped_value(id, stand_in, mapper);
        }
        let name = std::mem::take(&mut listing.name);
        let fits = grad.device() == weights.device().inner() && grad.shape() == weights.shape();
        let weights = match fits.then(|| grad.try_into_primitive::<Wgpu>().ok()).flatten() {
            Some(grad) => {
                let (memory, weights) =
                    with_autodiff_kept(weights, id, |weights| Resolving::start(weights, grad));
                self.taken.push(Ok(Taken { id, name, memory }));
                weights
            }
            None => {
                let problem =
                    "it and its gradient must have one shape, and be on one wgpu device".into();
                self.taken.push(Err(Error::Tensor { name, problem }));
                weights
            }
        };
        if self.tied.0.remove::<D>(id).is_some() {
            self.tied.0.register(id, weights.clone());
        }
        Param::from_mapped_value(id, weights, mapper)
    }
}

/// Runs `replace` below the autodiff layer, and makes its result a leaf like the old one.
fn with_autodiff_kept<const D: usize>(
    weights: Tensor<D>,
    id: ParamId,
    replace: impl FnOnce(Tensor<D>) -> (Resolving, Tensor<D>),
) -> (Resolving, Tensor<D>) {
    let (tracked, distributed) = (weights.is_require_grad(), weights.is_distributed());
    let checkpointing = weights.gradient_checkpointing_strategy();
    let (memory, mut weights) = replace(weights.inner());
    if let Some(strategy) = checkpointing {
        weights = Tensor::from_inner(weights).with_gradient_checkpointing_strategy(strategy);
    }
    weights = if tracked { weights.require_grad() } else { weights };
    (memory, if distributed { weights.set_distributed(id) } else { weights })
}

/// Puts each tied weight into all its places. Burn's container of gradients holds tensors of any rank.
#[derive(Default)]
struct Retie(GradientsParams);

impl ModuleMapper for Retie {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let alike = |weights: &Tensor<D>| weights.is_require_grad() == param.is_require_grad();
        let Some(weights) = self.0.get::<D>(param.id).filter(alike) else { return param };
        let (id, _, mapper) = param.consume();
        Param::from_mapped_value(id, weights, mapper)
    }
}
