//! One adapter's results, with what a driver's bug report needs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wgpu_optim::verify::{Identity, Outcome, Verdict};
use wgpu_optim::{Gpu, Tuning};

use crate::adapters::MainLimits;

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
    /// `options` choose the adapter and its limits.
    pub fn new(gpu: &Gpu, verdicts: Vec<Verdict>, options: &[String]) -> Self {
        let row = |verdict: Verdict| Row {
            repeat: verdict.outcome.is_wrong().then(|| command(options, &verdict.case)),
            verdict,
        };
        let system =
            sysinfo::System::long_os_version().unwrap_or_else(|_| std::env::consts::OS.into());
        let cases: Vec<_> = verdicts.into_iter().map(row).collect();
        Self {
            identity: Identity::of(gpu),
            passed: outcome_of(&cases) == Outcome::Ok,
            version: concat!("wgpu-optim ", env!("CARGO_PKG_VERSION"), " on wgpu 30"),
            system: format!("{system}, {}", std::env::consts::ARCH),
            environment: environment(),
            features: gpu.device.features().iter_names().map(|(name, _)| name).collect(),
            limits: gpu.device.limits().into(),
            tuning: Tuning::for_device(&gpu.device),
            cases,
        }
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
    format!("{variables}wgpu-optim verify {} --case={}", options.join(" "), quoted(case))
}
