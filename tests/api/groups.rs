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
