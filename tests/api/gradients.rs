//! The check, clipping and loss scaling.

use wgpu_optim::*;

use crate::harness::*;

/// With lr 1, plain SGD moves each weight by the gradient that the rule sees.
fn seen() -> Config<Sgd> {
    Config::new(Sgd::default()).lr(1.0)
}

#[test]
fn a_norm_whose_square_overflows_still_clips() {
    for clip in [Clip::Norm(1.0), Clip::TensorNorm(1.0)] {
        let run = assert_steps(seen().clip(clip), &[&[3e19, 4e19]], &[0.4, 0.2]);
        assert_close(&[run.optimizer.report().block_on().unwrap().norm.unwrap()], &[5e19]);
    }
}

#[test]
fn a_subnormal_clip_factor_is_not_flushed() {
    assert_steps(seen().lr(1e3).clip_norm(1e-3), &[&[1.8e38, 2.4e38]], &[0.4, 0.2]);
}

#[test]
fn the_norm_is_right_across_the_range_of_f32() {
    let mut run = Run::new(seen().clip_norm(1.0).tensor("a", 1).tensor("b", 1));
    for power in (-120..126).step_by(5).chain(-43..-38).chain(37..42) {
        let unit = 2f32.powi(power);
        let report = run.step(&[("a", &[0.75 * unit]), ("b", &[unit])]);
        assert_close(&[report.norm.unwrap()], &[1.25 * f64::from(unit)]);
    }
}

#[test]
fn a_norm_too_large_to_square_skips_the_step() {
    let run = assert_steps(adam(), &[&[1e21]], &[1.0]);
    let report = run.optimizer.report().block_on().unwrap();
    assert_eq!((report.skipped, report.skips), (true, 1));
    assert_close(&[report.norm.unwrap()], &[1e21]);
}

#[test]
fn a_norm_past_f32_skips_the_step_even_when_clipping() {
    assert_steps(adam().clip_norm(1.0), &[&[3e38, 3e38]], &[1.0, 1.0]);
}

#[test]
fn a_scaled_norm_may_be_past_f32() {
    assert_steps(
        seen().clip_norm(1.0).loss_scale(LossScale::Fixed(1024.0)),
        &[&[2.4e38, 3.2e38]],
        &[0.4, 0.2],
    );
}

#[test]
fn nan_and_infinity_are_skipped_in_every_type() {
    for grads in [Dtype::F32, Dtype::F16, Dtype::Bf16] {
        let mut run = Run::typed(adam().clip_norm(1.0).tensor("w", 3), Dtype::F32, grads);
        for poison in [0x7FC0_0000, 0xFF80_0000, 0x7F80_0001, 0xFFFF_FFFF].map(f32::from_bits) {
            let report = run.step(&[("w", &[1.0, 1.0, poison])]);
            assert_eq!((report.skipped, report.norm), (true, Some(f64::INFINITY)));
        }
        assert_eq!(run.weights("w"), [1.0; 3]);
    }
    assert_steps(adam().clip_norm(1.0), &[&[1e30]], &[0.9]);
}

#[test]
fn a_skipped_step_changes_nothing() {
    let mut run = Run::new(adam().tensor("a", 5).tensor("z", 70_001));
    let (fresh, mut last) = ([run.state("a"), run.state("z")], vec![1.0; 70_001]);
    last[70_000] = f32::INFINITY;
    assert!(run.step(&[("a", &[1.0; 5]), ("z", &last)]).skipped);
    assert_eq!([run.state("a"), run.state("z")], fresh);
    assert_eq!((run.weights("a"), run.weights("z")), (vec![1.0; 5], vec![1.0; 70_001]));

    let report = run.step(&[("a", &[1.0; 5]), ("z", &vec![1.0; 70_001])]);
    assert_eq!((report.skipped, report.skips), (false, 1));
    assert_close(&run.weights("z"), &vec![0.9; 70_001]);
}

