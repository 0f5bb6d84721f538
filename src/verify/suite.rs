//! The conformance suite: rules, options, and awkward sizes and layouts.

use super::case::Case;
use super::guarded::Layout;
use crate::program::span::Selection;
use crate::spec::config::Config;
use crate::spec::dtype::Dtype;
use crate::spec::options::{Clip, DynamicScale, LossScale, StateFormat, WeightDecay};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;
use crate::spec::rules::adam::Adam;
use crate::spec::rules::any::AnyRule;
use crate::spec::shape::Shape;

type Shapes = &'static [&'static [u64]];

/// Around the sizes of a vec4, a block and a tile; the longest has a body and a tail.
const AWKWARD: Shapes =
    &[&[1], &[3], &[0], &[5, 1], &[4, 4], &[15, 17], &[257], &[2, 32, 64], &[4099], &[177, 113]];
/// Whole blocks only, as most models have.
const EVEN: Shapes = &[&[16], &[3, 16], &[64, 64], &[513, 16]];
/// Enough roundings to show a bias of a hundredth of a code.
const MANY: Shapes = &[&[512, 512]];
/// Rows of any length, up to several tiles of a walk by rows.
const RAGGED_ROWS: Shapes =
    &[&[37], &[0, 3], &[41, 3], &[150, 59], &[3, 515], &[283, 59], &[8, 258]];
/// Rows of whole `q8` blocks.
const BLOCK_ROWS: Shapes = &[&[33, 16], &[70, 48], &[5, 2, 272]];

fn named(prefix: &str, shapes: &[&[u64]]) -> impl Iterator<Item = (String, Shape)> {
    shapes
        .iter()
        .enumerate()
        .map(move |(index, dims)| (format!("{prefix}{index}"), Shape::from(*dims)))
}

/// Limits far below any device's, so that small tensors are split as huge ones are.
fn tiny_limits() -> wgpu::Limits {
    wgpu::Limits {
        max_storage_buffer_binding_size: 16 << 10,
        max_storage_buffers_per_shader_stage: 6,
        max_compute_workgroups_per_dimension: 3,
        max_compute_invocations_per_workgroup: 32,
        ..Default::default()
    }
}

/// The whole suite for one rule, which can be your own.
pub fn cases<R: Rule>(rule: R) -> Vec<Case<R>> {
    Scenarios { name: rule.name(), rule }.all()
}

/// Every built-in rule and variant in the scenarios that depend on the rule, and Adam in all of them.
pub fn built_in_cases() -> Vec<Case<AnyRule>> {
    let of_rule = |(name, rule): (&'static str, AnyRule)| {
        let (signature, mut wanted) = (rule.signature(2), vec!["defaults", "groups", "bf16-q8"]);
        let sums = signature.reduces || signature.has(Scope::Row);
        if sums || matches!(name, "adadelta" | "yogi") {
            wanted.extend([
                "bare-l2-maximize",
                "tiny-limits",
                "extremes",
                "mixed-precision",
                "q8-extremes",
            ]);
        }
        if sums || signature.applies_decay || matches!(name, "adadelta" | "yogi") {
            wanted.extend(["clip-decoupled", "column-lr-remap"]);
        }
        match name {
            "rowwise_adam" => wanted.extend(["mask", "list-tiny-limits", "list-q8", "q8-remap"]),
            "schedule_free_adam" => wanted.extend(["mask", "q8-remap"]),
            "amsgrad" | "lion" | "yogi" => wanted.push("q8-remap"),
            _ => {}
        }
        let is_wanted = |case: &Case<_>| {
            case.name.split_once('/').is_some_and(|(_, own)| wanted.contains(&own))
        };
        Scenarios { name, rule }
            .all()
            .into_iter()
            .filter(|case| name == "adam" || is_wanted(case))
            .collect::<Vec<_>>()
    };
    AnyRule::variants().flat_map(of_rule).chain(across_rules()).collect()
}

fn across_rules() -> [Case<AnyRule>; 3] {
    // More buffers than a binding array holds, in every role and type. The rule plays no part in that.
    let many =
        Config::new(Adam::default().into()).tensors(named("t", &[&[48][..], &[21]].repeat(130)));
    let case = |name, config| Case { layout: Layout::Separate, ..Case::new(name, config) };
    let mixed = AnyRule::all()
        .into_iter()
        .step_by(3)
        .fold(Config::new(Adam::default().into()), |config, rule| {
            config.group(rule).tensors(named(rule.name(), &EVEN[..2]))
        });
    [
        Case {
            grads: Dtype::F16,
            copy: Some(Dtype::Bf16),
            ..case("adam/many-mixed", many.clone().average_decay(0.9).zero_grads())
        },
        Case { weights: Dtype::Bf16, ..case("adam/many-q8", many.state(StateFormat::Q8)) },
        Case::new("adam/mixed-rules", mixed.clip_norm(0.5)),
    ]
}

struct Scenarios<R> {
    name: &'static str,
    rule: R,
}

impl<R: Rule> Scenarios<R> {
    fn over(&self, shapes: Shapes) -> Config<R> {
        Config::new(self.rule.clone()).tensors(named("t", shapes))
    }

    fn case(&self, scenario: &str, layout: Layout, config: Config<R>) -> Case<R> {
        Case { layout, ..Case::new(format!("{}/{scenario}", self.name), config) }
    }

