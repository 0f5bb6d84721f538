//! The reference optimizer.

use rayon::prelude::*;

use super::decision::Progress;
use super::rows::{Rows, Selected, gather, weights_row};
use super::step::{SharedState, TensorStep, Visitor, follow};
use crate::spec::config::{Config, Names, TensorSpec};
use crate::spec::error::{Error, Result};
use crate::spec::options::Group;
use crate::spec::report::Report;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::{Moment, MomentKind, Scope, Signature};
use crate::spec::shape::Shape;

const WEIGHT: usize = 0;
const AVERAGE: usize = 1;
const MOMENTS: usize = 2;

/// What an [`Optimizer`](crate::Optimizer) with the same [`Config`] would do if
/// nothing were rounded: it keeps everything in f64, whatever the formats.
///
/// ```
/// use wgpu_optim::{Adam, Config, Reference};
///
/// let mut reference = Reference::new(Config::new(Adam::default()).lr(0.1).tensor("w", 1))?;
/// reference.set_weights("w", &[1.0])?;
/// reference.step([("w", &[1.0][..])])?;
/// assert!((reference.weights("w")?[0] - 0.9).abs() < 1e-8);
/// # Ok::<(), wgpu_optim::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reference<R> {
    config: Config<R>,
    names: Names,
    progress: Progress,
    tensors: Vec<Tensor>,
}

#[derive(Clone, Debug)]
struct Tensor {
    signature: Signature,
    shared: SharedState,
    /// For each element: its weight, the weight's average, and its moments.
    records: Vec<f64>,
}

impl Tensor {
    fn new<R: Rule>(config: &Config<R>, spec: &TensorSpec) -> Result<Self> {
        let signature = config.signature(spec);
        let (mut records, record) = (Vec::new(), fresh_record(&signature));
        let len = usize::try_from(record.len() as u64 * spec.len()).ok();
        let len = len.filter(|&len| records.try_reserve_exact(len).is_ok());
        let len =
            len.ok_or_else(|| Error::tensor(&spec.name, "is too large for the host's memory"))?;
        records.extend(record.into_iter().cycle().take(len));
        Ok(Self { shared: SharedState::fresh(&signature, &spec.shape), signature, records })
    }

    fn width(&self) -> usize {
        MOMENTS + self.signature.per(Scope::Element).count()
    }

    fn field(&self, field: usize) -> Vec<f64> {
        self.records.chunks(self.width()).map(|record| record[field]).collect()
    }
}

fn fresh_record(signature: &Signature) -> Vec<f64> {
    let start = |m: &Moment| if m.kind == MomentKind::Weights { f64::NAN } else { m.initial };
    [0.0; MOMENTS].into_iter().chain(signature.per(Scope::Element).map(start)).collect()
}

