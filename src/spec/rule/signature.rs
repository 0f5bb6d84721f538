//! What a rule asks of the optimizer: its state, and the passes that it needs.

use std::borrow::Cow;

use crate::spec::domain::Domain;
use crate::spec::error::{Error, Result};
use crate::spec::shape::{Matrices, Shape};

/// The most values of state that a rule can have for a whole tensor.
pub const MAX_TENSOR_MOMENTS: usize = 4;

/// The bits of a [`MomentKind::Weights`] value before its element's first step. They are a NaN.
pub const NOT_STARTED: u32 = u32::MAX;

/// A rule's WGSL and what it needs. It is compiled in, so it cannot change between steps.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Signature {
    /// It defines `fn update(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f`.
    pub wgsl: Cow<'static, str>,
    /// The state.
    pub moments: Vec<Moment>,
    pub(crate) scalars: Vec<&'static str>,
    pub(crate) reduces: bool,
    pub(crate) update_reads_gradient: bool,
    pub(crate) applies_decay: bool,
    pub(crate) last_two_dims: bool,
}

impl Signature {
    /// An element-wise rule with this state.
    pub fn new(
        wgsl: impl Into<Cow<'static, str>>,
        moments: impl IntoIterator<Item = Moment>,
    ) -> Self {
        Self {
            wgsl: wgsl.into(),
            moments: moments.into_iter().collect(),
            scalars: vec![],
            reduces: false,
            update_reads_gradient: true,
            applies_decay: false,
            last_two_dims: false,
        }
    }

    /// Adds `f32` fields to `Hyper`, which the rule derives once a step for each tensor in
    /// `fn prepare(h: ptr<function, Hyper>, state: ptr<function, TensorState>)`.
    pub fn scalars(mut self, names: impl IntoIterator<Item = &'static str>) -> Self {
        self.scalars.extend(names);
        self
    }

    /// Adds a first pass, `fn reduce(x: Element, state: ptr<function, State>, h: Hyper) -> vec4f`,
    /// which advances the state. `update` then only reads the state, and gets the tensor's norm of
    /// what `reduce` returned as `x.norm`, and that of the weights as `x.weight_norm`.
    /// If `update_reads_gradient` is false, `update` must not use `x.g`, and the gradient is not read again.
    pub fn reduces(mut self, update_reads_gradient: bool) -> Self {
        (self.reduces, self.update_reads_gradient) = (true, update_reads_gradient);
        self
    }

    /// The rule applies decoupled weight decay itself, from `x.decay`.
    /// Otherwise the optimizer subtracts `x.lr · x.decay` beside what `update` returns.
    pub fn applies_decay(mut self) -> Self {
        self.applies_decay = true;
        self
    }

    /// Takes [rows and columns](Scope) over the last two dimensions, as a stack of matrices.
    pub fn over_last_two_dims(mut self) -> Self {
        self.last_two_dims = true;
        self
    }

    /// The moments of one scope, in order.
    pub(crate) fn per(&self, scope: Scope) -> impl Iterator<Item = &Moment> {
        self.moments.iter().filter(move |moment| moment.scope == scope)
    }

    pub(crate) fn has(&self, scope: Scope) -> bool {
        self.per(scope).next().is_some()
    }

    pub(crate) fn prepares(&self) -> bool {
        !self.scalars.is_empty() || self.has(Scope::Tensor)
    }

    /// Each moment's scope, and its index among the moments of that scope.
    pub(crate) fn places(&self) -> impl Iterator<Item = (Scope, usize)> {
        self.moments.iter().enumerate().map(|(index, Moment { scope, .. })| {
            (*scope, self.moments[..index].iter().filter(|other| other.scope == *scope).count())
        })
    }

    /// The element moment that evaluation weights are mixed with.
    pub(crate) fn weights_moment(&self) -> Option<usize> {
        self.per(Scope::Element).position(|moment| moment.kind == MomentKind::Weights)
    }

    /// Whether both compile to the same kernels. Only where their state starts may differ.
    pub(crate) fn same_code(&self, other: &Self) -> bool {
        let code = |signature: &Self| {
            let moments = signature.moments.iter().map(|moment| moment.starting_at(0.0)).collect();
            Self { moments, ..signature.clone() }
        };
        self == other || code(self) == code(other)
    }

    /// Refuses a mask or a list where a row's step depends on the other rows.
    pub(crate) fn require_selection(&self, tensor: &str) -> Result<()> {
        if self.reduces || self.has(Scope::Column) || self.last_two_dims {
            let problem = "its rule sums over columns or the whole tensor, \
                           so it cannot step a mask or a list of rows";
            return Err(Error::tensor(tensor, problem));
        }
        Ok(())
    }

