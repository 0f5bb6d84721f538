//! Models of which only a part is trained.

use burn::module::{Lora, Module};
use burn::nn::BatchNormConfig;
use burn::optim::AdamConfig;
use burn::train::Learner;
use tempfile::tempdir;
use wgpu_optim::{Adam, Config, Shape};
use wgpu_optim_burn::{FusedLearner, parameters, trainable_parameters};

use crate::mlp::{Mlp, scheduler, training};
use crate::{largest_gap, shared, values};

fn names(parameters: Vec<(String, Shape)>) -> Vec<String> {
    parameters.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn running_statistics_are_not_trainable_in_either_mode() {
    let norm = BatchNormConfig::new(3).init(&shared().device);
    assert_eq!(parameters(&norm).len(), 4);
    for norm in [norm.valid(), norm] {
        assert_eq!(names(trainable_parameters(&norm)), ["gamma", "beta"]);
    }
}

#[test]
fn lora_follows_burns_adam_with_no_state_for_its_base() {
    let shared = shared();
    shared.device.seed(1);
    let start = Mlp::new(&shared.device).apply_lora(Lora::new(2, 4.0));
    let folders = [(); 2].map(|()| tempdir().unwrap());
    let theirs = Learner::new(start.clone(), AdamConfig::new().init(), scheduler());
    let theirs = training(&folders[0], 1).launch(theirs).model;

    let adapters = trainable_parameters(&start);
    assert_eq!(adapters.iter().map(|(_, shape)| shape.elements()).collect::<Vec<_>>(), [8; 4]);
    let config = Config::new(Adam { eps: 1e-5, ..Adam::default() }).tensors(adapters);
    let fused = FusedLearner::new(config, &shared.gpu.device, &shared.gpu.queue).unwrap();
    let ours = training(&folders[1], 1).launch(fused.init(start.clone(), scheduler())).model;
    assert_eq!(ours.optimizer().copies().weights, 0);

    let [moved, apart] = [start, theirs].map(|other| largest_gap(&values(&ours), &values(&other)));
    assert!(moved > 0.02 && apart < 5e-6, "moved {moved:e}, apart {apart:e}");
}
