//! Each rule gives the values that its formula does.

use wgpu_optim::*;

use crate::damage::load_bytes;
use crate::harness::*;

fn with_state<R: Rule>(config: Config<R>, step: u32, moments: &[&[f32]]) -> Run<R> {
    let mut run = Run::new(config.tensor("w", moments[0].len() as u64));
    let state =
        TensorState { step, moments: moments.iter().map(|values| values.to_vec()).collect() };
    run.optimizer.write_state("w", &state).block_on().unwrap();
    run
}

#[test]
fn yogi_takes_the_sign_of_zero_as_zero() {
    let yogi = Yogi { beta2: 0.9, ..Yogi::default() };
    let mut run = with_state(Config::new(yogi), 0, &[&[0.0; 4], &[0.0, 1.0, 4.0, 9.0]]);
    run.step(&[("w", &[2.0; 4])]);
    assert_close(&run.state("w").moments[1], &[0.4, 1.4, 4.0, 8.6]);

    let tied = Config::new(Yogi { initial_accumulator: 4.0, ..yogi }).tensor("w", 1);
    let mut reference = Reference::new(tied).unwrap();
    reference.step([("w", &[2.0][..])]).unwrap();
    assert_eq!(reference.moments("w").unwrap()[1], [4.0]);
}

#[test]
fn a_zero_gradient_keeps_the_bits_of_any_weight() {
    let weights = [1.0, -0.0, 0.0, 1e-40, -3e38, f32::NEG_INFINITY];
    for rule in every_rule() {
        for dtype in [Dtype::F32, Dtype::Bf16] {
            let mut run =
                Run::typed(Config::new(rule).maximize().tensor("w", 6), dtype, Dtype::F32);
            write(run.param("w").weights(), &weights);
            run.repeat(2, &[("w", &[0.0; 6])]);
            assert_eq!(bits(&run.weights("w")), bits(&weights.map(|p| dtype.round(p))), "{rule:?}");
        }
    }
}

#[test]
fn epsilon_is_added_after_the_bias_correction() {
    assert_steps(adam(), &[&[1e-8]], &[0.95]);
}

#[test]
fn amsgrad_keeps_the_maximum_of_the_raw_moment() {
    let rule = Adam { beta2: 0.5, amsgrad: true, ..Adam::default() };
    assert_steps(Config::new(rule).lr(0.1), &[&[1.0], &[0.0]], &[0.841986]);
}

#[test]
fn decoupled_decay_uses_the_old_weight() {
    assert_steps(adam().weight_decay(WeightDecay::Decoupled(0.5)), &[&[1.0]], &[0.85]);
}

#[test]
fn maximize_negates_the_gradient_but_not_the_decay() {
    assert_steps(adam().maximize(), &[&[0.25]], &[1.1]);
    let run =
        assert_steps(adam().maximize().weight_decay(WeightDecay::L2(0.5)), &[&[0.25]], &[0.9]);
    assert_eq!(read(run.param("w").grad()), [0.25]);
}

#[test]
fn adadelta_keeps_its_learning_rate_out_of_its_state() {
    assert_steps(Config::new(AdaDelta::default()).lr(0.5), &[&[1.0], &[1.0]], &[0.996797]);
}

#[test]
fn a_learning_rate_of_zero_still_advances_the_state() {
    let run = assert_steps(adam().lr(0.0), &[&[0.0, 1.0]], &[1.0, 1.0]);
    assert_close(&run.state("w").moments[0], &[0.0, 0.1]);
}

#[test]
fn one_minus_beta_is_not_formed_in_f32() {
    let run = assert_steps(adam(), &[&[1.0]], &[0.9]);
    assert_close(&run.state("w").moments[1], &[0.001]);
}

#[test]
fn the_bias_correction_holds_from_beta_zero_to_nearly_one() {
    for beta in [0.0, 0.3, 0.5, 0.99999, 1.0 - 1e-12] {
        let rule = Adam { beta1: beta, beta2: beta, ..Adam::default() };
        assert_steps(Config::new(rule).lr(0.1), &[&[1.0], &[1.0], &[1.0]], &[0.7]);
    }
}

