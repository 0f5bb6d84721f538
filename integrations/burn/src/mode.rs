//! Switching a schedule-free rule's weights between those to train and those to evaluate.

use std::collections::HashSet;

use burn::module::{Module, ParamId};
use burn::tensor::Tensor;
use wgpu_optim::backend::Backend;
use wgpu_optim::{Bindings, Error, Optimizer, Param, Result, Rule, wgpu};

use crate::census::census;
use crate::memory::Pinned;
use crate::resolve::{Lazy, resolve};
use crate::walk::{self, Inputs, Pair};
use crate::{FusedOptimizer, Refused};

type Switch<R> = fn(&mut Optimizer<R>, &mut wgpu::CommandEncoder, &Bindings) -> Result<()>;

impl<R: Rule> FusedOptimizer<R> {
    /// Replaces the weights of [schedule-free](wgpu_optim::ScheduleFreeAdam) parameters with those
    /// to evaluate, in place. Steps are refused until [`train_mode`](Self::train_mode).
    /// Other rules' weights are left alone.
    pub fn eval_mode<M: Module>(&mut self, module: M) -> Result<M, Box<Refused<M>>> {
        self.switch(module, Optimizer::record_eval_mode)
    }

    /// Takes the weights back to those to train, within rounding.
    pub fn train_mode<M: Module>(&mut self, module: M) -> Result<M, Box<Refused<M>>> {
        self.switch(module, Optimizer::record_train_mode)
    }

    /// A copy with the weights to evaluate, of a module that is in training and keeps its bits.
    pub(crate) fn eval_copy<M: Module>(&mut self, module: &M) -> Result<M> {
        let copy = self.eval_mode(module.clone())?;
        // Only the state needs to go back, but it cannot without weights to write.
        self.train_mode(copy.clone())?;
        Ok(copy)
    }

    fn switch<M: Module>(&mut self, module: M, switch: Switch<R>) -> Result<M, Box<Refused<M>>> {
        let (listings, optimizer) = (census(&module), self.inner());
        let has_modes =
            |group: usize| optimizer.config().groups()[group].rule.evaluation_mix() != 0.0;
        let chosen: HashSet<_> = (listings.iter())
            .filter(|(_, listing)| optimizer.group_of(&listing.name).is_ok_and(has_modes))
            .map(|(&id, _)| id)
            .collect();
        // A part of the model, such as one layer, has other paths, and nothing of it would be switched.
        let names: HashSet<_> = listings.values().map(|listing| listing.name.as_str()).collect();
        let is_missing =
            |name: &&str| !names.contains(name) && optimizer.group_of(name).is_ok_and(has_modes);
        if let Some(name) = optimizer.config().shapes().map(|(name, _)| name).find(is_missing) {
            let problem = "it is not in the module: switch the whole model at once".into();
            let error = Error::Tensor { name: name.into(), problem };
            return Refused::unless(Err(error), module);
        }
        if chosen.is_empty() {
            return Ok(module);
        }
        let (module, pairs) = walk::pair(module, listings, chosen);
        Refused::unless(pairs.and_then(|pairs| self.submit_switch(pairs, switch)), module)
    }

    fn submit_switch(&mut self, pairs: Vec<Pair>, switch: Switch<R>) -> Result<()> {
        let (names, weights): (Vec<_>, Vec<_>) =
            pairs.into_iter().map(|pair| (pair.name, pair.weights)).unzip();
        let pinned = Pinned::new(resolve(vec![], weights)?.1.iter())?;
        let params = names.into_iter().zip(&pinned.views);
        let bindings = self
            .inner()
            .bind(params.map(|(name, view)| Param::without_grad(name, view.clone())))?;
        let (gpu, mut outcome) = (self.inner().backend().clone(), Ok(()));
        gpu.submit("switching the weights", |encoder| {
            outcome = switch(self.inner_mut(), encoder, &bindings);
        })?;
        outcome
    }
}

/// Chooses these parameters, with no inputs.
impl Inputs for HashSet<ParamId> {
    fn take<const D: usize>(
        &mut self,
        id: ParamId,
        _weights: &Tensor<D>,
    ) -> Option<Result<Vec<Lazy>, String>> {
        self.remove(&id).then_some(Ok(vec![]))
    }
}
