//! Which parameters a module has, under which names.

use std::collections::HashMap;

use burn::module::{Module, ModuleVisitor, Param, ParamId};
use burn::tensor::{Shape, Tensor};

/// The name and length of each float parameter, for [`Config::tensors`](wgpu_optim::Config::tensors).
///
/// A name is the parameter's path, such as `layers.0.weight`. A tied one is listed once, by its first.
pub fn parameters(module: &impl Module) -> Vec<(String, u64)> {
    let mut listed: Vec<_> = census(module).into_values().collect();
    listed.sort_by_key(|listing| listing.order);
    listed.into_iter().map(|listing| (listing.name, listing.shape.num_elements() as u64)).collect()
}

/// One parameter, in however many places the module holds it.
pub(crate) struct Listing {
    order: usize,
    pub name: String,
    shape: Shape,
    /// Whether it requires a gradient in any place.
    tracked: bool,
    /// More than one if it is tied, or has a frozen clone.
    pub places: usize,
    pub shapes_agree: bool,
}

impl Listing {
    /// Whether a step changes this place. One that needs no gradient while another does is a
    /// frozen clone, such as a target network's.
    pub fn is_stepped_in<const D: usize>(&self, place: &Tensor<D>) -> bool {
        place.is_require_grad() == self.tracked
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
            tracked: false,
            places: 0,
            shapes_agree: true,
        });
        listing.places += 1;
        listing.tracked |= param.is_require_grad();
        listing.shapes_agree &= shape == listing.shape;
    }
}
