//! Generates the WGSL that depends on types and bindings, from the templates in `shaders/generated/`.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, filters, functions};
use serde_json::{Value, json};

use super::options::KernelOptions;
use super::rule::CompiledRule;
use super::variant::{Access, Pass, Variant, ViewBindings};
use crate::program::span::{Role, StateKind};
use crate::spec::dtype::Dtype;
use crate::spec::rule::constant::ConstantType;
use crate::spec::rule::signature::{MomentKind, Scope};

/// Lines that start with `#` are Jinja statements.
static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    // Only the built-ins that the templates use: the rest would add a tenth to the npm package.
    let mut environment = Environment::empty();
    environment.add_function("range", functions::range);
    environment.add_filter("batch", filters::batch);
    environment.add_filter("capitalize", filters::capitalize);
    environment.add_filter("format", filters::format);
    environment.add_filter("length", filters::length);
    environment.add_filter("list", filters::list);
    environment.add_filter("max", filters::max);
    environment.add_filter("selectattr", filters::selectattr);
    environment.add_filter("sort", filters::sort);
    let syntax =
        SyntaxConfig::builder().line_statement_prefix("#").keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the syntax is valid"));
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    let templates = [
        ("access", include_str!("../../../shaders/generated/access.wgsl.jinja")),
        ("rule", include_str!("../../../shaders/generated/rule.wgsl.jinja")),
        ("state", include_str!("../../../shaders/generated/state.wgsl.jinja")),
        ("views", include_str!("../../../shaders/generated/views.wgsl.jinja")),
    ];
    for (name, source) in templates {
        environment.add_template(name, source).expect("the templates are valid");
    }
    environment
});

fn render(template: &str, context: &Value) -> String {
    let rendered = TEMPLATES.get_template(template).and_then(|t| t.render(Serde(context)));
    let rendered = rendered.expect("the templates fit their context");
    // Statements leave blank lines behind. One stays before each declaration.
    let mut wgsl = String::new();
    for line in rendered.lines().filter(|line| !line.trim().is_empty()) {
        let follows_declaration = wgsl.ends_with("}\n") || wgsl.ends_with(";\n");
        let starts_another = !line.starts_with([' ', '}']);
        wgsl += if follows_declaration && starts_another { "\n" } else { "" };
        wgsl = wgsl + line + "\n";
    }
    wgsl
}

fn binding(name: String, index: usize, access: Access) -> Value {
    json!({"name": name, "index": index, "access": access, "words": access.words()})
}

/// The element type of a listed binding that holds these roles.
pub fn listed_access(options: &KernelOptions, variant: &Variant, roles: u8) -> Access {
    let held = Role::ALL.into_iter().filter(|&role| roles & 1 << role as u8 != 0);
    held.map(|role| options.access(variant, role)).min().expect("a range holds some role")
}

pub fn array_name(access: Access) -> String {
    format!("views_{access:?}").to_lowercase()
}

/// `load`, `store`, `get` and `set` for each of the caller's views.
pub fn views(options: &KernelOptions, variant: &Variant, bindings: &ViewBindings) -> String {
    let view = |role: Role| {
        let (name, dtype) = (role.name(), variant.dtype(role));
        let (owner, index) = match role {
            Role::Selection | Role::Count => ("rows", "index"),
            Role::Grad => ("tile.chunk", "place.first_grad"),
            _ => ("tile.chunk", "place.first"),
        };
        let choice = format!("{owner}.{name}.binding");
        let places: Vec<_> = match bindings {
            _ if dtype.is_none() => vec![],
            ViewBindings::Arrays => {
                let access = options.access(variant, role);
                vec![binding(format!("{}[{choice}].elements", array_name(access)), 0, access)]
            }
            ViewBindings::Listed(ranges) => {
                let own =
                    ranges.iter().enumerate().filter(|(_, roles)| *roles & 1 << role as u8 != 0);
                own.map(|(index, &roles)| {
                    binding(format!("view{index}"), index, listed_access(options, variant, roles))
                })
                .collect()
            }
        };
        let dtype = dtype.unwrap_or(Dtype::F32);
        json!({
            "name": name,
            "dtype": dtype,
            "size": dtype.size(),
            "words": options.width(variant) * dtype.size() / 4,
            "first": format!("{owner}.{name}.offset + {index}"),
            "choice": choice,
            "bindings": places,
            "vectorized": variant.vectorized,
            "written": options.writes(variant, role),
        })
    };
    let of_kind = |is_index| {
        Role::ALL
            .into_iter()
            .filter(|role| role.is_index() == is_index)
            .map(view)
            .collect::<Value>()
    };
    let context = json!({
        "views": of_kind(false),
        "index_views": of_kind(true),
        "lockstep": options.in_lockstep(variant),
        "builtin_f16": options.builtin_f16,
        "column_lr": variant.column_lr,
    });
    render("views", &context)
}

