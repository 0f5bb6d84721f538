//! A child process that does not outlive its parent, however the parent ends.
//!
//! The parent holds the child's standard input open, and the system closes it when the parent is gone.

use std::process::{Command, Output, Stdio};

use anyhow::Result;

/// Runs this program again, and collects what it prints.
pub fn run(args: impl IntoIterator<Item = String>) -> Result<Output> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(args).arg("--end-with-parent");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    // Waiting would close it.
    let _held = child.stdin.take();
    Ok(child.wait_with_output()?)
}

/// The child's side.
pub fn end_with_parent() {
    std::thread::spawn(|| {
        _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(2);
    });
}
