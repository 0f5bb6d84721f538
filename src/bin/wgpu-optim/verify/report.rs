//! One adapter's results, with what a driver's bug report needs.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use wgpu_optim::verify::{Identity, Outcome, Verdict};
use wgpu_optim::{Gpu, Tuning};

use crate::adapters::{AdapterArgs, MainLimits};

/// Of the variables that choose or steer wgpu's backends, Vulkan's drivers and Mesa.
const VARIABLE_PREFIXES: [&str; 5] = ["WGPU_", "VK_", "MESA_", "LIBGL_", "GALLIUM_"];

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub identity: Identity,
    passed: bool,
    version: &'static str,
    system: String,
    environment: BTreeMap<String, String>,
    features: Vec<&'static str>,
    limits: MainLimits,
    pub tuning_name: String,
    tuning: Tuning,
    pub cases: Vec<Row>,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    #[serde(flatten)]
    pub verdict: Verdict,
    /// After a failure or an error, the command that runs this case alone.
    pub repeat: Option<String>,
}

impl Report {
    pub fn new(
        gpu: &Gpu,
        tuning: Tuning,
        verdicts: Vec<Verdict>,
        args: &AdapterArgs,
    ) -> Result<Self> {
        let options = args.options_for(args.index()?);
        let row = |verdict: Verdict| Row {
            repeat: verdict.outcome.is_wrong().then(|| command(&options, &verdict.case)),
            verdict,
        };
        let system =
            sysinfo::System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.into());
        let cases: Vec<_> = verdicts.into_iter().map(row).collect();
        Ok(Self {
            identity: Identity::of(gpu),
            passed: outcome_of(&cases) == Outcome::Ok,
            version: concat!("wgpu-optim ", env!("CARGO_PKG_VERSION"), " on wgpu 30"),
            system: format!("{system}, {}", std::env::consts::ARCH),
            environment: environment(),
            features: gpu.device.features().iter_names().map(|(name, _)| name).collect(),
            limits: gpu.device.limits().into(),
            tuning_name: args.tuning.name(gpu),
            tuning,
            cases,
        })
    }
}

pub fn outcome_of(rows: &[Row]) -> Outcome {
    Outcome::of_all(rows.iter().map(|row| row.verdict.outcome))
}

fn environment() -> BTreeMap<String, String> {
    let text = |os: std::ffi::OsString| os.to_string_lossy().into_owned();
    let all = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
    all.filter(|(name, _)| VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)))
        .collect()
}

/// A shell's line for the cases that match `case`, in this environment.
pub fn command(options: &[String], case: &str) -> String {
    let quoted = |word: &str| shlex::try_quote(word).expect("it has no NUL").into_owned();
    let variables =
        environment().into_iter().map(|(name, value)| format!("{name}={} ", quoted(&value)));
    let variables: String = variables.filter(|_| cfg!(unix)).collect();
    let case = format!("--case={case}");
    let options = options.iter().chain([&case]).map(|option| match option.split_once('=') {
        Some((name, value)) => format!(" {name}={}", quoted(value)),
        None => format!(" {option}"),
    });
    format!("{variables}wgpu-optim verify{}", options.collect::<String>())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::adapters::AdapterArgs;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        adapter: AdapterArgs,
    }

    #[test]
    fn the_line_that_repeats_a_case_keeps_the_tuning() {
        let line = Line::parse_from(["wgpu-optim", "--tuning", "my card.json"]);
        let command = super::command(&line.adapter.options_for(1), "adam/groups");
        let expected =
            "verify --adapter=1 --limits=adapter --tuning='my card.json' --case=adam/groups";
        assert!(command.ends_with(expected), "{command}");
    }
}
