//! The model as `Learner` sees it.

use std::fmt;
use std::ops::DerefMut;
use std::sync::{Arc, Mutex, Weak};

use burn::module::{Devices, Module, ModuleMapper, ModuleVisitor};
use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use burn::optim::{GradientsParams, ModuleOptimizer, MultiGradientsParams};
use burn::tensor::Device;
use burn::train::{InferenceStep, TrainOutput, TrainStep};
use wgpu_optim::Rule;

use super::record::Recorded;
use super::{lock, tie::tie};
use crate::FusedOptimizer;

/// Empty only while a step has the model.
type Slot<M> = Mutex<Option<M>>;

const PRESENT: &str = "the model is being stepped, or was lost in a step that panicked";

/// A model in a `Learner` from [`FusedLearner`](crate::FusedLearner). Its parameters'
/// paths and its record are those of the model inside.
///
/// `Learner` calls [`TrainStep::optimize`] on a clone, and then replaces the original with the
/// result. To save a copy of every weight, that call steps the original too. All other clones
/// keep their values.
#[derive(Debug)]
pub struct FusedModel<M, R> {
    model: Arc<Slot<M>>,
    /// What this was cloned from.
    original: Weak<Slot<M>>,
    recorded: Arc<Recorded<R>>,
    /// Whether Burn's optimizer takes the parameters that ours lacks.
    shares: bool,
    /// Whether it came from [`Module::valid`], and so already has the weights to evaluate.
    evaluates: bool,
}

impl<M, R> FusedModel<M, R> {
    pub(super) fn new(model: M, recorded: Arc<Recorded<R>>, shares: bool) -> Self {
        Self {
            model: Arc::new(Mutex::new(Some(model))),
            original: Weak::new(),
            recorded,
            shares,
            evaluates: false,
        }
    }

    /// The model itself.
    pub fn into_inner(self) -> M {
        self.take()
    }

    /// The optimizer, to read its report or change it. Training and validation wait while this is held.
    pub fn optimizer(&self) -> impl DerefMut<Target = FusedOptimizer<R>> {
        self.recorded.optimizer()
    }

    fn take(&self) -> M {
        lock(&self.model).take().expect(PRESENT)
    }

    fn read<T>(&self, read: impl FnOnce(&M) -> T) -> T {
        read(lock(&self.model).as_ref().expect(PRESENT))
    }

    fn around(&self, model: M) -> Self {
        Self { evaluates: self.evaluates, ..Self::new(model, self.recorded.clone(), self.shares) }
    }
}

impl<M: Clone, R> Clone for FusedModel<M, R> {
    fn clone(&self) -> Self {
        Self { original: Arc::downgrade(&self.model), ..self.around(self.read(M::clone)) }
    }
}

impl<M: Module + TrainStep, R: Rule> TrainStep for FusedModel<M, R> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: Self::Input) -> TrainOutput<Self::Output> {
        self.read(|model| model.step(item))
    }

    /// Takes the fused step, then calls the model's own `optimize` with the gradients that are left.
    fn optimize(
        self,
        burn: &mut ModuleOptimizer,
        lr: ModuleLearningRate,
        mut grads: GradientsParams,
    ) -> Self {
        self.recorded.advance(burn).unwrap_or_else(|error| panic!("{error}"));
        let (model, original) = (self.take(), self.original.upgrade());
        let set_original = |model| {
            if let Some(original) = &original {
                *lock(original) = model;
            }
        };
        set_original(None);
        let rest = match self.shares {
            true => self.optimizer().split_off(&model, &mut grads),
            false => GradientsParams::new(),
        };
        let stepped = self.optimizer().try_step(lr.clone(), model, grads);
        let model = stepped.unwrap_or_else(|refused| {
            set_original(Some(refused.module));
            panic!("{}", refused.error)
        });
        let model = model.optimize(burn, lr, rest);
        set_original(Some(model.clone()));
        self.around(model)
    }

    fn optimize_multi(
        self,
        _burn: &mut ModuleOptimizer,
        _lr: ModuleLearningRate,
        _grads: MultiGradientsParams,
    ) -> Self {
        panic!(
            "the fused step runs on one device, so it cannot take `MultiDeviceOptim::OptimSharded`"
        )
    }
}

impl<M: InferenceStep, R> InferenceStep for FusedModel<M, R> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: Self::Input) -> Self::Output {
        self.read(|model| model.step(item))
    }
}

impl<M: Module, R: Rule> Module for FusedModel<M, R> {
    fn collect_devices(&self, devices: Devices) -> Devices {
        self.read(|model| model.collect_devices(devices))
    }

    /// Forking unties weights, as loading does. `Learner` forks after it loads and before it trains.
    fn fork(self, device: &Device) -> Self {
        self.around(tie(self.take().fork(device)))
    }

    fn to_device(self, device: &Device) -> Self {
        self.around(self.take().to_device(device))
    }

    fn train(self) -> Self {
        self.around(self.take().train())
    }

    /// With a schedule-free rule, this is a copy that has the weights to evaluate.
    fn valid(&self) -> Self {
        let model = self.read(M::clone);
        let model = match self.evaluates {
            true => Ok(model),
            false => self.optimizer().eval_copy(&model),
        };
        let model = model.unwrap_or_else(|error| panic!("{error}"));
        Self { evaluates: true, ..self.around(model.valid()) }
    }

    fn materialize(self) -> Self {
        self.around(self.take().materialize())
    }

    fn visit<V: ModuleVisitor>(&self, visitor: &mut V) {
        self.read(|model| model.visit(visitor));
    }

    fn map<Mapper: ModuleMapper>(self, mapper: &mut Mapper) -> Self {
        self.around(self.take().map(mapper))
    }
}

impl<M: fmt::Display, R> fmt::Display for FusedModel<M, R> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.read(|model| model.fmt(formatter))
    }
}