impl<R: Rule> Reference<R> {
    /// With weights of zero and fresh state.
    pub fn new(config: Config<R>) -> Result<Self> {
        let names = config.validate()?;
        let tensors = config.tensors.iter().map(|spec| Tensor::new(&config, spec));
        let progress =
            Progress { loss_scale: config.options.loss_scale.initial(), ..Progress::default() };
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, config, names, progress })
    }

    /// Sets a tensor's weights, and starts their average from them.
    pub fn set_weights<T: Copy + Into<f64>>(&mut self, name: &str, weights: &[T]) -> Result<()> {
        let index = self.names.index(name)?;
        require_len(name, "elements", self.config.tensors[index].len(), weights.len())?;
        let (width, tensor) = (self.tensors[index].width(), &mut self.tensors[index]);
        for (record, &weight) in tensor.records.chunks_mut(width).zip(weights) {
            record[..MOMENTS].fill(weight.into());
        }
        Ok(())
    }

    /// One step. A tensor that is left out is not bound. One with an empty gradient is
    /// [bound without a gradient](crate::Param::without_grad), so its average still follows it.
    pub fn step<'a, T>(
        &mut self,
        grads: impl IntoIterator<Item = (&'a str, &'a [T])>,
    ) -> Result<Report>
    where
        T: Copy + Into<f64> + Sync + 'a,
    {
        self.step_rows(grads.into_iter().map(|(name, grad)| (name, grad, Rows::All)))
    }

    /// One step over some rows of each tensor.
    pub fn step_rows<'a, T>(
        &mut self,
        grads: impl IntoIterator<Item = (&'a str, &'a [T], Rows<'a>)>,
    ) -> Result<Report>
    where
        T: Copy + Into<f64> + Sync + 'a,
    {
        self.validate()?;
        let mut bound = vec![false; self.tensors.len()];
        let mut given = Vec::new();
        for (name, grad, rows) in grads {
            let index = self.names.index(name)?;
            if std::mem::replace(&mut bound[index], true) {
                return Err(Error::tensor(name, "has two gradients"));
            }
            let spec = &self.config.tensors[index];
            let absent = grad.is_empty() && spec.len() > 0 && matches!(rows, Rows::All);
            if !absent && !self.config.groups[spec.group].frozen {
                let selected = self.select(index, grad.len(), rows)?;
                given.push((index, grad, selected.sum_of_squares(grad), selected));
            }
        }
        let squares = given.iter().map(|(_, _, squares, _)| squares).sum();
        let fault = given.iter().filter_map(|(.., selected)| selected.fault).max();
        let decision = self.progress.decide(&self.config.options, squares, fault);

        for (index, grad, squares, selected) in given {
            let (spec, tensor) = (&self.config.tensors[index], &mut self.tensors[index]);
            let (width, shared) = (tensor.width(), tensor.shared.clone());
            let stored = |element| selected.source(element).map(|source| grad[source].into());
            let elements = |visit: &mut Visitor<'_>| {
                for (element, record) in tensor.records.chunks(width).enumerate() {
                    if let Some(stored) = stored(element) {
                        visit(element, stored, record[WEIGHT], &record[MOMENTS..]);
                    }
                }
            };
            let step = TensorStep::new(&self.config, spec, (&decision, squares), shared, elements);
            let Some(step) = step else { continue };
            let records = tensor.records.par_chunks_mut(width).enumerate().with_min_len(1 << 14);
            records.for_each(|(element, record)| {
                let Some(stored) = stored(element) else { return };
                let x = step.element(element, stored, record[WEIGHT]);
                step.reduce(&x, &mut record[MOMENTS..]);
                let [change, decay] = step.update(&x, &mut record[MOMENTS..]);
                record[WEIGHT] = record[WEIGHT] - change - decay;
            });
            tensor.shared = step.shared;
        }
        if let (Some(decay), false) = (self.config.options.average_decay, decision.report.skipped) {
            for (tensor, _) in self.tensors.iter_mut().zip(bound).filter(|(_, bound)| *bound) {
                let width = tensor.width();
                for record in tensor.records.chunks_mut(width) {
                    record[AVERAGE] = follow(record[AVERAGE], record[WEIGHT], decay);
                }
            }
        }
        Ok(decision.report)
    }

    fn validate(&self) -> Result<()> {
        self.config.validate_hyperparameters()?;
        let mut tensors = self.config.tensors.iter().zip(&self.tensors);
        match tensors
            .find(|(spec, tensor)| !self.config.signature(spec).same_code(&tensor.signature))
        {
            Some((spec, _)) => Err(Error::rule_changed(spec.group)),
            None => Ok(()),
        }
    }

    fn select(&self, index: usize, given: usize, rows: Rows<'_>) -> Result<Selected> {
        let TensorSpec { name, shape, .. } = &self.config.tensors[index];
        if !matches!(rows, Rows::All) {
            self.tensors[index].signature.require_selection(name)?;
        }
        let grad_rows = if let Rows::List(list) = rows { list.len() as u64 } else { shape.rows() };
        require_len(name, "elements", grad_rows * shape.columns(), given)?;
        if let Rows::Mask(mask) = rows {
            require_len(name, "rows", shape.rows(), mask.len())?;
        }
        Ok(Selected::new(rows, shape.rows(), shape.columns()))
    }

    /// The twin of [`Optimizer::record_remap`](crate::Optimizer::record_remap). It gathers the weights and their average too.
    pub fn remap(&mut self, name: &str, sources: &[u32]) -> Result<()> {
        let index = self.names.index(name)?;
        let (spec, tensor) = (&mut self.config.tensors[index], &mut self.tensors[index]);
        let (record, width) = (fresh_record(&tensor.signature), tensor.width());
        let (row_width, sources_of) = (spec.shape.columns() as usize * width, || sources.iter());
        let weights =
            gather(&tensor.records, row_width, sources_of().map(|&s| weights_row(s)), &record);
        tensor.records = gather(&tensor.records, row_width, sources_of().copied(), &record);
        for (record, weights) in tensor.records.chunks_mut(width).zip(weights.chunks(width)) {
            record[..MOMENTS].copy_from_slice(&weights[..MOMENTS]);
        }
        let SharedState { rows, columns, .. } = &mut tensor.shared;
        for (scope, values) in [(Scope::Row, rows), (Scope::Column, columns)] {
            let width = tensor.signature.len_per_row(scope, &spec.shape);
            if let (Some(moment), Some(width)) = (tensor.signature.per(scope).next(), width) {
                *values = gather(values, width as usize, sources_of().copied(), &[moment.initial]);
            }
        }
        spec.shape = spec.shape.with_rows(sources.len() as u64);
        Ok(())
    }

    /// The twin of [`Optimizer::add_group`](crate::Optimizer::add_group).
    pub fn add_group(&mut self, rule: R) -> usize {
        self.config.groups.push(self.config.new_group(rule));
        self.config.groups.len() - 1
    }

    /// The twin of [`Optimizer::remove_group`](crate::Optimizer::remove_group).
    pub fn remove_group(&mut self, group: usize) -> Result<()> {
        self.config.remove_group(group)
    }

    /// The twin of [`Optimizer::add_tensor`](crate::Optimizer::add_tensor).
    pub fn add_tensor(&mut self, name: &str, shape: impl Into<Shape>, group: usize) -> Result<()> {
        let (mut config, spec) = (self.config.clone(), TensorSpec::new(name, shape, group));
        config.tensors.push(spec.clone());
        let names = config.validate()?;
        self.tensors.push(Tensor::new(&config, &spec)?);
        (self.config, self.names) = (config, names);
        Ok(())
    }

    /// The twin of [`Optimizer::remove_tensor`](crate::Optimizer::remove_tensor).
    pub fn remove_tensor(&mut self, name: &str) -> Result<()> {
        let index = self.names.remove(name)?;
        self.config.tensors.remove(index);
        self.tensors.remove(index);
        Ok(())
    }

    /// Each group's hyper-parameters. They are checked at the next step.
    pub fn groups_mut(&mut self) -> &mut [Group<R>] {
        &mut self.config.groups
    }

    /// See [`Optimizer::set_lr_factor`](crate::Optimizer::set_lr_factor). It is checked at the next step.
    pub fn set_lr_factor(&mut self, factor: f64) {
        self.config.options.lr_factor = factor;
    }

    /// See [`Optimizer::set_column_lr`](crate::Optimizer::set_column_lr).
    pub fn set_column_lr(&mut self, name: &str, factors: &[f64]) -> Result<()> {
        let spec = &mut self.config.tensors[self.names.index(name)?];
        spec.check_column_lr(factors)?;
        spec.column_lr = Some(factors.into());
        Ok(())
    }

    /// See [`Optimizer::set_grad_divisor`](crate::Optimizer::set_grad_divisor). It is checked at the next step.
    pub fn set_grad_divisor(&mut self, divisor: f64) {
        self.config.options.grad_divisor = divisor;
    }

    /// See [`Optimizer::set_average_decay`](crate::Optimizer::set_average_decay). It is checked at the next step.
    pub fn set_average_decay(&mut self, decay: f64) {
        self.config.options.average_decay = Some(decay);
    }

    /// A tensor's weights.
    pub fn weights(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.tensors[self.names.index(name)?].field(WEIGHT))
    }

    /// The weights that [`Optimizer::record_eval_mode`](crate::Optimizer::record_eval_mode) would give.
    pub fn eval_weights(&self, name: &str) -> Result<Vec<f64>> {
        let index = self.names.index(name)?;
        let tensor = &self.tensors[index];
        let Some(z) = tensor.signature.weights_moment() else { return Ok(tensor.field(WEIGHT)) };
        let mix = self.config.groups[self.config.tensors[index].group].rule.evaluation_mix();
        let mixed = |(p, z): (f64, f64)| if (z - p).is_finite() { p + mix * (z - p) } else { p };
        Ok(tensor.field(WEIGHT).into_iter().zip(tensor.field(MOMENTS + z)).map(mixed).collect())
    }

    /// The moving average of a tensor's weights.
    pub fn average(&self, name: &str) -> Result<Vec<f64>> {
        Ok(self.tensors[self.names.index(name)?].field(AVERAGE))
    }

    /// The values of each of a tensor's [moments](crate::Signature::moments).
    pub fn moments(&self, name: &str) -> Result<Vec<Vec<f64>>> {
        let tensor = &self.tensors[self.names.index(name)?];
        let values = |(scope, index)| match scope {
            Scope::Element => tensor.field(MOMENTS + index),
            Scope::Row => tensor.shared.rows.clone(),
            Scope::Column => tensor.shared.columns.clone(),
            Scope::Tensor => vec![tensor.shared.tensor[index]],
        };
        Ok(tensor.signature.places().map(values).collect())
    }
}

fn require_len(name: &str, unit: &str, expected: u64, given: usize) -> Result<()> {
    if expected == given as u64 {
        return Ok(());
    }
    Err(Error::tensor(name, format!("has {expected} {unit}, but {given} were given")))
}
