//! Compiles each streaming kernel for an AMD GPU, and counts what its machine code does for each
//! byte that it moves: `cargo bench --bench machine_code -- [FILTER] [--dump] [--check]`.
//!
//! It needs Mesa's Radeon driver (Debian: mesa-vulkan-drivers), but no GPU.

mod kernels;
mod listing;
mod radv;
mod spirv;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use comfy_table::{Table, presets};
use rayon::prelude::*;
use wgpu_optim::Rule;
use wgpu_optim::bench::main_rules;

use kernels::Kernel;
use listing::Counts;
use radv::{Compiled, Compiler};

/// The fastest cards stay bound by memory up to this many vector instructions for each byte.
const MAX_PER_BYTE: f64 = 5.0;
const MAX_PER_BYTE_F32_UPDATE: f64 = 1.0;
/// More registers leave too few threads to hide the latency of memory.
const MAX_VGPRS: u64 = 64;
/// Some `q8` updates are over the budget. None may get worse than the worst of them is.
const WORST_Q8_PER_BYTE: f64 = 6.05;
const WORST_Q8_VGPRS: u64 = 104;

#[derive(Parser)]
struct Args {
    /// Only the kernels whose names contain each of these, such as `adam/update state=q8`
    filter: Vec<String>,
    /// The GPU to compile for, such as gfx1100 [default: $RADV_FORCE_FAMILY, or navi21]
    #[arg(long)]
    family: Option<String>,
    /// Print each kernel's disassembly
    #[arg(long)]
    dump: bool,
    /// Take only AdaDelta, Adam and Yogi, and fail if a kernel is over its budget, or for `q8` over the known excess
    #[arg(long)]
    check: bool,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

struct Row<'a> {
    kernel: &'a Kernel,
    compiled: Compiled,
    counts: Counts,
}

impl<'a> Row<'a> {
    fn new(compiler: &Compiler, kernel: &'a Kernel) -> Result<Self> {
        let compiled = compiler.compile(&spirv::translate(&kernel.wgsl, kernel.entry_point)?)?;
        Ok(Self { kernel, counts: listing::count(&compiled.disassembly)?, compiled })
    }

    fn per_byte(&self, instructions: usize) -> f64 {
        instructions as f64 / self.counts.bytes() as f64
    }

    fn within_budget(&self) -> bool {
        let per_byte = self.per_byte(self.counts.ordinary_path);
        per_byte <= MAX_PER_BYTE
            && (per_byte < MAX_PER_BYTE_F32_UPDATE || !self.kernel.is_f32_update)
            && self.compiled.vgprs <= MAX_VGPRS
            && self.compiled.spills == 0
    }

    fn is_known_excess(&self) -> bool {
        self.kernel.is_q8_update
            && self.per_byte(self.counts.ordinary_path) <= WORST_Q8_PER_BYTE
            && self.compiled.vgprs <= WORST_Q8_VGPRS
            && self.compiled.spills == 0
    }
}

/// Such as `3x16 1x4`: three accesses of 16 bytes, and one of 4.
fn widths(accesses: &[usize]) -> String {
    let runs = accesses.chunk_by(|a, b| a == b).map(|run| format!("{}x{}", run.len(), run[0]));
    runs.collect::<Vec<_>>().join(" ")
}

fn table(rows: &[Row<'_>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header([
        "kernel",
        "ordinary path",
        "every branch",
        "instructions",
        "VGPRs",
        "spills",
        "loads",
        "stores",
        "budget",
    ]);
    table.add_rows(rows.iter().map(|row| {
        [
            row.kernel.name.clone(),
            format!("{:.2}", row.per_byte(row.counts.ordinary_path)),
            format!("{:.2}", row.per_byte(row.counts.every_branch)),
            row.counts.ordinary_path.to_string(),
            row.compiled.vgprs.to_string(),
            row.compiled.spills.to_string(),
            widths(&row.counts.loads),
            widths(&row.counts.stores),
            if row.within_budget() { "met" } else { "over" }.into(),
        ]
    }));
    table.trim_fmt()
}

fn main() -> Result<()> {
    let args = Args::parse();
    let family = args.family.or_else(|| std::env::var("RADV_FORCE_FAMILY").ok());
    let family = family.unwrap_or_else(|| "navi21".into());
    #[expect(unsafe_code, reason = "the driver takes its target from the environment")]
    // SAFETY: no other thread has started.
    unsafe {
        std::env::set_var("RADV_FORCE_FAMILY", &family);
    }
    let compiler = Compiler::open()?;

    let rules = if args.check { main_rules().to_vec() } else { wgpu_optim::AnyRule::all() };
    let kernels = kernels::all(&rules, &args.filter)?;
    let names: Vec<_> = rules.iter().map(Rule::name).collect();
    ensure!(!kernels.is_empty(), "no kernel of {names:?} matches {:?}", args.filter);
    let row = |kernel| Row::new(&compiler, kernel).with_context(|| kernel.name.clone());
    let rows = kernels.par_iter().map(row).collect::<Result<Vec<_>>>()?;

    for row in rows.iter().filter(|_| args.dump) {
        println!("; {}\n{}", row.kernel.name, row.compiled.disassembly);
    }
    println!(
        "Vector ALU instructions for each byte moved on {family}, in one lane's pass through the \
         main loop.\nThe ordinary path leaves out branches that move no data. Loads and stores \
         are count x bytes.\n\n{}",
        table(&rows)
    );
    let over =
        rows.iter().filter(|row| args.check && !row.within_budget() && !row.is_known_excess());
    let over: Vec<_> = over.map(|row| row.kernel.name.as_str()).collect();
    ensure!(
        over.is_empty(),
        "the budget is {MAX_PER_BYTE} instructions a byte (under {MAX_PER_BYTE_F32_UPDATE} for the \
         f32 update), {MAX_VGPRS} VGPRs and no spill. These are over it:\n{}",
        over.join("\n")
    );
    Ok(())
}
