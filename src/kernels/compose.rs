//! Composes a kernel's WGSL from the templates under `shaders/`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::{Map, Value, json};

use super::{Blueprint, Kernel, Shape, Slots};
use crate::Clip;
use crate::view::Role;

macro_rules! shaders {
    ($($path:literal,)*) => {
        [$(($path, include_str!(concat!("../../shaders/", $path)))),*]
    };
}

/// Lines that start with `#` are Jinja statements. They stand in for generics,
/// and unroll short loops, to each of which naga would add a 64-bit counter.
static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    let syntax =
        SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the syntax is valid"));
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    let shaders = shaders![
        "decide.wgsl",
        "measure.wgsl",
        "prepare.wgsl",
        "update.wgsl",
        "formats/bits.wgsl",
        "formats/half.wgsl",
        "formats/noise.wgsl",
        "formats/q8.wgsl",
        "formats/state_f32.wgsl",
        "formats/state_q8.wgsl",
        "rules/prelude.wgsl",
        "shared/control.wgsl",
        "shared/extended.wgsl",
        "shared/rows.wgsl",
        "shared/settings.wgsl",
        "shared/slots.wgsl",
        "shared/sums.wgsl",
        "shared/table.wgsl",
        "shared/tiles.wgsl",
    ];
    for (path, source) in shaders {
        environment.add_template(path, source).expect("the templates are valid");
    }
    environment
});

/// A rule's own source comes first, so that a compiler's line numbers are the rule's.
pub(super) fn compose(blueprint: &Blueprint, kernel: &Kernel) -> String {
    let threads = blueprint.threads(kernel);
    let (form, codec) = (&blueprint.form, &blueprint.codec);
    let moments = form.moments.iter().zip(&codec.codes).enumerate();
    let common = json!({
        "threads": threads,
        "halvings": (0..threads.ilog2()).rev().map(|power| 1 << power).collect::<Value>(),
        "entry_rows": blueprint.entry_rows(),
        "table_access": if kernel.is_update() { "read" } else { "read_write" },
        "constants": form.constants.iter().map(|(name, kind)| json!({"name": name, "type": kind})).collect::<Value>(),
        "moments": moments.map(|(index, ((name, _), code))| json!({"index": index, "name": name, "code": code})).collect::<Value>(),
        "state": codec.format,
        "first_square": codec.first_square,
        "clip": blueprint.options.clip.map(Clip::name),
        "dynamic_scale": blueprint.options.loss_scale.dynamic().is_some(),
        "zero_grads": blueprint.options.zero_grads,
    });
    let particular = match kernel {
        Kernel::Pass(shape) => pass_context(blueprint, shape),
        _ => json!({}),
    };
    let context = [&common, &particular].into_iter().filter_map(Value::as_object).flatten();
    let context: BTreeMap<_, _> = context.collect();
    let template = TEMPLATES.get_template(&kernel.file());
    let body = template.and_then(|template| template.render(Serde(&context)));
    let rule = if kernel.is_update() { form.wgsl.as_str() } else { "" };
    let enable = if kernel.has_array() { "enable wgpu_binding_array; " } else { "" };
    format!("{enable}{rule}\n{}", body.expect("the templates fit their context"))
}

fn pass_context(blueprint: &Blueprint, shape: &Shape) -> Value {
    let quads = blueprint.block(shape.pass, &shape.dtypes) / 4;
    let (rounds, listed) = (blueprint.rounds(shape.pass), shape.slots.listed());
    let roles = Role::ALL.into_iter().filter_map(|role| {
        let index = role as usize;
        let slots = (0..listed.len()).filter(|&slot| listed[slot] & 1 << index != 0);
        let dtype = shape.dtypes[index]?;
        Some(json!({"index": index, "name": role.name(), "dtype": dtype, "slots": slots.collect::<Value>()}))
    });
    let dtypes = Role::ALL.map(|role| (role.name().into(), json!(shape.dtypes[role as usize])));
    json!({
        "wide": shape.wide,
        "long_words": blueprint.tuning.long_words,
        "quads": quads,
        "rounds": rounds,
        "unroll": rounds.min(4),
        "slots": listed.len(),
        "array_slots": (shape.slots == Slots::Array).then(|| blueprint.array_slots()),

        "first_slot": 2 + blueprint.state_bindings(shape.pass),
        "roles": roles.collect::<Value>(),
        "dtypes": Map::from_iter(dtypes),
    })
}
