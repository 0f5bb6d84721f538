//! Takes one step, and checks all that it did.

use std::borrow::Cow;
use std::mem::offset_of;

use rayon::prelude::*;

use super::compare::{Comparison, Gradient, compare_reports, compare_shared};
use super::data::mid_run;
use super::findings::Findings;
use super::parts::{self, PART, Part, Values, batches};
use crate::gpu::backend::{Backend, Upload};
use crate::gpu::view::Param;
use crate::optimizer::bindings::Bindings;
use crate::optimizer::facade::Optimizer;
use crate::program::plan::cut::pieces;
use crate::program::records::Counter;
use crate::program::span::{Role, Selection};
use crate::spec::error::Result;
use crate::spec::reference::rows::{Rows, Selected};
use crate::spec::reference::step::{SharedState, TensorStep, Visitor};
use crate::spec::report::SkipReason;
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;

/// The step count that a seeded audit starts from.
const SEEDED_STEPS: u32 = 100;

/// Steps the optimizer over these views, and checks every weight, moment,
/// gradient and count, bound or not. It holds a copy of them all on the host.
/// The views' buffers need `COPY_SRC`.
pub async fn audit_step<R: Rule>(
    optimizer: &mut Optimizer<R>,
    params: &[Param],
) -> Result<Findings> {
    let audit = Audit::new(optimizer, params, true).await?;
    let before = parts::read(optimizer, &audit.parts, &audit.params).await?;
    let squares: Vec<_> =
        audit.parts.iter().zip(&before).map(|(part, values)| audit.squares(part, values)).collect();
    audit.run(optimizer, &squares, |index| Cow::Borrowed(&before[index]), |_| ()).await
}

/// Like [`audit_step`] in bounded host memory, for a model of any size. It first **overwrites**
/// the views and their tensors' element moments with data that it can make again.
/// Masks, lists and a list's gradient stay as they are.
///
/// `progress` counts each element twice: when it is written, and when it is checked.
pub async fn audit_seeded_step<R: Rule>(
    optimizer: &mut Optimizer<R>,
    params: &[Param],
    mut progress: impl FnMut(u64),
) -> Result<Findings> {
    let audit = Audit::new(optimizer, params, false).await?;
    let (gpu, parts, rules) =
        (optimizer.backend.clone(), &audit.parts, optimizer.pipelines.options.rules.clone());
    let rule_indices: Vec<_> = optimizer.state.tensors.iter().map(|tensor| tensor.rule).collect();
    let make = |index: usize| {
        let (part, rule) = (&parts[index], &rules[rule_indices[parts[index].tensor]]);
        let mut values = mid_run(&rule.signature, part.dtypes, part.len(), index as u64);
        let planes = rule.codec.encode(&values.moments);
        values.moments = rule.codec.decode(&planes, part.len() as usize);
        (values, planes)
    };

    let mut squares = Vec::with_capacity(parts.len());
    let mut upload = gpu.upload(optimizer.state_bytes() + 4 * params.len() as u64)?;
    for batch in batches(parts, Part::len) {
        let made: Vec<_> = batch.clone().into_par_iter().map(make).collect();
        let views = parts::views(&parts[batch.clone()], &audit.params)?;
        gpu.write_all(
            views.iter().zip(made.iter().flat_map(|(values, _)| values.views.iter().flatten())),
        )
        .await?;
        for (part, (values, planes)) in parts[batch].iter().zip(&made) {
            optimizer.write_elements(&mut upload, part.tensor, part.range.clone(), planes).await?;
            if part.range.start == 0 {
                let step = offset_of!(Counter, step);
                optimizer
                    .write_counter(&mut upload, part.tensor, step, &SEEDED_STEPS.to_le_bytes())
                    .await?;
            }
            squares.push(audit.squares(part, values));
            progress(part.len());
        }
    }
    upload.flush().await?;
    audit.run(optimizer, &squares, |index| Cow::Owned(make(index).0), progress).await
}