#[test]
fn huge_step_counts_work_and_never_wrap() {
    for step in [1 << 24, i32::MAX as u32, u32::MAX] {
        let mut run = with_state(adam(), step, &[&[0.0], &[0.0]]);
        run.step(&[("w", &[1.0])]);
        assert_close(&run.weights("w"), &[0.683772]);
        assert_eq!(run.state("w").step, step.saturating_add(1));
    }
}

#[test]
fn sgd_has_momentum_and_looks_ahead() {
    let sgd = |momentum, nesterov| Config::new(Sgd { momentum, nesterov, dampening: 0.0 }).lr(0.1);
    let plain = assert_steps(sgd(0.0, false), &[&[1.0], &[1.0]], &[0.8]);
    assert_eq!(plain.optimizer.state_bytes(), 0);
    assert_steps(sgd(0.5, false), &[&[1.0], &[1.0]], &[0.75]);
    assert_steps(sgd(0.5, true), &[&[1.0], &[1.0]], &[0.675]);
}

#[test]
fn adagrads_sum_saturates() {
    for state in [StateFormat::F32, StateFormat::Q8] {
        let mut run = Run::new(Config::new(AdaGrad::default()).state(state).tensor("w", 1));
        assert_eq!(run.repeat(600, &[("w", &[9e17])]).skips, 0);
        let (sum, p) = (run.state("w").moments[0][0], run.weights("w")[0]);
        assert!(sum.is_finite() && sum > 2.9e38 && p < 0.6 && p > 0.4, "{sum} {p}");
    }
}

#[test]
fn each_group_starts_from_its_own_accumulator() {
    let yogi = |initial_accumulator| Yogi { initial_accumulator, ..Yogi::default() };
    let limits = wgpu::Limits { max_storage_buffer_binding_size: 4096, ..Default::default() };
    for state in [StateFormat::F32, StateFormat::Q8] {
        let config = Config::new(yogi(0.5))
            .state(state)
            .limits(limits.clone())
            .tensor("a", 3001)
            .tensor("b", 5);
        let run =
            Run::new(config.group(yogi(0.0)).tensor("c", 7).group(yogi(2.0)).tensor("d", 5000));
        for (name, len, start) in [("a", 3001, 0.5), ("b", 5, 0.5), ("c", 7, 0.0), ("d", 5000, 2.0)]
        {
            assert_eq!(run.state(name).moments, [vec![0.0; len], vec![start; len]]);
        }
    }
}

#[test]
fn every_rule_is_right_at_late_steps() {
    for (name, rule) in AnyRule::variants() {
        let mut run = Run::new(Config::new(rule).tensor("w", [4, 8]));
        run.step(&[("w", &verify::random_gradient(32, 1))]);
        for step in [20_000, 1_000_000] {
            let state = TensorState { step, ..run.state("w") };
            run.optimizer.write_state("w", &state).block_on().unwrap();
            write(run.param("w").grad(), &verify::random_gradient(32, step.into()));
            let before = run.weights("w");
            let findings = verify::audit_step(&mut run.optimizer, &run.params).block_on().unwrap();
            assert_eq!(findings.fault(), None, "{name} after {step}");
            assert!(run.weights("w") != before && run.state("w").step == step + 1, "{name}");
        }
    }
}

#[test]
fn a_skipped_first_step_leaves_no_trace_in_any_rule() {
    let grad = verify::random_gradient(32, 1);
    for (name, rule) in AnyRule::variants() {
        let [mut plain, mut skipped] =
            [(); 2].map(|()| Run::new(Config::new(rule).tensor("w", [4, 8])));
        assert!(skipped.step(&[("w", &[f32::INFINITY; 32])]).skipped);
        for run in [&mut plain, &mut skipped] {
            run.repeat(2, &[("w", &grad)]);
        }
        assert!(plain.weights("w") != [1.0; 32], "{name}");
        assert_eq!(plain.weights("w"), skipped.weights("w"), "{name}");
        assert_eq!(plain.state("w"), skipped.state("w"), "{name}");
    }
}