    pub(crate) fn matrices(&self, shape: &Shape) -> Matrices {
        shape.matrices(self.last_two_dims)
    }

    /// How many values a moment of this scope has for a tensor.
    pub(crate) fn len(&self, scope: Scope, shape: &Shape) -> u64 {
        match scope {
            Scope::Element => shape.elements(),
            Scope::Row => self.matrices(shape).all_rows(),
            Scope::Column => self.matrices(shape).all_columns(),
            Scope::Tensor => 1,
        }
    }

    /// How many of those belong to each row of the tensor, unless all rows share them.
    pub(crate) fn len_per_row(&self, scope: Scope, shape: &Shape) -> Option<u64> {
        let (none, one) = (shape.with_rows(0), shape.with_rows(1));
        (self.len(scope, &none) == 0).then(|| self.len(scope, &one))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let count = |scope| self.per(scope).count();
        if count(Scope::Row) > 1
            || count(Scope::Column) > count(Scope::Row)
            || count(Scope::Tensor) > MAX_TENSOR_MOMENTS
        {
            return Err(Error::Invalid(format!(
                "a rule can have one moment for each row, one for each column beside it, \
                 and {MAX_TENSOR_MOMENTS} for the tensor"
            )));
        }
        for moment in &self.moments {
            Domain::NotNegative.check("initial_accumulator", moment.initial)?;
            if ["step", "scales"].contains(&moment.name) {
                let problem = "checkpoints use `step` and `scales`: name the moment otherwise";
                return Err(Error::Invalid(problem.into()));
            }
        }
        Ok(())
    }
}

/// One part of a rule's state.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Moment {
    /// Its name in WGSL and in checkpoints.
    pub name: &'static str,
    /// What it holds, which decides how it is stored in 8 bits.
    pub kind: MomentKind,
    /// What it has one value for.
    pub scope: Scope,
    /// Its value before the first step.
    pub initial: f64,
    /// Whether `q8` state may hold it in 8 bits.
    pub allows_q8: bool,
}

/// What a [`Moment`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MomentKind {
    /// A sum or average of gradients. If the rule also has a square for each element,
    /// it is taken to be divided by the root of the first one.
    Signed,
    /// A sum or average of gradients that have already been divided by their size.
    Normalized,
    /// A sum or average of squares: never negative.
    Square,
    /// A running maximum: never negative, and always stored in f32.
    Maximum,
    /// A second set of weights, always stored in f32. Each value starts as its weight
    /// at that element's first step, and reads as NaN until then.
    Weights,
}

/// What a [`Moment`] has one value for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// Each element. It is a `vec4f` field of `State`.
    Element,
    /// Each row. `fn update_line(old: f32, mean_square: f32, h: Hyper) -> f32` advances it from
    /// the row's mean squared gradient, and the rule reads the result as `x.row`.
    Row,
    /// Each column, in the same way, as `x.column`. `x.row_mean` is then the mean of the rows' values.
    Column,
    /// The whole tensor. It is an `f32` field of `TensorState`, which `prepare` advances.
    Tensor,
}

impl Moment {
    /// A value for each element, which starts at zero.
    pub const fn new(name: &'static str, kind: MomentKind) -> Self {
        let allows_q8 = !matches!(kind, MomentKind::Maximum | MomentKind::Weights);
        Self { name, kind, scope: Scope::Element, initial: 0.0, allows_q8 }
    }

    /// With another value before the first step.
    pub const fn starting_at(self, initial: f64) -> Self {
        Self { initial, ..self }
    }

    /// With one value for each row, column or tensor. Those are stored in f32.
    pub const fn per(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Stored in f32 even in `q8` state, because the rule cannot bear its rounding.
    pub const fn in_f32(self) -> Self {
        Self { allows_q8: false, ..self }
    }

    /// The value that fresh state has.
    pub(crate) fn start(&self) -> f32 {
        match self.kind {
            MomentKind::Weights => f32::from_bits(NOT_STARTED),
            _ => self.initial as f32,
        }
    }

    /// Whether a run can give it this value without spoiling the steps after it.
    pub(crate) fn can_be(&self, value: f32) -> bool {
        match self.kind {
            MomentKind::Square | MomentKind::Maximum => value >= 0.0,
            MomentKind::Weights => value.is_finite() | (value.to_bits() == NOT_STARTED),
            MomentKind::Signed | MomentKind::Normalized => value.is_finite(),
        }
    }
}
