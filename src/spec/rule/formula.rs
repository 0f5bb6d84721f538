//! A rule's arithmetic in f64: the twin of its WGSL.

/// What a rule knows of one tensor's step.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The tensor's count of applied steps, from 1: `h.t` in WGSL.
    pub t: f64,
    /// The learning rate, before any column's factor: `h.lr`.
    pub lr: f64,
    /// The tensor's number of elements: `h.len`.
    pub len: f64,
    /// The moments of [`Scope::Tensor`](crate::Scope::Tensor), in order, to advance.
    pub state: &'a mut [f64],
}

/// What a rule sees of one element. `Element` in WGSL has the same fields.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Element {
    /// The gradient, after unscaling, clipping and L2 decay.
    pub g: f64,
    /// The weight, or 0 if that is not finite.
    pub p: f64,
    /// The learning rate, with the column's factor.
    pub lr: f64,
    /// `p` times the decoupled weight decay.
    pub decay: f64,
    /// The state of the element's row, after this step.
    pub row: f64,
    /// That of its column.
    pub column: f64,
    /// The mean state of the rows of its matrix.
    pub row_mean: f64,
    /// The tensor's norm of what `reduce` returned.
    pub norm: f64,
    /// The tensor's norm of `p`.
    pub weight_norm: f64,
}

type ElementFn<'a> = Box<dyn Fn(&Element, &mut [f64]) -> f64 + Sync + 'a>;

/// The f64 twins of a rule's WGSL functions, for one step of one tensor.
#[must_use]
pub struct Formula<'a> {
    pub(crate) update: ElementFn<'a>,
    pub(crate) reduce: Option<ElementFn<'a>>,
    pub(crate) update_line: Box<dyn Fn(f64, f64) -> f64 + Sync + 'a>,
}

impl<'a> Formula<'a> {
    /// `update` gets an element and its moments, in order, and returns what to subtract from the weight.
    pub fn new(update: impl Fn(&Element, &mut [f64]) -> f64 + Sync + 'a) -> Self {
        Self { update: Box::new(update), reduce: None, update_line: Box::new(|old, _| old) }
    }

    /// The twin of `reduce`; see [`Signature::reduces`](crate::Signature::reduces).
    pub fn reduce(self, reduce: impl Fn(&Element, &mut [f64]) -> f64 + Sync + 'a) -> Self {
        Self { reduce: Some(Box::new(reduce)), ..self }
    }

    /// The twin of `update_line`; see [`Scope::Row`](crate::Scope::Row).
    pub fn update_line(self, update_line: impl Fn(f64, f64) -> f64 + Sync + 'a) -> Self {
        Self { update_line: Box::new(update_line), ..self }
    }
}