    fn all(&self) -> Vec<Case<R>> {
        let selects =
            [1, 2].iter().all(|&rank| self.rule.signature(rank).require_selection("").is_ok());
        [self.dense(), self.remapped(), if selects { self.sparse() } else { vec![] }].concat()
    }

    fn dense(&self) -> Vec<Case<R>> {
        use Layout::{Packed, Pool, Separate, Unaligned};
        let scaled =
            DynamicScale { initial: 1024.0, growth_interval: 2, ..DynamicScale::default() };
        let groups = self.over(EVEN).clip(Clip::TensorNorm(0.5)).grad_divisor(3.0);
        let groups = groups
            .group(self.rule.clone())
            .lr(0.03)
            .maximize()
            .tensors(named("climbing", &EVEN[..2]));
        let groups = groups.group(self.rule.clone()).frozen().tensors(named("frozen", &EVEN[..2]));
        let (awkward, extremes) = (|| self.over(AWKWARD), || vec![1e-15, 1.0, 1e15]);
        let decoupled = self.over(EVEN).clip_norm(0.5).weight_decay(WeightDecay::Decoupled(0.1));
        let mixed =
            awkward().loss_scale(LossScale::Dynamic(scaled)).average_decay(0.9).zero_grads();
        let q8 = awkward().state(StateFormat::Q8).loss_scale(LossScale::Fixed(3.0));
        vec![
            self.case("defaults", Packed, awkward()),
            self.case(
                "bare-l2-maximize",
                Unaligned,
                awkward().unchecked().weight_decay(WeightDecay::L2(0.1)).maximize(),
            ),
            Case {
                grads: Dtype::Bf16,
                ..self.case(
                    "tiny-limits",
                    Pool,
                    awkward().clip(Clip::Value(0.01)).limits(tiny_limits()),
                )
            },
            self.case("groups", Separate, groups),
            Case { grad_scales: extremes(), ..self.case("extremes", Separate, awkward()) },
            Case {
                grad_scales: vec![1e37, 1e20, 1.0],
                ..self.case("clip-decoupled", Packed, decoupled)
            },
            Case {
                grads: Dtype::F16,
                copy: Some(Dtype::F16),
                grad_scales: vec![1024.0, 1e-3],
                ..self.case("mixed-precision", Packed, mixed)
            },
            Case {
                weights: Dtype::Bf16,
                grads: Dtype::Bf16,
                ..self.case("bf16-q8", Packed, self.over(MANY).unchecked().state(StateFormat::Q8))
            },
            Case {
                grad_scales: extremes(),
                copy: Some(Dtype::Bf16),
                ..self.case("q8-extremes", Packed, q8)
            },
        ]
    }

    /// With a different factor for each column of each tensor.
    fn with_column_lr(&self, shapes: Shapes) -> Config<R> {
        named("t", shapes).fold(self.over(shapes), |config, (name, shape)| {
            let factors = (0..shape.columns()).map(|column| (column % 7) as f64 / 4.0);
            config.column_lr(&name, factors.collect::<Vec<_>>())
        })
    }

    fn remapped(&self) -> Vec<Case<R>> {
        let rates =
            self.with_column_lr(&[&[37], &[41, 3], &[150, 59], &[6, 3, 4]]).limits(tiny_limits());
        let q8 = self.over(&[&[41, 3], &[33, 16], &[9, 59]]).state(StateFormat::Q8);
        vec![
            Case { remaps: true, ..self.case("column-lr-remap", Layout::Packed, rates) },
            Case {
                remaps: true,
                weights: Dtype::Bf16,
                ..self.case("q8-remap", Layout::Packed, q8)
            },
        ]
    }

    fn sparse(&self) -> Vec<Case<R>> {
        use Layout::{Packed, Pool, Separate};
        let mask = |case| Case { selection: Selection::Mask, ..case };
        let list = |case| Case { selection: Selection::List, ..case };
        let decayed = self
            .with_column_lr(RAGGED_ROWS)
            .clip_norm(0.5)
            .weight_decay(WeightDecay::Decoupled(0.1));
        let mixed = self
            .over(RAGGED_ROWS)
            .loss_scale(LossScale::Fixed(64.0))
            .average_decay(0.9)
            .zero_grads();
        let tiny =
            self.over(&RAGGED_ROWS[..4]).weight_decay(WeightDecay::L2(0.1)).limits(tiny_limits());
        let q8 = || self.over(BLOCK_ROWS).state(StateFormat::Q8);
        vec![
            mask(self.case("mask", Packed, decayed)),
            mask(Case {
                weights: Dtype::Bf16,
                grads: Dtype::Bf16,
                ..self.case("mask-bf16", Pool, self.over(RAGGED_ROWS).unchecked())
            }),
            mask(self.case("mask-q8", Separate, q8())),
            list(Case {
                grads: Dtype::F16,
                copy: Some(Dtype::Bf16),
                ..self.case("list-mixed-precision", Separate, mixed)
            }),
            list(self.case("list-tiny-limits", Pool, tiny)),
            list(Case {
                weights: Dtype::Bf16,
                ..self.case("list-q8", Packed, q8().clip(Clip::TensorNorm(0.5)))
            }),
        ]
    }
}
