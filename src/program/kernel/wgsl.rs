//! Puts a kernel's WGSL together: the rule, the files under `shaders/`, and what is generated for them.

use std::fmt::Write;
use std::mem::offset_of;

use super::accessors::{self, array_name, listed_access, state_access, state_name};
use super::options::KernelOptions;
use super::shader::{Binding, Shader};
use super::variant::{Kernel, Pass, Variant, ViewBindings};
use crate::program::record::Declaration;
use crate::program::records::{self, BAND, FAN_IN, FLAGS, Header};
use crate::program::span::{Role, Selection, StateKind};
use crate::spec::dtype::Dtype;
use crate::spec::options::Clip;
use crate::spec::report::SkipReason;
use crate::spec::rule::signature::{NOT_STARTED, Scope};

macro_rules! files {
    ($($name:literal),*) => {
        vec![$(include_str!(concat!("../../../shaders/", $name, ".wgsl"))),*]
    };
}

/// The files of a kernel, with the one that has its entry point first, and that entry point.
fn files(options: &KernelOptions, kernel: &Kernel) -> (Vec<&'static str>, &'static str) {
    let summing = files!["shared/norms", "shared/sums", "shared/extended"];
    let (own, shared, entry_point) = match kernel {
        Kernel::Stream(variant, _) => {
            let (own, entry_point) = pass_files(variant);
            (own, stream_files(options, variant), entry_point)
        }
        Kernel::Decide { .. } => (files!["decide"], summing, "decide"),
        Kernel::TensorNorms { .. } => (files!["tensor_norms"], summing, "tensor_norms"),
        Kernel::Prepare(_) => (files!["prepare"], summing, "prepare_tensors"),
        Kernel::Fold => (files!["lines/fold"], vec![], "fold"),
        Kernel::AdvanceLines(_) => (files!["lines/advance"], vec![], "advance_lines"),
    };
    ([own, shared, files!["shared/common"]].concat(), entry_point)
}

fn pass_files(variant: &Variant) -> (Vec<&'static str>, &'static str) {
    let measure = |scan| [files!["measure"], scan, files!["shared/sums", "shared/frozen"]].concat();
    let with_rule =
        |own| [own, files!["shared/work", "shared/element", "shared/gradient"]].concat();
    match variant.pass {
        Pass::CheckList => (files!["check_list", "shared/frozen"], "check_list"),
        Pass::Measure if variant.by_rows() => (measure(files!["measure/rows"]), "measure"),
        Pass::Measure => (measure(files!["measure/dense"]), "measure"),
        Pass::MeasureLines => (measure(files!["measure/lines", "lines/band"]), "measure"),
        Pass::SumLines => (files!["lines/sum", "lines/band", "shared/gradient"], "sum_lines"),
        Pass::Reduce => (with_rule(files!["reduce", "shared/sums"]), "reduce_tensors"),
        Pass::Update => (with_rule(files!["update", "shared/outputs"]), "update_weights"),
        Pass::Outputs => (files!["outputs", "shared/outputs"], "outputs"),
        Pass::SwitchMode => (with_rule(files!["switch_mode"]), "switch_mode"),
        Pass::Gather => (files!["gather"], "gather"),
        Pass::GatherQ8 => (files!["gather_q8"], "gather_q8"),
    }
}

/// How a streaming kernel finds its elements, and the formats that it converts.
fn stream_files(options: &KernelOptions, variant: &Variant) -> Vec<&'static str> {
    let mut files = match variant.pass {
        Pass::CheckList | Pass::MeasureLines | Pass::SumLines => files!["walk/selection"],
        _ if variant.by_rows() => files!["walk/rows", "walk/selection"],
        Pass::Measure => files!["walk/flat"],
        _ if options.in_lockstep(variant) => files!["walk/lockstep", "walk/flat"],
        _ => files!["walk/dense", "walk/flat"],
    };
    let has = |dtype| variant.dtypes.contains(&Some(dtype));
    let q8 = options.binds_q8(variant);
    let optional = [
        (true, files!["shared/tile"]),
        (variant.binds_state(), files!["formats/noise"]),
        (q8, files!["formats/q8"]),
        (q8 && !options.in_lockstep(variant), files!["formats/whole_blocks"]),
        (has(Dtype::F16) || has(Dtype::Bf16), files!["formats/half"]),
        (has(Dtype::F16) && options.builtin_f16, files!["formats/f16_builtin"]),
        (options.tuning.long_words, files!["formats/words64"]),
        (!options.tuning.long_words, files!["formats/words32"]),
    ];
    files.extend(optional.into_iter().filter(|(used, _)| *used).flat_map(|(_, file)| file));
    files
}

