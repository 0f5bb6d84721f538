//! Compares some elements after a step with what the reference makes of them.

use super::findings::{Findings, Rounding, share};
use crate::kernels::Blueprint;
use crate::reference::TensorStep;
use crate::state::{BLOCK, block_of};
use crate::view::{ByRole, Role};
use crate::{Dtype, MomentKind, StateFormat};

pub(super) const ULP: f64 = f32::EPSILON as f64;
/// The rounding of the gradient that a rule sees, mostly through the norm that clips it.
pub(super) const GRADIENT_ERROR: f64 = 16.0 * ULP;
/// The rounding of a rule's own arithmetic, with WGSL's bounds for roots and division.
const RULE_ERROR: f64 = 32.0 * ULP;
/// A GPU may flush what is subnormal.
const FLUSH: f64 = 4.0 * f32::MIN_POSITIVE as f64;

/// Everything about some elements of one tensor.
#[derive(Clone, Debug, Default)]
pub(super) struct Snapshot {
    pub views: ByRole<Vec<f32>>,
    pub moments: Vec<Vec<f32>>,
}

impl Snapshot {
    pub fn view(&self, role: Role) -> &[f32] {
        self.views[role as usize].as_deref().unwrap_or_default()
    }
}

/// What the reference makes of one value, over all roundings of the gradient.
///
/// The range is a few ulps wide unless terms cancel, or the rule jumps within
/// it, as Yogi's sign does at a near tie. Only then is either branch accepted.
#[derive(Clone, Copy, Default)]
struct Expected {
    exact: f64,
    low: f64,
    high: f64,
    tolerance: f64,
}

impl Expected {
    fn new(exact: f64, tolerance: f64) -> Self {
        Self { exact, low: exact, high: exact, tolerance: tolerance + FLUSH }
    }

    fn admit(&mut self, value: f64) {
        (self.low, self.high) = (self.low.min(value), self.high.max(value));
    }

    /// The error of a value that is stored to within `gap`, as a share of the tolerance.
    fn error(&self, got: f64, gap: f64) -> f64 {
        let beyond = if got < self.low { self.low - got } else { got - self.high };
        if (self.low..=self.high).contains(&got) {
            0.0
        } else {
            share(beyond, self.tolerance + gap)
        }
    }
}

pub(super) struct Comparison<'a> {
    pub blueprint: &'a Blueprint,
    pub name: &'a str,
    pub dtypes: ByRole<Dtype>,
    /// The first element's index in the tensor.
    pub first: u64,
    pub average_started: bool,
    pub before: &'a Snapshot,
    pub after: &'a Snapshot,
    pub findings: Findings,
}

