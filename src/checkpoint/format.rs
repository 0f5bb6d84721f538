//! What a checkpoint file holds. `docs/checkpoints.md` describes it for users.

use std::num::TryFromIntError;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;
use serde::{Deserialize, Serialize};

use crate::options::Options;
use crate::rules::Form;
use crate::rules::json::Object;
use crate::state::{BLOCK, Codec};
use crate::{Group, StateFormat};

pub(super) const VERSION_KEY: &str = "wgpu_optim_version";
pub(super) const VERSION: &str = "1";
/// Holds a [`Manifest`].
pub(super) const MANIFEST_KEY: &str = "optimizer";
/// Holds a [`Listing`] for each tensor.
pub(super) const TENSORS_KEY: &str = "tensors";

/// What all the files of one checkpoint share.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub groups: Vec<Group<Object>>,
    pub options: Options,
    pub loss_scale: f64,
    pub clean_steps: u32,
    pub skips: u32,
    /// Taken or skipped. It tells apart files of one run from different steps.
    pub steps: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Listing {
    pub name: String,
    pub len: u64,
    pub group: usize,
    pub average_started: bool,
}

/// One of the arrays that a file has for a tensor.
pub(super) struct Array {
    pub key: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
}

impl Array {
    pub fn step(tensor: &str) -> Self {
        Self { key: format!("{tensor}.step"), dtype: Dtype::I64, shape: vec![] }
    }

    /// One of the codec's planes, as it is on the GPU.
    pub fn plane(form: &Form, codec: &Codec, plane: usize, tensor: &Listing) -> Self {
        let blocks = tensor.len.div_ceil(BLOCK as u64);
        let (suffix, dtype, shape) = match (form.moments.get(plane), codec.format) {
            (Some((name, _)), StateFormat::F32) => (*name, Dtype::F32, vec![tensor.len]),
            (Some((name, _)), StateFormat::Q8) => (*name, Dtype::U8, vec![blocks, BLOCK as u64]),
            (None, _) => ("scales", Dtype::U16, vec![blocks, codec.widths()[plane] / 2]),
        };
        Self { key: format!("{}.{suffix}", tensor.name), dtype, shape }
    }

    /// Its place in a header, with its data from byte `start`. It fails past a 32-bit target's range.
    pub fn info(&self, start: usize) -> Result<TensorInfo, TryFromIntError> {
        let bytes = self.shape.iter().product::<u64>() * self.dtype.bitsize() as u64 / 8;
        let shape = self.shape.iter().map(|&n| n.try_into()).collect::<Result<_, _>>()?;
        let data_offsets = (start, (start as u64 + bytes).try_into()?);
        Ok(TensorInfo { dtype: self.dtype, shape, data_offsets })
    }
}
