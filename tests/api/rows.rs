//! Masks and lists of rows, and column rates.

use wgpu_optim::*;

use crate::harness::*;

const NAN: f32 = f32::NAN;

fn sgd() -> Config<AnyRule> {
    Config::new(momentum()).lr(0.1).tensor("w", [4, 2])
}

/// Steps "w" through a list in a view of three indices.
fn step_list(run: &mut Run<AnyRule>, list: [u32; 3], count: u32, grad: &[f32]) -> Report {
    let param = Param::new("w", run.param("w").weights().clone(), upload(Dtype::F32, grad));
    let bindings = run.optimizer.bind([param.list(indices(&list), indices(&[count]))]).unwrap();
    run.optimizer.step(&bindings).unwrap();
    run.report()
}

#[test]
fn a_mask_can_change_and_other_rows_are_not_read_or_decayed() {
    let mut run = Run::new(sgd().weight_decay(WeightDecay::Decoupled(1.0)));
    let mask = indices(&[0, 7, 0, 1]);
    run.params[0] = run.params[0].clone().mask(mask.clone());
    let bindings = run.bind(&[("w", &[NAN, NAN, 3.0, 4.0, 1e30, 1e30, 0.0, 0.0])]);
    for selected in [[0, 7, 0, 1], [0; 4]] {
        gpu().write_u32(&mask, &selected).block_on().unwrap();
        run.optimizer.step(&bindings).unwrap();
        assert_eq!(run.report().norm, Some(5.0 * f64::from(selected[3])));
        assert_close(&run.weights("w"), &[1.0, 1.0, 0.6, 0.5, 1.0, 1.0, 0.9, 0.9]);
    }
    assert_eq!(run.state("w").step, 2);
}

#[test]
fn a_list_takes_its_first_entries_in_any_order() {
    let mut run = Run::new(sgd());
    let report = step_list(&mut run, [3, 0, 99], 2, &[1.0, 2.0, 2.0, 4.0, NAN, NAN]);
    assert_eq!(report.norm, Some(5.0));
    assert_close(&run.weights("w"), &[0.8, 0.6, 1.0, 1.0, 1.0, 1.0, 0.9, 0.8]);
    assert_eq!(run.state("w").moments[0], [2.0, 4.0, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0]);
}

#[test]
fn a_bad_list_skips_a_checked_step_and_keeps_an_unchecked_one_in_its_views() {
    let lists = [
        ([1, 2, 1], 3, SkipReason::RepeatedRow),
        ([1, 4, 0], 3, SkipReason::RowOutOfRange),
        ([1, u32::MAX, 1 << 31], 3, SkipReason::RowOutOfRange),
        ([1, 2, 0], 4, SkipReason::CountTooLarge),
        ([1, 2, 0], u32::MAX, SkipReason::CountTooLarge),
    ];
    let (mut checked, mut unchecked) = (Run::new(sgd()), Run::new(sgd().unchecked()));
    let pool = upload(Dtype::F32, &[1.0; 40]);
    unchecked.params[0] =
        Param::new("w", pool.slice(16..24).unwrap(), upload(Dtype::F32, &[0.0; 8]));
    for (list, count, reason) in lists {
        assert_eq!(step_list(&mut checked, list, count, &[1.0; 6]).skip_reason, Some(reason));
        step_list(&mut unchecked, list, count, &[1.0; 6]);
    }
    assert_eq!((checked.weights("w"), checked.state("w").step), (vec![1.0; 8], 0));
    assert!(!step_list(&mut checked, [1, 2, 0], 3, &[1.0; 6]).skipped);
    let pool = read(&pool);
    assert!(pool[18] < 1.0 && pool[..16] == [1.0; 16] && pool[22..] == [1.0; 18]);
}

#[test]
fn a_repeated_row_is_found_at_every_step_and_a_good_list_never_is() {
    let mut run = Run::new(sgd());
    let list = indices(&[0; 2]);
    let param = Param::new("w", run.param("w").weights().clone(), upload(Dtype::F32, &[1.0; 4]));
    let bindings = run.optimizer.bind([param.list(list.clone(), indices(&[2]))]).unwrap();
    for rows in [[0, 1], [0, 1], [1, 1], [1, 1], [1, 0]] {
        gpu().write_u32(&list, &rows).block_on().unwrap();
        run.optimizer.step(&bindings).unwrap();
        assert_eq!(run.report().skipped, rows[0] == rows[1]);
    }
}

#[test]
fn an_average_follows_every_row() {
    let mut run = Run::new(sgd().average_decay(0.5));
    let average = run.add_average("w");
    run.step(&[("w", &[1.0; 8])]);
    run.params[0] = run.params[0].clone().mask(indices(&[0; 4]));
    run.step(&[("w", &[NAN; 8])]);
    assert_close(&read(&average), &[0.925; 8]);
}

#[test]
fn column_rates_can_change_at_every_step_of_an_encoder() {
    let mut run = Run::new(Config::new(Sgd::default()).lr(0.1).tensor("w", [2, 3]));
    let without = run.bind(&[("w", &[1.0; 6])]);
    run.optimizer.set_column_lr("w", &[1.0; 3]).unwrap();
    assert_refused(run.optimizer.step(&without), &["`w`", "bind again"]);
    assert_refused(run.optimizer.set_column_lr("w", &[1.0; 2]), &["`w`", "3 columns"]);
    let (bindings, mut encoder) = (run.bind(&[("w", &[1.0; 6])]), encoder());
    for rates in [[1.0, 2.0, 0.0], [0.5, 3.0, 0.0]] {
        run.optimizer.set_column_lr("w", &rates).unwrap();
        run.optimizer.record(&mut encoder, &bindings).unwrap();
    }
    submit(encoder);
    assert_close(&run.weights("w"), &[0.85, 0.5, 1.0].repeat(2));
    assert_eq!(run.optimizer.state_bytes(), 0);
}

#[test]
fn a_selection_that_cannot_be_right_is_refused_with_the_cause() {
    let bind = |config: Config<AnyRule>, mask: View| {
        let run = Run::new(config.tensor("w", [4, 6]));
        run.optimizer.bind([run.params[0].clone().mask(mask)])
    };
    for rule in [Adafactor::default().into(), Lamb::default().into()] {
        assert_refused(bind(Config::new(rule), indices(&[1; 4])), &["`w`", "cannot step a mask"]);
    }
    let config = || Config::new(momentum());
    assert_refused(bind(config().state(StateFormat::Q8), indices(&[1; 4])), &["`w`", "q8", "16"]);
    assert_refused(bind(config(), indices(&[1; 24])), &["`w`", "24 elements", "4"]);
    assert_refused(bind(config(), upload(Dtype::F32, &[1.0; 4])), &["`w`", "u32"]);
}