impl Comparison<'_> {
    /// With no step, the elements must have been left alone.
    pub fn run(mut self, step: Option<&TensorStep<impl Fn(f64, &mut [f64]) -> f64>>) -> Findings {
        let (before, after) = (self.before, self.after);
        let old_average =
            before.view(if self.average_started { Role::Average } else { Role::Weights });
        if let Some(step) = step {
            self.check_update(step);
            for (i, (&got, &old)) in after.view(Role::Average).iter().zip(old_average).enumerate() {
                let (old, p) = (f64::from(old), f64::from(after.view(Role::Weights)[i]));
                let expected =
                    Expected::new(step.average(old, p), 4.0 * ULP * old.abs().max(p.abs()));
                self.findings.weights =
                    self.findings.weights.max(self.judge("average", i, got, &expected, 0.0));
            }
        } else {
            self.same(
                "weights",
                after.view(Role::Weights),
                before.view(Role::Weights).iter().copied(),
            );
            self.same("average", after.view(Role::Average), old_average.iter().copied());
            for (moment, (name, _)) in self.blueprint.form.moments.iter().enumerate() {
                self.same(name, &after.moments[moment], before.moments[moment].iter().copied());
            }
        }
        let zeroed = self.blueprint.options.zero_grads;
        let grads = before.view(Role::Grad).iter().map(|&g| if zeroed { 0.0 } else { g });
        self.same("grad", after.view(Role::Grad), grads);
        if let Some(copy) = self.dtypes[Role::Copy as usize] {
            let rounded = after.view(Role::Weights).iter().map(|&p| copy.round(p));
            self.same("copy", after.view(Role::Copy), rounded);
        }
        self.findings
    }

    fn check_update(&mut self, step: &TensorStep<impl Fn(f64, &mut [f64]) -> f64>) {
        let (weights, count) = (self.before.view(Role::Weights), self.before.moments.len());
        let mut moments = vec![[Expected::default(); BLOCK]; count];
        let mut scratch = vec![0.0; count];
        // The weights' rounding comes last.
        let mut roundings = vec![Rounding::default(); count + 1];
        for first in (0..weights.len()).step_by(BLOCK) {
            let lanes = BLOCK.min(weights.len() - first);
            for i in first..first + lanes {
                let weight = self.expect(step, i, &mut scratch, &mut moments);
                self.check_weight(i, &weight, &mut roundings[count]);
            }
            for (moment, expected) in moments.iter().enumerate() {
                self.check_moment(moment, first, &expected[..lanes], &mut roundings[moment]);
            }
        }
        let names = self.blueprint.form.moments.iter().map(|(name, _)| *name).chain(["weights"]);
        self.findings.roundings.extend(names.zip(roundings));
    }

    /// What element `i` should become. Its moments go to its lane of `moments`.
    fn expect(
        &self,
        step: &TensorStep<impl Fn(f64, &mut [f64]) -> f64>,
        i: usize,
        scratch: &mut [f64],
        moments: &mut [[Expected; BLOCK]],
    ) -> Expected {
        let p = f64::from(self.before.view(Role::Weights)[i]);
        let [g, l2] = step.gradient(self.before.view(Role::Grad)[i].into(), p);
        let mut weight = Expected::default();
        for side in [0.0, -1.0, 1.0] {
            for (moment, value) in scratch.iter_mut().enumerate() {
                // A signed moment can be flushed on its way to the weight, as the gradient can.
                let signed = self.blueprint.form.moments[moment].1 == MomentKind::Signed;
                *value = f64::from(self.before.moments[moment][i])
                    + if signed { side * FLUSH } else { 0.0 };
            }
            let seen = g + l2 + side * (GRADIENT_ERROR * (g.abs() + l2.abs()) + FLUSH);
            let [change, decay] = step.change(seen, p, scratch);
            let new = p - change - decay;
            if side == 0.0 {
                let tolerance =
                    ULP * p.abs().max(new.abs()) + RULE_ERROR * (change.abs() + decay.abs());
                weight = Expected::new(new, tolerance);
            }
            weight.admit(new);
            for (lanes, &value) in moments.iter_mut().zip(&*scratch) {
                if side == 0.0 {
                    lanes[i % BLOCK] = Expected::new(value, RULE_ERROR * value.abs());
                }
                lanes[i % BLOCK].admit(value);
            }
        }
        weight
    }

    fn check_weight(&mut self, i: usize, expected: &Expected, rounding: &mut Rounding) {
        let got = self.after.view(Role::Weights)[i];
        let mut gap = 0.0;
        if self.dtypes[Role::Weights as usize] == Some(Dtype::Bf16) {
            gap =
                f64::from(f32::from_bits((expected.exact as f32).to_bits() & 0x7f80_0000)) / 128.0;
            rounding.note(
                self.before.view(Role::Weights)[i].into(),
                expected.exact,
                got.into(),
                gap,
            );
        }
        self.findings.weights =
            self.findings.weights.max(self.judge("weights", i, got, expected, gap));
        let distance = (f64::from(got) - expected.exact).abs();
        self.findings.max_abs_error = self.findings.max_abs_error.max(distance);
    }

    fn check_moment(
        &mut self,
        moment: usize,
        first: usize,
        expected: &[Expected],
        rounding: &mut Rounding,
    ) {
        let (codec, (name, _)) = (&self.blueprint.codec, self.blueprint.form.moments[moment]);
        let leeways = (codec.format == StateFormat::Q8).then(|| {
            let exact =
                std::array::from_fn(|lane| expected.get(lane).map_or(0.0, |e| e.exact as f32));
            let squares = codec
                .first_square
                .map(|square| block_of(&self.after.moments[square], first / BLOCK));
            codec.codes[moment].leeway(&exact, &squares.unwrap_or_default())
        });
        for (i, mut expected) in (first..).zip(expected.iter().copied()) {
            let got = self.after.moments[moment][i];
            let leeway = leeways.map(|leeways| leeways[i - first]);
            if let Some(leeway) = leeway {
                expected.admit(leeway.target.into());
                if leeway.in_reach && f64::from(leeway.gap) > 1000.0 * FLUSH {
                    let old = self.before.moments[moment][i];
                    rounding.note(old.into(), leeway.target.into(), got.into(), leeway.gap.into());
                }
                let vanished = leeway.keeps_positive && got == 0.0 && expected.low > FLUSH;
                self.findings.require(!vanished, || format!("a positive {name} became zero"));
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

    /// Requires the same bits, or any NaN for a NaN.
    fn same(&mut self, what: &str, got: &[f32], expected: impl Iterator<Item = f32>) {
        let differ =
            |(a, b): &(&f32, f32)| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan());
        if let Some((i, (&got, expected))) =
            got.iter().zip(expected).enumerate().find(|(_, pair)| differ(pair))
        {
            self.blame(what, i, got, expected.into());
        }
    }

    fn blame(&mut self, what: &str, i: usize, got: f32, expected: f64) {
        let (name, index) = (self.name, self.first + i as u64);
        self.findings
            .require(false, || format!("`{name}` {what}[{index}] is {got:e}, not {expected:e}"));
    }
}
