//! Each rule gives the values that its formula does.

use wgpu_optim::*;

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

    let mut tie = [0.0, 4.0];
    yogi.reference(1)(2.0, &mut tie);
    assert_eq!(tie[1], 4.0);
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
    let sgd = |momentum, nesterov| Config::new(Sgd { momentum, nesterov }).lr(0.1);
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
