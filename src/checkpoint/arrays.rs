//! The arrays that a checkpoint file has for each tensor: their keys, types and shapes.

use crate::program::span::{Role, StateKind};
use crate::program::state::codec::Plane;
use crate::program::state::q8::BLOCK;
use crate::spec::dtype::Dtype;
use crate::spec::rule::signature::{Scope, Signature};
use crate::spec::shape::Shape;

#[derive(Debug)]
pub struct Array {
    pub key: String,
    pub dtype: safetensors::Dtype,
    pub shape: Vec<u64>,
}

pub fn file_dtype(dtype: Dtype) -> safetensors::Dtype {
    match dtype {
        Dtype::F32 => safetensors::Dtype::F32,
        Dtype::F16 => safetensors::Dtype::F16,
        Dtype::Bf16 => safetensors::Dtype::BF16,
        Dtype::U32 => safetensors::Dtype::U32,
    }
}

impl Array {
    fn new(tensor: &str, suffix: &str, dtype: safetensors::Dtype, shape: Vec<u64>) -> Self {
        Self { key: format!("{tensor}.{suffix}"), dtype, shape }
    }

    pub fn step(tensor: &str) -> Self {
        Self::new(tensor, "step", safetensors::Dtype::I64, vec![])
    }

    /// A moment in f32, flat.
    pub fn floats(tensor: &str, moment: &str, len: u64) -> Self {
        Self::new(tensor, moment, safetensors::Dtype::F32, vec![len])
    }

    /// The plane of this index in a codec, as it is on the GPU.
    pub fn plane(
        tensor: &str,
        signature: &Signature,
        (index, plane): (usize, &Plane),
        len: u64,
    ) -> Self {
        let name = signature.per(Scope::Element).nth(index).map_or("scales", |moment| moment.name);
        let blocks = len.div_ceil(BLOCK as u64);
        match plane.kind {
            StateKind::Floats => Self::floats(tensor, name, len),
            StateKind::Codes => {
                Self::new(tensor, name, safetensors::Dtype::U8, vec![blocks, plane.width])
            }
            _ => Self::new(tensor, name, safetensors::Dtype::U16, vec![blocks, plane.width / 2]),
        }
    }

    /// The weights or their average. No moment can have these suffixes, which are not names in WGSL.
    pub fn view(tensor: &str, role: Role, dtype: Dtype, shape: &Shape) -> Self {
        let suffix = if role == Role::Average { "ema-weights" } else { "model-weights" };
        Self::new(tensor, suffix, file_dtype(dtype), shape.dims().into())
    }

    pub fn bytes(&self) -> u64 {
        self.shape.iter().product::<u64>() * self.dtype.bitsize() as u64 / 8
    }
}
