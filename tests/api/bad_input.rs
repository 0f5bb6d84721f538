//! Bad input gets an error that names the cause, and changes nothing.

use wgpu_optim::*;

use crate::harness::*;

fn zeros(len: u64) -> View {
    gpu().alloc(Dtype::F32, len).unwrap()
}

#[test]
fn options_out_of_range_are_named_with_their_range() {
    let refused = |config: Config<AnyRule>, words: &[&str]| {
        assert_refused(Reference::new(config.clone()), words);
        assert_refused(build(config), words);
    };
    let rule = |rule: AnyRule| Config::new(rule);
    for eps in [0.0, 1e-30, f64::NAN, f64::INFINITY] {
        let rules = [
            Adam { eps, ..Adam::default() }.into(),
            Yogi { eps, ..Yogi::default() }.into(),
            AdaDelta { eps, ..AdaDelta::default() }.into(),
            RmsProp { eps, ..RmsProp::default() }.into(),
            AdaGrad { eps, ..AdaGrad::default() }.into(),
        ];
        rules.into_iter().for_each(|bad| refused(rule(bad), &["`eps`", "1e-16"]));
    }
    for beta in [1.0, -0.1, f64::NAN] {
        refused(rule(Adam { beta1: beta, ..Adam::default() }.into()), &["`beta1`", "[0, 1)"]);
        refused(rule(Yogi { beta2: beta, ..Yogi::default() }.into()), &["`beta2`", "[0, 1)"]);
        refused(rule(AdaDelta { rho: beta, ..AdaDelta::default() }.into()), &["`rho`", "[0, 1)"]);
        refused(rule(momentum()).average_decay(beta), &["`average_decay`", "[0, 1)"]);
    }
    for bad in [-1.0, f64::NAN, f64::INFINITY, 1e39] {
        refused(rule(momentum()).lr(bad), &["`lr`", "not negative"]);
        refused(
            rule(momentum()).weight_decay(WeightDecay::Decoupled(bad)),
            &["`weight_decay`", "not negative"],
        );
        refused(
            rule(Yogi { initial_accumulator: bad, ..Yogi::default() }.into()),
            &["`initial_accumulator`"],
        );
        refused(rule(Sgd { momentum: bad, ..Sgd::default() }.into()), &["`momentum`"]);
    }
    for bad in [0.0, -1.0, f64::NAN, 1e-50] {
        refused(rule(momentum()).clip_norm(bad), &["`clip_norm`", "positive"]);
        refused(rule(momentum()).clip(Clip::Value(bad)), &["`clip_value`", "positive"]);
        refused(rule(momentum()).loss_scale(LossScale::Fixed(bad)), &["`loss_scale`", "positive"]);
        refused(rule(momentum()).grad_divisor(bad), &["`grad_divisor`", "positive"]);
    }
    let dynamic = |scale| rule(momentum()).loss_scale(LossScale::Dynamic(scale));
    refused(
        dynamic(DynamicScale { growth_factor: 1.0, ..Default::default() }),
        &["`growth_factor`"],
    );
    refused(
        dynamic(DynamicScale { backoff_factor: 1.0, ..Default::default() }),
        &["`backoff_factor`"],
    );
    refused(
        dynamic(DynamicScale { growth_interval: 0, ..Default::default() }),
        &["`growth_interval`"],
    );
    refused(dynamic(DynamicScale { min_scale: 0.0, ..Default::default() }), &["`min_scale`"]);
    refused(dynamic(DynamicScale::default()).unchecked(), &["unchecked"]);
    refused(rule(momentum()).clip_norm(1.0).unchecked(), &["unchecked"]);
    refused(rule(momentum()).tensor("w", [2, 3]).column_lr("w", [1.0]), &["`w`", "3 columns"]);
    refused(rule(momentum()).tensor("w", 1).column_lr("w", [-1.0]), &["`column_lr`"]);
    refused(rule(momentum()).column_lr("w", [1.0]), &["`w`", "before"]);
    refused(rule(momentum()).tensor("w", 1).tensor("w", 2), &["`w`", "twice"]);
    refused(rule(momentum()).tensor("w", u64::MAX), &["`w`", "2^39"]);
    assert_refused(build(adam().tuning(Tuning { threads: 0, ..Tuning::HARDWARE })), &["`threads`"]);
}

#[test]
fn a_bad_change_between_steps_is_refused_and_loses_nothing() {
    let mut run = Run::new(adam().tensor("w", 1));
    let bindings = run.bind(&[("w", &[1.0])]);
    assert_refused(run.optimizer.set_lr(-1.0), &["`lr`"]);
    for (rule, word) in [
        (Adam { beta2: 1.0, ..Adam::default() }, "`beta2`"),
        (Adam { amsgrad: true, ..Adam::default() }, "`amsgrad`"),
    ] {
        run.optimizer.groups_mut()[0].rule = rule;
        assert_refused(run.optimizer.step(&bindings), &[word]);
    }
    run.optimizer.groups_mut()[0].rule = Adam::default();
    run.optimizer.step(&bindings).unwrap();
    assert_close(&run.weights("w"), &[0.9]);
}

