//! Every rule trains the example engine to convergence.
//! The three main ones do as well in bf16 and q8 as in f32.

#[path = "../examples/engine/model.rs"]
mod model;
#[path = "../examples/engine/train.rs"]
mod train;

use train::{COMPACT, EXACT, train};
use wgpu_optim::{AdaDelta, Adam, AnyRule, Blocking, Gpu, Rule, Yogi};

/// Checks a run in f32 and its log, and returns its last loss.
fn converges(gpu: &Gpu, rule: AnyRule, seed: u64) -> f32 {
    let mut logs = Vec::new();
    let [first, last] = train(gpu, rule, EXACT, seed, |log| logs.push(log)).unwrap();
    assert!(first > 3.4 && last < 1.7, "{}, seed {seed}: from {first} to {last}", rule.name());
    assert!(logs.iter().map(|log| log.report.steps).eq((50..=1000).step_by(50)));
    for log in logs {
        let squares: f64 = log.tensor_norms.iter().map(|(_, norm)| norm * norm).sum();
        approx::assert_relative_eq!(squares.sqrt(), log.report.norm.unwrap(), max_relative = 1e-5);
    }
    last
}

fn converges_in_both_formats(rule: AnyRule) {
    let gpu = Gpu::open().block_on().unwrap();
    for seed in 1..=3 {
        let [_, compact] = train(&gpu, rule, COMPACT, seed, drop).unwrap();
        approx::assert_relative_eq!(compact, converges(&gpu, rule, seed), max_relative = 0.005);
    }
}

#[test]
fn adadelta_converges() {
    converges_in_both_formats(AdaDelta::default().into());
}

#[test]
fn adam_converges() {
    converges_in_both_formats(Adam::default().into());
}

#[test]
fn yogi_converges() {
    converges_in_both_formats(Yogi::default().into());
}

#[test]
fn every_other_rule_converges() {
    let gpu = Gpu::open().block_on().unwrap();
    for rule in AnyRule::all() {
        if !matches!(rule, AnyRule::AdaDelta(_) | AnyRule::Adam(_) | AnyRule::Yogi(_)) {
            converges(&gpu, rule, 1);
        }
    }
}
