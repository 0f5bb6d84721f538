//! Fits a picture with 2-D Gaussians, and writes the result to `splats.png`:
//! `cargo run --release --example splats -- [IMAGE]`.
//!
//! It uses a visibility mask, column rates and remapping, which `docs/rows.md` describes.
//! Start reading at `fit.rs`.

mod fit;
mod picture;
mod scene;

use std::error::Error;
use std::fs::canonicalize;
use std::process::ExitCode;

use fit::{Progress, fit};
use picture::psnr;
use wgpu_optim::{Blocking, Gpu};

const OUTPUT: &str = "splats.png";
const ROUNDS: u32 = 20;

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("error: {error}")).map_or(1, |()| 0).into()
}

fn run() -> Result<(), Box<dyn Error>> {
    let goal = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => picture::draw(288, 192),
        [path] if !path.as_encoded_bytes().starts_with(b"-") => {
            if canonicalize(OUTPUT)
                .is_ok_and(|out| canonicalize(path).is_ok_and(|path| path == out))
            {
                return Err(format!("the result would replace {OUTPUT}: rename it first").into());
            }
            picture::open(path.as_ref()).map_err(|error| format!("{}: {error}", path.display()))?
        }
        _ => return Err("usage: splats [IMAGE], where IMAGE is a PNG or JPEG file".into()),
    };

    let gpu = Gpu::open().block_on()?;
    let (width, height) = goal.dimensions();
    println!("Fitting {width}×{height} pixels on {}", gpu.device.adapter_info().name);
    let result = fit(&gpu, &goal, ROUNDS, |Progress { round, gaussians, picture }| {
        let psnr = psnr(&picture, &goal);
        println!("round {round:2}/{ROUNDS}  {gaussians:5} Gaussians  {psnr:5.2} dB");
    })?;
    result.save(OUTPUT).map_err(|error| format!("{OUTPUT}: {error}"))?;
    println!("Wrote {OUTPUT}, with a PSNR of {:.2} dB", psnr(&result, &goal));
    Ok(())
}
