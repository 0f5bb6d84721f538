//! `verify --all`. Each adapter runs in a process of its own, so a driver that crashes spoils one column.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use wgpu_optim::Blocking;
use wgpu_optim::verify::{Identity, Outcome};

use super::child;
use super::report::{Row, command, outcome_of};
use super::summary::{conclude, label, summary};
use crate::adapters::AdapterArgs;
use crate::output::{Column, Output, progress, table};

/// One adapter's run.
struct Run {
    /// Empty if it gave no report.
    rows: Vec<Row>,
    json: Value,
    text: String,
}

impl Run {
    fn new(identity: &Identity, ended: &std::process::Output, repeat: &str) -> Self {
        let heading = format!("{} on {}", identity.adapter, identity.backend);
        let mut json = serde_json::from_slice(&ended.stdout).unwrap_or_else(|_| json!(identity));
        if let Ok(rows) = Vec::deserialize(&json["cases"])
            && matches!(ended.status.code(), Some(0..=2))
        {
            let tuning = json["tuning_name"].as_str().unwrap_or_default();
            let text = format!("{heading}, tuning {tuning}: {}", summary(&rows));
            return Self { text, rows, json };
        }
        let crash = format!("{}\n{}", ended.status, String::from_utf8_lossy(&ended.stderr))
            .trim()
            .to_owned();
        let text = format!("{heading}: did not finish: {crash}\n  to repeat it: {repeat}\n");
        (json["passed"], json["crash"], json["repeat"]) =
            (false.into(), crash.into(), repeat.into());
        Self { rows: Vec::new(), json, text }
    }

    fn outcome(&self, case: usize) -> Outcome {
        self.rows.get(case).map_or(Outcome::Error, |row| row.verdict.outcome)
    }
}

pub fn run(case: &str, args: &AdapterArgs, output: Output) -> Result<bool> {
    ensure!(args.adapter.is_none(), "`--all` runs every adapter: leave out `--adapter`");
    // With no adapter, this says what to install.
    args.index()?;
    // A bad file is one error, and not one for each adapter.
    args.tuning.requested()?;
    let (adapters, mut runs) = (wgpu_optim::adapters().block_on(), Vec::new());
    let bar = progress(adapters.len() as u64);
    bar.enable_steady_tick(std::time::Duration::from_secs(1));
    for (index, adapter) in bar.wrap_iter(adapters.iter().enumerate()) {
        bar.set_message(adapter.get_info().name);
        let options = args.options_for(index);
        let line = ["verify".into(), "--json".into(), format!("--case={case}")];
        let ended = child::run(line.into_iter().chain(options.clone()))?;
        runs.push(Run::new(&adapter.get_info().into(), &ended, &command(&options, case)));
    }
    drop(bar);
    output.print(&runs.iter().map(|run| &run.json).collect::<Vec<_>>(), &text(&runs))?;
    let each = runs
        .iter()
        .map(|run| if run.rows.is_empty() { Outcome::Error } else { outcome_of(&run.rows) });
    conclude(&each.collect::<Vec<_>>())
}

fn text(runs: &[Run]) -> String {
    let longest = runs.iter().map(|run| &run.rows[..]).max_by_key(|rows| rows.len()).unwrap_or(&[]);
    let name = |&case: &usize| longest[case].verdict.case.clone();
    let cells: Vec<_> = (0..)
        .zip(runs)
        .map(|(index, run)| {
            (format!("#{index}"), move |&case: &usize| label(run.outcome(case)).to_owned())
        })
        .collect();
    let mut columns: Vec<Column<'_, usize>> = vec![("case", &name)];
    columns.extend(cells.iter().map(|(heading, cell)| (heading.as_str(), cell as _)));
    let legend: String =
        (0..).zip(runs).map(|(index, run)| format!("#{index} {}", run.text)).collect();
    format!("{}\n\n{legend}", table(&Vec::from_iter(0..longest.len()), &columns))
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    #[test]
    fn a_failure_and_a_crash_each_come_with_their_command() {
        let identity = wgpu_optim::adapters().block_on()[0].get_info().into();
        let run = |status, stdout: String| {
            let status = std::process::ExitStatus::from_raw(status);
            let ended = std::process::Output { status, stdout: stdout.into(), stderr: vec![] };
            Run::new(&identity, &ended, "all again")
        };
        let failure = json!({"cases": [{
            "case": "adam/groups", "outcome": "failed", "weights": 2, "state": 0, "norm": 0,
            "bias": 0, "reason": "too far", "shaders": [], "repeat": "one again",
        }]});
        let runs = [run(1 << 8, failure.to_string()), run(11, String::new())];
        let text = text(&runs);
        for words in ["FAILED  ERROR", "too far\n  to repeat it: one again", "SIGSEGV", "all again"]
        {
            assert!(text.contains(words), "{text}");
        }
        assert_eq!(
            (&runs[1].json["passed"], &runs[1].json["repeat"]),
            (&json!(false), &json!("all again"))
        );
    }
}
