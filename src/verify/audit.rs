//! Takes one step, and checks all that it did.

use std::borrow::Cow;

use rayon::prelude::*;

use super::compare::{Comparison, GRADIENT_ERROR, Snapshot, ULP};
use super::data::mid_run;
use super::findings::{Findings, share};
use super::parts::{self, Part, batches, ranges};
use crate::gpu::Uploader;
use crate::reference::{Scaler, sum_of_squares};
use crate::state::Progress;
use crate::view::Role;
use crate::{Bindings, Optimizer, Param, Report, Result, Rule};

/// The step count that a seeded audit starts from.
const SEEDED_STEPS: u32 = 100;

/// Steps the optimizer over these views, and checks every weight, moment,
/// gradient and count, bound or not. It holds a copy of them all on the host.
/// The views' buffers need `COPY_SRC`.
pub async fn audit_step<R: Rule>(
    optimizer: &mut Optimizer<R>,
    params: &[Param],
) -> Result<Findings> {
    let audit = Audit::new(optimizer, params)?;
    let parts = audit.parts(optimizer, |_| true);
    let before = parts::read(optimizer, &parts, &audit.params).await?;
    let squares: Vec<_> =
        before.iter().map(|snapshot| sum_of_squares(snapshot.view(Role::Grad))).collect();
    audit.run(optimizer, &parts, &squares, |index| Cow::Borrowed(&before[index]), |_| ()).await
}

/// Like [`audit_step`] in bounded host memory, for a model of any size. It first
/// **overwrites** the views and their tensors' state with data that it can make again.
///
/// `progress` hears of each element twice: when it is written, and when it is checked.
pub async fn audit_seeded_step<R: Rule>(
    optimizer: &mut Optimizer<R>,
    params: &[Param],
    mut progress: impl FnMut(u64),
) -> Result<Findings> {
    let audit = Audit::new(optimizer, params)?;
    let parts = audit.parts(optimizer, |param| param.is_some());
    let (gpu, blueprint) = (optimizer.gpu.clone(), optimizer.kernels.blueprint.clone());
    let make = |index: usize| {
        let (part, codec) = (&parts[index], &blueprint.codec);
        let mut snapshot = mid_run(&blueprint, part.dtypes, part.len(), index as u64);
        let planes = codec.encode(&snapshot.moments);
        snapshot.moments = codec.decode(&planes, part.len() as usize);
        (snapshot, planes)
    };

    let mut squares = Vec::with_capacity(parts.len());
    let mut uploader = Uploader::new(&gpu, optimizer.state_bytes() + 4 * params.len() as u64)?;
    for batch in batches(&parts, Part::len) {
        let made: Vec<_> = batch.clone().into_par_iter().map(make).collect();
        let views = parts::views(&parts[batch.clone()], &audit.params)?;
        let values = made.iter().flat_map(|(snapshot, _)| snapshot.views.iter().flatten());
        gpu.write_all(views.iter().zip(values)).await?;
        for (part, (snapshot, planes)) in parts[batch].iter().zip(&made) {
            optimizer.state.write(&mut uploader, part.tensor, part.range.clone(), planes).await?;
            if part.range.start == 0 {
                optimizer.tally.write_step(&mut uploader, part.tensor, SEEDED_STEPS).await?;
            }
            squares.push(sum_of_squares(snapshot.view(Role::Grad)));
            progress(part.len());
        }
    }
    uploader.flush().await?;
    audit.run(optimizer, &parts, &squares, |index| Cow::Owned(make(index).0), progress).await
}

struct Audit<'a> {
    bindings: Bindings,
    /// For each registered tensor.
    params: Vec<Option<&'a Param>>,
}

impl<'a> Audit<'a> {
    fn new<R: Rule>(optimizer: &Optimizer<R>, bound: &'a [Param]) -> Result<Self> {
        let mut params = vec![None; optimizer.config.tensors.len()];
        for param in bound {
            params[optimizer.names.index(&param.name)?] = Some(param);
        }
        Ok(Self { bindings: Bindings::new(optimizer, bound)?, params })
    }

