//! The step over a whole module.

use burn::module::Module;
use burn::optim::GradientsParams;
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use wgpu_optim::{Bindings, Error, Optimizer, Param, Result, Rule};

use crate::memory::Pinned;
use crate::resolve::{self, Flat};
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
}

/// How many tensors a step had to copy first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    /// Weights that had a live clone, or were not contiguous.
    pub weights: usize,
    /// Gradients whose strides were not their weights'.
    pub grads: usize,
}

/// A step that was refused.
#[derive(Debug)]
pub struct Refused<M> {
    /// The module, unchanged.
    pub module: M,
    /// The cause.
    pub error: Error,
}

impl<R> From<Optimizer<R>> for FusedOptimizer<R> {
    fn from(optimizer: Optimizer<R>) -> Self {
        Self { optimizer, bound: None, copies: Copies::default() }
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
        let (module, pairs) = walk::pair(module, grads);
        let groups = self.optimizer.config().groups().to_vec();
        let Err(error) = pairs.and_then(|pairs| self.submit(&lr.into(), pairs)) else {
            return Ok(module);
        };
        // A refused rate must not stay, or the optimizer could not even be saved.
        self.optimizer.groups_mut().clone_from_slice(&groups);
        Err(Box::new(Refused { module, error }))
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
        self.set_rates(lr, &pairs)?;
        let (names, weights, grads): (Vec<_>, Vec<_>, Vec<_>) =
            pairs.into_iter().map(|pair| (pair.name, pair.weights, pair.grad)).collect();
        // In this order, as the first empties Burn's queue for the second.
        let grads = resolve::to_read(grads)?;
        let weights = resolve::to_write(weights)?;
        let copied = |tensors: &[Flat]| tensors.iter().filter(|tensor| tensor.copied).count();
        self.copies = Copies { weights: copied(&weights), grads: copied(&grads) };
        // Burn may move or reuse the memory once this is dropped, so it outlives the submit.
        let pinned = Pinned::new(weights.iter().chain(&grads))?;
        let (weights, grads) = pinned.views.split_at(weights.len());
        let params = (names.iter().zip(weights).zip(grads))
            .map(|((name, weights), grad)| Param::new(name, weights.clone(), grad.clone()));
        let params: Vec<_> = params.collect();
        let bindings = match self.bound.take() {
            Some((last, bindings)) if last == params => bindings,
            _ => self.optimizer.bind(params.clone())?,
        };
        self.optimizer.step(&bindings)?;
        self.bound = Some((params, bindings));
        Ok(())
    }

    /// Each of our groups takes the rate that Burn's scheduler gives its parameters.
    fn set_rates(&mut self, lr: &ModuleLearningRate, pairs: &[Pair]) -> Result<()> {
        let mut rates = vec![None; self.optimizer.config().groups().len()];
        for Pair { id, name, .. } in pairs {
            let (group, rate) = (self.optimizer.group_of(name)?, lr.lr_from_param(*id, Some(name)));
            if rates[group]
                .replace(rate)
                .is_some_and(|other: f64| other.to_bits() != rate.to_bits())
            {
                let problem =
                    "its scheduled rate differs from its group's: give it a group of its own"
                        .into();
                return Err(Error::Tensor { name: name.clone(), problem });
            }
        }
        for (group, rate) in self.optimizer.groups_mut().iter_mut().zip(rates) {
            group.lr = rate.unwrap_or(group.lr);
        }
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
