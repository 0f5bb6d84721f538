//! Compares what a step left with what the reference makes of it.

use std::ops::Range;

use super::expected::{Before, Expected, Expecter, FLUSH, GRADIENT_ERROR, RULE_ERROR, ULP};
use super::findings::{Findings, Rounding, share};
use super::parts::{Part, Values};
use crate::program::kernel::rule::CompiledRule;
use crate::program::span::Role;
use crate::program::state::q8::{BLOCK, Exact, block_of};
use crate::spec::dtype::Dtype;
use crate::spec::options::Options;
use crate::spec::reference::rows::Selected;
use crate::spec::reference::step::{SharedState, TensorStep, Visitor, follow};
use crate::spec::report::Report;
use crate::spec::rule::signature::Scope;

/// Where a tensor's elements find their gradients.
pub struct Gradient {
    pub selected: Selected,
    /// Beside a list, all of it. Otherwise each part has its own.
    pub compact: Option<Vec<f32>>,
}

impl Gradient {
    pub fn compact_squares(&self) -> f64 {
        self.compact.as_ref().map_or(0.0, |compact| self.selected.sum_of_squares(compact))
    }

    /// That of element `i` of a part that starts at `first`, if its row is selected.
    fn of(&self, first: usize, values: &Values, i: usize) -> Option<f64> {
        let source = self.selected.source(first + i)?;
        Some(
            self.compact
                .as_ref()
                .map_or_else(|| values.view(Role::Grad)[i], |all| all[source])
                .into(),
        )
    }

    /// Goes through a part's selected elements.
    pub fn visit(&self, first: usize, values: &Values, visit: &mut Visitor<'_>) {
        let mut moments = vec![0.0; values.moments.len()];
        for (i, &weight) in values.view(Role::Weights).iter().enumerate() {
            if let Some(grad) = self.of(first, values, i) {
                moments
                    .iter_mut()
                    .zip(&values.moments)
                    .for_each(|(value, all)| *value = all[i].into());
                visit(first + i, grad, weight.into(), &moments);
            }
        }
    }
}

pub fn compare_reports(got: &Report, expected: &Report) -> Findings {
    let mut findings = Findings::default();
    if let (Some(got), Some(expected)) = (got.norm, expected.norm)
        && got != expected
    {
        // Subnormal gradients may be read as zeros.
        findings.norm = share((got - expected).abs(), GRADIENT_ERROR * expected + 1e-32);
    }
    let close =
        |got: f64, expected: f64, error: f64| (got - expected).abs() <= error * expected + FLUSH;
    let exact = Report {
        norm: got.norm,
        loss_scale: got.loss_scale,
        clip_factor: got.clip_factor,
        ..*expected
    };
    let agrees = findings.norm <= 1.0
        && close(got.loss_scale, expected.loss_scale, 2.0 * ULP)
        && close(got.clip_factor, expected.clip_factor, RULE_ERROR)
        && *got == exact;
    findings.require(agrees, || format!("the step gave {got:?}, not {expected:?}"));
    findings
}

/// The step count, and the moments for each row, column or tensor.
pub fn compare_shared(
    name: &str,
    got: &SharedState,
    old: &SharedState,
    step: Option<&TensorStep<'_>>,
) -> Findings {
    let (mut findings, expected) = (Findings::default(), step.map_or(old, |step| &step.shared));
    findings.require(got.step == expected.step, || {
        format!("`{name}` is at step {}, not {}", got.step, expected.step)
    });
    // A square doubles the gradient's error.
    let squared = RULE_ERROR + 2.0 * GRADIENT_ERROR;
    for (scope, [got, expected, old], error) in [
        ("row", [got, expected, old].map(|state| &state.rows), squared),
        ("column", [got, expected, old].map(|state| &state.columns), squared),
        ("tensor", [got, expected, old].map(|state| &state.tensor), RULE_ERROR),
    ] {
        for (index, ((&got, &expected), &old)) in got.iter().zip(expected).zip(old).enumerate() {
            let tolerance =
                if expected == old && scope == "row" { 0.0 } else { error * expected.abs() };
            let error = Expected::new(expected, tolerance).error(got, 0.0);
            findings.state = findings.state.max(error);
            findings.require(error <= 1.0, || {
                format!("`{name}` {scope} state[{index}] is {got:e}, not {expected:e}")
            });
        }
    }
    findings
}

