//! A rule from outside the crate, held to the conformance suite: `cargo run --release --example adabelief`.

mod rule;

use std::process::ExitCode;

use wgpu_optim::{Blocking, Gpu, verify};

fn main() -> wgpu_optim::Result<ExitCode> {
    let gpu = Gpu::open().block_on()?;
    let mut outcome = ExitCode::SUCCESS;
    for case in verify::cases(rule::AdaBelief::default()) {
        let fault = case.run(&gpu).block_on()?.fault();
        println!("{:24} {}", case.name, fault.as_deref().unwrap_or("ok"));
        if fault.is_some() {
            outcome = ExitCode::FAILURE;
        }
    }
    Ok(outcome)
}
