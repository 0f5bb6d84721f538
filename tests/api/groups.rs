//! Parameter groups, and tensors without a gradient.

use wgpu_optim::*;

use crate::harness::*;

#[test]
fn a_tensor_counts_its_own_steps() {
    let config = adam().weight_decay(WeightDecay::L2(0.5)).tensor("early", 1).tensor("late", 1);
    let mut run = Run::new(config);
    run.repeat(9, &[("early", &[1.0])]);
    assert_eq!(run.weights("late"), [1.0]);
    run.step(&[("early", &[1.0]), ("late", &[1.0])]);
    assert_close(&run.weights("late"), &[0.9]);
    assert_eq!((run.state("early").step, run.state("late").step), (10, 1));
}

#[test]
fn groups_share_one_norm_and_keep_their_own_rates() {
    let config = Config::new(Sgd::default()).clip_norm(1.0).lr(1.0).tensor("a", 1);
    let mut run = Run::new(config.group(Sgd::default()).lr(0.5).maximize().tensor("b", 1));
    assert_close(&[run.step(&[("a", &[30.0]), ("b", &[40.0])]).norm.unwrap()], &[50.0]);
    assert_close(&[run.weights("a"), run.weights("b")].concat(), &[0.4, 1.4]);
}

#[test]
fn a_rules_options_can_change_between_steps() {
    let mut run = Run::new(adam().tensor("a", 1).group(Adam::default()).tensor("b", 1));
    run.step(&[("a", &[1.0]), ("b", &[1.0])]);
    run.optimizer.groups_mut()[1].rule.beta1 = 0.5;
    run.step(&[("a", &[1.0]), ("b", &[1.0])]);
    assert_close(&[run.state("a").moments[0][0], run.state("b").moments[0][0]], &[0.19, 0.55]);
}

#[test]
fn a_frozen_group_is_ignored_until_it_thaws() {
    let config = adam().tensor("live", 1).group(Adam::default()).lr(0.1).frozen().tensor("ice", 1);
    let mut run = Run::new(config);
    let bindings = run.bind(&[("live", &[2.0]), ("ice", &[f32::NAN])]);
    run.optimizer.step(&bindings).unwrap();
    assert_eq!(run.optimizer.report().block_on().unwrap().norm, Some(2.0));
    assert_eq!((run.weights("ice"), run.state("ice").step), (vec![1.0], 0));

    write(run.param("ice").grad(), &[1.0]);
    run.optimizer.groups_mut()[1].frozen = false;
    run.optimizer.step(&bindings).unwrap();
    assert_close(&[run.weights("live"), run.weights("ice")].concat(), &[0.8, 0.9]);
}

#[test]
fn shares_of_a_model_clip_and_skip_as_one() {
    let config = Config::new(Sgd::default()).lr(1.0).clip_norm(1.0).tensors([("a", 1), ("b", 1)]);
    let mut shares =
        ["a", "b"].map(|name| (name, Run::new(config.clone().retain(|kept| kept == name))));
    for grads in [[3e19, 4e19], [1.0, f32::NAN]] {
        let mut total = [0.0; 4];
        let mut halves = Vec::new();
        for ((name, run), grad) in shares.iter_mut().zip(grads) {
            let (bindings, mut encoder) = (run.bind(&[(name, &[grad])]), encoder());
            run.optimizer.record_measure(&mut encoder, &bindings).unwrap();
            submit(encoder);
            total.iter_mut().zip(read(&run.optimizer.squares())).for_each(|(sum, own)| *sum += own);
            halves.push(bindings);
        }
        for ((_, run), bindings) in shares.iter_mut().zip(halves) {
            let mut encoder = encoder();
            write(&run.optimizer.squares(), &total);
            run.optimizer.record_apply(&mut encoder, &bindings).unwrap();
            submit(encoder);
        }
        assert_close(&shares.each_ref().map(|(name, run)| run.weights(name)[0]), &[0.4, 0.2]);
    }
    assert!(shares.iter().all(|(_, run)| run.optimizer.report().block_on().unwrap().skips == 1));
}

#[test]
fn a_new_group_starts_from_the_first_rate_of_its_rule() {
    let adam = AnyRule::from(Adam::default());
    let config = Config::new(adam).lr(5e-5).group(adam).group(Lion::default().into());
    let mut optimizer = build(config).unwrap();
    optimizer.add_group(adam).unwrap();
    let rates: Vec<_> = optimizer.config().groups().iter().map(|group| group.lr).collect();
    assert_eq!(rates, [5e-5, 5e-5, 1e-4, 5e-5]);
}

#[test]
fn a_schedule_keeps_groups_apart() {
    let mut run = Run::new(adam().tensor("a", 1).group(Adam::default()).lr(0.01).tensor("b", 1));
    assert_refused(run.optimizer.set_lr(0.05), &["differ", "set_lr_factor"]);
    for factor in [0.9, 0.5] {
        run.optimizer.set_lr_factor(factor).unwrap();
    }
    run.step(&[("a", &[1.0]), ("b", &[1.0])]);
    assert_close(&[run.weights("a"), run.weights("b")].concat(), &[0.95, 0.995]);
}