pub struct Comparison<'a> {
    pub rule: &'a CompiledRule,
    pub options: &'a Options,
    pub name: &'a str,
    pub part: &'a Part,
    pub average_started: bool,
    pub skipped: bool,
    pub before: &'a Values,
    pub after: &'a Values,
    pub findings: Findings,
}

/// What the reference makes of one block.
struct Block {
    elements: Range<usize>,
    /// For each lane that is stepped, whether its gradient is nonzero.
    stepped: [Option<bool>; BLOCK],
    /// Lane by lane.
    moments: Vec<Expected>,
}

impl Comparison<'_> {
    /// With no step, the elements must have been left alone.
    pub fn run(mut self, step: Option<(&TensorStep<'_>, &Gradient)>) -> Findings {
        let (before, after) = (self.before, self.after);
        match step {
            Some((step, gradient)) => self.check_update(step, gradient),
            None => self.check_unchanged(0..self.part.len() as usize),
        }
        let old_average =
            before.view(if self.average_started { Role::Average } else { Role::Weights });
        if self.skipped {
            self.same("average", 0, after.view(Role::Average), old_average.iter().copied());
        } else {
            let decay = self.options.average_decay.unwrap_or(0.0);
            for (i, (&got, &old)) in after.view(Role::Average).iter().zip(old_average).enumerate() {
                let (old, p) = (f64::from(old), f64::from(after.view(Role::Weights)[i]));
                let expected =
                    Expected::new(follow(old, p, decay), 4.0 * ULP * old.abs().max(p.abs()));
                self.findings.weights =
                    self.findings.weights.max(self.judge("average", i, got, &expected, 0.0));
            }
        }
        let grads =
            before.view(Role::Grad).iter().map(|&g| if self.options.zero_grads { 0.0 } else { g });
        self.same("grad", 0, after.view(Role::Grad), grads);
        if let Some(copy) = self.part.dtypes[Role::Copy as usize] {
            let rounded = after.view(Role::Weights).iter().map(|&p| copy.round(p));
            self.same("copy", 0, after.view(Role::Copy), rounded);
        }
        self.findings
    }

    fn check_unchanged(&mut self, elements: Range<usize>) {
        let (before, after) = (self.before, self.after);
        let weights = ("weights", after.view(Role::Weights), before.view(Role::Weights));
        let moments =
            self.rule.signature.per(Scope::Element).zip(&after.moments).zip(&before.moments);
        for (name, got, old) in
            moments.map(|((moment, got), old)| (moment.name, &got[..], &old[..])).chain([weights])
        {
            if let (Some(got), Some(old)) = (got.get(elements.clone()), old.get(elements.clone())) {
                self.same(name, elements.start, got, old.iter().copied());
            }
        }
    }

    fn check_update(&mut self, step: &TensorStep<'_>, gradient: &Gradient) {
        let (before, after, rule, first) =
            (self.before, self.after, self.rule, self.part.range.start as usize);
        let (weights, count) = (before.view(Role::Weights), before.moments.len());
        let mut expecter =
            Expecter::new(step, rule.signature.per(Scope::Element), rule.signature.applies_decay);
        let mut block = Block {
            elements: 0..0,
            stepped: [None; BLOCK],
            moments: vec![Expected::default(); BLOCK * count],
        };
        // The weights' rounding comes last.
        let (mut roundings, mut old) = (vec![Rounding::default(); count + 1], vec![0.0; count]);
        for start in (0..weights.len()).step_by(BLOCK) {
            (block.elements, block.stepped) =
                (start..weights.len().min(start + BLOCK), [None; BLOCK]);
            for (lane, i) in block.elements.clone().enumerate() {
                let Some(stored_grad) = gradient.of(first, before, i) else {
                    self.check_unchanged(i..i + 1);
                    continue;
                };
                block.stepped[lane] = Some(stored_grad != 0.0);
                old.iter_mut().zip(&before.moments).for_each(|(value, all)| *value = all[i].into());
                let element = Before {
                    index: first + i,
                    stored_grad,
                    weight: weights[i].into(),
                    moments: &old,
                };
                let rounded = |moment: usize| {
                    rule.signature.reduces && rule.codec.planes[moment].code.is_some()
                };
                let stored =
                    |moment: usize| rounded(moment).then(|| after.moments[moment][i].into());
                let weight =
                    expecter.expect(&element, stored, &mut block.moments[lane * count..][..count]);
                self.check_weight(i, &weight, &mut roundings[count]);
            }
            for (index, moment) in rule.signature.per(Scope::Element).enumerate() {
                self.check_moment(index, moment.name, &block, &mut roundings[index]);
            }
        }
        let names = rule.signature.per(Scope::Element).map(|moment| moment.name).chain(["weights"]);
        self.findings.roundings.extend(names.zip(roundings));
    }

    fn check_weight(&mut self, i: usize, expected: &Expected, rounding: &mut Rounding) {
        let (old, got) = (self.before.view(Role::Weights)[i], self.after.view(Role::Weights)[i]);
        let mut gap = 0.0;
        if self.part.dtypes[Role::Weights as usize] == Some(Dtype::Bf16) && old.is_finite() {
            gap = f64::from(f32::from_bits((expected.largest() as f32).to_bits() & 0x7f80_0000))
                / 128.0;
            rounding.note([old.into(), expected.exact, got.into()], gap, expected.uncertainty());
        }
        self.findings.weights =
            self.findings.weights.max(self.judge("weights", i, got, expected, gap));
        let distance = (f64::from(got) - expected.exact).abs();
        self.findings.max_abs_error = self.findings.max_abs_error.max(distance);
    }

    fn check_moment(&mut self, moment: usize, name: &str, block: &Block, rounding: &mut Rounding) {
        let codec = &self.rule.codec;
        let expected =
            |lane: usize| block.stepped[lane].map(|_| block.moments[lane * codec.moments + moment]);
        let leeways = codec.planes[moment].code.map(|code| {
            let each = |value: fn(Expected) -> f64| {
                std::array::from_fn(|lane| expected(lane).map_or(0.0, value) as f32)
            };
            let exact = Exact {
                values: each(|expected| expected.exact),
                least: each(|expected| (expected.exact.abs() - expected.uncertainty()).max(0.0)),
                has_gradient: block.stepped.map(|stepped| stepped == Some(true)),
            };
            let squares = codec
                .first_square
                .map(|square| block_of(&self.after.moments[square], block.elements.start / BLOCK));
            code.leeway(&exact, &squares.unwrap_or_default())
        });
        for (lane, i) in block.elements.clone().enumerate() {
            let (Some(mut expected), got) = (expected(lane), self.after.moments[moment][i]) else {
                continue;
            };
            let leeway = leeways.map(|leeways| leeways[lane]);
            if let Some(leeway) = leeway {
                if leeway.may_vanish {
                    expected.admit(0.0);
                } else {
                    let old = self.before.moments[moment][i];
                    rounding.note(
                        [old, leeway.target, got].map(f64::from),
                        leeway.gap.into(),
                        expected.uncertainty(),
                    );
                }
                expected.admit(leeway.target.into());
            }
            let gap = leeway.map_or(0.0, |leeway| leeway.gap.into());
            self.findings.state = self.findings.state.max(self.judge(name, i, got, &expected, gap));
        }
    }

    fn judge(&mut self, what: &str, i: usize, got: f32, expected: &Expected, gap: f64) -> f64 {
        let error = expected.error(got.into(), gap);
        if error > 1.0 {
            self.blame(what, i, got, expected.exact);
        }
        error
    }

    /// Requires the same bits, or any NaN for a NaN. `first` is the index of the first in the part.
    fn same(&mut self, what: &str, first: usize, got: &[f32], expected: impl Iterator<Item = f32>) {
        let differ =
            |(a, b): &(&f32, f32)| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan());
        if let Some((i, (&got, expected))) =
            (first..).zip(got.iter().zip(expected)).find(|(_, pair)| differ(pair))
        {
            self.blame(what, i, got, expected.into());
        }
    }

    fn blame(&mut self, what: &str, i: usize, got: f32, expected: f64) {
        let (name, index) = (self.name, self.part.range.start + i as u64);
        self.findings
            .require(false, || format!("`{name}` {what}[{index}] is {got:e}, not {expected:e}"));
    }
}
