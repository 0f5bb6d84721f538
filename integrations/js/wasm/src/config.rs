//! Options objects as a `Config`, and groups as options objects.

use serde_json::{Map, Value, json};
use wgpu_optim::{
    Adam, AnyRule, Clip, Config, DynamicScale, Error, Group, LossScale, Result, Rule, StateFormat,
    Tuning, WeightDecay,
};

use crate::input::{Fields, Input, camel_case};

const FORMATS: [(&str, StateFormat); 2] = [("f32", StateFormat::F32), ("q8", StateFormat::Q8)];
const TUNINGS: [(&str, Tuning); 2] =
    [("hardware", Tuning::HARDWARE), ("software", Tuning::SOFTWARE)];

/// An `OptimizerOptions`: the shared options, with one group's beside them or an array of groups.
pub fn read_config(options: &Input) -> Result<Config<AnyRule>> {
    let mut fields = options.fields()?;
    let config = match fields.take("groups") {
        None => with_group(None, &mut fields)?,
        Some(groups) => {
            let mut config = None;
            for group in groups.items()? {
                let mut fields = group.fields()?;
                config = Some(with_group(config, &mut fields)?);
                fields.finish()?;
            }
            config.ok_or_else(|| groups.error("must not be empty"))?
        }
    };
    let config = with_shared_options(config, &mut fields)?;
    fields.finish().map(|()| config)
}

fn with_group(config: Option<Config<AnyRule>>, fields: &mut Fields) -> Result<Config<AnyRule>> {
    let (rule, weight_decay) = read_rule(fields)?;
    let mut config = config
        .map_or_else(|| Config::new(rule), |config| config.group(rule))
        .weight_decay(weight_decay);
    let group = config.groups_mut().last_mut().expect("one was just started");
    edit_group(group, fields)?;
    Ok(config.tensors(fields.require("tensors")?.shapes()?))
}

/// The rule with its defaults, and the kind of decay that its name stands for.
pub fn read_rule(fields: &mut Fields) -> Result<(AnyRule, WeightDecay)> {
    Ok(match fields.require("rule")?.string()?.as_str() {
        "adamw" => (Adam::default().into(), WeightDecay::Decoupled(0.0)),
        name => (name.parse()?, WeightDecay::L2(0.0)),
    })
}

/// Changes those of a group's hyper-parameters that `fields` has.
pub fn edit_group(group: &mut Group<AnyRule>, fields: &mut Fields) -> Result<()> {
    let mut options = rule_options(&group.rule);
    for (key, value) in &mut options {
        let key = camel_case(key);
        let given = match value {
            Value::Bool(_) => fields.get(&key, Input::boolean)?.map(Value::from),
            Value::Number(_) => fields.get(&key, Input::number)?.map(Value::from),
            _ => None,
        };
        *value = given.unwrap_or(value.take());
    }
    group.rule = serde_json::from_value(options.into()).expect("each option has kept its type");

    let (mut decay, mut decoupled) = decay_of(group);
    fields.update("lr", Input::number, &mut group.lr)?;
    fields.update("weightDecay", Input::number, &mut decay)?;
    fields.update("decoupled", Input::boolean, &mut decoupled)?;
    fields.update("maximize", Input::boolean, &mut group.maximize)?;
    fields.update("frozen", Input::boolean, &mut group.frozen)?;
    group.weight_decay =
        if decoupled { WeightDecay::Decoupled(decay) } else { WeightDecay::L2(decay) };
    Ok(())
}

/// All that `with_group` reads, but the tensors.
pub fn describe_group(group: &Group<AnyRule>) -> Value {
    let (decay, decoupled) = decay_of(group);
    let Group { rule, lr, maximize, frozen, .. } = group;
    let mut all = json!({
        "rule": rule.name(),
        "lr": lr,
        "weightDecay": decay,
        "decoupled": decoupled,
        "maximize": maximize,
        "frozen": frozen,
    });
    rule_options(rule).into_iter().for_each(|(key, value)| all[camel_case(&key)] = value);
    all
}

fn rule_options(rule: &AnyRule) -> Map<String, Value> {
    let Value::Object(options) = json!(rule) else { unreachable!("rules are structs") };
    options
}

fn decay_of(group: &Group<AnyRule>) -> (f64, bool) {
    match group.weight_decay {
        WeightDecay::L2(decay) => (decay, false),
        WeightDecay::Decoupled(decay) => (decay, true),
        _ => unreachable!("there are two kinds of decay"),
    }
}

/// Applies those of the `SharedOptions` that `fields` has.
pub fn with_shared_options(
    mut config: Config<AnyRule>,
    fields: &mut Fields,
) -> Result<Config<AnyRule>> {
    let clips = [
        fields.get("clipNorm", Input::number)?.map(Clip::Norm),
        fields.get("clipTensorNorm", Input::number)?.map(Clip::TensorNorm),
        fields.get("clipValue", Input::number)?.map(Clip::Value),
    ];
    match clips.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => {}
        [clip] => config = config.clip(clip),
        _ => {
            return Err(Error::Invalid(
                "give only one of `clipNorm`, `clipTensorNorm` and `clipValue`".into(),
            ));
        }
    }
    if fields.get("check", Input::boolean)? == Some(false) {
        config = config.unchecked();
    }
    if fields.get("zeroGrads", Input::boolean)? == Some(true) {
        config = config.zero_grads();
    }
    if let Some(scale) = fields.get("lossScale", read_loss_scale)? {
        config = config.loss_scale(scale);
    }
    if let Some(factor) = fields.get("lrFactor", Input::number)? {
        config = config.lr_factor(factor);
    }
    if let Some(divisor) = fields.get("gradDivisor", Input::number)? {
        config = config.grad_divisor(divisor);
    }
    if let Some(decay) = fields.get("averageDecay", Input::number)? {
        config = config.average_decay(decay);
    }
    if let Some(seed) = fields.get("seed", Input::integer)? {
        config = config.seed(seed);
    }
    if let Some(format) = fields.get("state", |input| input.choice(&FORMATS))? {
        config = config.state(format);
    }
    if let Some(tuning) = fields.get("tuning", |input| input.choice(&TUNINGS))? {
        config = config.tuning(tuning);
    }
    for (name, factors) in fields.get("columnLr", Input::entries)?.unwrap_or_default() {
        if !config.lens().any(|(own, _)| own == name) {
            return Err(factors.error("names no tensor"));
        }
        config = config.column_lr(&name, factors.numbers()?);
    }
    Ok(config)
}

fn read_loss_scale(input: &Input) -> Result<LossScale> {
    let mut scale = DynamicScale::default();
    if input.value.is_object() {
        let mut fields = input.fields()?;
        fields.update("initial", Input::number, &mut scale.initial)?;
        fields.update("growthFactor", Input::number, &mut scale.growth_factor)?;
        fields.update("backoffFactor", Input::number, &mut scale.backoff_factor)?;
        fields.update("growthInterval", Input::integer, &mut scale.growth_interval)?;
        fields.update("minScale", Input::number, &mut scale.min_scale)?;
        fields.finish()?;
    } else if input.value != "dynamic" {
        let invalid = |_| input.error("must be a finite number, \"dynamic\" or an object");
        return input.number().map(LossScale::Fixed).map_err(invalid);
    }
    Ok(LossScale::Dynamic(scale))
}