#[test]
fn groups_with_different_rules_share_one_norm_and_one_skip() {
    let config = Config::new(AnyRule::from(Sgd::default())).lr(1.0).clip_norm(1.0).tensor("a", 1);
    let mut run = Run::new(config.group(Lion::default().into()).lr(0.25).tensor("b", 1));
    assert!(run.step(&[("a", &[3.0]), ("b", &[f32::NAN])]).skipped);
    run.step(&[("a", &[30.0]), ("b", &[40.0])]);
    assert_close(&[run.weights("a"), run.weights("b")].concat(), &[0.4, 0.75]);
}

#[test]
fn an_average_follows_weights_that_are_frozen_or_have_no_gradient() {
    for frozen in [true, false] {
        let mut run =
            Run::new(Config::new(Sgd::default()).lr(0.1).average_decay(0.9).tensor("w", 1));
        let average = run.add_average("w");
        run.repeat(5, &[("w", &[1.0])]);
        assert_close(&read(&average), &[0.868559]);
        run.optimizer.groups_mut()[0].frozen = frozen;
        let no_grad = Param::without_grad("w", run.param("w").weights().clone());
        let param = if frozen { run.param("w").clone() } else { no_grad.average(average.clone()) };
        let bindings = run.optimizer.bind([param]).unwrap();
        submitted(|encoder| (0..50).try_for_each(|_| run.optimizer.record(encoder, &bindings)));
        assert_close(&[read(&average), run.weights("w")].concat(), &[0.501899, 0.5]);
        assert_eq!(run.state("w").step, 5);
    }
}

#[test]
fn the_references_tensors_and_groups_come_and_go() {
    let config = Config::new(momentum()).lr(0.1).tensors([("gone", 3), ("kept", 1)]);
    let mut reference = Reference::new(config).unwrap();
    reference.step([("gone", &[1f32; 3][..]), ("kept", &[1.0])]).unwrap();
    let group = reference.add_group(Adam::default().into());
    reference.add_tensor("new", 1, group).unwrap();
    reference.remove_tensor("gone").unwrap();
    reference.step([("kept", &[1f32][..]), ("new", &[1.0])]).unwrap();
    assert_close(&reference.weights("kept").unwrap(), &[-0.29]);
    assert_refused(reference.remove_group(0), &["`kept`", "still in the group"]);
    reference.remove_tensor("kept").unwrap();
    reference.remove_group(0).unwrap();
    reference.step([("new", &[1f32][..])]).unwrap();
    assert_close(&reference.weights("new").unwrap(), &[-0.002]);
}

#[test]
fn tensors_and_groups_come_and_go_and_all_else_is_kept() {
    let scale = LossScale::Dynamic(DynamicScale { initial: 2.0, ..Default::default() });
    let config = Config::new(momentum()).lr(0.1).loss_scale(scale).average_decay(0.5);
    let mut run = Run::new(config.tensors([("gone", 3), ("kept", 1)]));
    let average = run.add_average("kept");
    run.step(&[("gone", &[f32::NAN; 3])]);
    run.step(&[("gone", &[1.0; 3]), ("kept", &[1.0])]);
    let (kept, gone) = (run.bind(&[("kept", &[1.0])]), run.bind(&[("gone", &[1.0; 3])]));

    let group = run.optimizer.add_group(Adam::default().into()).unwrap();
    run.optimizer.add_tensor("new", 1, group).unwrap();
    assert_refused(run.optimizer.add_tensor("new", 2, 0), &["`new`", "twice"]);
    assert_refused(run.optimizer.add_tensor("lost", 2, 7), &["`lost`", "group 7"]);
    run.optimizer.remove_tensor("gone").unwrap();
    assert_refused(run.optimizer.step(&gone), &["`gone`", "removed"]);
    run.params.push(Param::new("new", upload(Dtype::F32, &[1.0]), upload(Dtype::F32, &[0.0])));
    let new = run.bind(&[("new", &[1.0])]);
    submitted(|encoder| run.optimizer.record_all(encoder, &[&kept, &new]));
    let values = [run.weights("kept"), read(&average), run.weights("new")].concat();
    assert_close(&values, &[0.71, 0.83, 0.999]);
    let report = run.report();
    assert_eq!((report.steps, report.skips, report.loss_scale), (3, 1, 1.0));

    assert_refused(run.optimizer.remove_group(0), &["`kept`", "still in the group"]);
    run.optimizer.remove_tensor("kept").unwrap();
    run.optimizer.remove_group(0).unwrap();
    assert_refused(run.optimizer.step(&new), &["`new`", "bind again"]);
    run.step(&[("new", &[1.0])]);
    assert_close(&run.weights("new"), &[0.998]);
}
