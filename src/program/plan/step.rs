//! Plans a step over some bound tensors: its table, and its dispatches in order.
//!
//! The stages are measure, decide, prepare, reduce and update. `docs/architecture.md` follows them.

use std::collections::BTreeMap;

use super::builder::{Builder, Job, Program, params};
use super::cut::Chunk;
use super::passes::{BoundTensor, Passes};
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::variant::{Kernel, Pass, Variant};
use crate::program::records::{self, ColumnRates, Partial, StepParams, Tensor};
use crate::program::records::{AFTER_ROWS, BEFORE_ROWS, ENDS_STEP, FIRST_PART, LATER_PART};
use crate::program::records::{STEPS, TO_EVAL_MODE, TO_TRAIN_MODE};
use crate::program::span::{Role, Selection};
use crate::spec::error::Result;
use crate::spec::options::Clip;

const MEASURING: &[Job] = &[Job::Step, Job::MeasureFirst, Job::MeasureLater];
const APPLYING: &[Job] = &[Job::Step, Job::Apply];
/// The jobs that write the copy and the average.
const REFRESHING: &[Job] = &[Job::Step, Job::Apply, Job::Refresh, Job::EvalMode, Job::TrainMode];

/// The program, and the offset in its table of the tensors' gradient norms.
pub fn plan_step(options: &KernelOptions, bound: &[BoundTensor<'_>]) -> Result<(Program, u32)> {
    let (mut builder, mut passes) = (Builder::new(options), Passes::default());
    let norms = builder.reserve(bound.len() as u64)?;
    let hyper_words: Vec<_> = options.rules.iter().map(|rule| rule.hyper().0.words()).collect();
    let mut records = Vec::with_capacity(bound.len());
    for (index, tensor) in bound.iter().enumerate() {
        let step_params = builder.reserve((StepParams::WORDS + hyper_words[tensor.rule]).into())?;
        passes.add(&mut builder, (index, tensor), step_params)?;
        let name = tensor.spec.name.as_bytes();
        records.push(Tensor {
            counter: tensor.placement.counter.1 as u32,
            group: tensor.spec.group as u32,
            noise_key: xxhash_rust::xxh3::xxh3_64_with_seed(name, options.options.seed) as u32,
            remaps: tensor.remaps,
            len: tensor.spec.len() as f32,
            has_grad: tensor.has(Role::Grad).into(),
            has_average: tensor.has(Role::Average).into(),
            gradient_norm: norms + index as u32,
            step_params,
            ..Tensor::default()
        });
    }

    // A tensor's partial sums are adjacent, wherever its tiles run, and so are all those that `decide` adds.
    passes
        .measure
        .iter()
        .for_each(|chunk| records[chunk.tensor].partial_count += chunk.tiles as u32);
    passes
        .reduce
        .iter()
        .for_each(|chunk| records[chunk.tensor].reduced_count += chunk.tiles as u32);
    for record in &mut records {
        record.partials =
            builder.reserve(u64::from(record.partial_count) * u64::from(Partial::WORDS))?;
    }
    for record in &mut records {
        record.reduced =
            builder.reserve(u64::from(record.reduced_count) * u64::from(2 * Partial::WORDS))?;
    }
    let first_record = builder.push(&records);
    let mut planner = Planner { builder, bound, records, first_record };
    planner.add_all(passes)?;
    Ok((planner.builder.finish()?, norms))
}

struct Planner<'a> {
    builder: Builder<'a>,
    bound: &'a [BoundTensor<'a>],
    records: Vec<Tensor>,
    first_record: u32,
}

