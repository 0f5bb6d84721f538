//! Pruning, cloning and appending rows in a live optimizer.

use wgpu_optim::*;

use crate::harness::*;

/// After one step with the gradients 1 to 6.
fn three_rows() -> Run<AnyRule> {
    let mut run = Run::new(Config::new(momentum()).lr(0.1).tensor("w", [3, 2]).tensor("other", 1));
    run.step(&[("w", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), ("other", &[7.0])]);
    run
}

#[test]
fn rows_are_pruned_cloned_reset_and_appended_with_their_weights() {
    let mut run = three_rows();
    let (stale, other) = (run.bind(&[("w", &[0.0; 6])]), run.bind(&[("other", &[0.0])]));
    let sources = indices(&[2, 0, 0, fresh(2), 3]);
    let weights = upload(Dtype::F32, &[9.0; 10]);
    submitted(|encoder| {
        run.optimizer.record_remap(encoder, "w", &sources)?;
        run.optimizer.record_gather(encoder, &sources, 2, run.params[0].weights(), &weights)
    });
    let moments = vec![vec![5.0, 6.0, 1.0, 2.0, 1.0, 2.0, 0.0, 0.0, 0.0, 0.0]];
    assert_eq!(run.state("w"), TensorState { step: 1, moments });
    assert_close(&read(&weights), &[0.5, 0.4, 0.9, 0.8, 0.9, 0.8, 0.5, 0.4, 9.0, 9.0]);
    assert_refused(run.optimizer.step(&stale), &["`w`", "remapped", "bind again"]);
    run.optimizer.step(&other).unwrap();
    assert_close(&run.state("other").moments[0], &[6.3]);
}

#[test]
fn a_gather_into_a_view_of_another_size_or_into_its_source_is_refused() {
    let (run, sources) = (three_rows(), indices(&[1, 0]));
    let (old, whole) = (upload(Dtype::F32, &[0.0; 8]), upload(Dtype::F32, &[0.0; 8]));
    let gather = |new: &View| run.optimizer.record_gather(&mut encoder(), &sources, 2, &old, new);
    assert_refused(gather(&whole), &["2 rows of 2", "8 and 8"]);
    assert_refused(gather(&old.slice(0..4).unwrap()), &["overlaps"]);
    assert_refused(gather(&upload(Dtype::Bf16, &[0.0; 4])), &["bf16"]);
}

#[test]
fn a_run_saved_after_a_remap_goes_on_with_the_same_bits() {
    let config = adam().state(StateFormat::Q8).average_decay(0.5).tensor("w", [3, 7]);
    let mut run = Run::new(config.column_lr("w", [1.0, 0.5, 0.0, 2.0, 1.0, 1.0, 0.1]));
    let old_average = run.add_average("w");
    run.repeat(2, &[("w", &verify::random_gradient(21, 0))]);
    let (sources, zeros) = (indices(&[2, 0, fresh(2), 1]), || upload(Dtype::F32, &[0.0; 28]));
    let (weights, average) = (zeros(), zeros());
    submitted(|encoder| {
        run.optimizer.record_gather(encoder, &sources, 7, run.params[0].weights(), &weights)?;
        run.optimizer.record_gather(encoder, &sources, 7, &old_average, &average)?;
        run.optimizer.record_remap(encoder, "w", &sources)
    });
    assert_eq!(read(&average)[..7], read(&old_average)[14..]);
    run.params = vec![Param::new("w", weights, zeros()).average(average)];
    let save = |run: &Run<Adam>| {
        run.optimizer.snapshot().weights(&run.params).to_bytes().block_on().unwrap()
    };

    let mut checkpoint = Checkpoint::from_bytes(save(&run)).unwrap();
    assert!(checkpoint.shapes().eq([("w", [4, 7].into())]));
    let params = vec![Param::new("w", zeros(), zeros()).average(zeros())];
    checkpoint.restore_weights(gpu(), &params).block_on().unwrap();
    let optimizer = checkpoint.load([("w", [4, 7])], &gpu().device, &gpu().queue).block_on();
    let resumed = Run { optimizer: optimizer.unwrap(), params };
    let [unbroken, resumed] = [run, resumed].map(|mut run| {
        run.repeat(2, &[("w", &verify::random_gradient(28, 1))]);
        save(&run)
    });
    assert!(unbroken == resumed);
}

#[test]
fn a_tensor_can_lose_every_row_and_grow_again() {
    let mut run = three_rows();
    for sources in [&[][..], &[0, 1]] {
        submitted(|encoder| run.optimizer.record_remap(encoder, "w", &indices(sources)));
        assert_eq!(run.state("w").moments, [vec![0.0; 2 * sources.len()]]);
    }
}

#[test]
fn a_step_after_a_remap_that_was_never_submitted_moves_nothing_and_is_an_error() {
    let mut run = three_rows();
    let before = run.weights("w");
    run.optimizer.record_remap(&mut encoder(), "w", &indices(&[0, 1, 2])).unwrap();
    let state = TensorState { step: 0, moments: vec![vec![0.0; 6]] };
    assert_refused(run.optimizer.write_state("w", &state).block_on(), &["record_remap"]);
    // Trying again would gather from state that was never filled.
    submitted(|encoder| run.optimizer.record_remap(encoder, "w", &indices(&[0, 1, 2])));
    let bindings = run.bind(&[("w", &[1.0; 6])]);
    run.optimizer.step(&bindings).unwrap();
    assert_eq!(run.weights("w"), before);
    assert_refused(run.optimizer.report().block_on(), &["record_remap", "submitted"]);
    assert_refused(run.optimizer.to_bytes().block_on(), &["record_remap"]);
}

#[test]
fn a_thousand_remaps_compile_nothing_and_leave_memory_level() {
    for state in [StateFormat::F32, StateFormat::Q8] {
        let gpu = own_gpu(wgpu::Limits::default());
        let config = adam().state(state).tensor("w", [64, 59]).tensor("other", 100);
        let mut optimizer = config.build(&gpu.device, &gpu.queue).unwrap();
        let sources = gpu.alloc(Dtype::U32, 100).unwrap();
        let mut remap = |times: u64| {
            for rows in (0..times).rev().map(|left| 64 + left % 37) {
                let mut encoder = gpu.device.create_command_encoder(&Default::default());
                optimizer
                    .record_remap(&mut encoder, "w", &sources.slice(0..rows).unwrap())
                    .unwrap();
                gpu.queue.submit([encoder.finish()]);
            }
            objects(&gpu)
        };
        assert_eq!(remap(2), remap(1000));
    }
}
