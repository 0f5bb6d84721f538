//! Which parameters a module has, under which names.

use std::collections::HashMap;

use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::tensor::{Shape, Tensor};

/// The name and shape of each float parameter, for [`Config::tensors`](wgpu_optim::Config::tensors).
///
/// A name is the parameter's path, such as `layers.0.weight`. A tied one is listed once, by its first.
pub fn parameters(module: &impl Module) -> Vec<(String, wgpu_optim::Shape)> {
    in_order(census(module).into_values().collect())
}

/// Like [`parameters`], without those that need no gradient: frozen layers, the base weights
/// of LoRA and running statistics. They then take no optimizer state.
pub fn trainable_parameters(module: &impl Module) -> Vec<(String, wgpu_optim::Shape)> {
    // Outside autodiff, no tensor requires a gradient.
    let listings = census(&module.clone().train());
    in_order(listings.into_values().filter(|listing| listing.tracked > 0).collect())
}

fn in_order(mut listed: Vec<Listing>) -> Vec<(String, wgpu_optim::Shape)> {
    listed.sort_by_key(|listing| listing.order);
    listed.into_iter().map(|listing| (listing.name, our_shape(&listing.shape))).collect()
}

pub(crate) fn our_shape(shape: &Shape) -> wgpu_optim::Shape {
    Vec::from_iter(shape.iter().map(|&size| size as u64)).into()
}

/// One parameter, in however many places the module holds it.
pub(crate) struct Listing {
    order: usize,
    pub name: String,
    shape: Shape,
    /// In how many places it requires a gradient.
    tracked: usize,
    /// More than one if it is tied, or has a frozen clone.
    pub places: usize,
    pub shapes_agree: bool,
}

impl Listing {
    /// Whether a step changes this place. One that needs no gradient while another does is a
    /// frozen clone, such as a target network's.
    pub fn is_stepped_in<const D: usize>(&self, place: &Tensor<D>) -> bool {
        place.is_require_grad() == (self.tracked > 0)
    }

    pub fn has_frozen_clone(&self) -> bool {
        (1..self.places).contains(&self.tracked)
    }
}

pub(crate) type Listings = HashMap<ParamId, Listing>;

pub(crate) fn census(module: &impl Module) -> Listings {
    let mut census = Census::default();
    module.visit(&mut census);
    census.listings
}

#[derive(Default)]
struct Census {
    path: Vec<String>,
    listings: Listings,
}

impl ModuleVisitor for Census {
    fn enter_module(&mut self, name: &str, _container: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _name: &str, _container: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
        let (order, shape) = (self.listings.len(), param.lazy_shape());
        let listing = self.listings.entry(param.id).or_insert_with(|| Listing {
            order,
            name: self.path.join("."),
            shape: shape.clone(),
            tracked: 0,
            places: 0,
            shapes_agree: true,
        });
        listing.places += 1;
        listing.tracked += usize::from(param.is_require_grad());
        listing.shapes_agree &= shape == listing.shape;
    }
}
