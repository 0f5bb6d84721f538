//! Any length, offset, buffer and device limit.

use wgpu_optim::verify::{Case, Layout, audit_seeded_step, random_gradient};
use wgpu_optim::*;

use crate::harness::*;

/// One step of Adam over views of ones. Returns the norm.
fn step(views: &[(&str, &View, &View)]) -> f64 {
    let mut optimizer =
        build(adam().tensors(views.iter().map(|(name, weights, _)| (*name, weights.len)))).unwrap();
    let params = views.iter().map(|&(name, weights, grad)| (name, weights.clone(), grad.clone()));
    optimizer.step(&optimizer.bind(params).unwrap()).unwrap();
    optimizer.report().block_on().unwrap().norm.unwrap()
}

fn ones(len: usize) -> View {
    upload(Dtype::F32, &vec![1.0; len])
}

#[test]
fn empty_tensors_and_no_tensors_are_fine() {
    for lens in [&[1, 1, 0, 1, 0][..], &[0], &[]] {
        let views: Vec<_> = lens.iter().map(|&len| (ones(len), ones(len))).collect();
        let named =
            ["a", "b", "c", "d", "e"].into_iter().zip(&views).map(|(name, (w, g))| (name, w, g));
        assert_close(
            &[step(&named.collect::<Vec<_>>())],
            &[(lens.iter().sum::<usize>() as f64).sqrt()],
        );
        for (weights, _) in &views {
            assert_close(&read(weights), &vec![0.9; weights.len as usize]);
        }
    }
}

#[test]
fn tails_and_odd_offsets_touch_nothing_around_them() {
    for len in [1, 3, 5, 255, 257, 16_385] {
        for starts in [[4, 4], [1, 3]] {
            let wholes = starts.map(|start| {
                upload(
                    Dtype::F32,
                    &[vec![f32::NAN; start], vec![1.0; len], vec![f32::NAN; 9]].concat(),
                )
            });
            let [weights, grad] = [0, 1]
                .map(|i| wholes[i].slice(starts[i] as u64..(starts[i] + len) as u64).unwrap());
            assert_close(&[step(&[("w", &weights, &grad)])], &[(len as f64).sqrt()]);
            let mut around = read(&wholes[0]);
            assert_close(
                &around.drain(starts[0]..starts[0] + len).collect::<Vec<_>>(),
                &vec![0.9; len],
            );
            assert_eq!(bits(&around), vec![f32::NAN.to_bits(); starts[0] + 9]);
        }
    }
}

#[test]
fn weights_and_gradients_can_share_a_buffer() {
    let pool = ones(10);
    step(&[("w", &pool.slice(0..5).unwrap(), &pool.slice(5..10).unwrap())]);
    assert_close(&read(&pool), &[[0.9; 5], [1.0; 5]].concat());
}

#[test]
fn gradients_can_alias_each_other() {
    let (a, b, grad) = (ones(4), ones(4), ones(4));
    assert_close(&[step(&[("a", &a, &grad), ("b", &b, &grad)])], &[8f64.sqrt()]);
    assert_close(&[read(&a), read(&b)].concat(), &[0.9; 8]);
}

#[test]
fn buffers_can_change_between_steps() {
    let mut optimizer = build(adam().tensor("w", 4)).unwrap();
    let mut weights = ones(4);
    for offset in [0, 3, 64] {
        let moved = ones(80).slice(offset..offset + 4).unwrap();
        write(&moved, &read(&weights));
        weights = moved;
        optimizer.step(&optimizer.bind([("w", weights.clone(), ones(4))]).unwrap()).unwrap();
    }
    assert_close(&read(&weights), &[0.7; 4]);
}

#[test]
fn types_can_differ_between_tensors() {
    let mut optimizer =
        build(adam().lr(0.25).clip_norm(10.0).tensors([("a", 9), ("b", 9), ("c", 9)])).unwrap();
    let types = [
        ("a", Dtype::F32, Dtype::F16),
        ("b", Dtype::Bf16, Dtype::F32),
        ("c", Dtype::F32, Dtype::Bf16),
    ];
    let params = types.map(|(name, weights, grad)| {
        Param::new(name, upload(weights, &[1.0; 9]), upload(grad, &[2.0; 9]))
    });
    assert_eq!(verify::audit_step(&mut optimizer, &params).block_on().unwrap().fault(), None);
    assert!(params.iter().all(|param| (mean(&read(param.weights())) - 0.75).abs() < 1e-3));
}

