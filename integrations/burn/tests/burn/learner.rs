//! The fused step inside Burn's `Learner`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::module::Module;
use burn::optim::AdamConfig;
use burn::tensor::Device;
use burn::train::{Learner, LearnerSummary, TrainStep};
use tempfile::tempdir;
use wgpu_optim::{Adam, Blocking, Config, StateFormat};
use wgpu_optim_burn::{FusedLearner, FusedModel, parameters};

use crate::mlp::{Mlp, STEPS_AN_EPOCH, batch, scheduler, training};
use crate::{Shared, largest_gap, shared, values};

type Fused = Learner<FusedModel<Mlp, Adam>>;

/// With Burn's ε.
fn adam() -> Config<Adam> {
    Config::new(Adam { eps: 1e-5, ..Adam::default() })
}

impl Shared {
    fn learner(&self, config: Config<Adam>, model: Mlp) -> Fused {
        let config = config.tensors(parameters(&model));
        FusedLearner::new(config, &self.gpu.device, &self.gpu.queue)
            .unwrap()
            .init(model, scheduler())
    }
}

/// What `Learner`'s loop does with a batch.
fn step(learner: &mut Fused, index: usize, device: &Device) {
    let grads = learner.train_step(batch(index, device)).grads;
    learner.lr_step();
    learner.optimizer_step(grads);
}

fn panic_message<T>(work: impl FnOnce() -> T) -> String {
    *catch_unwind(AssertUnwindSafe(work)).err().expect("a panic").downcast().unwrap()
}

#[test]
fn a_run_follows_one_with_burns_adam() {
    let shared = shared();
    let (model, folders) = (|| Mlp::new(&shared.device), [(); 2].map(|()| tempdir().unwrap()));
    let theirs = Learner::new(model(), AdamConfig::new().init(), scheduler());
    let theirs = training(&folders[0], 3).launch(theirs).model;
    let ours = training(&folders[1], 3).launch(shared.learner(adam(), model())).model;
    assert_eq!(ours.optimizer().copies().weights, 0);

    let got = values(&ours.into_inner());
    let (moved, apart) =
        (largest_gap(&got, &values(&model())), largest_gap(&got, &values(&theirs)));
    println!("moved {moved:e}, apart {apart:e}");
    assert!(moved > 0.1 && apart < 5e-6);

    let [theirs, ours] = folders.each_ref().map(|folder| {
        let summary = LearnerSummary::new(folder, &["Loss"]).unwrap();
        Vec::from_iter(summary.metrics.valid[0].entries.iter().map(|entry| entry.value as f32))
    });
    assert!(ours.len() == 3 && ours[2] < ours[0] && largest_gap(&ours, &theirs) < 5e-6);
}

#[test]
fn a_stopped_run_resumes_to_the_same_bits() {
    let shared = shared();
    let (whole, stopped) = (tempdir().unwrap(), tempdir().unwrap());
    let config = adam().clip_norm(0.1).state(StateFormat::Q8);
    let learner = || shared.learner(config.clone(), Mlp::tied(&shared.device));
    let unbroken = training(&whole, 2).launch(learner()).model;
    let halfway = training(&stopped, 1).launch(learner()).model;
    let resumed = training(&stopped, 2).checkpoint(1).launch(learner()).model;

    assert_eq!(values(&resumed), values(&unbroken));
    let state = resumed.optimizer().inner().read_state("head.bias").block_on().unwrap();
    assert_eq!(state.step, 2 * STEPS_AN_EPOCH);
    // The model's file needs nothing of ours to be read.
    let plain = Mlp::tied(&shared.device).load_file(stopped.path().join("checkpoint/model-1.bpk"));
    assert_eq!(values(&plain), values(&halfway));
}

#[test]
fn a_steady_step_copies_no_weight_and_a_snapshot_keeps_its_values() {
    let shared = shared();
    let mut learner = shared.learner(adam(), Mlp::tied(&shared.device));
    let copied_by_a_step = |learner: &mut Fused| {
        step(learner, 0, &shared.device);
        learner.model().optimizer().copies().weights
    };
    assert_eq!([(); 3].map(|()| copied_by_a_step(&mut learner)), [0; 3]);
    let snapshot = learner.model();
    let before = values(&snapshot);
    assert_eq!([(); 2].map(|()| copied_by_a_step(&mut learner)), [3, 0]);
    assert!(values(&snapshot) == before && values(&learner.model()) != before);
}

#[test]
fn the_norm_and_the_skip_span_the_model() {
    let shared = shared();
    let model = Mlp::new(&shared.device);
    let (before, poisoned) = (values(&model), model.head.bias.as_ref().unwrap().id);
    let mut grads = TrainStep::step(&model, batch(0, &shared.device)).grads;
    let mut squares = 0.0;
    for layer in [&model.hidden, &model.head] {
        let weight = grads.remove::<2>(layer.weight.id).unwrap().into_data();
        let bias = grads.remove::<1>(layer.bias.as_ref().unwrap().id).unwrap().into_data();
        squares += weight.iter::<f64>().chain(bias.iter()).map(|x| x * x).sum::<f64>();
    }

    let mut learner = shared.learner(adam().clip_norm(0.1), model);
    let mut grads = learner.train_step(batch(0, &shared.device)).grads;
    let grad = grads.remove::<1>(poisoned).unwrap();
    grads.register(poisoned, grad + f32::INFINITY);
    learner.lr_step();
    learner.optimizer_step(grads);
    assert_eq!(values(&learner.model()), before);

    step(&mut learner, 0, &shared.device);
    let report = learner.model().optimizer().inner().report().block_on().unwrap();
    assert_eq!((report.skips, report.skipped), (1, false));
    assert!((report.norm.unwrap() / squares.sqrt() - 1.0).abs() < 1e-6);
}

#[test]
fn a_checkpoint_without_our_state_or_of_other_tensors_is_refused() {
    let shared = shared();
    let (model, folder) = (|| Mlp::new(&shared.device), tempdir().unwrap());
    let resume = |model| {
        panic_message(|| training(&folder, 2).checkpoint(1).launch(shared.learner(adam(), model)))
    };
    training(&folder, 1).launch(Learner::new(model(), AdamConfig::new().init(), scheduler()));
    assert!(resume(model()).contains("not written with `FusedLearner`"));

    training(&folder, 1).launch(shared.learner(adam(), model()));
    assert!(resume(Mlp::tied(&shared.device)).contains("`head.weight`"));
    // Burn has queued uploads that read from the folder.
    shared.device.sync().unwrap();
}

#[test]
fn two_clones_of_a_learner_cannot_both_train() {
    let shared = shared();
    let mut first = shared.learner(adam(), Mlp::new(&shared.device));
    let (mut second, before) = (first.clone(), values(&first.model()));
    step(&mut second, 0, &shared.device);
    assert!(panic_message(|| step(&mut first, 0, &shared.device)).contains("a clone of it"));
    assert_eq!(values(&first.model()), before);
    step(&mut second, 1, &shared.device);
}

#[test]
fn a_parameter_that_no_optimizer_has_is_refused_and_the_model_is_kept() {
    let shared = shared();
    let model = Mlp::new(&shared.device);
    let (before, config) = (values(&model), adam().tensors(parameters(&model).split_off(1)));
    let fused = FusedLearner::new(config, &shared.gpu.device, &shared.gpu.queue).unwrap();
    let mut learner = fused.init(model, 0.1);
    assert!(panic_message(|| step(&mut learner, 0, &shared.device)).contains("`hidden.weight`"));
    assert_eq!(values(&learner.model()), before);
}
