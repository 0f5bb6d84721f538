//! Reads a trace from the bytes of a safetensors file.

use std::collections::{BTreeMap, HashMap};

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use serde::Deserialize;
use serde_json::Value;

use super::{Tensor, Trace, Values};
use crate::domain::Domain;
use crate::header::read_header;
use crate::rules::json::{Object, from_object};
use crate::view::Role;
use crate::{AnyRule, Config, Dtype, LossScale, StateFormat, WeightDecay};

/// The tolerance grows with the steps, and past here it would pass anything.
const MAX_STEPS: u32 = 1_000_000;

type Parsed<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Deserialize)]
struct Description {
    lr: Option<f64>,
    #[serde(default)]
    weight_decay: f64,
    #[serde(default)]
    decoupled: bool,
    #[serde(default)]
    maximize: bool,
    clip_norm: Option<f64>,
    loss_scale: Option<f64>,
    #[serde(default)]
    state: StateFormat,
    #[serde(flatten)]
    rule: Object,
}

fn describe(json: &str) -> serde_json::Result<Config<AnyRule>> {
    let mut given: Description = serde_json::from_str(json)?;
    // These are off by default, and asking any rule to leave them off asks for nothing.
    let is_off = |key: &str, value: &Value| match key {
        "amsgrad" | "nesterov" => value == false,
        _ => key == "momentum" && value.as_f64() == Some(0.0),
    };
    given.rule.retain(|key, value| !is_off(key, value));
    let decay = if given.decoupled { WeightDecay::Decoupled } else { WeightDecay::L2 };
    let mut config = Config::new(from_object(&given.rule)?)
        .weight_decay(decay(given.weight_decay))
        .loss_scale(LossScale::Fixed(given.loss_scale.unwrap_or(1.0)))
        .state(given.state);
    let group = &mut config.groups[0];
    (group.lr, group.maximize) = (given.lr.unwrap_or(group.lr), given.maximize);
    config.options.clip = given.clip_norm.map(crate::Clip::Norm);
    Ok(config)
}

pub(super) fn parse(bytes: &[u8]) -> Parsed<Trace> {
    let (header, _) = read_header(&mut std::io::Cursor::new(bytes))?;
    let metadata = |key: &str| {
        let value = header.metadata().as_ref().and_then(|metadata| metadata.get(key));
        value.ok_or(format!("not a trace: its metadata has no `{key}`"))
    };
    let config =
        describe(metadata("optimizer")?).map_err(|error| format!("`optimizer`: {error}"))?;
    let steps = metadata("steps")?;
    let steps = (steps.trim().parse().ok().filter(|&steps| steps <= MAX_STEPS))
        .ok_or(format!("`steps` is {steps:?}, but must be a whole number up to {MAX_STEPS}"))?;

    let file = SafeTensors::deserialize(bytes)?;
    let (params, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
        file.iter().partition(|(key, _)| key.starts_with("param."));
    if params.is_empty() {
        return Err("it has no `param.NAME` tensor".into());
    }
    let mut trace = Trace { config, steps, lrs: None, tensors: Vec::new(), grads: BTreeMap::new() };
    let mut indices = HashMap::new();
    for (key, view) in params {
        let (name, start) = (&key["param.".len()..], narrow_values(key, &view, Role::Weights)?);
        indices.insert(name, trace.tensors.len());
        trace.config = trace.config.tensor(name, start.values.len() as u64);
        trace.tensors.push(Tensor {
            name: name.to_owned(),
            shape: view.shape().to_vec(),
            start,
            expect: None,
        });
    }
    for (key, view) in others {
        add(&mut trace, &indices, key, &view)?;
    }
    trace.config.validate()?;
    Ok(trace)
}

/// Takes in any tensor but the starting weights.
fn add(
    trace: &mut Trace,
    indices: &HashMap<&str, usize>,
    key: &str,
    view: &TensorView<'_>,
) -> Parsed<()> {
    let tensor_of = |name: &str| {
        let &index = indices.get(name).ok_or(format!("`{key}` has no `param.{name}`"))?;
        match (view.shape(), &trace.tensors[index].shape) {
            (own, wanted) if own == wanted => Ok(index),
            (own, wanted) => {
                Err(format!("`{key}` has the shape {own:?}, but `param.{name}` has {wanted:?}"))
            }
        }
    };
    match (key.split_once('.'), key.splitn(3, '.').collect::<Vec<_>>().as_slice()) {
        (Some(("expect", name)), _) => {
            let tensor = tensor_of(name)?;
            trace.tensors[tensor].expect = Some(wide_values(key, view)?);
        }
        (_, ["grad", step, name]) => {
            let plain =
                |number: &u32| (1..=trace.steps).contains(number) && number.to_string() == *step;
            let step = step
                .parse()
                .ok()
                .filter(plain)
                .ok_or(format!("`{key}` is not at a step from 1 to {}", trace.steps))?;
            let grad = (tensor_of(name)?, narrow_values(key, view, Role::Grad)?);
            trace.grads.entry(step).or_default().push(grad);
        }
        (_, ["lr"]) => {
            let lrs = wide_values(key, view)?;
            if lrs.len() != trace.steps as usize {
                return Err(
                    format!("`lr` has {} values for {} steps", lrs.len(), trace.steps).into()
                );
            }
            lrs.iter().try_for_each(|&lr| Domain::NotNegative.check("lr", lr))?;
            trace.lrs = Some(lrs);
        }
        _ => return Err(format!("unknown tensor `{key}`").into()),
    }
    Ok(())
}

pub(super) fn file_dtype(dtype: Dtype) -> safetensors::Dtype {
    match dtype {
        Dtype::F32 => safetensors::Dtype::F32,
        Dtype::F16 => safetensors::Dtype::F16,
        Dtype::Bf16 => safetensors::Dtype::BF16,
    }
}

fn narrow_values(key: &str, view: &TensorView<'_>, role: Role) -> Parsed<Values> {
    let allowed: Vec<_> = role.dtypes().iter().copied().map(file_dtype).collect();
    let found = allowed.iter().position(|&dtype| dtype == view.dtype());
    let dtype = role.dtypes()
        [found.ok_or(format!("`{key}` is {}, but must be one of {allowed:?}", view.dtype()))?];
    let mut values = Vec::new();
    dtype.decode(view.data(), &mut values);
    Ok(Values { dtype, values })
}

fn wide_values(key: &str, view: &TensorView<'_>) -> Parsed<Vec<f64>> {
    match view.dtype() {
        safetensors::Dtype::F64 => Ok(bytemuck::pod_collect_to_vec(view.data())),
        safetensors::Dtype::F32 => Ok(bytemuck::pod_collect_to_vec::<_, f32>(view.data())
            .into_iter()
            .map(f64::from)
            .collect()),
        other => Err(format!("`{key}` is {other}, but must be F64 or F32").into()),
    }
}
