//! The types of a tensor's elements.

use std::borrow::Cow;
use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// The type of a view's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Dtype {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16: the upper half of an f32.
    Bf16,
    /// A 32-bit integer, for masks and row indices.
    U32,
}

impl Dtype {
    /// Bytes in one element.
    pub const fn size(self) -> u64 {
        match self {
            Self::F32 | Self::U32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    /// The nearest value of this type, ties to even.
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::F32 => value,
            Self::F16 => f16::from_f32(value).into(),
            Self::Bf16 => bf16::from_f32(value).into(),
            Self::U32 => value.round_ties_even() as u32 as f32,
        }
    }

    /// The bytes of `values` in this type. For `U32`, each f32 carries the integer's bits.
    pub(crate) fn encode(self, values: &[f32]) -> Cow<'_, [u8]> {
        let narrow: fn(f32) -> [u8; 2] = match self {
            Self::F32 | Self::U32 => return bytemuck::cast_slice(values).into(),
            Self::F16 => |value| f16::from_f32(value).to_le_bytes(),
            Self::Bf16 => |value| bf16::from_f32(value).to_le_bytes(),
        };
        values.iter().flat_map(|&value| narrow(value)).collect()
    }

    /// The inverse of [`encode`](Self::encode). It appends to `values`.
    pub(crate) fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        let (words, halves) = (bytes.as_chunks().0.iter(), bytes.as_chunks().0.iter());
        match self {
            Self::F32 | Self::U32 => values.extend(words.map(|&b| f32::from_le_bytes(b))),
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
