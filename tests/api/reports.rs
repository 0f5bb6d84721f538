//! What a step tells the host, and the caller's kernels.

use wgpu_optim::*;

use crate::harness::*;

#[test]
fn a_report_says_why_steps_were_skipped_and_how_many_in_a_row() {
    let mut run = Run::new(adam().tensor("w", 1));
    let reports = [f32::NAN, 1e30, 1.0, f32::INFINITY].map(|g| run.step(&[("w", &[g])]));
    let (non_finite, too_large) = (Some(SkipReason::NonFinite), Some(SkipReason::NormTooLarge));
    assert_eq!(
        reports.map(|report| (report.skip_reason, report.consecutive_skips, report.skips)),
        [(non_finite, 1, 1), (too_large, 2, 2), (None, 0, 2), (non_finite, 1, 3)]
    );
}

#[test]
fn each_recorded_report_is_that_of_its_own_step() {
    let mut run = Run::new(adam().clip_norm(1.0).tensors([("b", 2), ("a", 1)]));
    let (bindings, mut encoder) = (run.bind(&[("b", &[3.0, 4.0]), ("a", &[12.0])]), encoder());
    let mut pending = [1.0, 2.0, 4.0].map(|divisor| {
        run.optimizer.set_grad_divisor(divisor).unwrap();
        run.optimizer.record(&mut encoder, &bindings).unwrap();
        (divisor, run.optimizer.record_report(&mut encoder, &[&bindings]).unwrap())
    });
    // The encoder has not been submitted, so a call that waited would never return.
    assert!(pending.iter_mut().all(|(_, report)| report.try_read().unwrap().is_none()));
    submit(encoder);
    for ((divisor, mut pending), step) in pending.into_iter().zip(1..) {
        let log = std::iter::repeat_with(|| pending.try_read().unwrap()).flatten().next().unwrap();
        let (names, norms): (Vec<_>, Vec<_>) = log.tensor_norms.into_iter().unzip();
        assert_eq!((names, log.report.steps), (vec!["b".to_owned(), "a".to_owned()], step));
        assert_close(&norms, &[5.0 / divisor, 12.0 / divisor]);
        assert_close(
            &[log.report.norm.unwrap(), log.report.clip_factor],
            &[13.0 / divisor, divisor / 13.0],
        );
    }
}

#[test]
fn norms_are_refused_for_bindings_that_were_not_in_the_latest_step() {
    let mut run = Run::new(adam().tensors([("a", 1), ("b", 1)]));
    let [a, b] = ["a", "b"].map(|name| run.bind(&[(name, &[1.0])]));
    [&a, &b].iter().for_each(|part| _ = run.optimizer.step(part).unwrap());
    assert_refused(run.optimizer.record_report(&mut encoder(), &[&a]), &["right after a step"]);
}

#[test]
fn a_report_whose_encoder_was_dropped_is_an_error() {
    let run = Run::new(adam().tensor("w", 1));
    let pending = run.optimizer.record_report(&mut encoder(), &[]).unwrap();
    assert_refused(pending.read().block_on(), &["submitted"]);
}

#[test]
fn the_status_view_has_the_scale_the_norm_the_clip_factor_and_the_skip() {
    let mut run = Run::new(adam().clip_norm(1.0).loss_scale(LossScale::Fixed(2.0)).tensor("w", 1));
    run.step(&[("w", &[8.0])]);
    assert_close(&read(&run.optimizer.status()), &[2.0, 4.0, 0.25, 0.0]);
    run.step(&[("w", &[f32::NAN])]);
    let status = run.optimizer.status();
    assert_eq!(gpu().read_u32(&View { dtype: Dtype::U32, ..status }).block_on().unwrap()[3], 1);
    let usage = run.optimizer.status().buffer.usage();
    assert!(usage.contains(wgpu::BufferUsages::UNIFORM | wgpu::BufferUsages::STORAGE));
}

#[test]
fn a_nan_is_found_among_more_partial_sums_than_a_shaders_loop_can_take() {
    let tuning = Tuning { threads: 1, measure_rounds: 1, ..Tuning::HARDWARE };
    let (mut run, mut grad) =
        (Run::new(adam().tuning(tuning).tensor("w", 1 << 24)), vec![1.0; 1 << 24]);
    grad[(1 << 24) - 1] = f32::NAN;
    assert!(run.step(&[("w", &grad)]).skipped);
}
