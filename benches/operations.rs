//! Counts the operations for each parameter in the update kernel with bf16 and q8:
//! `cargo bench --bench operations`. It needs `spirv-opt` and `spirv-dis` (Debian: spirv-tools).
//!
//! It counts each lane of each instruction in the kernel's loop, after inlining. A GPU's
//! compiler fuses multiply-adds, shifts and masks, so it issues fewer.

use std::collections::HashMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wgpu_optim::wgpu::naga;
use wgpu_optim::{AnyRule, Blocking, Config, Dtype, Gpu, Rule, StateFormat, Tuning};

const BLOCK: f64 = 16.0;
const SPECIAL: [&str; 6] = ["OpFDiv", "OpUDiv", "OpConvert", "Sqrt", "InverseSqrt", "FindUMsb"];
const SIMPLE: [&str; 14] = [
    "OpF",
    "OpI",
    "OpU",
    "OpS",
    "OpBitwise",
    "OpBitField",
    "OpNot",
    "OpLogical",
    "OpVectorTimes",
    "OpExtInst",
    "OpAll",
    "OpAny",
    "OpDot",
    "OpBitCount",
];

fn optimized(wgsl: &str) -> Result<String> {
    let module = naga::front::wgsl::parse_str(wgsl)?;
    let info =
        naga::valid::Validator::new(Default::default(), Default::default()).validate(&module)?;
    let words = naga::back::spv::write_vec(&module, &info, &Default::default(), None)?;
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytemuck::cast_slice(&words))?;
    let mut optimize = Command::new("spirv-opt");
    ensure!(
        optimize
            .arg("-O")
            .arg(file.path())
            .arg("-o")
            .arg(file.path())
            .status()
            .context("spirv-opt")?
            .success()
    );
    Ok(String::from_utf8(Command::new("spirv-dis").arg(file.path()).output()?.stdout)?)
}

/// Simple and special operations from the start of the loop.
fn count(listing: &str) -> HashMap<&'static str, f64> {
    let mut counts = HashMap::new();
    for line in listing.lines().skip_while(|line| !line.contains("OpLoopMerge")) {
        let [_, "=", op, kind, rest @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
            continue;
        };
        let name = if *op == "OpExtInst" { rest[1] } else { op };
        let class = match () {
            () if SPECIAL.iter().any(|prefix| name.starts_with(prefix)) => "special",
            () if SIMPLE.iter().any(|prefix| op.starts_with(prefix)) => "simple",
            () => continue,
        };
        let lanes = kind.strip_prefix("%v").and_then(|kind| kind[..1].parse().ok()).unwrap_or(1.0);
        *counts.entry(class).or_default() += lanes / BLOCK;
    }
    counts
}

fn main() -> Result<()> {
    let gpu = Gpu::open().block_on()?;
    println!("rule      simple  special");
    for name in ["adadelta", "adam", "yogi"] {
        let rule: AnyRule = name.parse()?;
        let config = Config::new(rule).state(StateFormat::Q8).unchecked().tuning(Tuning::HARDWARE);
        let optimizer = config.tensor("w", 16).build(&gpu.device, &gpu.queue)?;
        optimizer.bind([("w", gpu.alloc(Dtype::Bf16, 16)?, gpu.alloc(Dtype::Bf16, 16)?)])?;
        let update =
            optimizer.shader_sources().into_iter().find(|source| source.starts_with(rule.wgsl()));
        let counts = count(&optimized(&update.context("no update kernel")?)?);
        println!("{name:8}  {:6.1}  {:7.1}", counts["simple"], counts["special"]);
    }
    Ok(())
}
