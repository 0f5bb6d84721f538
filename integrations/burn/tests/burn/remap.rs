//! A parameter's rows change together with their state.

use burn::module::{Module, Param, ParamId};
use burn::optim::GradientsParams;
use burn::tensor::{Device, Tensor};
use wgpu_optim::{Adafactor, Adam, AnyRule, Config, RowwiseAdam, ScheduleFreeAdam, Sgd};
use wgpu_optim_burn::{FusedOptimizer, Refused};

use crate::cloud::{Cloud, NAMES, Twins, ints};
use crate::mlp::wave;
use crate::{shared, values};

#[test]
fn pruning_cloning_and_resetting_follow_the_reference() {
    let shared = shared();
    let rules: [AnyRule; 4] = [
        Adam::default().into(),
        RowwiseAdam::default().into(),
        Adafactor::default().into(),
        ScheduleFreeAdam::default().into(),
    ];
    for rule in rules {
        let mut twins = Twins::new(&shared, Config::new(rule)).steps(0..2);
        let (snapshot, before) = (twins.cloud.clone(), values(&twins.cloud));
        for (step, sources) in [(2, &[4, 0, 0, -1 - 2, 1, 99, 3][..]), (3, &[6, 3])] {
            let ids = [twins.cloud.means.id, twins.cloud.colors.id, twins.cloud.opacities.id];
            // Burn has not computed these yet.
            let on_device = ints(sources, &shared.device) * 2 / 2;
            let sources: Vec<_> = sources.iter().map(|source| source.cast_unsigned()).collect();
            for (id, name) in ids.into_iter().zip(NAMES) {
                twins.cloud = twins.optimizer.remap(twins.cloud, id, on_device.clone()).unwrap();
                twins.reference.remap(name, &sources).unwrap();
            }
            twins.assert_agree();
            twins = twins.steps(step..step + 1);
            assert_eq!(twins.optimizer.copies().weights, 0);
        }
        assert_eq!((twins.cloud.colors.dims(), values(&snapshot)), ([2, 2, 4], before));
    }
}

#[test]
fn appended_rows_start_fresh_even_after_all_were_pruned() {
    let shared = shared();
    let mut twins = Twins::new(&shared, Config::new(Adam::default())).steps(0..2);
    let id = twins.cloud.means.id;
    for (step, kept) in [(2, 5), (3, 0)] {
        let sources = ints(&Vec::from_iter(0..kept), &shared.device);
        twins.cloud = twins.optimizer.remap(twins.cloud, id, sources).unwrap();
        let rows = wave(7, [2, 3], &shared.device);
        twins.cloud = twins.optimizer.append(twins.cloud, id, rows.clone()).unwrap();

        let mut weights = twins.reference.weights("means").unwrap();
        weights.truncate(3 * kept as usize);
        weights.extend(rows.into_data().iter::<f64>());
        let sources = Vec::from_iter((0..kept as u32).chain([1000; 2]));
        twins.reference.remap("means", &sources).unwrap();
        twins.reference.set_weights("means", &weights).unwrap();
        twins = twins.steps(step..step + 1);
    }
}

#[test]
fn a_tied_weight_stays_tied_and_a_frozen_clone_is_refused() {
    let shared = shared();
    let table = Param::from_tensor(Tensor::<2>::from_floats([[1.0], [2.0]], &shared.device));
    let (id, sources) = (table.id, || ints(&[1, 1, 0], &shared.device));
    let tied = vec![table.clone(), table.clone()];
    let mut optimizer = shared.fused(Config::new(Sgd::default()), &tied);

    let frozen = vec![table.clone(), table.set_require_grad(false)];
    let refused = optimizer.remap(frozen, id, sources()).unwrap_err();
    assert!(refused.error.to_string().contains("frozen clone"));

    let tied = optimizer.remap(tied, id, sources()).unwrap();
    let loss = (tied[0].val() + tied[1].val() * 2.0).sum();
    let grads = GradientsParams::from_grads(loss.backward(), &tied);
    assert_eq!(values(&optimizer.step(1.0, tied, grads)), [-1.0, -1.0, -2.0].repeat(2));
}

#[test]
fn a_change_that_does_not_fit_is_refused_and_loses_nothing() {
    let shared = shared();
    let (gpu, device) = (&shared.gpu, &shared.device);
    let Twins { cloud, mut optimizer, reference } =
        Twins::new(&shared, Config::new(Adam::default())).steps(0..1);
    let built =
        |config: Config<Adam>| FusedOptimizer::from(config.build(&gpu.device, &gpu.queue).unwrap());
    let mut flat = built(Config::new(Adam::default()).tensor("means", 15));
    let (id, sources) = (cloud.means.id, || ints(&[0], device));
    let refuse = |outcome: Result<Cloud, Box<Refused<Cloud>>>, words: &str| {
        let refused = outcome.unwrap_err();
        assert!(refused.error.to_string().contains(words), "{}", refused.error);
        refused.module
    };
    let host = Device::flex();
    let cloud = refuse(optimizer.remap(cloud, ParamId::new(), sources()), "no float parameter");
    let cloud = refuse(optimizer.remap(cloud, id, ints(&[0], &host)), "one wgpu device");
    let cloud = refuse(optimizer.append(cloud, id, wave(0, [1, 3], &host)), "one wgpu device");
    let cloud = refuse(optimizer.append(cloud, id, wave(0, [3, 2], device)), "shape [3, 2]");
    let cloud = refuse(optimizer.append(cloud, id, wave(0, [3], device)), "shape [3]");
    let cloud = refuse(flat.remap(cloud, id, sources()), "[15] in the optimizer");
    let other = cloud.colors.id;
    let cloud = refuse(flat.remap(cloud, other, sources()), "not registered");
    assert_eq!(cloud.num_params(), 60);
    Twins { cloud, optimizer, reference }.steps(1..2);
}