/// Whether a kernel moves whole vec4s of state. A flat walk always does, since state is padded.
fn state_is_vectorized(options: &KernelOptions, variant: &Variant) -> bool {
    variant.vectorized || !variant.by_rows() || options.binds_q8(variant)
}

/// The element type of a buffer of state.
pub fn state_access(options: &KernelOptions, variant: &Variant, kind: StateKind) -> Access {
    let scale_bytes = options.codec(variant).map(|codec| codec.width(StateKind::Scales));
    match kind {
        StateKind::Floats if state_is_vectorized(options, variant) => Access::Vec4,
        StateKind::Codes => Access::widest(options.width(variant) / 4),
        StateKind::Scales if scale_bytes == Some(2) && options.writes_state(variant) => {
            Access::Atomic
        }
        _ => Access::Word,
    }
}

pub fn state_name(kind: StateKind) -> &'static str {
    ["floats", "codes", "scales", "line_state", "counters"][kind as usize]
}

/// `load_state`, `get_state`, `set_state` and `store_state`.
pub fn state(options: &KernelOptions, variant: &Variant, rule: &CompiledRule) -> String {
    let (codec, moments) = (&rule.codec, rule.signature.per(Scope::Element).collect::<Vec<_>>());
    let buffer = |kind| binding(state_name(kind).into(), 0, state_access(options, variant, kind));
    let bound =
        |&index: &usize| options.bound_state(variant).any(|k| k == codec.planes[index].kind);
    let moment = |index: usize| {
        let (moment, plane) = (moments[index], codec.planes[index]);
        let first =
            format!("{}u * tile.params.plane_len + tile.chunk.state + place.first", plane.index);
        let stream = json!({
            "name": format!("moment{index}"),
            "size": plane.width / 16,
            "words": options.width(variant) * plane.width / 64,
            "first": first,
            "bindings": [buffer(plane.kind)],
            "vectorized": state_is_vectorized(options, variant),
        });
        let is_weights = moment.kind == MomentKind::Weights;
        json!({"name": moment.name, "code": plane.code, "plane": plane.index, "is_weights": is_weights, "stream": stream})
    };
    let context = json!({
        "moments": codec.order().filter(bound).map(moment).collect::<Value>(),
        "first_square": codec.first_square.map(|index| moments[index].name),
        "scales": buffer(StateKind::Scales),
        "scale_halves": codec.width(StateKind::Scales) / 2,
        "writes": options.writes_state(variant),
        "lockstep": options.in_lockstep(variant),
        "straddles": variant.straddles,
        "gathers": variant.pass == Pass::GatherQ8,
    });
    render("state", &context)
}

/// `State` and `TensorState`, and for the prepare kernel the calls into the rule.
pub fn rule(rule: &CompiledRule, is_prepare: bool) -> String {
    let names = |scope| rule.signature.per(scope).map(|moment| moment.name).collect::<Vec<_>>();
    let decays = rule.constants.iter().filter(|(_, ty)| *ty == ConstantType::Decay);
    let context = json!({
        "element_moments": names(Scope::Element),
        "tensor_moments": names(Scope::Tensor),
        "decays": decays.map(|(name, _)| name).collect::<Vec<_>>(),
        "prepares": rule.signature.prepares(),
        "is_prepare": is_prepare,
    });
    render("rule", &context)
}