#[test]
fn overlapping_writes_name_both_tensors() {
    let optimizer = build(adam().tensors([("left", 8), ("right", 8)])).unwrap();
    let pool = zeros(12);
    let (low, high) = (pool.slice(0..8).unwrap(), pool.slice(4..12).unwrap());
    for (weights, grad) in
        [(low.clone(), zeros(8)), (high.clone(), zeros(8)), (zeros(8), high.clone())]
    {
        assert_refused(
            optimizer.bind([("left", low.clone(), zeros(8)), ("right", weights, grad)]),
            &["`left`", "`right`"],
        );
    }
    assert_refused(optimizer.bind([("left", low, high)]), &["`left` (weights)", "`left` (grad)"]);
}

#[test]
fn an_overlap_is_found_behind_aliased_gradients() {
    let optimizer = build(adam().tensors([("long", 12), ("short", 2), ("victim", 2)])).unwrap();
    let pool = zeros(12);
    let params = [
        ("long", zeros(12), pool.clone()),
        ("short", zeros(2), pool.slice(1..3).unwrap()),
        ("victim", pool.slice(8..10).unwrap(), zeros(2)),
    ];
    assert_refused(optimizer.bind(params), &["`long`", "`victim`"]);
}

#[test]
fn gradients_that_are_zeroed_may_not_alias() {
    let (optimizer, grad) =
        (build(adam().zero_grads().tensors([("a", 4), ("b", 4)])).unwrap(), zeros(4));
    assert_refused(
        optimizer.bind([("a", zeros(4), grad.clone()), ("b", zeros(4), grad)]),
        &["`a`", "`b`"],
    );
}

#[test]
fn wrong_views_name_their_tensor() {
    let optimizer = build(adam().tensor("w", 5)).unwrap();
    let buffer = |size, usage| {
        gpu().device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    };
    let wrong = [
        (zeros(4), "4 elements"),
        (View::f32(&buffer(20, wgpu::BufferUsages::COPY_DST)), "STORAGE"),
        (View { offset: 4, ..zeros(5) }, "past the end"),
        (View { offset: u64::MAX - 3, ..zeros(5) }, "past the end"),
        (View { offset: 2, len: 5, ..zeros(9) }, "multiple of 4"),
        (View::whole(&buffer(10, wgpu::BufferUsages::STORAGE), Dtype::Bf16), "pad its buffer"),
    ];
    for (view, words) in wrong {
        assert_refused(optimizer.bind([("w", view.clone(), zeros(5))]), &["`w`", "weights", words]);
        assert_refused(optimizer.bind([("w", zeros(5), view)]), &["`w`", "grad", words]);
    }
    let half = |dtype| gpu().alloc(dtype, 5).unwrap();
    let param = || Param::new("w", zeros(5), zeros(5));
    assert_refused(optimizer.bind([("w", half(Dtype::F16), zeros(5))]), &["`w`", "f32 or bf16"]);
    assert_refused(optimizer.bind([param().copy(zeros(5))]), &["`w`", "f16 or bf16"]);
    assert_refused(
        optimizer.bind([Param::new("w", half(Dtype::Bf16), zeros(5)).copy(half(Dtype::F16))]),
        &["f32 weights"],
    );
    assert_refused(optimizer.bind([param().average(zeros(5))]), &["`w`", "average_decay"]);
    assert_refused(optimizer.bind([param(), param()]), &["`w`", "twice"]);
    assert_refused(optimizer.bind([("v", zeros(5), zeros(5))]), &["`v`", "not registered"]);
}

#[test]
fn destroyed_and_foreign_objects_are_errors() {
    let mut run = Run::new(adam().tensor("w", 1));
    let foreign = own_gpu(wgpu::Limits::default()).alloc(Dtype::F32, 1).unwrap();
    assert_refused(run.optimizer.bind([("w", zeros(1), foreign)]), &["another device"]);
    let others = Run::new(adam().tensor("w", 1)).bind(&[("w", &[1.0])]);
    assert_refused(run.optimizer.step(&others), &["another optimizer"]);

    let bindings = run.bind(&[("w", &[1.0])]);
    run.param("w").grad().buffer.destroy();
    assert_refused(run.optimizer.step(&bindings), &["destroyed"]);
    assert_refused(run.optimizer.bind(run.params.clone()), &["destroyed"]);
    assert_eq!((run.weights("w"), run.state("w").step), (vec![1.0], 0));
}

#[test]
fn state_of_the_wrong_size_is_refused() {
    let mut optimizer = build(adam().tensor("w", 2)).unwrap();
    let state = TensorState { step: 1, moments: vec![vec![0.0; 2], vec![0.0; 3]] };
    assert_refused(optimizer.write_state("w", &state).block_on(), &["`w`", "[2, 2]", "[2, 3]"]);
}
