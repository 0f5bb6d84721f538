//! Typed ranges of buffers.

use std::fmt;
use std::ops::Range;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The type of a view's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16: the upper half of an f32.
    Bf16,
}

impl Dtype {
    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The nearest value of this type, ties to even.
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::F16 => f16::from_f32(value).into(),
            Self::Bf16 => bf16::from_f32(value).into(),
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> std::borrow::Cow<'_, [u8]> {
        let narrow: fn(f32) -> [u8; 2] = match self {
            Self::F32 => return bytemuck::cast_slice(values).into(),
            Self::F16 => |value| f16::from_f32(value).to_le_bytes(),
            Self::Bf16 => |value| bf16::from_f32(value).to_le_bytes(),
        };
        values.iter().flat_map(|&value| narrow(value)).collect()
    }

    pub(crate) fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        let (words, halves) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        match self {
            Self::F32 => values.extend(words.map(|&b| f32::from_le_bytes(b))),
            Self::F16 => values.extend(halves.map(|&b| f16::from_le_bytes(b).to_f32())),
            Self::Bf16 => values.extend(halves.map(|&b| bf16::from_le_bytes(b).to_f32())),
        }
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A run of elements in a buffer. It is checked when it is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// The buffer. A step needs it to have [`wgpu::BufferUsages::STORAGE`].
    pub buffer: wgpu::Buffer,
    /// The type of the elements.
    pub dtype: Dtype,
    /// The start in bytes: any multiple of 4. Multiples of 16 are fastest.
    pub offset: u64,
    /// The length in elements.
    pub len: u64,
}

impl View {
    /// `len` elements from `offset` bytes into a buffer.
    pub fn new(buffer: &wgpu::Buffer, dtype: Dtype, offset: u64, len: u64) -> Self {
        Self { buffer: buffer.clone(), dtype, offset, len }
    }

    /// A whole buffer.
    pub fn whole(buffer: &wgpu::Buffer, dtype: Dtype) -> Self {
        Self::new(buffer, dtype, 0, buffer.size() / dtype.size())
    }

    /// A whole buffer of f32.
    pub fn f32(buffer: &wgpu::Buffer) -> Self {
        Self::whole(buffer, Dtype::F32)
    }

    /// A range of this view's elements.
    pub fn slice(&self, range: Range<u64>) -> Result<Self> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::Invalid(format!("{range:?} is not within {} elements", self.len)));
        }
        let offset = self.offset.saturating_add(range.start.saturating_mul(self.dtype.size()));
        Ok(Self::new(&self.buffer, self.dtype, offset, range.end - range.start))
    }

    /// The view's bytes within its buffer.
    pub fn bytes(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.saturating_mul(self.dtype.size()))
    }

    /// Says what keeps the view from being used in this way.
    pub(crate) fn check(&self, usage: wgpu::BufferUsages) -> Result<(), String> {
        let (end, size) = (self.bytes().end, self.buffer.size());
        if !self.buffer.usage().contains(usage) {
            Err(format!("is in a buffer without {usage:?}"))
        } else if !self.offset.is_multiple_of(4) {
            Err(format!("starts at byte {}, which is not a multiple of 4", self.offset))
        } else if end > size {
            Err(format!("ends at byte {end}, past the end of its buffer of {size} bytes"))
        } else if end > size / 4 * 4 {
            Err(format!("ends in half a word: pad its buffer of {size} bytes to a multiple of 4"))
        } else {
            Ok(())
        }
    }
}

/// One tensor's views for a step. `(name, weights, grad)` converts to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Param {
    pub(crate) name: String,
    pub(crate) views: ByRole<View>,
}

impl Param {
    /// Weights in f32, or in bf16 with stochastic rounding; a gradient of any type.
    pub fn new(name: impl Into<String>, weights: View, grad: View) -> Self {
        Self { name: name.into(), views: [Some(weights), Some(grad), None, None] }
    }

    /// Also writes f32 weights to an f16 or bf16 view, rounded to nearest.
    #[must_use]
    pub fn copy(mut self, copy: View) -> Self {
        self.views[Role::Copy as usize] = Some(copy);
        self
    }

    /// Also keeps the weights' [moving average](crate::Config::average_decay) in
    /// an f32 view. The first step with one starts it from the weights. From then
    /// on it is the caller's data, as the weights are: to move, save and restore.
    #[must_use]
    pub fn average(mut self, average: View) -> Self {
        self.views[Role::Average as usize] = Some(average);
        self
    }

    /// The tensor's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The view of the weights.
    pub fn weights(&self) -> &View {
        self.view(Role::Weights).expect("every param has weights")
    }

    /// The view of the gradient.
    pub fn grad(&self) -> &View {
        self.view(Role::Grad).expect("every param has a gradient")
    }

    pub(crate) fn view(&self, role: Role) -> Option<&View> {
        self.views[role as usize].as_ref()
    }

    pub(crate) fn dtypes(&self) -> ByRole<Dtype> {
        self.views.each_ref().map(|view| Some(view.as_ref()?.dtype))
    }

    pub(crate) fn roles(&self) -> impl Iterator<Item = (Role, &View)> {
        Role::ALL.into_iter().filter_map(|role| Some((role, self.view(role)?)))
    }
}

impl<N: Into<String>> From<(N, View, View)> for Param {
    fn from((name, weights, grad): (N, View, View)) -> Self {
        Self::new(name, weights, grad)
    }
}

/// What a view is to its tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Weights,
    Grad,
    Copy,
    Average,
}

/// One value for each [`Role`] that a tensor has.
pub(crate) type ByRole<T> = [Option<T>; Role::ALL.len()];

impl Role {
    pub const ALL: [Self; 4] = [Self::Weights, Self::Grad, Self::Copy, Self::Average];

    pub fn name(self) -> &'static str {
        ["weights", "grad", "copy", "average"][self as usize]
    }

    pub fn dtypes(self) -> &'static [Dtype] {
        match self {
            Self::Weights => &[Dtype::F32, Dtype::Bf16],
            Self::Grad => &[Dtype::F32, Dtype::F16, Dtype::Bf16],
            Self::Copy => &[Dtype::F16, Dtype::Bf16],
            Self::Average => &[Dtype::F32],
        }
    }
}
