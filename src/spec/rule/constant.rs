//! The options of a rule, as its kernels get them.

use crate::spec::domain::Domain;

/// One option of a rule. It can change between steps with no recompilation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant {
    pub(crate) name: &'static str,
    pub(crate) value: f64,
    pub(crate) domain: Domain,
    pub(crate) ty: ConstantType,
    /// Whether it is the share of some state that survives a step.
    pub(crate) is_decay: bool,
}

/// A constant's type in WGSL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConstantType {
    Decay,
    F32,
    Bool,
}

impl Constant {
    const fn f32(name: &'static str, value: f64, domain: Domain) -> Self {
        Self { name, value, domain, ty: ConstantType::F32, is_decay: false }
    }

    /// The decay of a moving average, in [0, 1). In WGSL it is a `Decay`, with the fields
    /// `keep` (β), `gain` (1 − β), `log` (ln β), `debias` (1 / (1 − βᵗ)) and `root_debias`.
    pub const fn decay(name: &'static str, value: f64) -> Self {
        Self { ty: ConstantType::Decay, is_decay: true, ..Self::f32(name, value, Domain::Decay) }
    }

    /// A [`decay`](Self::decay) that cannot be 0.
    pub const fn positive_decay(name: &'static str, value: f64) -> Self {
        Self { domain: Domain::BetweenZeroAndOne, ..Self::decay(name, value) }
    }

    /// An `f32` that is not negative, and multiplies a momentum buffer in every step.
    pub const fn momentum(name: &'static str, value: f64) -> Self {
        Self { is_decay: true, ..Self::number(name, value) }
    }

    /// An `f32` of at least 1e-16 that keeps a divisor from zero.
    pub const fn epsilon(name: &'static str, value: f64) -> Self {
        Self::f32(name, value, Domain::Epsilon)
    }

    /// An `f32` that is not negative.
    pub const fn number(name: &'static str, value: f64) -> Self {
        Self::f32(name, value, Domain::NotNegative)
    }

    /// An `f32` above zero.
    pub const fn positive(name: &'static str, value: f64) -> Self {
        Self::f32(name, value, Domain::Positive)
    }

    /// An `f32` that is zero or less.
    pub const fn not_positive(name: &'static str, value: f64) -> Self {
        Self::f32(name, value, Domain::NotPositive)
    }

    /// A `bool`.
    pub const fn flag(name: &'static str, value: bool) -> Self {
        Self { ty: ConstantType::Bool, ..Self::number(name, value as u8 as f64) }
    }
}
