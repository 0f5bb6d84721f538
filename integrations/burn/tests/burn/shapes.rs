//! The rules and options that need a parameter's shape.

use burn::optim::{AdafactorConfig, LambConfig, LionConfig, ModuleOptimizer};
use wgpu_optim::{
    Adafactor, Adam, AnyRule, Blocking, Checkpoint, Config, Lamb, Lion, RowwiseAdam, StateFormat,
};
use wgpu_optim_burn::{FusedOptimizer, parameters};

use crate::cloud::{Cloud, LR, Twins};
use crate::{largest_gap, shared, values};

#[test]
fn lion_lamb_and_adafactor_follow_burns() {
    let shared = shared();
    let rules: [(AnyRule, ModuleOptimizer); 3] = [
        (Lion::default().into(), LionConfig::new().init()),
        (Lamb::default().into(), LambConfig::new().init()),
        (Adafactor::default().into(), AdafactorConfig::new().init()),
    ];
    for (rule, mut burn) in rules {
        let [mut theirs, mut ours, start] = [(); 3].map(|()| Cloud::new(&shared.device));
        let mut fused = shared.fused(Config::new(rule), &ours);
        for step in 0..5 {
            let grads = (theirs.grads(step).0, ours.grads(step).0);
            (theirs, ours) = (burn.step(LR, theirs, grads.0), fused.step(LR, ours, grads.1));
        }
        let [moved, apart] =
            [start, theirs].map(|other| largest_gap(&values(&ours), &values(&other)));
        assert!(moved > 5e-3 && apart < 1e-6, "{rule:?}: moved {moved:e}, apart {apart:e}");
    }
}

#[test]
fn rowwise_adam_keeps_one_second_moment_for_each_row() {
    let twins = Twins::new(&shared(), Config::new(RowwiseAdam::default())).steps(0..3);
    let state = twins.optimizer.inner().read_state("colors").block_on().unwrap();
    assert!(state.moments.iter().map(Vec::len).eq([40, 5]));
}

#[test]
fn column_rates_multiply_the_scheduled_rate() {
    let shared = shared();
    let mut twins = Twins::new(&shared, Config::new(Adam::default())).steps(0..1);
    for (step, factors) in [(1, [1.0, 0.1, 0.0]), (2, [0.0, 3.0, 1.0])] {
        twins.optimizer.inner_mut().set_column_lr("means", &factors).unwrap();
        twins.reference.set_column_lr("means", &factors).unwrap();
        twins = twins.steps(step..step + 1);
    }
}

#[test]
fn state_that_was_saved_flat_loads_with_shapes() {
    let shared = shared();
    let (device, queue) = (&shared.gpu.device, &shared.gpu.queue);
    let step = |optimizer: &mut FusedOptimizer<Adam>, cloud: Cloud, step| {
        let grads = cloud.grads(step).0;
        optimizer.step(LR, cloud, grads)
    };
    for format in [StateFormat::F32, StateFormat::Q8] {
        let (cloud, config) =
            (Cloud::new(&shared.device), Config::new(Adam::default()).state(format));
        let shapes = parameters(&cloud);
        let lens = shapes.iter().map(|(name, shape)| (name, shape.elements()));
        let mut flat = config.clone().tensors(lens).build(device, queue).unwrap().into();
        let cloud = step(&mut flat, cloud, 0);
        let bytes = flat.inner().to_bytes().block_on().unwrap();
        let saved = || Checkpoint::from_bytes(bytes.clone()).unwrap();
        let unbroken = values(&step(&mut flat, cloud.clone(), 1));

        // As a loop of one's own resumes, and as `FusedLearner` does.
        let loaded = saved().load(shapes.clone(), device, queue).block_on();
        let restored = saved().restore(config.tensors(shapes), device, queue).block_on();
        for optimizer in [loaded.unwrap(), restored.unwrap()] {
            assert_eq!(optimizer.config().shapes().next().unwrap().1.dims(), [5, 3]);
            assert_eq!(values(&step(&mut optimizer.into(), cloud.clone(), 1)), unbroken);
        }
    }
}
