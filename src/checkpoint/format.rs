//! What a checkpoint file holds. `docs/checkpoints.md` describes it for users.

use safetensors::Dtype;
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
/// The most that safetensors readers accept.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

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
    pub shape: Vec<usize>,
}

impl Array {
    pub fn step(tensor: &str) -> Self {
        Self { key: format!("{tensor}.step"), dtype: Dtype::I64, shape: vec![] }
    }

    /// One of the codec's planes, as it is on the GPU.
    pub fn plane(form: &Form, codec: &Codec, plane: usize, tensor: &Listing) -> Self {
        let blocks = tensor.len.div_ceil(BLOCK as u64) as usize;
        let (suffix, dtype, shape) = match (form.moments.get(plane), codec.format) {
            (Some((name, _)), StateFormat::F32) => (*name, Dtype::F32, vec![tensor.len as usize]),
            (Some((name, _)), StateFormat::Q8) => (*name, Dtype::U8, vec![blocks, BLOCK]),
            (None, _) => ("scales", Dtype::U16, vec![blocks, codec.widths()[plane] as usize / 2]),
        };
        Self { key: format!("{}.{suffix}", tensor.name), dtype, shape }
    }

    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}
