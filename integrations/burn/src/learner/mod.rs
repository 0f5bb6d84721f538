//! The fused step inside Burn's [`Learner`].

mod model;
mod record;
mod tie;

pub use model::FusedModel;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLrScheduler;
use burn::optim::{ModuleOptimizer, SgdConfig};
use burn::train::{Learner, LearnerModel};
use serde::Serialize;
use wgpu_optim::{Config, Result, Rule, wgpu};

use record::Recorded;

/// Makes a [`Learner`] that takes the fused step, and keeps its state in Burn's checkpoints.
///
/// ```no_run
/// # use burn::train::{LearnerModel, SupervisedTraining};
/// use wgpu_optim::{Adam, Optimizer};
/// use wgpu_optim_burn::{FusedLearner, FusedModel, parameters};
///
/// # fn train<M: LearnerModel>(
/// #     model: M,
/// #     training: SupervisedTraining<FusedModel<M, Adam>>,
/// #     setup: wgpu_optim::Gpu,
/// # ) -> wgpu_optim::Result<M> {
/// let config = Optimizer::builder(Adam::default()).clip_norm(1.0).tensors(parameters(&model));
/// let learner = FusedLearner::new(config, &setup.device, &setup.queue)?.init(model, 1e-3);
/// let model = training.launch(learner).model.into_inner();
/// # Ok(model) }
/// ```
pub struct FusedLearner<R> {
    recorded: Recorded<R>,
    rest: Option<ModuleOptimizer>,
}

impl<R: Rule + Serialize + 'static> FusedLearner<R> {
    /// Builds `config`, which has the model's [`parameters`](crate::parameters), on Burn's own device.
    pub fn new(config: Config<R>, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Self> {
        let optimizer = config.build(device, queue)?.into();
        Ok(Self { recorded: Recorded::new(optimizer), rest: None })
    }

    /// Gives the parameters that the config leaves out to one of Burn's optimizers, such as Muon.
    /// Without this, a gradient for such a parameter is an error.
    #[must_use]
    pub fn with_rest(self, optimizer: ModuleOptimizer) -> Self {
        Self { rest: Some(optimizer), ..self }
    }

    /// Takes the place of [`Learner::new`].
    pub fn init<M: LearnerModel>(
        self,
        model: M,
        scheduler: impl Into<ModuleLrScheduler>,
    ) -> Learner<FusedModel<M, R>> {
        let (recorded, shares) = (Arc::new(self.recorded), self.rest.is_some());
        // A `Learner` needs an optimizer of Burn's. This one never gets a gradient of the model.
        let rest = self.rest.unwrap_or_else(|| SgdConfig::new().init());
        let optimizer = Recorded::attach(&recorded, rest);
        Learner::new(FusedModel::new(model, recorded, shares), optimizer, scheduler)
    }
}

/// A panic under one of our locks leaves nothing half written.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
