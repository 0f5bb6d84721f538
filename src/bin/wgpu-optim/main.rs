//! The `wgpu-optim` command. It uses the library's public API only.

mod adapters;
mod bench;
mod memory;
mod models;
mod output;
mod overview;
mod replay;
mod size;
mod tune;
mod tuning;
mod verify;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use adapters::AdapterArgs;
use output::Output;

/// Fused optimizer steps on any GPU.
///
/// With no command, runs AdaDelta, Adam and Yogi on a large vector, checks them
/// against the f64 reference, and prints error and speed.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 all is well, 1 a numerical mismatch, 2 bad input or no adapter."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    overview: overview::Args,
    #[command(flatten)]
    adapter: AdapterArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Subcommand)]
enum Command {
    /// List the adapters, best first, with the limits that matter
    Adapters,
    /// Run the conformance suite: rules × options × awkward sizes and layouts
    Verify(verify::Args),
    /// Run a recorded trace and compare the final weights
    Replay(replay::Args),
    /// Time steps beside a kernel that only moves the same bytes
    Bench(bench::Args),
    /// Find the fastest kernel sizes for this adapter
    Tune(tune::Args),
}

/// Whether the numbers agreed.
fn run(Cli { command, overview, adapter, output }: Cli) -> Result<bool> {
    match command {
        None => overview::run(&overview, &adapter, output),
        Some(_) if overview != overview::Args::default() => {
            anyhow::bail!("`--size`, `--model` and `--rule` go after the command that they are for")
        }
        Some(Command::Adapters) => adapters::run(&adapter, output).map(|()| true),
        Some(Command::Verify(args)) => verify::run(&args, &adapter, output),
        Some(Command::Replay(args)) => replay::run(&args, &adapter, output),
        Some(Command::Bench(args)) => bench::run(&args, &adapter, output).map(|()| true),
        Some(Command::Tune(args)) => tune::run(&args, &adapter, output).map(|()| true),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            // `eprintln!` would panic if standard error is closed or full.
            _ = writeln!(std::io::stderr(), "error: {error:#}");
            ExitCode::from(2)
        }
    }
}