/// Every constant that the files may name, with its value in this kernel.
fn constants(options: &KernelOptions, kernel: &Kernel) -> Vec<(String, String)> {
    use SkipReason::*;
    let (threads, of_gradient) = match *kernel {
        Kernel::Stream(..) => (options.stream_threads(), false),
        Kernel::Decide { threads } => (threads, false),
        Kernel::TensorNorms { threads, of_gradient } => (threads, of_gradient),
        _ => (options.small_threads(), false),
    };
    let clip = match options.options.clip {
        None => 0,
        Some(Clip::Norm(_)) => 1,
        Some(Clip::TensorNorm(_)) => 2,
        Some(Clip::Value(_)) => 3,
    };
    let mut numbers = vec![
        ("THREADS", threads),
        ("CLIP", clip),
        ("CLIP_NOTHING", 0),
        ("CLIP_NORM", 1),
        ("CLIP_TENSOR_NORM", 2),
        ("CLIP_VALUE", 3),
        ("SELECT_ALL", Selection::All as u32),
        ("SELECT_MASK", Selection::Mask as u32),
        ("SELECT_LIST", Selection::List as u32),
        ("SKIP_NORM_TOO_LARGE", NormTooLarge as u32),
        ("SKIP_NON_FINITE", NonFinite as u32),
        ("SKIP_REPEATED_ROW", RepeatedRow as u32),
        ("SKIP_ROW_OUT_OF_RANGE", RowOutOfRange as u32),
        ("SKIP_COUNT_TOO_LARGE", CountTooLarge as u32),
        ("SKIP_NOT_MEASURED", NotMeasured as u32),
        ("HEADER_REPEATED_ROW", offset_of!(Header, repeated_row) as u32 / 4),
        ("HEADER_ROW_OUT_OF_RANGE", offset_of!(Header, row_out_of_range) as u32 / 4),
        ("HEADER_COUNT_TOO_LARGE", offset_of!(Header, count_too_large) as u32 / 4),
        ("NOT_STARTED", NOT_STARTED),
        ("BAND", BAND as u32),
        ("FAN_IN", FAN_IN as u32),
    ];
    numbers.extend(FLAGS);
    let mut switches = vec![
        ("CHECKED", options.options.check),
        ("DYNAMIC_SCALE", options.options.loss_scale.dynamic().is_some()),
        ("OF_GRADIENT", of_gradient),
    ];
    if let Kernel::Stream(variant, _) = kernel {
        let has = |role| variant.dtype(role).is_some();
        let bf16_weights = variant.dtype(Role::Weights) == Some(Dtype::Bf16);
        numbers.extend([
            ("VECS", options.width(variant) as u32 / 4),
            ("ROUNDS", options.rounds(variant) as u32),
            ("SELECTION", variant.selection as u32),
        ]);
        switches.extend([
            ("VECTORIZED", variant.vectorized),
            ("STRADDLES", variant.straddles),
            // Rounding draws its noise for neighbouring elements, so those must stay together.
            ("INTERLEAVED", !variant.vectorized && !bf16_weights && !options.binds_q8(variant)),
            ("ALIGNED_COLUMNS", variant.aligned_columns),
            ("IS_MEASURE", variant.pass == Pass::MeasureLines),
            ("BF16_WEIGHTS", bf16_weights),
            ("HAS_COPY", has(Role::Copy)),
            ("HAS_AVERAGE", has(Role::Average)),
            ("HAS_COUNT", has(Role::Count)),
            ("HAS_COLUMN_LR", variant.column_lr),
            ("HAS_ROW_STATE", options.has_state(variant, Scope::Row)),
            ("HAS_COLUMN_STATE", options.has_state(variant, Scope::Column)),
            ("ZEROES_GRAD", options.zeroes_grad(variant)),
            ("APPLIES_DECAY", options.rule_of(variant).is_some_and(|r| r.signature.applies_decay)),
        ]);
    }
    let numbers = numbers.into_iter().map(|(name, value)| (name.into(), format!("{value}u")));
    numbers.chain(switches.into_iter().map(|(name, on)| (name.into(), on.to_string()))).collect()
}

fn declare_bindings(options: &KernelOptions, kernel: &Kernel) -> String {
    let mut wgsl = String::new();
    for (group, bindings) in kernel.bindings(options).into_iter().enumerate() {
        for (index, binding) in bindings.into_iter().enumerate() {
            let array = |name: &str, element: &str| format!("{name}: array<{element}>");
            let (space, variable) = match (binding, kernel) {
                (Binding::Params, _) => ("uniform", "params_at: vec4u".into()),
                (Binding::Table { writable: false }, _) => ("storage, read", array("table", "u32")),
                (Binding::Hyperparameters, _) => ("storage, read", array("hyperparameters", "u32")),
                (binding, kernel) => {
                    let variable = writable_variable(options, kernel, binding, &mut wgsl);
                    ("storage, read_write", variable)
                }
            };
            _ = writeln!(wgsl, "@group({group}) @binding({index}) var<{space}> {variable};");
        }
    }
    wgsl
}

