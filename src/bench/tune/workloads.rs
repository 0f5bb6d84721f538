//! The steps that a tuning is judged on.

use crate::bench::workload::{Layout, Step, Workload};
use crate::spec::dtype::Dtype;
use crate::spec::options::StateFormat;
use crate::spec::rules::adam::Adam;

/// One of the steps that the tuner times. All use Adam.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// One f32 tensor, unchecked.
    Bare,
    /// One f32 tensor, checked and clipped.
    Clipped,
    /// The same with bf16 gradients.
    Mixed,
    /// One tensor in bf16 and `q8`, unchecked.
    Compact,
    /// One f32 tensor with `q8` state, unchecked.
    Quantized,
    /// Many small tensors, with every weight and gradient in its own buffer.
    Separate,
    /// The same with the gradients in one buffer.
    Pooled,
    /// Small tensors among large ones, as in a model, in separate buffers.
    Model,
}

impl Probe {
    pub const ALL: [Self; 8] = [
        Self::Bare,
        Self::Clipped,
        Self::Mixed,
        Self::Compact,
        Self::Quantized,
        Self::Separate,
        Self::Pooled,
        Self::Model,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bare => "bare",
            Self::Clipped => "clipped",
            Self::Mixed => "mixed",
            Self::Compact => "compact",
            Self::Quantized => "q8",
            Self::Separate => "separate",
            Self::Pooled => "pooled",
            Self::Model => "model",
        }
    }

    /// Whether the host's cost for each buffer is a large part of its time.
    pub fn has_many_buffers(self) -> bool {
        matches!(self, Self::Separate | Self::Pooled | Self::Model)
    }

    /// With at most about `size` parameters.
    pub fn workload(self, size: u64) -> Workload {
        let small = vec![(size / 200).clamp(16, 4096); 200];
        let layer = [size / 32, size / 64, 1024.min(size / 128), 1024.min(size / 128)];
        let scattered = |layout| Step { layout, ..Step::CLIPPED };
        let (lens, step) = match self {
            Self::Bare => (vec![size], Step::BARE),
            Self::Clipped => (vec![size], Step::CLIPPED),
            Self::Mixed => (vec![size], Step { grads: Dtype::Bf16, ..Step::CLIPPED }),
            Self::Compact => (vec![size], Step::COMPACT),
            Self::Quantized => (vec![size], Step { state: StateFormat::Q8, ..Step::BARE }),
            Self::Separate => (small, scattered(Layout::Separate)),
            Self::Pooled => (small, scattered(Layout::Pooled)),
            Self::Model => (layer.map(|len| len.max(16)).repeat(16), scattered(Layout::Separate)),
        };
        Workload::new(Adam::default(), lens, step)
    }
}
