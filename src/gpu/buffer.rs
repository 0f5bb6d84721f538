//! What the optimizer needs to know of a buffer.

use std::fmt::Debug;
use std::hash::Hash;
use std::ops::Range;

/// A handle on a GPU buffer. Two are equal if they are the same buffer.
pub trait Buffer: Clone + Debug + Eq + Hash {
    /// Its size in bytes.
    fn size(&self) -> u64;

    /// Whether it was created with this usage.
    fn allows(&self, usage: Usage) -> bool;
}

/// One of WebGPU's buffer usages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// `STORAGE`
    Storage,
    /// `COPY_SRC`
    CopySrc,
    /// `COPY_DST`
    CopyDst,
}

impl Usage {
    pub(crate) fn name(self) -> &'static str {
        ["STORAGE", "COPY_SRC", "COPY_DST"][self as usize]
    }
}

impl Buffer for wgpu::Buffer {
    fn size(&self) -> u64 {
        self.size()
    }

    fn allows(&self, usage: Usage) -> bool {
        self.usage().contains(match usage {
            Usage::Storage => wgpu::BufferUsages::STORAGE,
            Usage::CopySrc => wgpu::BufferUsages::COPY_SRC,
            Usage::CopyDst => wgpu::BufferUsages::COPY_DST,
        })
    }
}

/// Bytes of a buffer, from a multiple of 4.
#[derive(Clone, Debug)]
pub struct Region<'a, B> {
    /// The buffer.
    pub buffer: &'a B,
    /// The bytes.
    pub bytes: Range<u64>,
}

impl<'a, B: Buffer> Region<'a, B> {
    pub(crate) fn whole(buffer: &'a B) -> Self {
        Self { buffer, bytes: 0..buffer.size() }
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}