#[test]
fn a_tensor_can_be_larger_than_a_binding() {
    let len = 33_554_433;
    assert!(4 * len > gpu().device.limits().max_storage_buffer_binding_size);
    let mut optimizer = build(adam().clip_norm(1.0).tensor("w", len)).unwrap();
    let [weights, grad] = [(); 2].map(|()| gpu().alloc(Dtype::F32, len).unwrap());
    let findings =
        audit_seeded_step(&mut optimizer, &[Param::new("w", weights, grad)], |_| ()).block_on();
    assert_eq!(findings.unwrap().fault(), None);
}

#[test]
fn a_device_with_tiny_limits_works() {
    let small = own_gpu(wgpu::Limits {
        max_storage_buffer_binding_size: 32 << 10,
        max_compute_workgroups_per_dimension: 2,
        max_compute_invocations_per_workgroup: 24,
        max_compute_workgroup_size_x: 24,
        ..wgpu::Limits::downlevel_defaults()
    });
    let config = adam().clip_norm(1.0).tuning(Tuning::HARDWARE).tensors([("a", 30_001), ("b", 7)]);
    let case = Case { layout: Layout::Pool, ..Case::new("tiny", config) };
    assert_eq!(case.run(&small).block_on().unwrap().fault(), None);
}

#[test]
fn four_bindings_do_for_f32_and_refuse_more() {
    let Gpu { device, queue } = own_gpu(wgpu::Limits::downlevel_defaults());
    assert_eq!(device.limits().max_storage_buffers_per_shader_stage, 4);
    let config = adam().clip_norm(1.0).tensors([("a", 100), ("b", 100)]);
    let case = Case { layout: Layout::Separate, ..Case::new("four", config.clone()) };
    assert_eq!(case.run(&Gpu::new(&device, &queue)).block_on().unwrap().fault(), None);
    for more in [config.clone().state(StateFormat::Q8), config.average_decay(0.9)] {
        assert_refused(
            more.build(&device, &queue),
            &["max_storage_buffers_per_shader_stage", "5", "4"],
        );
    }
}

#[test]
fn eight_bindings_do_for_every_option_at_once() {
    let scale = LossScale::Dynamic(DynamicScale::default());
    let config = adam()
        .state(StateFormat::Q8)
        .clip(Clip::TensorNorm(1.0))
        .loss_scale(scale)
        .zero_grads()
        .average_decay(0.5);
    let case = Case::new("all", config.tensors([("a", 101), ("b", 64)]));
    let case =
        Case { layout: Layout::Separate, grads: Dtype::F16, copy: Some(Dtype::Bf16), ..case };
    assert_eq!(case.run(gpu()).block_on().unwrap().fault(), None);
}

#[test]
fn packed_tensors_take_the_same_dispatches_however_many() {
    let dispatches = |count: usize| {
        let names: Vec<_> = (0..count).map(|index| index.to_string()).collect();
        let mut optimizer =
            build(adam().clip_norm(1e3).tensors(names.iter().map(|name| (name, 8)))).unwrap();
        let [weights, grads] = [(); 2].map(|()| ones(8 * count));
        let part = |view: &View, index: u64| view.slice(8 * index..8 * index + 8).unwrap();
        let params = names
            .iter()
            .zip(0..)
            .map(|(name, index)| (name, part(&weights, index), part(&grads, index)));
        let bindings = optimizer.bind(params).unwrap();
        optimizer.step(&bindings).unwrap();
        assert_close(&read(&weights), &vec![0.9; 8 * count]);
        bindings.dispatches()
    };
    // The last is more tiles than one dimension of a grid holds.
    assert_eq!([1, 200, 70_000].map(dispatches), [4; 3]);
}

#[test]
fn the_same_inputs_give_the_same_bits() {
    let run = || {
        let mut run = Run::new(adam().clip_norm(0.1).tensors([("a", 300_001), ("b", 77)]));
        let report =
            run.repeat(3, &[("a", &random_gradient(300_001, 1)), ("b", &random_gradient(77, 2))]);
        (report, bits(&run.weights("a")))
    };
    assert!(run() == run());
}
