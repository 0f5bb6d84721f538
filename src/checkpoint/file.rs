//! One open checkpoint file.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;

use super::format::{Array, MAX_HEADER_BYTES, VERSION, VERSION_KEY};
use crate::{Error, Result};

trait Medium: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Medium for T {}

pub(super) struct Source {
    path: PathBuf,
    file: Box<dyn Medium>,
    header: Metadata,
    data_start: u64,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(path, Box::new(File::open(path).map_err(|error| Error::file(path, error))?))
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::new(super::IN_MEMORY.as_ref(), Box::new(Cursor::new(bytes)))
    }

    /// Reads the header, and checks the version and that the file is whole.
    fn new(path: &Path, file: Box<dyn Medium>) -> Result<Self> {
        let source = Self::read_header(path, file).map_err(|problem| Error::file(path, problem))?;
        match source.text(VERSION_KEY)? {
            VERSION => Ok(source),
            other => Err(source
                .error(format!("its format version is {other}; this release reads {VERSION}"))),
        }
    }

    fn read_header(
        path: &Path,
        mut file: Box<dyn Medium>,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let size = file.seek(SeekFrom::End(0))?;
        file.rewind()?;
        let mut prefix = [0; 8];
        if size >= 8 {
            file.read_exact(&mut prefix)?;
        }
        let header_bytes = u64::from_le_bytes(prefix);
        if header_bytes > MAX_HEADER_BYTES || header_bytes + 8 > size {
            return Err("it is cut short, or is not a safetensors file".into());
        }
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header)?;
        let header: Metadata =
            serde_json::from_slice(&header).map_err(|error| format!("bad header: {error}"))?;
        let data_start = header_bytes + 8;
        match data_start.saturating_add(header.data_len() as u64) {
            whole if whole == size => Ok(Self { path: path.to_owned(), file, header, data_start }),
            whole => Err(format!(
                "it is cut short or padded: it has {size} bytes, and its header says {whole}"
            )
            .into()),
        }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        Error::file(&self.path, problem)
    }

    fn text(&self, key: &str) -> Result<&str> {
        let value = self.header.metadata().as_ref().and_then(|metadata| metadata.get(key));
        Ok(value
            .ok_or_else(|| self.error(format!("not a checkpoint: its metadata has no `{key}`")))?)
    }

    pub fn json<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        serde_json::from_str(self.text(key)?)
            .map_err(|error| self.error(format!("`{key}`: {error}")))
    }

    /// Where an array starts in the file, if it has the right type and shape.
    pub fn find(&self, Array { key, dtype, shape }: &Array) -> Result<u64> {
        match self.header.info(key) {
            None => Err(self.error(format!("it has no `{key}`"))),
            Some(info) if (info.dtype, &info.shape) == (*dtype, shape) => {
                Ok(self.data_start + info.data_offsets.0 as u64)
            }
            Some(info) => Err(self.error(format!(
                "`{key}` is {} {:?}, but must be {dtype} {shape:?}",
                info.dtype, info.shape
            ))),
        }
    }

    pub fn read(&mut self, bytes: Range<u64>) -> Result<Vec<u8>> {
        let mut data = vec![0; (bytes.end - bytes.start) as usize];
        let read = self
            .file
            .seek(SeekFrom::Start(bytes.start))
            .and_then(|_| self.file.read_exact(&mut data));
        read.map(|()| data).map_err(|error| self.error(error))
    }
}
