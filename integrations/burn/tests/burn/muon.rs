//! Burn's Muon takes the matrices, and our Adam the rest.

use burn::module::ParamGroup;
use burn::optim::{AdamConfig, ModuleOptimizer, MuonConfig};
use burn::train::{Learner, TrainStep};
use tempfile::tempdir;
use wgpu_optim::{Adam, Config};
use wgpu_optim_burn::{FusedLearner, FusedOptimizer, parameters};

use crate::mlp::{Mlp, batch, scheduler, training};
use crate::{largest_gap, shared, values};

/// The same division, with Burn's Adam.
fn burns_own() -> ModuleOptimizer {
    let matrices = ParamGroup::from_predicate("weight");
    AdamConfig::new().init().with_group(matrices, MuonConfig::new().build(), None)
}

fn adam_for_biases(model: &Mlp) -> Config<Adam> {
    let biases = parameters(model).into_iter().filter(|(name, _)| !name.ends_with(".weight"));
    Config::new(Adam { eps: 1e-5, ..Adam::default() }).tensors(biases)
}

fn assert_follows(ours: &Mlp, theirs: &Mlp, start: &Mlp) {
    let moved = [
        largest_gap(&values(&ours.head.weight), &values(&start.head.weight)),
        largest_gap(&values(&ours.head.bias), &values(&start.head.bias)),
    ];
    let apart = largest_gap(&values(ours), &values(theirs));
    println!("moved {moved:?}, apart {apart:e}");
    assert!(moved.iter().all(|&moved| moved > 0.02) && apart < 2e-5);
}

#[test]
fn in_a_loop_of_ones_own() {
    let shared = shared();
    let [mut theirs, mut ours, start] = [(); 3].map(|()| Mlp::new(&shared.device));
    let (mut burn, mut muon) = (burns_own(), MuonConfig::new().init());
    let fused = adam_for_biases(&ours).build(&shared.gpu.device, &shared.gpu.queue).unwrap();
    let mut fused = FusedOptimizer::from(fused);
    for step in 0..4 {
        let grads = theirs.step(batch(step, &shared.device)).grads;
        theirs = burn.step(0.02, theirs, grads);

        let mut grads = ours.step(batch(step, &shared.device)).grads;
        let matrices = fused.split_off(&ours, &mut grads);
        assert_eq!((matrices.len(), grads.len()), (2, 2));
        ours = fused.step(0.02, ours, grads);
        ours = muon.step(0.02, ours, matrices);
    }
    assert_follows(&ours, &theirs, &start);
}

#[test]
fn in_a_learner_that_is_stopped_and_resumed() {
    let shared = shared();
    let (model, folders) = (|| Mlp::new(&shared.device), [(); 2].map(|()| tempdir().unwrap()));
    let theirs = Learner::new(model(), burns_own(), scheduler());
    let theirs = training(&folders[0], 2).launch(theirs).model;
    let learner = || {
        FusedLearner::new(adam_for_biases(&model()), &shared.gpu.device, &shared.gpu.queue)
            .unwrap()
            .with_rest(MuonConfig::new().init())
            .init(model(), scheduler())
    };
    training(&folders[1], 1).launch(learner());
    let ours = training(&folders[1], 2).checkpoint(1).launch(learner()).model;
    assert_follows(&ours.into_inner(), &theirs, &model());
}
