//! What a trace holds.

use std::collections::BTreeMap;

use crate::spec::config::Config;
use crate::spec::dtype::Dtype;
use crate::spec::options::Group;
use crate::spec::reference::rows::Rows;
use crate::spec::rules::any::AnyRule;
use crate::spec::shape::Shape;
use crate::spec::tuning::Tuning;

/// A trace, read and checked.
#[derive(Debug)]
pub struct Trace {
    /// Its tensors are in the order of `tensors`.
    pub(super) config: Config<AnyRule>,
    pub(super) steps: u32,
    /// Each group's rate in each step.
    pub(super) lrs: Option<Vec<f64>>,
    pub(super) tensors: Vec<Tensor>,
    /// The steps in which anything happens.
    pub(super) events: BTreeMap<u32, Events>,
}

#[derive(Debug)]
pub struct Tensor {
    pub name: String,
    pub start: Values,
    /// After the last remap.
    pub final_shape: Shape,
    pub expect: Option<Vec<f64>>,
}

#[derive(Debug)]
pub struct Values {
    pub dtype: Dtype,
    pub values: Vec<f32>,
}

/// By the index of each tensor.
#[derive(Debug, Default)]
pub struct Events {
    /// They come before the step.
    pub remaps: BTreeMap<usize, Vec<u32>>,
    pub grads: BTreeMap<usize, Values>,
    pub masks: BTreeMap<usize, Vec<u32>>,
    pub lists: BTreeMap<usize, Vec<u32>>,
}

impl Events {
    pub fn rows(&self, tensor: usize) -> Rows<'_> {
        let list = || self.lists.get(&tensor).map_or(Rows::All, |list| Rows::List(list));
        self.masks.get(&tensor).map_or_else(list, |mask| Rows::Mask(mask))
    }
}

impl Trace {
    /// The optimizer that it describes.
    pub fn config(&self) -> &Config<AnyRule> {
        &self.config
    }

    /// Replays it with this tuning in place of the adapter's.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { config: self.config.tuning(tuning), ..self }
    }

    /// The number of steps.
    pub fn steps(&self) -> u32 {
        self.steps
    }

    /// Gives the groups their rates for a step, if the trace has a schedule.
    pub(super) fn schedule(&self, step: u32, groups: &mut [Group<AnyRule>]) {
        let rates = self.lrs.iter().flatten().skip((step as usize - 1) * groups.len());
        groups.iter_mut().zip(rates).for_each(|(group, &lr)| group.lr = lr);
    }
}