impl Planner<'_> {
    fn add_all(&mut self, passes: Passes) -> Result<()> {
        let options = self.builder.options.options;
        self.add_pass(|_| MEASURING, 0, passes.check_lists)?;
        self.add_pass(|_| MEASURING, 0, passes.measure)?;
        self.add_decide()?;
        if options.check {
            let clips = matches!(options.clip, Some(Clip::TensorNorm(_)));
            let jobs: &[_] = if clips {
                &[Job::Step, Job::Apply, Job::GradientNorms]
            } else {
                &[Job::GradientNorms]
            };
            self.add_norms(jobs, true)?;
        }
        self.add_prepare()?;
        self.add_pass(|_| &[Job::EvalMode, Job::TrainMode], 0, passes.switch_mode)?;
        self.add_pass(|_| REFRESHING, BEFORE_ROWS, passes.before_rows)?;
        self.add_pass(|_| APPLYING, 0, passes.sum_lines)?;
        passes.lines.dispatch(&mut self.builder, APPLYING)?;
        self.add_pass(|_| APPLYING, 0, passes.reduce)?;
        self.add_norms(APPLYING, false)?;
        let jobs = |variant: &Variant| {
            let has_outputs =
                [Role::Copy, Role::Average].iter().any(|&role| variant.dtype(role).is_some());
            if has_outputs && variant.selection == Selection::All { REFRESHING } else { APPLYING }
        };
        self.add_pass(jobs, 0, passes.update)?;
        self.add_pass(|_| APPLYING, AFTER_ROWS, passes.after_rows)?;
        self.add_pass(jobs, 0, passes.outputs)
    }

    fn add_pass(
        &mut self,
        jobs: impl Fn(&Variant) -> &'static [Job],
        flags: u32,
        chunks: Vec<Chunk>,
    ) -> Result<()> {
        let mut tiles_so_far = vec![0; if chunks.is_empty() { 0 } else { self.bound.len() }];
        self.builder.add_pass(jobs, flags, chunks, |builder, chunk| {
            let (tensor, record) = (&self.bound[chunk.tensor], &self.records[chunk.tensor]);
            let before = tiles_so_far[chunk.tensor] * Partial::WORDS;
            tiles_so_far[chunk.tensor] += chunk.tiles as u32;
            let columns = tensor.spec.shape.columns();
            let rates =
                tensor.column_lr.filter(|_| chunk.variant.column_lr).map(|at| ColumnRates {
                    at,
                    columns: columns as u32,
                    first_column: (chunk.first % columns) as u32,
                });
            records::Chunk {
                group: record.group,
                step_params: record.step_params,
                partials: match chunk.variant.pass {
                    Pass::Reduce => record.reduced + 2 * before,
                    _ => record.partials + before,
                },
                column_rates: builder.push(rates.as_slice()),
                ..records::Chunk::default()
            }
        })
    }

    fn add_decide(&mut self) -> Result<()> {
        let first = self.records.first().map_or(0, |record| record.partials);
        let count: u32 = self.records.iter().map(|record| record.partial_count).sum();
        let kernel =
            Kernel::Decide { threads: self.builder.options.summing_threads(count.into())? };
        let dispatches: &[(&[Job], _, _)] = match self.builder.options.options.check {
            true => &[
                (&[Job::Step], FIRST_PART | ENDS_STEP, count),
                (&[Job::MeasureFirst], FIRST_PART, count),
                (&[Job::MeasureLater], LATER_PART, count),
                (&[Job::Decide], ENDS_STEP, 0),
            ],
            // A whole unchecked step is counted by `prepare`, if it has one.
            false if self.bound.is_empty() => &[(&[Job::Step, Job::Decide], ENDS_STEP, 0)],
            false => &[(&[Job::Decide], ENDS_STEP, 0)],
        };
        dispatches.iter().try_for_each(|&(jobs, flags, count)| {
            self.builder.add_small(
                jobs,
                kernel.clone(),
                params(first, count as usize, flags),
                1,
                None,
            )
        })
    }

    fn record_at(&self, index: usize) -> u32 {
        self.first_record + index as u32 * Tensor::WORDS
    }

    fn add_norms(&mut self, jobs: &'static [Job], of_gradient: bool) -> Result<()> {
        let count =
            |record: &Tensor| if of_gradient { record.partial_count } else { record.reduced_count };
        let summed = self.records.iter().enumerate().filter(|(_, record)| count(record) > 0);
        let items: Vec<_> = summed.map(|(index, _)| self.record_at(index)).collect();
        let longest = self.records.iter().map(count).max().unwrap_or(0);
        let threads = self.builder.options.summing_threads(2 * u64::from(longest))?;
        for items in items.chunks(self.builder.options.max_tiles().min(u32::MAX.into()) as usize) {
            let (kernel, at) =
                (Kernel::TensorNorms { threads, of_gradient }, self.builder.push(items));
            self.builder.add_small(
                jobs,
                kernel,
                params(at, items.len(), 0),
                items.len() as u64,
                None,
            )?;
        }
        Ok(())
    }

    fn add_prepare(&mut self) -> Result<()> {
        let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, tensor) in self.bound.iter().enumerate() {
            sets.entry((tensor.rule, tensor.placement.counter.0))
                .or_default()
                .push(self.record_at(index));
        }
        let mut counts_step = !self.builder.options.options.check;
        for ((rule, counters), items) in sets {
            let at = self.builder.push(&items);
            let workgroups = items.len().div_ceil(self.builder.options.small_threads() as usize);
            let ends = if std::mem::take(&mut counts_step) { ENDS_STEP } else { 0 };
            let dispatches: [(&[Job], _); 5] = [
                (&[Job::Step], STEPS | ends),
                (&[Job::Apply], STEPS),
                (&[Job::Refresh], 0),
                (&[Job::EvalMode], TO_EVAL_MODE),
                (&[Job::TrainMode], TO_TRAIN_MODE),
            ];
            for (jobs, flags) in dispatches {
                let params = params(at, items.len(), flags);
                self.builder.add_small(
                    jobs,
                    Kernel::Prepare(rule),
                    params,
                    workgroups as u64,
                    Some(counters),
                )?;
            }
        }
        Ok(())
    }
}
