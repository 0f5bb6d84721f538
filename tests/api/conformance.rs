//! The suite of `wgpu-optim verify`, the recorded traces, and random cases.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use wgpu_optim::trace::Trace;
use wgpu_optim::verify::{Case, Layout};
use wgpu_optim::*;

use crate::harness::*;

#[test]
fn the_suite_passes() {
    for case in verify::built_in_cases() {
        assert_eq!(case.run(gpu()).block_on().unwrap().fault(), None, "{}", case.name);
    }
}

#[test]
fn traces_from_pytorch_and_optax_pass_with_no_drift() {
    let paths: Vec<_> =
        std::fs::read_dir("tests/traces").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), 28);
    for path in paths {
        let replay = Trace::open(&path).unwrap().replay(gpu(), |_| ()).block_on().unwrap();
        assert!(replay.passed && replay.stepwise.is_none(), "{path:?}: {replay:?}");
    }
}

#[test]
fn bf16_weights_that_cancel_to_near_zero_raise_no_false_alarm() {
    // Adam's first step is the rate, to within the rounding of f32.
    let mut run = Run::typed(adam().lr(1.0).tensor("w", 4096), Dtype::Bf16, Dtype::F32);
    write(run.param("w").grad(), &(1..=4096).map(|g| g as f32 / 64.0).collect::<Vec<_>>());
    let findings = verify::audit_step(&mut run.optimizer, &run.params).block_on().unwrap();
    assert!(run.weights("w").iter().all(|p| p.abs() < 1e-5));
    assert_eq!(findings.fault(), None);
}

type Amend<'a> = &'a dyn Fn(Config<AnyRule>) -> Config<AnyRule>;

fn shapes() -> impl Strategy<Value = Vec<u64>> {
    let flat = prop_oneof![0u64..40, 0u64..3000, 16_380u64..16_420].prop_map(|len| vec![len]);
    prop_oneof![flat, (0u64..200, 1u64..70).prop_map(|(rows, columns)| vec![rows, columns])]
}

prop_compose! {
    fn configs()(
        rule in select(every_rule()),
        decay in select(vec![WeightDecay::L2(0.0), WeightDecay::L2(0.3), WeightDecay::Decoupled(0.3)]),
        clip in select(vec![None, Some(Clip::Norm(0.1)), Some(Clip::TensorNorm(0.1)), Some(Clip::Value(0.01))]),
        [maximize, zero, average, q8, scaled] in any::<[bool; 5]>(),
        shapes in prop::collection::vec(shapes(), 1..5),
        tuning in select(vec![Tuning::HARDWARE, Tuning::SOFTWARE, Tuning { threads: 1, block: 8, measure_rounds: 3, ..Tuning::HARDWARE }]),
        max_storage_buffer_binding_size in select(vec![5000, 70_000, 128 << 20]),
        max_compute_workgroups_per_dimension in select(vec![3, 65_535]),
        max_binding_array_elements_per_shader_stage in select(vec![0, 5, 1000]),
    ) -> Config<AnyRule> {
        let limits = wgpu::Limits {
            max_storage_buffer_binding_size,
            max_compute_workgroups_per_dimension,
            max_binding_array_elements_per_shader_stage,
            ..Default::default()
        };
        let tensors = shapes.into_iter().enumerate().map(|(index, dims)| (index.to_string(), dims));
        let config = Config::new(rule).weight_decay(decay).tuning(tuning).limits(limits).tensors(tensors);
        let options: [(bool, Amend); 6] = [
            (clip.is_some(), &|config| config.clip(clip.unwrap())),
            (maximize, &Config::maximize),
            (zero, &Config::zero_grads),
            (average, &|config| config.average_decay(0.9)),
            (q8, &|config| config.state(StateFormat::Q8)),
            (scaled, &|config| config.loss_scale(LossScale::Fixed(3.0))),
        ];
        options.iter().filter(|(on, _)| *on).fold(config, |config, (_, option)| option(config))
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 0,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn random_rules_options_layouts_and_limits_agree_with_the_reference(
        config in configs(),
        layout in select(vec![Layout::Packed, Layout::Unaligned, Layout::Pool, Layout::Separate]),
        (weights, copy) in select(vec![(Dtype::F32, None), (Dtype::Bf16, None), (Dtype::F32, Some(Dtype::F16)), (Dtype::F32, Some(Dtype::Bf16))]),
        grads in select(vec![Dtype::F32, Dtype::F16, Dtype::Bf16]),
    ) {
        let case = Case { layout, weights, grads, copy, ..Case::new("random", config) };
        prop_assert_eq!(case.run(best_gpu()).block_on().unwrap().fault(), None);
    }
}
