//! One open checkpoint file.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;

use super::arrays::Array;
use super::format::{
    CHECKSUMS_KEY, IN_MEMORY, MANIFEST_KEY, TENSORS_KEY, USER_KEY, VERSION, VERSION_KEY,
};
use super::header::read_header;
use crate::spec::error::{Error, Result};

/// The most bytes that are read at a time only to check them.
const CHECKED_AT_ONCE: u64 = 1 << 20;

trait Medium: Read + Seek + Send + Sync {}

impl<T: Read + Seek + Send + Sync> Medium for T {}

pub struct Source {
    pub version: u32,
    path: PathBuf,
    file: Box<dyn Medium>,
    header: Metadata,
    data_start: u64,
    /// By key. Version 1 has none.
    checksums: HashMap<String, u32>,
}

/// An array that is being read from start to end.
#[derive(Debug)]
pub struct Reader {
    key: String,
    left: Range<u64>,
    checksum: Hasher,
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
        Self::new(IN_MEMORY.as_ref(), Box::new(Cursor::new(bytes)))
    }

    /// Reads the header, and checks the version and that the file is whole.
    fn new(path: &Path, mut file: Box<dyn Medium>) -> Result<Self> {
        let (header, data_start) =
            read_header(&mut file).map_err(|problem| Error::file(path, problem))?;
        let (path, checksums) = (path.to_owned(), HashMap::new());
        let mut source = Self { version: 0, path, file, header, data_start, checksums };
        let given = source.text(VERSION_KEY)?;
        source.version =
            (1..=VERSION).find(|version| version.to_string() == given).ok_or_else(|| {
                source.error(format!(
                    "its format version is {given}; this release reads 1 to {VERSION}"
                ))
            })?;
        if source.version > 1 {
            source.read_checksums()?;
        }
        Ok(source)
    }

    fn read_checksums(&mut self) -> Result<()> {
        let mut keys = self.header.offset_keys();
        keys.retain(|key| key != CHECKSUMS_KEY);
        keys.sort();
        let shape = vec![1 + keys.len() as u64, 4];
        let stored = self.read_whole(&Array {
            key: CHECKSUMS_KEY.into(),
            dtype: safetensors::Dtype::U8,
            shape,
        })?;
        let mut stored = stored.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes));
        let texts = [self.text(MANIFEST_KEY)?, self.text(TENSORS_KEY)?, self.text(USER_KEY)?];
        if stored.next() != Some(crc32fast::hash(texts.concat().as_bytes())) {
            return Err(self.error("it is damaged: its metadata does not match its checksum"));
        }
        self.checksums = keys.into_iter().zip(stored).collect();
        Ok(())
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

    pub fn dtype_of(&self, key: &str) -> Option<safetensors::Dtype> {
        self.header.info(key).map(|info| info.dtype)
    }

    /// Starts reading an array, if it has the right type and shape.
    pub fn find(&self, Array { key, dtype, shape }: &Array) -> Result<Reader> {
        let info = self.header.info(key).ok_or_else(|| self.error(format!("it has no `{key}`")))?;
        if info.dtype != *dtype || !info.shape.iter().map(|&n| n as u64).eq(shape.iter().copied()) {
            let (own_dtype, own_shape) = (info.dtype, &info.shape);
            return Err(self.error(format!(
                "`{key}` is {own_dtype} {own_shape:?}, but must be {dtype} {shape:?}"
            )));
        }
        Ok(self.reader(key.clone()))
    }

    fn reader(&self, key: String) -> Reader {
        let (start, end) = self.header.info(&key).expect("it is in the header").data_offsets;
        Reader {
            key,
            left: self.data_start + start as u64..self.data_start + end as u64,
            checksum: Hasher::new(),
        }
    }

    /// The next bytes of an array. The call that reaches its end checks its checksum.
    pub fn read(&mut self, reader: &mut Reader, bytes: u64) -> Result<Vec<u8>> {
        let mut data = vec![0; bytes.min(reader.left.end - reader.left.start) as usize];
        let read = self
            .file
            .seek(SeekFrom::Start(reader.left.start))
            .and_then(|_| self.file.read_exact(&mut data));
        read.map_err(|error| self.error(error))?;
        reader.left.start += data.len() as u64;
        reader.checksum.update(&data);
        let stored = self.checksums.get(&reader.key).filter(|_| reader.left.is_empty());
        if stored.is_some_and(|&stored| stored != reader.checksum.clone().finalize()) {
            return Err(
                self.error(format!("it is damaged: `{}` does not match its checksum", reader.key))
            );
        }
        Ok(data)
    }

    pub fn read_whole(&mut self, array: &Array) -> Result<Vec<u8>> {
        self.read(&mut self.find(array)?, u64::MAX)
    }

    /// Checks the checksum of every array.
    pub fn check_all(&mut self) -> Result<()> {
        for key in self.header.offset_keys() {
            let mut reader = self.reader(key);
            while !self.read(&mut reader, CHECKED_AT_ONCE)?.is_empty() {}
        }
        Ok(())
    }
}