/// The name and type of a writable binding. A type that it needs is added to `wgsl`.
fn writable_variable(
    options: &KernelOptions,
    kernel: &Kernel,
    binding: Binding,
    wgsl: &mut String,
) -> String {
    let (name, element) = match (binding, kernel) {
        (Binding::Status, _) => return "status: Status".into(),
        (Binding::Array(access), Kernel::Stream(variant, _)) => {
            _ = writeln!(wgsl, "struct {access:?}Range {{ elements: array<{}> }}", access.wgsl());
            let len = options.array_len(variant);
            return format!("{}: binding_array<{access:?}Range, {len}>", array_name(access));
        }
        (Binding::View(index), Kernel::Stream(variant, ViewBindings::Listed(roles))) => {
            (format!("view{index}"), listed_access(options, variant, roles[index]).wgsl())
        }
        (Binding::State(kind), Kernel::Stream(variant, _)) => {
            (state_name(kind).into(), state_access(options, variant, kind).wgsl())
        }
        (Binding::State(kind @ StateKind::Counters), _) => (state_name(kind).into(), "Counter"),
        (Binding::State(kind), _) => (state_name(kind).into(), "f32"),
        (Binding::OldState(kind), _) => (format!("old_{}", state_name(kind)), "u32"),
        (Binding::Stamps, _) => ("stamps".into(), "atomic<u32>"),
        _ => ("table".into(), "u32"),
    };
    format!("{name}: array<{element}>")
}

/// Whether `wgsl` has this whole name.
fn mentions(wgsl: &str, name: &str) -> bool {
    let in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut found = wgsl.match_indices(name);
    found.any(|(at, _)| {
        !wgsl[..at].ends_with(in_name) && !wgsl[at + name.len()..].starts_with(in_name)
    })
}

/// The records that `wgsl` names, with the functions that it calls to load and store them.
fn declare_records(wgsl: &str, hyper: Option<(Declaration, u32)>) -> String {
    use records::*;
    let in_table = [
        Header::DECLARATION,
        DispatchParams::DECLARATION,
        Partial::DECLARATION,
        Tensor::DECLARATION,
        StepParams::DECLARATION,
        Chunk::DECLARATION,
        RowLayout::DECLARATION,
        LineLayout::DECLARATION,
        ColumnRates::DECLARATION,
        Fold::DECLARATION,
        LineJob::DECLARATION,
    ];
    let in_table = in_table.into_iter().chain(hyper.clone().map(|(hyper, _)| hyper));
    let elsewhere = [Options::DECLARATION, Group::DECLARATION];
    // These come last, because the others may be all that names them.
    let nested =
        [Status::DECLARATION, Counter::DECLARATION, Decay::DECLARATION, Location::DECLARATION];
    let all = in_table.map(|record| (record, "table"));
    let all =
        all.chain(elsewhere.into_iter().chain(nested).map(|record| (record, "hyperparameters")));

    let mut declared = String::new();
    for (record, buffer) in all {
        let name = record.snake_name();
        let [load, store] = ["load", "store"].map(|verb| format!("{verb}_{name}"));
        let names = [record.name, &load, &store, &format!("{}_WORDS", name.to_uppercase())];
        if names.iter().any(|name| mentions(wgsl, name) || mentions(&declared, name)) {
            declared += &format!("\n{}", record.wgsl());
        }
        if mentions(wgsl, &load) {
            declared += &format!("\n{}", record.loader(&load, buffer, record.words()));
        }
        if mentions(wgsl, &store) {
            declared += &format!("\n{}", record.storer(&store, buffer));
        }
    }
    if let Some((hyper, given)) = hyper.filter(|_| mentions(wgsl, "load_given_hyper")) {
        declared += &hyper.loader("load_given_hyper", "hyperparameters", given);
    }
    declared
}

/// A rule's own source comes first, so that a compiler's line numbers are the rule's.
pub fn compose(options: &KernelOptions, kernel: &Kernel) -> Shader {
    let (files, entry_point) = files(options, kernel);
    let mut parts: Vec<_> = files.into_iter().map(String::from).collect();
    let stream =
        if let Kernel::Stream(variant, views) = kernel { Some((variant, views)) } else { None };
    let runs_rule = stream.is_none_or(|(variant, _)| variant.binds_state());
    let rule = kernel.rule().filter(|_| runs_rule).map(|rule| &options.rules[rule]);
    if let Some(rule) = rule {
        parts.insert(0, rule.signature.wgsl.to_string());
        parts.extend(files!["rules/prelude"].into_iter().map(String::from));
        parts.push(accessors::rule(rule, matches!(kernel, Kernel::Prepare(_))));
    }
    if let Some((variant, views)) = stream {
        parts.push(accessors::views(options, variant, views));
        parts.extend(rule.map(|rule| accessors::state(options, variant, rule)));
    }
    parts.push(declare_bindings(options, kernel));
    let mut source = parts.join("\n");
    let mut declared = String::from("\n");
    for (name, value) in constants(options, kernel) {
        if mentions(&source, &name) {
            _ = writeln!(declared, "const {name} = {value};");
        }
    }
    declared += &declare_records(&source, rule.map(|rule| rule.hyper()));
    source += &declared;

    let has_arrays = matches!(kernel, Kernel::Stream(_, ViewBindings::Arrays));
    if has_arrays {
        source.insert_str(0, "enable wgpu_binding_array; ");
    }
    let checks_bounds = !(options.trusted_shaders || has_arrays);
    Shader { source, entry_point, checks_bounds, bounds_loops: !options.knows(kernel.rule()) }
}
