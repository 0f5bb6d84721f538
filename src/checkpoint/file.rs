//! One open checkpoint file.

use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;

use super::format::{Array, VERSION, VERSION_KEY};
use crate::header::read_header;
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
    fn new(path: &Path, mut file: Box<dyn Medium>) -> Result<Self> {
        let (header, data_start) =
            read_header(&mut file).map_err(|problem| Error::file(path, problem))?;
        let source = Self { path: path.to_owned(), file, header, data_start };
        match source.text(VERSION_KEY)? {
            VERSION => Ok(source),
            other => Err(source
                .error(format!("its format version is {other}; this release reads {VERSION}"))),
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
            Some(info)
                if info.dtype == *dtype
                    && info.shape.iter().map(|&n| n as u64).eq(shape.iter().copied()) =>
            {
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