struct Audit<'a> {
    bindings: Bindings,
    /// These two have a place for each registered tensor.
    params: Vec<Option<&'a Param>>,
    gradients: Vec<Option<Gradient>>,
    /// In the order of their tensors.
    parts: Vec<Part>,
}

async fn read_gradient<R: Rule>(
    optimizer: &Optimizer<R>,
    tensor: usize,
    param: &Param,
) -> Result<Gradient> {
    let (gpu, shape) = (&optimizer.backend, &optimizer.config.tensors[tensor].shape);
    let select = |rows: Rows<'_>| Selected::new(rows, shape.rows(), shape.columns());
    let Some(selection) = param.view(Role::Selection) else {
        return Ok(Gradient { selected: select(Rows::All), compact: None });
    };
    let entries = gpu.read_u32(selection).await?;
    let Some(count) = param.view(Role::Count) else {
        return Ok(Gradient { selected: select(Rows::Mask(&entries)), compact: None });
    };
    let count = gpu.read_u32(count).await?[0] as usize;
    let mut selected = select(Rows::List(&entries[..count.min(entries.len())]));
    selected.fault =
        selected.fault.max((count > entries.len()).then_some(SkipReason::CountTooLarge));
    Ok(Gradient { selected, compact: Some(gpu.read(param.grad()).await?) })
}

/// Each tensor's counter, and its state besides that of its elements.
async fn read_shared<R: Rule>(optimizer: &Optimizer<R>) -> Result<Vec<(Counter, SharedState)>> {
    let tensors = Vec::from_iter(0..optimizer.config.tensors.len());
    let (counters, lines) =
        (optimizer.read_counters(&tensors).await?, optimizer.read_lines(&tensors).await?);
    let widen = |values: &[f32]| values.iter().copied().map(f64::from).collect();
    let shared =
        counters.into_iter().zip(lines).enumerate().map(|(tensor, (counter, [rows, columns]))| {
            let tensor = widen(
                &counter.state[..optimizer.rule_of(tensor).signature.per(Scope::Tensor).count()],
            );
            (
                counter,
                SharedState {
                    step: counter.step,
                    rows: widen(&rows),
                    columns: widen(&columns),
                    tensor,
                },
            )
        });
    Ok(shared.collect())
}

impl<'a> Audit<'a> {
    async fn new<R: Rule>(
        optimizer: &Optimizer<R>,
        bound: &'a [Param],
        covers_unbound: bool,
    ) -> Result<Self> {
        let bindings = optimizer.bind_all(bound)?;
        let mut params = vec![None; optimizer.config.tensors.len()];
        for param in bound {
            params[optimizer.names.index(param.name())?] = Some(param);
        }
        let (mut gradients, mut parts) = (Vec::new(), Vec::new());
        for (tensor, &param) in params.iter().enumerate() {
            gradients.push(match param.filter(|param| param.view(Role::Grad).is_some()) {
                Some(param) => Some(read_gradient(optimizer, tensor, param).await?),
                None => None,
            });
            let dtypes = Role::ALL.map(|role| {
                let is_compact = role == Role::Grad && param?.selection() == Selection::List;
                Some(param?.view(role).filter(|_| !role.is_index() && !is_compact)?.dtype)
            });
            if covers_unbound || param.is_some() {
                let ranges = pieces(0..optimizer.config.tensors[tensor].len(), PART);
                parts.extend(ranges.map(|range| Part { tensor, dtypes, range }));
            }
        }
        Ok(Self { bindings, params, gradients, parts })
    }

    /// The sum of squares of a part's selected gradient, unless that is compact.
    fn squares(&self, part: &Part, values: &Values) -> f64 {
        let Some(Gradient { selected, .. }) = &self.gradients[part.tensor] else { return 0.0 };
        let grads = (part.range.start as usize..).zip(values.view(Role::Grad));
        grads
            .filter(|(index, _)| selected.source(*index).is_some())
            .map(|(_, &g)| f64::from(g).powi(2))
            .sum()
    }

