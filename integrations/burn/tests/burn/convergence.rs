//! The transformer trains with each rule, and as well in q8 as in f32.

#[path = "../../examples/transformer/model.rs"]
#[expect(dead_code, reason = "only the example reads the times")]
mod model;

use model::{Corpus, Transformer, train};
use wgpu_optim::{AnyRule, Config, StateFormat};

fn converges(rule: &str, lr: f64) {
    let shared = crate::shared();
    let corpus = Corpus::new(include_str!("../../../../LICENSE-APACHE")).unwrap();
    for seed in 1..=3 {
        let [exact, compact] = [StateFormat::F32, StateFormat::Q8].map(|state| {
            let model = Transformer::new(&corpus, seed, &shared.device);
            let config = Config::new(rule.parse::<AnyRule>().unwrap())
                .clip_norm(1.0)
                .state(state)
                .seed(seed);
            let mut optimizer = shared.fused(config, &model);
            train(model, &corpus, &shared.device, (100, lr), |lr, model, grads| {
                optimizer.step(lr, model, grads)
            })
        });
        let (first, last, gap) =
            (exact.losses[0], exact.final_loss, compact.final_loss / exact.final_loss - 1.0);
        println!("{rule}, seed {seed}: from {first:.3} to {last:.3}; q8 {:+.2}%", 100.0 * gap);
        assert!(first > 3.5 && last < 2.5 && gap.abs() < 0.005);
    }
}

#[test]
fn adam_converges() {
    converges("adam", 0.01);
}

#[test]
fn yogi_converges() {
    converges("yogi", 0.02);
}

#[test]
fn adadelta_converges() {
    converges("adadelta", 3.0);
}
