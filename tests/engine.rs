//! The example engine trains to convergence, and as well in bf16 and q8 as in f32.

#[path = "../examples/engine/model.rs"]
mod model;
#[path = "../examples/engine/train.rs"]
mod train;

use wgpu_optim::{Blocking, Dtype, Gpu, StateFormat};

fn converges(rule: usize) {
    let (gpu, rule) = (Gpu::open().block_on().unwrap(), train::rules()[rule]);
    for seed in 1..=3 {
        let [first, exact] = train::train(&gpu, rule, Dtype::F32, StateFormat::F32, seed).unwrap();
        let [_, compact] = train::train(&gpu, rule, Dtype::Bf16, StateFormat::Q8, seed).unwrap();
        assert!(first > 3.4 && exact < 1.7, "seed {seed}: from {first} to {exact}");
        approx::assert_relative_eq!(compact, exact, max_relative = 0.005);
    }
}

#[test]
fn adadelta_converges() {
    converges(0);
}

#[test]
fn adam_converges() {
    converges(1);
}

#[test]
fn yogi_converges() {
    converges(2);
}
