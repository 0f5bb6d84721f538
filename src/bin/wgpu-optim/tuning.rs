//! The `--tuning` option.

use std::path::PathBuf;

use anyhow::{Context, Result};
use wgpu_optim::verify::Identity;
use wgpu_optim::{Gpu, Tuning};

#[derive(clap::Args)]
pub struct TuningArg {
    /// Kernel sizes: `hardware`, `software`, or a file from `tune --out` [default: by the adapter's kind]
    #[arg(long = "tuning", global = true, value_name = "TUNING")]
    choice: Option<PathBuf>,
}

impl TuningArg {
    /// What was asked for, if anything.
    pub fn requested(&self) -> Result<Option<Tuning>> {
        let Some(choice) = &self.choice else { return Ok(None) };
        Ok(Some(match choice.to_str() {
            Some("hardware") => Tuning::HARDWARE,
            Some("software") => Tuning::SOFTWARE,
            _ => Tuning::load(choice)
                .context("--tuning takes `hardware`, `software` or a file from `tune --out`")?,
        }))
    }

    /// That or the device's default, without what the device lacks.
    pub fn load(&self, gpu: &Gpu) -> Result<Tuning> {
        let default = Tuning::for_device(&gpu.device);
        Ok(self.requested()?.unwrap_or(default).supported_by(&gpu.device))
    }

    /// `hardware`, `software` or the file's path.
    pub fn name(&self, gpu: &Gpu) -> String {
        match &self.choice {
            Some(choice) => choice.display().to_string(),
            None if Identity::of(gpu).software => "software".into(),
            None => "hardware".into(),
        }
    }

    /// The first lines of a report: the adapter, and which tuning ran.
    pub fn heading(&self, gpu: &Gpu) -> String {
        format!("{}\ntuning: {}", Identity::of(gpu), self.name(gpu))
    }

    /// The option that makes the same choice in another run.
    pub fn option(&self) -> Option<String> {
        self.choice.as_ref().map(|choice| format!("--tuning={}", choice.display()))
    }
}
