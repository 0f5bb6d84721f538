//! The step over a whole module.

use burn::module::{Module, ParamId};
use burn::optim::GradientsParams;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use wgpu_optim::{Bindings, Error, Optimizer, Param, Result, Rule};

use crate::census::census;
use crate::memory::Pinned;
use crate::rates;
use crate::refused::Refused;
use crate::resolve::resolve;
use crate::rows::{Gradients, SelectedRows};
use crate::split::split_off;
use crate::walk::{self, Pair};

/// Steps a whole Burn module at once, in place.
///
/// Make it from an [`Optimizer`] that has the module's [`parameters`](crate::parameters), on Burn's own device.
#[derive(Debug)]
pub struct FusedOptimizer<R> {
    optimizer: Optimizer<R>,
    /// The last step's views, which Burn often hands out again.
    bound: Option<(Vec<Param>, Bindings)>,
    copies: Copies,
    has_stepped: bool,
}

/// How many tensors a step had to copy first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    /// Weights that had a live clone, or were not contiguous.
    pub weights: usize,
    /// Gradients whose strides were not their weights'.
    pub grads: usize,
}

impl<R> From<Optimizer<R>> for FusedOptimizer<R> {
    fn from(optimizer: Optimizer<R>) -> Self {
        Self { optimizer, bound: None, copies: Copies::default(), has_stepped: false }
    }
}

impl<R: Rule> FusedOptimizer<R> {
    /// Takes one step, as Burn's optimizers do. A parameter with no gradient is left alone.
    ///
    /// # Panics
    ///
    /// Where [`try_step`](Self::try_step) gives an error.
    pub fn step<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        module: M,
        grads: GradientsParams,
    ) -> M {
        self.try_step(lr, module, grads).unwrap_or_else(|refused| panic!("{}", refused.error))
    }

    /// Like [`step`](Self::step), but hands the module back with an error.
    pub fn try_step<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        module: M,
        grads: GradientsParams,
    ) -> Result<M, Box<Refused<M>>> {
        self.try_step_rows(lr, module, grads, [])
    }

    /// Like [`step`](Self::step), but takes only some rows of the parameters in `rows`.
    ///
    /// # Panics
    ///
    /// Where [`try_step_rows`](Self::try_step_rows) gives an error.
    pub fn step_rows<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        module: M,
        grads: GradientsParams,
        rows: impl IntoIterator<Item = (ParamId, SelectedRows)>,
    ) -> M {
        let stepped = self.try_step_rows(lr, module, grads, rows);
        stepped.unwrap_or_else(|refused| panic!("{}", refused.error))
    }

    /// Like [`step_rows`](Self::step_rows), but hands the module back with an error.
    pub fn try_step_rows<M: Module>(
        &mut self,
        lr: impl Into<ModuleLearningRate>,
        module: M,
        grads: GradientsParams,
        rows: impl IntoIterator<Item = (ParamId, SelectedRows)>,
    ) -> Result<M, Box<Refused<M>>> {
        let (lr, listings) = (lr.into(), census(&module));
        // Later on, the groups' rates are those of their schedules, which may meet.
        if !self.has_stepped
            && let Err(error) = rates::refuse_merging(&self.optimizer, &lr, &listings)
        {
            return Refused::unless(Err(error), module);
        }
        let (module, pairs) = match Gradients::new(grads, rows, &listings) {
            Ok(gradients) => walk::pair(module, listings, gradients),
            Err(error) => (module, Err(error)),
        };
        let groups = self.optimizer.config().groups().to_vec();
        let outcome = pairs.and_then(|pairs| self.submit(&lr, pairs));
        if outcome.is_err() {
            // A refused rate must not stay, or the optimizer could not even be saved.
            self.optimizer.groups_mut().clone_from_slice(&groups);
        }
        Refused::unless(outcome, module)
    }

    /// Moves out the gradients of the parameters that this optimizer was not built with,
    /// for one of Burn's to take, such as Muon.
    pub fn split_off(&self, module: &impl Module, grads: &mut GradientsParams) -> GradientsParams {
        split_off(module, grads, |name| self.optimizer.group_of(name).is_err())
    }

    fn submit(&mut self, lr: &ModuleLearningRate, pairs: Vec<Pair>) -> Result<()> {
        if self.optimizer.config().zeroes_grads() {
            let problem = "Burn's gradients can share memory and are made anew each step: turn `zero_grads` off";
            return Err(Error::Invalid(problem.into()));
        }
        let rates = rates::of_groups(&self.optimizer, lr, &pairs)?;
        // Burn's scheduler gives whole rates, and a checkpoint can bring another schedule's factor.
        self.optimizer.set_lr_factor(1.0)?;
        for (group, rate) in self.optimizer.groups_mut().iter_mut().zip(rates) {
            group.lr = rate.unwrap_or(group.lr);
        }
        let (mut places, mut inputs, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        for pair in pairs {
            places.push((pair.name, inputs.len()..inputs.len() + pair.inputs.len()));
            inputs.extend(pair.inputs);
            weights.push(pair.weights);
        }
        let (inputs, weights) = resolve(inputs, weights)?;
        self.copies = Copies {
            weights: weights.iter().filter(|weights| weights.copied).count(),
            grads: places.iter().filter(|(_, place)| inputs[place.start].copied).count(),
        };
        // Burn may move or reuse the memory once this is dropped, so it outlives the submit.
        let pinned = Pinned::new(weights.iter().chain(&inputs))?;
        let (weights, inputs) = pinned.views.split_at(weights.len());
        let params = (places.into_iter().zip(weights))
            .map(|((name, place), weights)| Gradients::param(name, weights, &inputs[place]));
        let params: Vec<_> = params.collect();
        let bindings = match self.bound.take() {
            Some((last, bindings)) if last == params => bindings,
            _ => self.optimizer.bind(params.clone())?,
        };
        self.optimizer.step(&bindings)?;
        (self.bound, self.has_stepped) = (Some((params, bindings)), true);
        Ok(())
    }

    /// What the latest step copied. In a steady loop that is only permuted gradients.
    pub fn copies(&self) -> Copies {
        self.copies
    }

    /// The optimizer inside, to save it or read its report.
    pub fn inner(&self) -> &Optimizer<R> {
        &self.optimizer
    }

    /// The optimizer inside, to change its hyper-parameters.
    pub fn inner_mut(&mut self) -> &mut Optimizer<R> {
        self.bound = None;
        &mut self.optimizer
    }
}
