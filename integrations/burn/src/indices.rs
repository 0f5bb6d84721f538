//! Burn's integers as the 32-bit words that the kernels read.

use burn::backend::Wgpu;
use burn::tensor::{DType, Int, IntDType, Tensor};

use crate::resolve::Lazy;

/// A 64-bit value that does not fit is clamped, so that it still names no row.
pub(crate) fn to_i32(values: Tensor<1, Int>) -> Tensor<1, Int> {
    match values.dtype() {
        DType::I32 => values,
        DType::I64 => values.clamp(i32::MIN, i32::MAX).cast(IntDType::I32),
        DType::U64 => values.clamp_max(i32::MAX).cast(IntDType::I32),
        _ => values.cast(IntDType::I32),
    }
}

/// What is below the values, unless they are on another backend.
pub(crate) fn lazy_words(values: Tensor<1, Int>) -> Option<Lazy> {
    to_i32(values).without_autodiff().try_into_primitive::<Wgpu>().ok()
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;

    #[test]
    fn a_wide_index_does_not_wrap_into_range() {
        let values = [3, -2, 1_i64 << 32, -(1 << 32)];
        let wide = Tensor::from_data(values, (&Device::flex(), DType::I64));
        assert!(to_i32(wide).into_data().iter::<i32>().eq([3, -2, i32::MAX, i32::MIN]));
    }
}
