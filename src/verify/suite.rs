//! The conformance suite: rules × options × awkward sizes and layouts.

use super::{Case, Layout};
use crate::{
    Adam, AnyRule, Clip, Config, Dtype, DynamicScale, LossScale, MomentKind, Rule, StateFormat,
    Tuning, WeightDecay,
};

/// Around the sizes of a row, a block and a tile; the longest has a body and a tail.
const AWKWARD: [u64; 10] = [1, 3, 0, 5, 16, 255, 257, 4096, 4099, 20_001];
/// Whole blocks only, as most models have.
const EVEN: [u64; 4] = [16, 48, 4096, 8208];
/// Enough roundings to show a bias of a hundredth of a code.
const MANY: [u64; 1] = [1 << 18];

fn named(prefix: &str, lens: &[u64]) -> impl Iterator<Item = (String, u64)> {
    lens.iter().enumerate().map(move |(index, &len)| (format!("{prefix}{index}"), len))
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

/// The suite for one rule, which can be your own.
pub fn cases<R: Rule>(rule: R) -> Vec<Case<R>> {
    named_cases(rule.name(), rule)
}

/// The suite for every built-in rule, and for each of their variants.
pub fn built_in_cases() -> Vec<Case<AnyRule>> {
    AnyRule::variants()
        .flat_map(|(name, rule)| named_cases(name, rule))
        .chain(many_buffers())
        .collect()
}

/// More buffers than a binding array holds, in every role and type. The rule plays no part in that.
fn many_buffers() -> [Case<AnyRule>; 2] {
    let config = Config::new(Adam::default().into()).tensors(named("t", &[48, 21].repeat(130)));
    let case = |name, config| Case { layout: Layout::Separate, ..Case::new(name, config) };
    [
        Case {
            grads: Dtype::F16,
            copy: Some(Dtype::Bf16),
            ..case("adam/many-mixed", config.clone().average_decay(0.9).zero_grads())
        },
        Case { weights: Dtype::Bf16, ..case("adam/many-q8", config.state(StateFormat::Q8)) },
    ]
}

fn named_cases<R: Rule>(name: &str, rule: R) -> Vec<Case<R>> {
    let over = |lens| Config::new(rule.clone()).tensors(named("t", lens));
    let case = |scenario: &str, layout, config| Case {
        layout,
        ..Case::new(format!("{name}/{scenario}"), config)
    };
    let scaled = DynamicScale { initial: 1024.0, growth_interval: 2, ..DynamicScale::default() };
    let groups = over(&EVEN).clip(Clip::TensorNorm(0.5)).grad_divisor(3.0);
    let groups =
        groups.group(rule.clone()).lr(0.03).maximize().tensors(named("climbing", &EVEN[..2]));
    let groups = groups.group(rule.clone()).frozen().tensors(named("frozen", &EVEN[..2]));
    let extremes = vec![1e-15, 1.0, 1e15];

    let mut cases = vec![
        case("defaults", Layout::Packed, over(&AWKWARD)),
        case(
            "bare-l2-maximize",
            Layout::Unaligned,
            over(&AWKWARD).unchecked().weight_decay(WeightDecay::L2(0.1)).maximize(),
        ),
        Case {
            grads: Dtype::Bf16,
            ..case(
                "tiny-limits",
                Layout::Pool,
                over(&AWKWARD).clip(Clip::Value(0.01)).limits(tiny_limits()),
            )
        },
        case("groups", Layout::Separate, groups),
        Case {
            grad_scales: extremes.clone(),
            ..case("extremes", Layout::Separate, over(&AWKWARD))
        },
        Case {
            grad_scales: vec![1e37, 1e20, 1.0],
            ..case(
                "clip-decoupled",
                Layout::Packed,
                over(&EVEN)
                    .clip_norm(0.5)
                    .weight_decay(WeightDecay::Decoupled(0.1))
                    .tuning(Tuning::HARDWARE),
            )
        },
        Case {
            grads: Dtype::F16,
            copy: Some(Dtype::F16),
            grad_scales: vec![1024.0, 1e-3],
            ..case(
                "mixed-precision",
                Layout::Packed,
                over(&AWKWARD)
                    .loss_scale(LossScale::Dynamic(scaled))
                    .average_decay(0.9)
                    .zero_grads(),
            )
        },
    ];
    let lossy = |scenario, config| Case {
        weights: Dtype::Bf16,
        grads: Dtype::Bf16,
        ..case(scenario, Layout::Packed, config)
    };
    if rule.moments().iter().any(|moment| moment.kind == MomentKind::Maximum) {
        cases.push(lossy("bf16", over(&MANY).unchecked()));
    } else {
        cases.push(lossy("bf16-q8", over(&MANY).unchecked().state(StateFormat::Q8)));
        cases.push(Case {
            grad_scales: extremes,
            copy: Some(Dtype::Bf16),
            ..case(
                "q8-extremes",
                Layout::Packed,
                over(&AWKWARD).state(StateFormat::Q8).loss_scale(LossScale::Fixed(3.0)),
            )
        });
    }
    cases
}
