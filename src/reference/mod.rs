//! The optimizer on the CPU, in f64.

mod step;

pub(crate) use step::{Scaler, TensorStep, sum_of_squares};

use rayon::prelude::*;

use crate::config::Names;
use crate::{Config, Error, Group, Report, Result, Rule};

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
    form: crate::rules::Form,
    names: Names,
    scaler: Scaler,
    tensors: Vec<Tensor>,
}

#[derive(Clone, Debug)]
struct Tensor {
    steps: u32,
    /// For each element: its weight, the weight's average, and its moments.
    records: Vec<f64>,
}

impl<R: Rule> Reference<R> {
    /// With weights of zero and fresh state.
    pub fn new(config: Config<R>) -> Result<Self> {
        let (form, names) = config.validate()?;
        let tensors = config.tensors.iter().map(|tensor| {
            let moments = config.groups[tensor.group].rule.moments();
            let record: Vec<_> =
                [0.0; MOMENTS].into_iter().chain(moments.iter().map(|m| m.initial)).collect();
            let (mut records, len) = (Vec::new(), record.len() as u64 * tensor.len);
            let len =
                usize::try_from(len).ok().filter(|&len| records.try_reserve_exact(len).is_ok());
            let len = len
                .ok_or_else(|| Error::tensor(&tensor.name, "is too large for the host's memory"))?;
            records.extend(record.into_iter().cycle().take(len));
            Ok(Tensor { steps: 0, records })
        });
        let scaler =
            Scaler { loss_scale: config.options.loss_scale.initial(), clean_steps: 0, skips: 0 };
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, config, form, names, scaler })
    }

    /// Sets a tensor's weights, and starts their average from them.
    pub fn set_weights<T: Copy + Into<f64>>(&mut self, name: &str, weights: &[T]) -> Result<()> {
        let (tensor, width) = (self.index(name, weights.len())?, self.width());
        for (record, &weight) in self.tensors[tensor].records.chunks_mut(width).zip(weights) {
            record[..MOMENTS].fill(weight.into());
        }
        Ok(())
    }

    /// One step. A tensor that is left out has no gradient.
    pub fn step<'a, T>(
        &mut self,
        grads: impl IntoIterator<Item = (&'a str, &'a [T])>,
    ) -> Result<Report>
    where
        T: Copy + Into<f64> + Sync + 'a,
    {
        self.config.validate_settings(&self.form)?;
        let mut given = vec![None; self.tensors.len()];
        for (name, grad) in grads {
            if given[self.index(name, grad.len())?].replace((grad, sum_of_squares(grad))).is_some()
            {
                return Err(Error::tensor(name, "has two gradients"));
            }
        }
        let width = self.width();
        let groups = || self.config.tensors.iter().map(|tensor| &self.config.groups[tensor.group]);
        let counted = given.iter().zip(groups()).filter(|(_, group)| !group.frozen);
        let squares = counted.filter_map(|(given, _)| Some(given.as_ref()?.1)).sum();
        let verdict = self.scaler.judge(&self.config.options, squares);

        for ((tensor, group), given) in self.tensors.iter_mut().zip(groups()).zip(given) {
            let Some((grad, squares)) = given else { continue };
            let Some(step) = verdict.tensor_step(group, squares, tensor.steps) else { continue };
            tensor.steps = step.t;
            let elements = tensor.records.par_chunks_mut(width).zip(grad).with_min_len(1 << 14);
            elements.for_each(|(record, &stored)| {
                let p = record[WEIGHT];
                let [g, l2] = step.gradient(stored.into(), p);
                let [change, decay] = step.change(g + l2, p, &mut record[MOMENTS..]);
                record[WEIGHT] = p - change - decay;
                record[AVERAGE] = step.average(record[AVERAGE], record[WEIGHT]);
            });
        }
        Ok(verdict.report)
    }

    /// Each group's hyper-parameters. They are checked at the next step.
    pub fn groups_mut(&mut self) -> &mut [Group<R>] {
        &mut self.config.groups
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
        self.column(name, WEIGHT)
    }

    /// The moving average of a tensor's weights.
    pub fn average(&self, name: &str) -> Result<Vec<f64>> {
        self.column(name, AVERAGE)
    }

    /// The values of each of a tensor's [moments](Rule::moments).
    pub fn moments(&self, name: &str) -> Result<Vec<Vec<f64>>> {
        (MOMENTS..self.width()).map(|column| self.column(name, column)).collect()
    }

    fn column(&self, name: &str, column: usize) -> Result<Vec<f64>> {
        let records = &self.tensors[self.names.index(name)?].records;
        Ok(records.chunks(self.width()).map(|record| record[column]).collect())
    }

    fn width(&self) -> usize {
        MOMENTS + self.form.moments.len()
    }

    fn index(&self, name: &str, given: usize) -> Result<usize> {
        let tensor = self.names.index(name)?;
        match self.config.tensors[tensor].len {
            len if len == given as u64 => Ok(tensor),
            len => Err(Error::tensor(name, format!("has {len} elements, but {given} were given"))),
        }
    }
}
