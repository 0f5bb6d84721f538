//! The arithmetic of one tensor's step, in f64.

use super::decision::{Decision, clip_factor};
use crate::spec::config::{Config, TensorSpec};
use crate::spec::options::Clip;
use crate::spec::rule::formula::{Element, Formula, Step};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::{MomentKind, Scope, Signature};
use crate::spec::shape::{Matrices, Shape};

/// A tensor's state besides that of its elements.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedState {
    /// Applied steps.
    pub step: u32,
    pub rows: Vec<f64>,
    pub columns: Vec<f64>,
    pub tensor: Vec<f64>,
}

impl SharedState {
    pub fn fresh(signature: &Signature, shape: &Shape) -> Self {
        let [rows, columns, tensor] = [Scope::Row, Scope::Column, Scope::Tensor].map(|scope| {
            let len = signature.len(scope, shape) as usize;
            signature.per(scope).flat_map(|moment| vec![moment.initial; len]).collect()
        });
        Self { step: 0, rows, columns, tensor }
    }
}

/// Hears of an element that is stepped: its index, its stored gradient, its weight and its moments.
pub type Visitor<'a> = dyn FnMut(usize, f64, f64, &[f64]) + 'a;

/// One tensor's step, to apply an element at a time.
pub struct TensorStep<'a> {
    /// The state after the step.
    pub shared: SharedState,
    formula: Formula<'a>,
    signature: Signature,
    matrices: Matrices,
    column_lr: Option<&'a [f64]>,
    row_means: Vec<f64>,
    /// The fields that are the same for every element.
    common: Element,
    factor: f64,
    bound: f64,
    l2: f64,
    decoupled: f64,
}