    /// `part_squares` has [`squares`](Self::squares) of each part.
    async fn run<'b, R: Rule>(
        &self,
        optimizer: &mut Optimizer<R>,
        part_squares: &[f64],
        before: impl Fn(usize) -> Cow<'b, Values> + Sync,
        mut progress: impl FnMut(u64),
    ) -> Result<Findings> {
        let (status, old) = (optimizer.read_status().await?, read_shared(optimizer).await?);
        optimizer.step(&self.bindings)?;
        let (config, parts, gradients) = (&optimizer.config, &self.parts, &self.gradients);
        let takes_part = |tensor: usize| {
            gradients[tensor]
                .as_ref()
                .filter(|_| !config.groups[config.tensors[tensor].group].frozen)
        };

        let mut squares: Vec<_> =
            gradients.iter().map(|g| g.as_ref().map_or(0.0, Gradient::compact_squares)).collect();
        parts.iter().zip(part_squares).for_each(|(part, sum)| squares[part.tensor] += sum);
        let tensors = || 0..config.tensors.len();
        let total = tensors()
            .filter(|&tensor| takes_part(tensor).is_some())
            .map(|tensor| squares[tensor])
            .sum();
        let fault = tensors().filter_map(|tensor| takes_part(tensor)?.selected.fault).max();
        let decision = status.progress().decide(&config.options, total, fault);
        let step_of = |tensor: usize| {
            let gradient = takes_part(tensor)?;
            let elements = |visit: &mut Visitor<'_>| {
                let first = parts.partition_point(|part| part.tensor < tensor);
                for (index, part) in parts
                    .iter()
                    .enumerate()
                    .skip(first)
                    .take_while(|(_, part)| part.tensor == tensor)
                {
                    gradient.visit(part.range.start as usize, &before(index), visit);
                }
            };
            let shared = old[tensor].1.clone();
            TensorStep::new(
                config,
                &config.tensors[tensor],
                (&decision, squares[tensor]),
                shared,
                elements,
            )
        };
        let steps: Vec<_> = tensors().map(step_of).collect();

        let mut findings = compare_reports(&optimizer.report().await?, &decision.report);
        for (tensor, (counter, shared)) in read_shared(optimizer).await?.into_iter().enumerate() {
            let (name, param) = (&config.tensors[tensor].name, self.params[tensor]);
            let averages = param.is_some_and(|param| param.view(Role::Average).is_some());
            let started = old[tensor].0.average_started | u32::from(averages);
            findings.require(counter.average_started == started, || {
                format!("the average of `{name}` has not started")
            });
            findings.merge(compare_shared(name, &shared, &old[tensor].1, steps[tensor].as_ref()));
            if let (Some(param), Some(Gradient { compact: Some(compact), .. })) =
                (param, &gradients[tensor])
            {
                let expected =
                    compact.iter().map(|g| if config.options.zero_grads { 0 } else { g.to_bits() });
                let same = optimizer
                    .backend
                    .read(param.grad())
                    .await?
                    .into_iter()
                    .map(f32::to_bits)
                    .eq(expected);
                findings.require(same, || {
                    format!("the compact gradient of `{name}` is not as it should be")
                });
            }
        }
        let rules: Vec<_> = tensors().map(|tensor| optimizer.rule_of(tensor)).collect();
        for batch in batches(parts, Part::len) {
            let after = parts::read(optimizer, &parts[batch.clone()], &self.params).await?;
            let compare = |(index, after): (usize, &Values)| {
                let part @ Part { tensor, .. } = &parts[index];
                let comparison = Comparison {
                    rule: rules[*tensor],
                    options: &config.options,
                    name: &config.tensors[*tensor].name,
                    part,
                    average_started: old[*tensor].0.average_started != 0,
                    skipped: decision.report.skipped,
                    before: &before(index),
                    after,
                    findings: Findings::default(),
                };
                comparison.run(steps[*tensor].as_ref().zip(gradients[*tensor].as_ref()))
            };
            let found: Vec<_> = batch.clone().into_par_iter().zip(&after).map(compare).collect();
            found.into_iter().for_each(|found| findings.merge(found));
            progress(parts[batch].iter().map(Part::len).sum());
        }
        Ok(findings)
    }
}