#[test]
fn a_bare_step_reports_no_norm() {
    let report = Run::new(adam().unchecked().tensor("w", 1)).step(&[("w", &[1e21])]);
    assert_eq!((report.norm, report.skipped), (None, false));
}

#[test]
fn clipping_by_value_bounds_each_element() {
    let config = seen().clip(Clip::Value(0.5)).grad_divisor(2.0);
    assert_steps(config.clone(), &[&[1e21, -3.0, 0.5]], &[0.5, 1.5, 0.75]);
    assert_steps(config.unchecked(), &[&[4.0, -3.0, 0.5]], &[0.5, 1.5, 0.75]);
}

#[test]
fn clipping_by_tensor_leaves_small_tensors_alone() {
    let mut run = Run::new(seen().clip(Clip::TensorNorm(1.0)).tensor("a", 2).tensor("b", 2));
    run.step(&[("a", &[30.0, 40.0]), ("b", &[0.3, 0.4])]);
    assert_close(&[run.weights("a"), run.weights("b")].concat(), &[0.4, 0.2, 0.7, 0.6]);
}

#[test]
fn the_loss_scale_is_divided_out_before_clipping() {
    let config = adam().loss_scale(LossScale::Fixed(1024.0)).clip_norm(1.0);
    let run = assert_steps(config, &[&[3072.0, 4096.0]], &[0.9, 0.9]);
    assert_close(&run.state("w").moments[0], &[0.06, 0.08]);
    assert_eq!(read(&run.optimizer.loss_scale()), [1024.0]);
}

#[test]
fn the_divisor_can_change_every_step() {
    let mut run = Run::new(seen().lr(0.1).tensor("w", 1));
    let (bindings, mut encoder) = (run.bind(&[("w", &[6.0])]), encoder());
    for divisor in [3.0, 2.0] {
        run.optimizer.set_grad_divisor(divisor).unwrap();
        run.optimizer.record(&mut encoder, &bindings).unwrap();
    }
    submit(encoder);
    assert_close(&run.weights("w"), &[0.5]);
}

fn scaled(scale: DynamicScale) -> Config<Sgd> {
    seen().lr(0.125).loss_scale(LossScale::Dynamic(scale)).tensor("w", 1)
}

#[test]
fn a_dynamic_scale_grows_and_backs_off_like_pytorchs() {
    let config = scaled(DynamicScale { initial: 8.0, growth_interval: 2, ..Default::default() });
    let (mut run, mut reference) = (Run::new(config.clone()), Reference::new(config).unwrap());
    for (finite, next) in
        [(true, 8.0), (true, 16.0), (true, 16.0), (false, 8.0), (true, 8.0), (true, 16.0)]
    {
        let grad = if finite { read(&run.optimizer.loss_scale()) } else { vec![f32::INFINITY] };
        assert_eq!(run.step(&[("w", &grad)]).loss_scale, next);
        assert_eq!(reference.step([("w", &grad[..])]).unwrap().loss_scale, next);
    }
    assert_eq!(run.weights("w"), [0.375]);
}

#[test]
fn a_dynamic_scale_stops_at_its_floor_and_below_infinity() {
    let report = Run::new(scaled(DynamicScale::default())).repeat(200, &[("w", &[f32::NAN])]);
    assert_eq!((report.loss_scale, report.skips), (2f64.powi(-14), 200));
    let eager = DynamicScale { growth_interval: 1, ..Default::default() };
    assert_eq!(Run::new(scaled(eager)).repeat(200, &[("w", &[0.0])]).loss_scale, 2f64.powi(127));
}

#[test]
fn gradients_are_zeroed_on_a_skipped_step_too() {
    for grads in [Dtype::F32, Dtype::F16] {
        let mut run = Run::typed(adam().zero_grads().tensor("w", 3), Dtype::F32, grads);
        for (grad, weight) in [(f32::NAN, 1.0), (1.0, 0.9)] {
            run.step(&[("w", &[grad; 3])]);
            assert_eq!(bits(&read(run.param("w").grad())), [0; 3]);
            assert_close(&run.weights("w"), &[weight; 3]);
        }
    }
}
