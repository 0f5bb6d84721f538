//! Checkpoints of every released format version.

use std::path::Path;

use wgpu_optim::*;

use crate::checkpoints::{load, restore};
use crate::harness::*;

/// These files stand for users' data: they must load in every later release.
#[test]
fn checkpoints_of_format_1_load() {
    for (file, tolerance) in
        [("checkpoint-1-f32.safetensors", 1e-6), ("checkpoint-1-q8.safetensors", 0.05)]
    {
        let optimizer =
            load(&Path::new("tests/fixtures").join(file), &[("weight", 20), ("bias", 3)]).unwrap();
        let groups = optimizer.config().groups();
        assert_eq!(groups[0].rule, Adam { beta1: 0.5, beta2: 0.75, ..Adam::default() }.into());
        assert_eq!(
            (groups[0].weight_decay, groups[1].lr, groups[1].frozen),
            (WeightDecay::Decoupled(0.01), 0.25, true)
        );
        let report = optimizer.report().block_on().unwrap();
        assert_eq!((report.loss_scale, report.skips), (2.0, 1));
        // One step with the gradients 1 to 20.
        let TensorState { step, moments } = optimizer.read_state("weight").block_on().unwrap();
        assert_eq!(step, 1);
        for (g, (m, v)) in (1..=20).map(|g| g as f32).zip(moments[0].iter().zip(&moments[1])) {
            approx::assert_relative_eq!(*m, 0.5 * g, max_relative = tolerance);
            approx::assert_relative_eq!(*v, 0.25 * g * g, max_relative = tolerance);
        }
    }
}

/// Version 1 padded the scales of a single moment.
#[test]
fn a_checkpoint_of_format_1_with_one_q8_moment_loads() {
    let path = Path::new("tests/fixtures/checkpoint-1-q8-momentum.safetensors");
    let optimizer = load(path, &[("weight", 40), ("bias", 3)]).unwrap();
    for (name, len) in [("weight", 40), ("bias", 3)] {
        // One step with the gradients −1, −2 and so on.
        let TensorState { step, moments } = optimizer.read_state(name).block_on().unwrap();
        assert_eq!((step, moments[0].len()), (1, len));
        for (g, momentum) in (1..).zip(&moments[0]) {
            approx::assert_relative_eq!(*momentum, -g as f32, max_relative = 0.05);
        }
    }
}

/// A run that fills every part of a version 2 file.
fn run_with_everything() -> Run<AnyRule> {
    let scale = LossScale::Dynamic(DynamicScale { initial: 4.0, ..Default::default() });
    let config = Config::new(AnyRule::from(NAdam::default()))
        .state(StateFormat::Q8)
        .loss_scale(scale)
        .average_decay(0.5)
        .lr_factor(0.5)
        .tensor("weight", [5, 4])
        .column_lr("weight", [1.0, 0.5, 0.25, 0.0])
        .group(Adafactor::default().into())
        .tensor("factored", [2, 3])
        .group(RowwiseAdam::default().into())
        .tensor("rows", [3, 2])
        .group(ScheduleFreeAdam::default().into())
        .tensor("bias", 3);
    let mut run = Run::new(config);
    run.add_average("weight");
    run
}

fn step_all(run: &mut Run<AnyRule>, size: f32) -> Report {
    let grads: Vec<_> = (1..=20).map(|g| size * g as f32).collect();
    run.step(&[
        ("weight", &grads),
        ("factored", &grads[..6]),
        ("rows", &grads[..6]),
        ("bias", &grads[..3]),
    ])
}

#[test]
fn a_checkpoint_of_format_2_loads() {
    const PATH: &str = "tests/fixtures/checkpoint-2.safetensors";
    let mut expected = run_with_everything();
    for size in [4.0, f32::INFINITY] {
        step_all(&mut expected, size);
    }

    let (mut checkpoint, mut loaded) = (Checkpoint::open(PATH).unwrap(), run_with_everything());
    assert_eq!((checkpoint.steps(), checkpoint.metadata()["epoch"].as_str()), (2, "7"));
    let bare = Run::new(expected.optimizer.config().clone()).params;
    assert_refused(checkpoint.restore_weights(gpu(), &bare).block_on(), &["`weight`", "average"]);
    checkpoint.restore_weights(gpu(), &loaded.params).block_on().unwrap();
    loaded.optimizer = restore(checkpoint, |config| config);
    let averages = [&mut expected, &mut loaded].map(|run| {
        let report = step_all(run, -2.0);
        assert_eq!((report.steps, report.skips, report.loss_scale), (3, 1, 2.0));
        let file = run.optimizer.snapshot().weights(&run.params).to_bytes().block_on().unwrap();
        let file = safetensors::SafeTensors::deserialize(&file).unwrap();
        bytemuck::pod_collect_to_vec::<_, f32>(file.tensor("weight.ema-weights").unwrap().data())
    });
    let near = |a: &[f32], b: &[f32]| a.iter().zip(b).all(|(a, b)| (a - b).abs() < 2e-5);
    assert!(near(&averages[0], &averages[1]), "{averages:?}");
    for name in ["weight", "factored", "rows", "bias"] {
        assert!(near(&loaded.weights(name), &expected.weights(name)), "{name}");
        assert_eq!(loaded.state(name).step, 2);
    }
}

#[test]
fn a_version_1_file_with_an_impossible_value_is_refused() {
    let good = std::fs::read("tests/fixtures/checkpoint-1-f32.safetensors").unwrap();
    for bad in [-1.0, f32::NAN] {
        let mut bytes = good.clone();
        let at = crate::damage::offset_of(&good, "weight.exp_avg_sq");
        bytes[at..at + 4].copy_from_slice(&bad.to_le_bytes());
        assert_refused(crate::damage::load_bytes(bytes), &["`weight`", "exp_avg_sq"]);
    }
}