#[test]
fn an_infinite_weight_stays_under_either_decay_and_spoils_nothing() {
    for (name, rule) in AnyRule::variants() {
        for decay in [WeightDecay::Decoupled(0.01), WeightDecay::L2(0.01)] {
            let mut run = Run::new(Config::new(rule).weight_decay(decay).tensor("w", [2, 2]));
            write(run.param("w").weights(), &[f32::NEG_INFINITY, 1.0, 1.0, 1.0]);
            run.repeat(3, &[("w", &[1.0; 4])]);
            let weights = run.weights("w");
            assert_eq!(weights[0], f32::NEG_INFINITY, "{name}");
            assert!(weights[1..].iter().all(|&p| p < 1.0 && p.is_finite()), "{name}: {weights:?}");
            assert!(run.state("w").moments.concat().iter().all(|m| m.is_finite()), "{name}");
        }
    }
}

#[test]
fn schedule_free_weights_go_to_those_to_evaluate_and_back() {
    let rule = AnyRule::from(ScheduleFreeAdam::default());
    let config = Config::new(rule).lr(0.1).tensor("w", 5).group(momentum()).tensor("other", 5);
    let (mut run, mut reference) = (Run::new(config.clone()), Reference::new(config).unwrap());
    reference.set_weights("w", &[1.0; 5]).unwrap();
    for seed in 0..4 {
        let grad = verify::random_gradient(5, seed);
        run.step(&[("w", &grad), ("other", &grad)]);
        reference.step([("w", &grad[..])]).unwrap();
    }
    let (bindings, other) = (run.optimizer.bind(run.params.clone()).unwrap(), run.weights("other"));
    assert!(reference.eval_weights("w").unwrap() != reference.weights("w").unwrap());
    // A second call changes nothing.
    for _ in 0..2 {
        submitted(|encoder| run.optimizer.record_eval_mode(encoder, &bindings));
        assert_close(&run.weights("w"), &reference.eval_weights("w").unwrap());
    }
    // A checkpoint remembers the mode.
    run.optimizer = load_bytes(run.optimizer.to_bytes().block_on().unwrap()).unwrap();
    let bindings = run.optimizer.bind(run.params.clone()).unwrap();
    let others = run.optimizer.bind([run.param("other").clone()]).unwrap();
    submitted(|encoder| run.optimizer.record_train_mode(encoder, &others));
    assert_refused(run.optimizer.step(&bindings), &["`w`", "record_train_mode"]);
    submitted(|encoder| run.optimizer.record_train_mode(encoder, &bindings));
    assert_close(&run.weights("w"), &reference.weights("w").unwrap());
    assert_eq!(run.weights("other"), other);
    run.optimizer.step(&bindings).unwrap();
    assert_eq!(run.report().steps, 5);
}

#[test]
fn sums_over_rows_columns_and_tensors_repeat_to_the_bit_in_few_dispatches() {
    let rules: [AnyRule; 3] =
        [Lamb::default().into(), Adafactor::default().into(), RowwiseAdam::default().into()];
    for rule in rules {
        let stepped = |count: u64, shape: [u64; 2]| {
            let (names, len) = ((0..count).map(|index| index.to_string()), shape[0] * shape[1]);
            let config = Config::new(rule).tensors(names.clone().map(|name| (name, shape)));
            let mut optimizer = build(config).unwrap();
            let [weights, grads] =
                [1, 2].map(|seed| upload(Dtype::F32, &verify::random_gradient(count * len, seed)));
            let part = |view: &View, index| view.slice(index * len..(index + 1) * len).unwrap();
            let params = names.zip(0..).map(|(name, i)| (name, part(&weights, i), part(&grads, i)));
            let bindings = optimizer.bind(params).unwrap();
            (0..2).for_each(|_| _ = optimizer.step(&bindings).unwrap());
            (bindings.dispatches(), bits(&read(&weights)))
        };
        assert!(stepped(1, [700, 300]) == stepped(1, [700, 300]), "{rule:?}");
        assert_eq!(stepped(3000, [4, 8]).0, stepped(1, [4, 8]).0, "{rule:?}");
    }
}
