//! Tables, JSON and progress.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON in place of tables
    #[arg(long, global = true)]
    json: bool,
}

/// A heading, and a row's cell under it.
pub type Column<'a, T> = (&'a str, &'a dyn Fn(&T) -> String);

impl Output {
    /// Prints `data` as JSON, or else the text.
    pub fn print(self, data: &impl Serialize, text: &str) -> Result<()> {
        let text = if self.json { &serde_json::to_string_pretty(data)? } else { text };
        match writeln!(std::io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Columns of numbers are aligned right.
pub fn table<T>(rows: &[T], columns: &[Column<'_, T>]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
    table.add_rows(rows.iter().map(|row| columns.iter().map(move |(_, cell)| cell(row))));
    for (column, (_, cell)) in table.column_iter_mut().zip(columns) {
        column.set_padding((0, 2));
        if rows.iter().all(|row| cell(row).starts_with(|c: char| c.is_ascii_digit() || c == '-')) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Drawn on standard error when that is a terminal, and cleared when dropped.
pub fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg:24!} {wide_bar} {percent:>3}% {elapsed}");
    ProgressBar::new(total)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

/// The same for work whose end is not known.
pub fn spinner(message: String) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {spinner} {elapsed}");
    let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_millis(250));
    bar.with_message(message).with_finish(ProgressFinish::AndClear)
}

pub fn verdict(passed: bool) -> String {
    if passed { "ok" } else { "FAILED" }.into()
}
