//! A tuning as a JSON file.

use std::io::BufReader;
use std::path::Path;

use super::replace::replace_file;
use crate::spec::error::{Error, Result};
use crate::spec::tuning::Tuning;

impl Tuning {
    /// Reads what [`save`](Self::save) or `wgpu-optim tune --out` wrote. A missing key, an unknown
    /// key and a value out of range are errors.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = std::fs::File::open(path).map_err(|error| Error::file(path, error))?;
        let tuning: Self = serde_json::from_reader(BufReader::new(file))
            .map_err(|error| Error::file(path, format!("it is not a saved tuning: {error}")))?;
        tuning.validate().map_err(|error| Error::file(path, error))?;
        Ok(tuning)
    }

    /// Writes it as JSON, and replaces any earlier file atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.validate()?;
        let json = serde_json::to_string_pretty(self).expect("it has only numbers and flags");
        replace_file(path, (json + "\n").as_bytes())
    }
}
