//! One step over several `Bindings`, and one loss scale for two optimizers.

use wgpu_optim::*;

use crate::harness::*;

fn dynamic(initial: f64, growth_interval: u32) -> LossScale {
    LossScale::Dynamic(DynamicScale { initial, growth_interval, ..Default::default() })
}

fn two_parts<R: Rule>(config: Config<R>, [a, b]: [f32; 2]) -> (Run<R>, Bindings, Bindings) {
    let run = Run::new(config.tensors([("a", 1), ("b", 1)]));
    let (a, b) = (run.bind(&[("a", &[a])]), run.bind(&[("b", &[b])]));
    (run, a, b)
}

fn weights<R: Rule>(run: &Run<R>) -> Vec<f32> {
    [run.weights("a"), run.weights("b")].concat()
}

#[test]
fn a_nan_in_either_part_skips_both() {
    for grads in [[f32::NAN, 1.0], [1.0, f32::NAN]] {
        let (mut run, a, b) = two_parts(adam().clip_norm(1.0), grads);
        for part in [&a, &b] {
            submitted(|encoder| run.optimizer.record_measure(encoder, part));
        }
        for part in [&a, &b] {
            submitted(|encoder| run.optimizer.record_apply(encoder, part));
        }
        let report = run.report();
        assert_eq!((report.skip_reason, report.skips), (Some(SkipReason::NonFinite), 1));
        assert_eq!(weights(&run), [1.0; 2]);
    }
}

#[test]
fn parts_share_one_norm_and_one_update_of_the_scale() {
    let config = Config::new(Sgd::default()).lr(1.0).loss_scale(dynamic(8.0, 1));
    let (mut run, a, b) = two_parts(config, [8.0; 2]);
    submitted(|encoder| run.optimizer.record_all(encoder, &[&a, &b]));
    let report = run.report();
    assert_eq!((weights(&run), report.loss_scale, report.steps), (vec![0.0; 2], 16.0, 1));
    assert_close(&[report.norm.unwrap()], &[2f64.sqrt()]);
}

#[test]
fn a_wrong_order_of_calls_is_an_error() {
    let (mut run, a, b) = two_parts(adam(), [1.0; 2]);
    let (optimizer, mut encoder) = (&mut run.optimizer, encoder());
    assert_refused(optimizer.record_apply(&mut encoder, &a), &["record_measure"]);
    assert_refused(optimizer.record_all(&mut encoder, &[&a, &a]), &["`a`", "two bindings"]);
    optimizer.record_measure(&mut encoder, &a).unwrap();
    assert_refused(optimizer.record_apply(&mut encoder, &b), &["record_measure"]);
    assert_refused(optimizer.record(&mut encoder, &b), &["waiting", "cancel_step"]);
    optimizer.record_measure(&mut encoder, &b).unwrap();
    optimizer.record_apply(&mut encoder, &a).unwrap();
    assert_refused(optimizer.record_apply(&mut encoder, &a), &["record_measure"]);
    assert_refused(optimizer.record_measure(&mut encoder, &a), &["waiting"]);
    optimizer.record_apply(&mut encoder, &b).unwrap();
    assert_refused(optimizer.record_apply(&mut encoder, &b), &["record_measure"]);
    submit(encoder);
    assert_close(&weights(&run), &[0.9; 2]);
}

#[test]
fn a_step_whose_measure_was_never_submitted_is_skipped() {
    for dropped in 0..2 {
        let (mut run, a, b) = two_parts(adam(), [1.0; 2]);
        submitted(|encoder| run.optimizer.record_all(encoder, &[&a, &b]));
        for (index, part) in [&a, &b].into_iter().enumerate() {
            let mut encoder = encoder();
            run.optimizer.record_measure(&mut encoder, part).unwrap();
            if index != dropped {
                submit(encoder);
            }
        }
        submitted(|encoder| {
            [&a, &b].iter().try_for_each(|p| run.optimizer.record_apply(encoder, p))
        });
        assert_eq!(run.report().skip_reason, Some(SkipReason::NotMeasured));
        assert_close(&weights(&run), &[0.9; 2]);
    }
}

#[test]
fn a_part_that_is_applied_before_its_step_is_decided_is_left_out_and_is_an_error() {
    for measured in [true, false] {
        let (mut run, a, b) = two_parts(adam(), [1.0; 2]);
        submitted(|encoder| run.optimizer.record_all(encoder, &[&a, &b]));
        write(run.param("b").grad(), &[f32::NAN]);
        let mut measuring = encoder();
        [&a, &b].iter().for_each(|p| run.optimizer.record_measure(&mut measuring, p).unwrap());
        if measured {
            submit(measuring);
        }
        run.optimizer.record_apply(&mut encoder(), &a).unwrap();
        submitted(|encoder| run.optimizer.record_apply(encoder, &b));
        assert_close(&weights(&run), &[0.9; 2]);
        assert_refused(run.optimizer.report().block_on(), &["record_apply", "submitted"]);
    }
}

#[test]
fn the_sums_of_a_cancelled_step_do_not_stand_in_for_the_next_ones() {
    let (mut run, a, _) = two_parts(adam(), [1.0; 2]);
    submitted(|encoder| run.optimizer.record_measure(encoder, &a));
    write(run.param("a").grad(), &[f32::NAN]);
    run.optimizer.record_measure(&mut encoder(), &a).unwrap();
    submitted(|encoder| run.optimizer.record_apply(encoder, &a));
    assert_eq!(run.report().skip_reason, Some(SkipReason::NotMeasured));
    assert_eq!(weights(&run), [1.0; 2]);
}

#[test]
fn a_cancelled_step_leaves_no_trace() {
    let (mut run, a, b) = two_parts(adam(), [f32::NAN, 1.0]);
    submitted(|encoder| run.optimizer.record_measure(encoder, &a));
    run.optimizer.cancel_step();
    run.optimizer.record_all(&mut encoder(), &[&a, &b]).unwrap();
    run.optimizer.step(&b).unwrap();
    assert_close(&weights(&run), &[1.0, 0.9]);
    assert_eq!((run.report().steps, run.report().skips), (1, 0));
}

#[test]
fn two_optimizers_share_one_loss_scale() {
    for overflowing in 0..2 {
        let config = Config::new(Sgd::default()).lr(0.25).loss_scale(dynamic(1024.0, 100));
        let mut runs = [(); 2].map(|()| Run::new(config.clone().tensor("w", 1)));
        for step in 0..3 {
            let mut grads = [read(&runs[0].optimizer.loss_scale())[0]; 2];
            grads[overflowing] *= if step == 0 { f32::INFINITY } else { 1.0 };
            let [own, other] = [0, 1].map(|index| runs[index].bind(&[("w", &[grads[index]])]));
            let [first, second] = runs.each_mut().map(|run| &mut run.optimizer);
            submitted(|encoder| first.record_sharing_scale(encoder, &own, second, &other));
        }
        assert_eq!(runs.each_ref().map(|run| run.report().loss_scale), [512.0; 2]);
        assert_eq!(runs[overflowing].weights("w"), [0.5]);
        assert_eq!(runs[1 - overflowing].weights("w"), [0.25]);
    }
}
