//! 16-bit gradients, weights and copies, and the weights' average.

use wgpu_optim::*;

use crate::harness::*;

fn sgd(lr: f64) -> Config<Sgd> {
    Config::new(Sgd::default()).lr(lr)
}

/// The copy of these weights, as bits.
fn copy_of(weights: &[f32], dtype: Dtype) -> Vec<u16> {
    let len = weights.len() as u64;
    let mut run = Run::new(sgd(0.0).tensor("w", len));
    write(run.param("w").weights(), weights);
    let copy = gpu().alloc(dtype, len).unwrap();
    let mut encoder = encoder();
    let bindings = run.optimizer.bind([run.param("w").clone().copy(copy.clone())]).unwrap();
    run.optimizer.record_refresh(&mut encoder, &bindings).unwrap();
    submit(encoder);
    bytemuck::cast_slice(&read(&View::f32(&copy.buffer)))[..weights.len()].to_vec()
}

#[test]
fn copies_round_to_nearest_and_keep_nan() {
    assert_eq!(copy_of(&[1.0007], Dtype::F16), [0x3C01]);
    let nans = [0x7F80_0001, 0xFFFF_FFFF, 0x7FC0_0000].map(f32::from_bits);
    assert!(
        copy_of(&nans, Dtype::Bf16).into_iter().all(|bits| half::bf16::from_bits(bits).is_nan())
    );
    assert!(copy_of(&nans, Dtype::F16).into_iter().all(|bits| half::f16::from_bits(bits).is_nan()));
}

#[test]
fn copies_agree_with_the_half_crate_at_every_tie() {
    // Every exponent and leading digits; on, just above and just below each way of tying.
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff];
    let weights = (0..=0xffff).flat_map(|high| lows.map(|low| f32::from_bits(high << 16 | low)));
    let weights: Vec<_> = weights.filter(|weight| !weight.is_nan()).collect();
    assert!(
        copy_of(&weights, Dtype::F16)
            .into_iter()
            .eq(weights.iter().map(|&p| half::f16::from_f32(p).to_bits()))
    );
    assert!(
        copy_of(&weights, Dtype::Bf16)
            .into_iter()
            .eq(weights.iter().map(|&p| half::bf16::from_f32(p).to_bits()))
    );
}

#[test]
fn every_f16_gradient_is_read_exactly() {
    let grads = (0..=u16::MAX).map(|bits| half::f16::from_bits(bits).to_f32());
    let grads: Vec<_> = grads.filter(|grad| grad.is_finite()).collect();
    let mut run =
        Run::typed(sgd(1.0).maximize().tensor("w", grads.len() as u64), Dtype::F32, Dtype::F16);
    write(run.param("w").weights(), &vec![0.0; grads.len()]);
    run.step(&[("w", &grads)]);
    assert!(run.weights("w") == grads);
}

#[test]
fn the_copy_and_the_average_start_from_the_weights_even_on_a_skipped_step() {
    let mut run = Run::new(adam().average_decay(0.75).tensor("w", 3));
    let (copy, average) = (upload(Dtype::Bf16, &[f32::NAN; 3]), upload(Dtype::F32, &[f32::NAN; 3]));
    run.params[0] = run.params[0].clone().copy(copy.clone()).average(average.clone());
    assert!(run.step(&[("w", &[f32::NAN; 3])]).skipped);
    assert_eq!([read(&copy), read(&average)], [[1.0; 3]; 2]);

    run.repeat(2, &[("w", &[1.0; 3])]);
    let mut reference = Reference::new(run.optimizer.config().clone()).unwrap();
    reference.set_weights("w", &[1.0; 3]).unwrap();
    for _ in 0..2 {
        reference.step([("w", &[1.0; 3][..])]).unwrap();
    }
    assert_close(&reference.average("w").unwrap(), &[0.93125; 3]);
    assert_close(&read(&average), &[0.93125; 3]);
    assert_eq!(read(&copy), [Dtype::Bf16.round(0.8); 3]);
}

#[test]
fn a_refresh_is_not_a_step() {
    let mut run = Run::new(adam().zero_grads().average_decay(0.5).tensor("w", 1));
    let average = upload(Dtype::F32, &[7.0]);
    write(run.param("w").grad(), &[f32::NAN]);
    let bindings = run.optimizer.bind([run.param("w").clone().average(average.clone())]).unwrap();
    let mut encoder = encoder();
    run.optimizer.record_refresh(&mut encoder, &bindings).unwrap();
    submit(encoder);
    assert_eq!((run.weights("w"), read(&average), run.state("w").step), (vec![1.0], vec![1.0], 0));
    assert!(
        read(run.param("w").grad())[0].is_nan()
            && run.optimizer.report().block_on().unwrap().skips == 0
    );
}

#[test]
fn bf16_weights_keep_learning_from_small_steps() {
    let mut run = Run::typed(adam().lr(1e-4).tensor("w", 20_000), Dtype::Bf16, Dtype::F32);
    run.repeat(200, &[("w", &[1.0; 20_000])]);
    approx::assert_abs_diff_eq!(mean(&run.weights("w")), 0.98, epsilon = 0.02 * 0.02);
}

#[test]
fn stochastic_rounding_is_fair_and_differs_by_tensor_step_and_seed() {
    const LEN: usize = 65_536;
    let mut patterns = Vec::new();
    for seed in [0, 1] {
        let config = sgd(2f64.powi(-10)).seed(seed).tensors([("a", LEN as u64), ("b", LEN as u64)]);
        let mut run = Run::typed(config, Dtype::Bf16, Dtype::Bf16);
        for name in ["a", "b", "a"] {
            write(run.param(name).weights(), &vec![1.0; LEN]);
            run.step(&[(name, &vec![1.0; LEN])]);
            patterns.push(run.weights(name).iter().map(|&p| p < 1.0).collect::<Vec<_>>());
        }
    }
    let both = |a: &[bool], b: &[bool]| {
        a.iter().zip(b).filter(|(a, b)| **a && **b).count() as f64 / LEN as f64
    };
    for (index, pattern) in patterns.iter().enumerate() {
        approx::assert_abs_diff_eq!(both(pattern, pattern), 0.25, epsilon = 0.01);
        for earlier in &patterns[..index] {
            approx::assert_abs_diff_eq!(both(pattern, earlier), 0.25 * 0.25, epsilon = 0.01);
        }
    }
}

#[test]
fn random_bits_and_blocks_do_not_depend_on_layout_limits_or_order() {
    let grad = verify::random_gradient(20_003, 1);
    let outcome = |config: Config<Adam>, offset: u64| {
        let mut run = Run::typed(config.lr(1e-3), Dtype::Bf16, Dtype::F32);
        let weights =
            upload(Dtype::Bf16, &vec![1.0; 20_100]).slice(offset..offset + 20_003).unwrap();
        run.params = vec![Param::new("w", weights, upload(Dtype::F32, &grad))];
        run.repeat(3, &[("w", &grad)]);
        (run.weights("w"), run.state("w"))
    };
    let tiny = wgpu::Limits { max_storage_buffer_binding_size: 5000, ..Default::default() };
    for state in [StateFormat::F32, StateFormat::Q8] {
        let plain = outcome(adam().state(state).tensor("w", 20_003), 0);
        let other =
            adam().state(state).tensors([("first", 37), ("w", 20_003)]).limits(tiny.clone());
        assert!(outcome(other.clone(), 0) == plain);
        assert!(outcome(other.tuning(Tuning { block: 16, ..Tuning::HARDWARE }), 6) == plain);
    }
}