    fn parts<R>(
        &self,
        optimizer: &Optimizer<R>,
        keep: impl Fn(Option<&Param>) -> bool,
    ) -> Vec<Part> {
        let kept = self.params.iter().copied().enumerate().filter(|(_, param)| keep(*param));
        kept.flat_map(|(tensor, param)| {
            let dtypes = param.map(Param::dtypes).unwrap_or_default();
            ranges(optimizer.config.tensors[tensor].len).map(move |range| Part {
                tensor,
                dtypes,
                range,
            })
        })
        .collect()
    }

    /// `part_squares` has the sum of squares of each part's gradient.
    async fn run<'b, R: Rule>(
        &self,
        optimizer: &mut Optimizer<R>,
        parts: &[Part],
        part_squares: &[f64],
        before: impl Fn(usize) -> Cow<'b, Snapshot> + Sync,
        mut progress: impl FnMut(u64),
    ) -> Result<Findings> {
        let tensors = 0..self.params.len();
        let status = optimizer.tally.read_status(&optimizer.gpu).await?;
        let old = optimizer.tally.read_progress(&optimizer.gpu, tensors.clone()).await?;
        optimizer.step(&self.bindings)?;
        let new = optimizer.tally.read_progress(&optimizer.gpu, tensors.clone()).await?;

        let config = &optimizer.config;
        let group = |tensor: usize| &config.groups[config.tensors[tensor].group];
        let mut squares = vec![0.0; tensors.len()];
        parts.iter().zip(part_squares).for_each(|(part, sum)| squares[part.tensor] += sum);
        let total = tensors
            .clone()
            .filter(|&tensor| !group(tensor).frozen)
            .map(|tensor| squares[tensor])
            .sum();
        let mut scaler = Scaler {
            loss_scale: status.loss_scale.into(),
            clean_steps: status.clean_steps,
            skips: status.skips,
        };
        let verdict = scaler.judge(&config.options, total);
        let bound: Vec<_> = self.params.iter().map(Option::is_some).collect();
        let step = |tensor: usize| {
            verdict
                .tensor_step(group(tensor), squares[tensor], old[tensor].step)
                .filter(|_| bound[tensor])
        };

        let mut findings = compare_reports(&optimizer.report().await?, &verdict.report);
        for tensor in tensors {
            let averages =
                self.params[tensor].is_some_and(|param| param.view(Role::Average).is_some());
            let expected = Progress {
                step: step(tensor).map_or(old[tensor].step, |step| step.t),
                average_started: old[tensor].average_started | u32::from(averages),
            };
            let (name, got) = (&config.tensors[tensor].name, new[tensor]);
            findings
                .require(got == expected, || format!("`{name}` is at {got:?}, not {expected:?}"));
        }
        let blueprint = &optimizer.kernels.blueprint;
        for batch in batches(parts, Part::len) {
            let after = parts::read(optimizer, &parts[batch.clone()], &self.params).await?;
            let compare = |(index, after): (usize, &Snapshot)| {
                let Part { tensor, dtypes, ref range } = parts[index];
                let comparison = Comparison {
                    blueprint,
                    name: &config.tensors[tensor].name,
                    dtypes,
                    first: range.start,
                    average_started: old[tensor].average_started != 0,
                    before: &before(index),
                    after,
                    findings: Findings::default(),
                };
                comparison.run(step(tensor).as_ref())
            };
            let found: Vec<_> = batch.clone().into_par_iter().zip(&after).map(compare).collect();
            found.into_iter().for_each(|found| findings.merge(found));
            progress(parts[batch].iter().map(Part::len).sum());
        }
        Ok(findings)
    }
}

fn compare_reports(got: &Report, expected: &Report) -> Findings {
    let mut findings = Findings::default();
    if let (Some(got), Some(expected)) = (got.norm, expected.norm)
        && got != expected
    {
        // Subnormal gradients may be read as zeros.
        findings.norm = share((got - expected).abs(), GRADIENT_ERROR * expected + 1e-32);
    }
    let scale_agrees =
        (got.loss_scale - expected.loss_scale).abs() <= 2.0 * ULP * expected.loss_scale;
    let agrees = findings.norm <= 1.0
        && scale_agrees
        && (got.skipped, got.skips) == (expected.skipped, expected.skips);
    findings.require(agrees, || format!("the step gave {got:?}, not {expected:?}"));
    findings
}
