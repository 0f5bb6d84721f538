//! The ranges that numeric options must lie in.

use super::error::{Error, Result};

/// Each range ends where f32 does, because the GPU gets the value as f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Decay,
    /// Below 1e-16, a second moment that was flushed to zero gives huge steps.
    Epsilon,
    NotNegative,
    NotPositive,
    Positive,
    AboveOne,
    BetweenZeroAndOne,
}

impl Domain {
    pub fn check(self, name: &'static str, value: f64) -> Result<()> {
        const MAX: f64 = f32::MAX as f64;
        const TINY: f64 = f32::MIN_POSITIVE as f64;
        let (inside, range) = match self {
            Self::Decay => ((0.0..1.0).contains(&value), "in [0, 1)"),
            Self::Epsilon => ((1e-16..=MAX).contains(&value), "finite and at least 1e-16"),
            Self::NotNegative => ((0.0..=MAX).contains(&value), "finite in f32 and not negative"),
            Self::NotPositive => ((-MAX..=0.0).contains(&value), "finite in f32 and not positive"),
            Self::Positive => ((TINY..=MAX).contains(&value), "positive and finite in f32"),
            Self::AboveOne => (value > 1.0 && value <= MAX, "finite and above 1"),
            Self::BetweenZeroAndOne => ((TINY..1.0).contains(&value), "in (0, 1)"),
        };
        if inside { Ok(()) } else { Err(Error::OutOfRange { name, value, range }) }
    }
}
