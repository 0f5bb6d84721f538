//! A tuning as a JSON file.

use std::io::{BufReader, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use crate::{Error, Result, Tuning};

impl Tuning {
    /// Reads what [`save`](Self::save) or `wgpu-optim tune --out` wrote. A missing key, an unknown
    /// key and a value out of range are errors. It needs the `bench` feature.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = std::fs::File::open(path).map_err(|error| Error::file(path, error))?;
        let tuning: Self = serde_json::from_reader(BufReader::new(file))
            .map_err(|error| Error::file(path, format!("it is not a saved tuning: {error}")))?;
        tuning.validate().map_err(|error| Error::file(path, error))?;
        Ok(tuning)
    }

    /// Writes it as JSON, and replaces any earlier file atomically. It needs the `bench` feature.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.validate()?;
        let write = || {
            let mut file = AtomicWriteFile::open(&path)?;
            writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
            file.commit()
        };
        write().map_err(|error| Error::file(path.as_ref(), error))
    }
}
