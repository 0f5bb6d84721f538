//! Schedule-free Adam's weights to evaluate.

use burn::module::Module;
use burn::optim::GradientsParams;
use burn::train::{InferenceStep, LearnerSummary};
use tempfile::tempdir;
use wgpu_optim::{Adam, Config, ScheduleFreeAdam};
use wgpu_optim_burn::{FusedLearner, parameters};

use crate::cloud::{LR, NAMES, Twins, assert_near};
use crate::mlp::{Mlp, batch, scheduler, training};
use crate::{largest_gap, shared, values};

#[test]
fn the_weights_switch_to_the_references_and_back() {
    let shared = shared();
    let mut twins = Twins::new(&shared, Config::new(ScheduleFreeAdam::default())).steps(0..4);
    let trained = values(&twins.cloud);
    // Nothing reads this before the switch.
    let pending = twins.cloud.means.val().inner() * 1.0;

    let layer = twins.optimizer.eval_mode(twins.cloud.colors.clone()).unwrap_err();
    assert!(layer.error.to_string().contains("whole model"));

    let cloud = twins.optimizer.eval_mode(twins.cloud).unwrap();
    assert_near(&cloud, NAMES.map(|name| twins.reference.eval_weights(name).unwrap()));
    assert!(largest_gap(&values(&cloud), &trained) > 1e-4);
    assert!(pending.into_data().iter::<f32>().eq(trained[..15].iter().copied()));

    let grads = cloud.grads(4).0;
    let refused = twins.optimizer.try_step(LR, cloud, grads).unwrap_err();
    assert!(refused.error.to_string().contains("train_mode"));
    twins.cloud = twins.optimizer.train_mode(refused.module).unwrap();
    twins.steps(4..6);
}

#[test]
fn another_rules_weights_are_left_alone() {
    let shared = shared();
    let mut twins = Twins::new(&shared, Config::new(Adam::default())).steps(0..1);
    twins.cloud = twins.optimizer.eval_mode(twins.cloud).unwrap();
    twins.steps(1..2);
}

#[test]
fn a_learner_validates_and_returns_the_weights_to_evaluate() {
    let shared = shared();
    let (gpu, device) = (&shared.gpu, &shared.device);
    let config = Config::new(ScheduleFreeAdam::default());
    let learner = |model: Mlp| {
        let config = config.clone().tensors(parameters(&model));
        FusedLearner::new(config, &gpu.device, &gpu.queue).unwrap().init(model, scheduler())
    };
    let folder = tempdir().unwrap();
    training(&folder, 1).launch(learner(Mlp::tied(device)));
    let result = training(&folder, 2).checkpoint(1).launch(learner(Mlp::tied(device))).model;
    assert_eq!(values(&result.valid()), values(&result));
    // A run that has no epoch left turns a checkpoint into the weights to deploy.
    let deployed = training(&folder, 2).checkpoint(2).launch(learner(Mlp::tied(device))).model;
    assert_eq!(values(&deployed), values(&result));

    // The same steps in a loop that never validates.
    let (mut model, mut rates) = (Mlp::tied(device), scheduler());
    let mut optimizer = shared.fused(config.clone(), &model);
    for batches in [0..2, 2..4, 4..5].iter().cycle().take(6) {
        let loss = |index| model.step(batch(index, device)).loss;
        let loss = batches.clone().map(loss).reduce(|sum, loss| sum + loss).unwrap();
        let grads = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(rates.step(), model, grads);
    }
    let trained = values(&model);
    let model = optimizer.eval_mode(model).unwrap();
    let [apart, from_trained] =
        [values(&model), trained].map(|other| largest_gap(&values(&result), &other));
    assert!(apart < 1e-6 && from_trained > 1e-3, "{apart:e}, {from_trained:e}");

    let summary = LearnerSummary::new(&folder, &["Loss"]).unwrap();
    let validated = summary.metrics.valid[0].entries.last().unwrap().value;
    assert!((validated - model.step(batch(0, device)).loss.into_scalar::<f64>()).abs() < 1e-6);
}
