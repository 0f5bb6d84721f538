//! A small training engine whose own passes share an encoder with the optimizer:
//! `cargo run --release --example engine`.

mod model;
mod train;

use wgpu_optim::{Blocking, Dtype, Gpu, Rule, StateFormat};

fn main() -> wgpu_optim::Result<()> {
    let gpu = Gpu::open().block_on()?;
    println!("rule      seed  first loss  f32 loss  bf16+q8 loss  difference");
    for rule in train::rules() {
        for seed in 1..=3 {
            let [first, exact] = train::train(&gpu, rule, Dtype::F32, StateFormat::F32, seed)?;
            let [_, compact] = train::train(&gpu, rule, Dtype::Bf16, StateFormat::Q8, seed)?;
            let (name, difference) = (rule.0.name(), 100.0 * (compact / exact - 1.0));
            println!(
                "{name:8}  {seed:4}  {first:10.4}  {exact:8.4}  {compact:12.4}  {difference:+9.2}%"
            );
        }
    }
    Ok(())
}
