//! Reads the `optimizer` entry of a trace's metadata.

use serde::Deserialize;
use serde_json::Value;

use crate::spec::config::{Config, TensorSpec};
use crate::spec::options::{Clip, Group, LossScale, Options, StateFormat, WeightDecay};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::json::{Object, from_object};
use crate::spec::rules::any::AnyRule;

pub type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Description {
    lr: Option<f64>,
    #[serde(default)]
    weight_decay: f64,
    decoupled: Option<bool>,
    #[serde(default)]
    maximize: bool,
    clip_norm: Option<f64>,
    loss_scale: Option<f64>,
    state: Option<StateFormat>,
    tensors: Option<Vec<String>>,
    #[serde(flatten)]
    rule: Object,
}

impl Description {
    fn group(&self) -> Parsed<Group<AnyRule>> {
        // These are off by default, and asking any rule to leave them off asks for nothing.
        let is_off = |key: &str, value: &Value| match key {
            "amsgrad" | "nesterov" | "centered" => value == false,
            "momentum" | "dampening" | "lr_decay" => value.as_f64() == Some(0.0),
            _ => false,
        };
        let mut options = self.rule.clone();
        options.retain(|key, value| !is_off(key, value));
        let name = options.get("rule").and_then(Value::as_str).ok_or("it has no `rule`")?;
        let is_adamw = name.trim().eq_ignore_ascii_case("adamw");
        let rule: AnyRule = if is_adamw { "adam" } else { name }.parse()?;
        options.insert("rule".into(), rule.name().into());

        let decay = if self.decoupled.unwrap_or(is_adamw) {
            WeightDecay::Decoupled
        } else {
            WeightDecay::L2
        };
        let (lr, weight_decay) = (self.lr.unwrap_or(rule.default_lr()), decay(self.weight_decay));
        Ok(Group {
            lr,
            weight_decay,
            maximize: self.maximize,
            ..Group::new(from_object(&options)?)
        })
    }
}

/// The config for one description or an array of them, with each tensor put in its group.
pub fn describe(json: &str, mut tensors: Vec<TensorSpec>) -> Parsed<Config<AnyRule>> {
    let given: Vec<Description> = match serde_json::from_str(json)? {
        groups @ Value::Array(_) => serde_json::from_value(groups)?,
        one => vec![serde_json::from_value(one)?],
    };
    let (first, later) = given.split_first().ok_or("it has no group")?;
    if later.iter().any(|group| {
        group.clip_norm.is_some() || group.loss_scale.is_some() || group.state.is_some()
    }) {
        return Err("`clip_norm`, `loss_scale` and `state` stand in the first group alone".into());
    }
    let options = Options {
        clip: first.clip_norm.map(Clip::Norm),
        loss_scale: LossScale::Fixed(first.loss_scale.unwrap_or(1.0)),
        state: first.state.unwrap_or_default(),
        ..Options::default()
    };

    if !later.is_empty() || first.tensors.is_some() {
        let mut groups = std::collections::HashMap::new();
        for (index, name) in given.iter().enumerate().flat_map(|(index, group)| {
            group.tensors.iter().flatten().map(move |name| (index, name))
        }) {
            if groups.insert(name, index).is_some() {
                return Err(format!("`{name}` is in two groups").into());
            }
        }
        for tensor in &mut tensors {
            tensor.group = groups
                .remove(&tensor.name)
                .ok_or(format!("`{}` is in no group's `tensors`", tensor.name))?;
        }
        if let Some(name) = groups.keys().min() {
            return Err(format!("a group names `{name}`, but there is no `param.{name}`").into());
        }
    }
    Ok(Config::from_parts(
        given.iter().map(Description::group).collect::<Parsed<_>>()?,
        tensors,
        options,
    ))
}
