//! The metadata of a checkpoint file. `docs/checkpoints.md` describes it for users.
//!
//! These types are the stored format, and change only with its version. The library's own
//! options convert to and from them. Version 1 lacks the fields that have defaults.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::spec::options::{
    Clip, DynamicScale, Group, LossScale, Options, StateFormat, WeightDecay,
};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::json::{Object, from_object, to_object};
use crate::spec::shape::Shape;

pub const VERSION_KEY: &str = "wgpu_optim_version";
/// The version that is written.
pub const VERSION: u32 = 2;
/// Holds a [`Manifest`].
pub const MANIFEST_KEY: &str = "optimizer";
/// Holds a [`Listing`] for each tensor.
pub const TENSORS_KEY: &str = "tensors";
/// Holds the caller's own strings, by name.
pub const USER_KEY: &str = "user";
/// The array with a CRC-32 of those three texts, and then one of each other array in the order of their keys.
pub const CHECKSUMS_KEY: &str = "checksums";

/// What errors call a checkpoint that has no path.
pub const IN_MEMORY: &str = "the checkpoint";

/// What all the files of one checkpoint share.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub groups: Vec<StoredGroup>,
    pub options: StoredOptions,
    pub loss_scale: f64,
    pub clean_steps: u32,
    pub skips: u32,
    #[serde(default)]
    pub consecutive_skips: u32,
    /// Taken or skipped. It tells apart files of one run from different steps.
    pub steps: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    pub len: u64,
    #[serde(default)]
    pub shape: Option<Vec<u64>>,
    pub group: usize,
    pub average_started: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column_lr: Option<Vec<f64>>,
    /// Present while the weights are those to evaluate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evaluation_mix: Option<f32>,
}

impl Listing {
    pub fn shape(&self) -> Shape {
        self.shape.clone().map_or(self.len.into(), Shape::from)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredGroup {
    pub rule: Object,
    lr: f64,
    weight_decay: StoredDecay,
    maximize: bool,
    frozen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredDecay {
    L2(f64),
    Decoupled(f64),
}

impl StoredGroup {
    pub fn new<R: Rule + Serialize>(group: &Group<R>) -> serde_json::Result<Self> {
        let weight_decay = match group.weight_decay {
            WeightDecay::L2(decay) => StoredDecay::L2(decay),
            WeightDecay::Decoupled(decay) => StoredDecay::Decoupled(decay),
        };
        let Group { lr, maximize, frozen, .. } = *group;
        Ok(Self { rule: to_object(&group.rule)?, lr, weight_decay, maximize, frozen })
    }

    pub fn group<R: Rule + Serialize + DeserializeOwned>(&self) -> serde_json::Result<Group<R>> {
        let weight_decay = match self.weight_decay {
            StoredDecay::L2(decay) => WeightDecay::L2(decay),
            StoredDecay::Decoupled(decay) => WeightDecay::Decoupled(decay),
        };
        let Self { lr, maximize, frozen, .. } = *self;
        Ok(Group { rule: from_object(&self.rule)?, lr, weight_decay, maximize, frozen })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOptions {
    check: bool,
    clip: Option<StoredClip>,
    loss_scale: StoredScale,
    grad_divisor: f64,
    zero_grads: bool,
    average_decay: Option<f64>,
    state: StoredState,
    seed: u64,
    #[serde(default)]
    lr_factor: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredClip {
    Norm(f64),
    TensorNorm(f64),
    Value(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredScale {
    Fixed(f64),
    Dynamic {
        initial: f64,
        growth_factor: f64,
        backoff_factor: f64,
        growth_interval: u32,
        min_scale: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredState {
    F32,
    Q8,
}

impl From<Options> for StoredOptions {
    fn from(options: Options) -> Self {
        let Options { check, grad_divisor, zero_grads, average_decay, seed, .. } = options;
        let clip = options.clip.map(|clip| match clip {
            Clip::Norm(most) => StoredClip::Norm(most),
            Clip::TensorNorm(most) => StoredClip::TensorNorm(most),
            Clip::Value(most) => StoredClip::Value(most),
        });
        let loss_scale = match options.loss_scale {
            LossScale::Fixed(scale) => StoredScale::Fixed(scale),
            LossScale::Dynamic(DynamicScale {
                initial,
                growth_factor,
                backoff_factor,
                growth_interval,
                min_scale,
            }) => StoredScale::Dynamic {
                initial,
                growth_factor,
                backoff_factor,
                growth_interval,
                min_scale,
            },
        };
        let state = match options.state {
            StateFormat::F32 => StoredState::F32,
            StateFormat::Q8 => StoredState::Q8,
        };
        let lr_factor = Some(options.lr_factor);
        Self {
            check,
            clip,
            loss_scale,
            grad_divisor,
            zero_grads,
            average_decay,
            state,
            seed,
            lr_factor,
        }
    }
}

impl From<StoredOptions> for Options {
    fn from(stored: StoredOptions) -> Self {
        let StoredOptions { check, grad_divisor, zero_grads, average_decay, seed, .. } = stored;
        let clip = stored.clip.map(|clip| match clip {
            StoredClip::Norm(most) => Clip::Norm(most),
            StoredClip::TensorNorm(most) => Clip::TensorNorm(most),
            StoredClip::Value(most) => Clip::Value(most),
        });
        let loss_scale = match stored.loss_scale {
            StoredScale::Fixed(scale) => LossScale::Fixed(scale),
            StoredScale::Dynamic {
                initial,
                growth_factor,
                backoff_factor,
                growth_interval,
                min_scale,
            } => LossScale::Dynamic(DynamicScale {
                initial,
                growth_factor,
                backoff_factor,
                growth_interval,
                min_scale,
            }),
        };
        let state = match stored.state {
            StoredState::F32 => StateFormat::F32,
            StoredState::Q8 => StateFormat::Q8,
        };
        let lr_factor = stored.lr_factor.unwrap_or(1.0);
        Self {
            check,
            clip,
            loss_scale,
            grad_divisor,
            zero_grads,
            average_decay,
            state,
            seed,
            lr_factor,
        }
    }
}