impl<'a> TensorStep<'a> {
    /// `None` if the tensor is not stepped. `squares` is the sum over its stored gradient.
    /// `elements` goes through all that are stepped, once for each sum that the rule needs first.
    pub fn new<R: Rule>(
        config: &'a Config<R>,
        tensor: &'a TensorSpec,
        (decision, squares): (&Decision, f64),
        mut shared: SharedState,
        elements: impl Fn(&mut Visitor<'_>),
    ) -> Option<Self> {
        let group = &config.groups[tensor.group];
        if decision.report.skipped || group.frozen {
            return None;
        }
        let (clip, bound) = match config.options.clip {
            Some(Clip::Value(bound)) => (1.0, bound),
            Some(Clip::TensorNorm(most)) => {
                (clip_factor(most, squares.sqrt() * decision.unscale), f64::INFINITY)
            }
            _ => (decision.report.clip_factor, f64::INFINITY),
        };
        shared.step = shared.step.saturating_add(1);
        let (lr, signature) = (group.lr * config.options.lr_factor, config.signature(tensor));
        let (t, len) = (shared.step.into(), tensor.len() as f64);
        let (l2, decoupled) = group.weight_decay.coefficients();
        let mut step = Self {
            formula: group.rule.formula(Step { t, lr, len, state: &mut shared.tensor }),
            shared,
            matrices: signature.matrices(&tensor.shape),
            signature,
            column_lr: tensor.column_lr.as_deref(),
            row_means: vec![],
            common: Element { lr, ..Element::default() },
            factor: if group.maximize { -1.0 } else { 1.0 } * clip * decision.unscale,
            bound,
            l2,
            decoupled,
        };
        if step.signature.has(Scope::Row) {
            step.advance_lines(&elements);
        }
        if step.formula.reduce.is_some() {
            step.find_norms(&elements);
        }
        Some(step)
    }

    /// The indices of an element's row and column among those of all the matrices.
    fn lines(&self, index: usize) -> (usize, usize) {
        let (rows, columns) = (self.matrices.rows as usize, self.matrices.columns as usize);
        (index / columns, index / columns / rows * columns + index % columns)
    }

    fn advance_lines(&mut self, elements: impl Fn(&mut Visitor<'_>)) {
        let mut rows = vec![None; self.shared.rows.len()];
        let mut columns = vec![None; self.shared.columns.len()];
        elements(&mut |index, stored, weight, _| {
            let ([g, l2], (row, column)) = (self.gradient(stored, weight), self.lines(index));
            for sum in [rows.get_mut(row), columns.get_mut(column)].into_iter().flatten() {
                *sum.get_or_insert(0.0) += (g + l2).powi(2);
            }
        });
        for (state, sums, count) in [
            (&mut self.shared.rows, rows, self.matrices.columns),
            (&mut self.shared.columns, columns, self.matrices.rows),
        ] {
            for (value, sum) in state.iter_mut().zip(sums) {
                let advance = |sum| (self.formula.update_line)(*value, sum / count as f64);
                *value = sum.map_or(*value, advance);
            }
        }
        let matrices = self.shared.rows.chunks(self.matrices.rows.max(1) as usize);
        self.row_means =
            matrices.map(|rows| rows.iter().sum::<f64>() / rows.len() as f64).collect();
    }

    fn find_norms(&mut self, elements: impl Fn(&mut Visitor<'_>)) {
        let (mut squares, mut weight_squares, mut scratch) = (0.0, 0.0, Vec::new());
        elements(&mut |index, stored, weight, moments| {
            let x = self.element(index, stored, weight);
            moments.clone_into(&mut scratch);
            squares += self.reduce(&x, &mut scratch).powi(2);
            weight_squares += x.p * x.p;
        });
        (self.common.norm, self.common.weight_norm) = (squares.sqrt(), weight_squares.sqrt());
    }

    /// The two terms of the gradient that the rule sees: the given one, and L2 decay.
    pub fn gradient(&self, stored: f64, weight: f64) -> [f64; 2] {
        [(stored * self.factor).clamp(-self.bound, self.bound), self.l2 * finite_or_zero(weight)]
    }

    /// What the rule sees of an element.
    pub fn element(&self, index: usize, stored: f64, weight: f64) -> Element {
        let ([g, l2], p) = (self.gradient(stored, weight), finite_or_zero(weight));
        let mut x = Element { g: g + l2, p, decay: self.decoupled * p, ..self.common };
        if let Some(factors) = self.column_lr {
            x.lr *= factors[index % factors.len()];
        }
        if !self.row_means.is_empty() {
            let (row, column) = self.lines(index);
            x.row = self.shared.rows[row];
            x.column = self.shared.columns.get(column).copied().unwrap_or_default();
            x.row_mean = self.row_means[row / self.matrices.rows as usize];
        }
        x
    }

    /// Starts the moments that begin as the weight, and runs the rule's first pass if it has one.
    pub fn reduce(&self, x: &Element, moments: &mut [f64]) -> f64 {
        for (value, moment) in moments.iter_mut().zip(self.signature.per(Scope::Element)) {
            if moment.kind == MomentKind::Weights && value.is_nan() {
                *value = x.p;
            }
        }
        self.formula.reduce.as_ref().map_or(0.0, |reduce| reduce(x, moments))
    }

    /// After [`reduce`](Self::reduce): the two terms to subtract from the weight,
    /// which are the rule's and decoupled decay.
    pub fn update(&self, x: &Element, moments: &mut [f64]) -> [f64; 2] {
        let decay = if self.signature.applies_decay { 0.0 } else { x.lr * x.decay };
        [(self.formula.update)(x, moments), decay]
    }
}

/// A weight that is not finite, such as one of an attention mask, is not decayed or counted in a norm.
fn finite_or_zero(weight: f64) -> f64 {
    if weight.is_finite() { weight } else { 0.0 }
}

/// Moves the weights' EMA toward a weight. One that has arrived stays, even at infinity.
pub fn follow(average: f64, weight: f64, decay: f64) -> f64 {
    if average == weight { weight } else { average + (1.0 - decay) * (weight - average) }
}
