//! Reads a trace from the bytes of a safetensors file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;

use super::describe::{Parsed, describe};
use super::recording::{Tensor, Trace, Values};
use crate::checkpoint::arrays::file_dtype;
use crate::checkpoint::header::read_header;
use crate::program::span::Role;
use crate::spec::config::TensorSpec;
use crate::spec::domain::Domain;
use crate::spec::error::{Error, Result};
use crate::spec::reference::rows::weights_row;
use crate::spec::shape::Shape;

/// The tolerance grows with the steps, and past here it would pass anything.
const MAX_STEPS: u32 = 1_000_000;

impl Trace {
    /// Reads a trace file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| Error::file(path, error))?;
        parse(&bytes).map_err(|problem| Error::file(path, problem))
    }

    /// Reads a trace from the bytes of its file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        parse(bytes).map_err(|problem| Error::file("the trace".as_ref(), problem))
    }
}

/// The kinds of array that belong to a step, in the order that they take effect.
const STEP_KINDS: [&str; 4] = ["remap", "mask", "rows", "grad"];

fn parse(bytes: &[u8]) -> Parsed<Trace> {
    let (header, _) = read_header(&mut std::io::Cursor::new(bytes))?;
    let metadata = |key: &str| {
        let value = header.metadata().as_ref().and_then(|metadata| metadata.get(key));
        value.ok_or(format!("not a trace: its metadata has no `{key}`"))
    };
    let (description, steps) = (metadata("optimizer")?, metadata("steps")?);
    let steps = (steps.trim().parse().ok().filter(|&steps| steps <= MAX_STEPS))
        .ok_or(format!("`steps` is {steps:?}, but must be a whole number up to {MAX_STEPS}"))?;

    let file = SafeTensors::deserialize(bytes)?;
    let (params, others): (BTreeMap<_, _>, BTreeMap<_, _>) =
        file.iter().partition(|(key, _)| key.starts_with("param."));
    if params.is_empty() {
        return Err("it has no `param.NAME` tensor".into());
    }
    let (mut tensors, mut specs, mut indices) = (Vec::new(), Vec::new(), HashMap::new());
    for (key, view) in params {
        let (name, start) = (&key["param.".len()..], narrow_values(key, &view, Role::Weights)?);
        indices.insert(name, tensors.len());
        specs.push(TensorSpec::new(name, shape_of(&view), 0));
        tensors.push(Tensor {
            name: name.to_owned(),
            start,
            final_shape: shape_of(&view),
            expect: None,
        });
    }
    let config = describe(description, specs).map_err(|error| format!("`optimizer`: {error}"))?;
    let mut parser = Parser {
        trace: Trace { config, steps, lrs: None, tensors, events: BTreeMap::new() },
        indices,
    };

    // Shapes change with each remap, so the steps come first and in order.
    let mut arrays = others
        .iter()
        .map(|(key, view)| Ok((step_of(key, steps)?, *key, view)))
        .collect::<Parsed<Vec<_>>>()?;
    arrays.sort_by_key(|(step, ..)| step.map_or((u32::MAX, 0), |(step, kind, _)| (step, kind)));
    for (step, key, view) in arrays {
        match step {
            Some((step, kind, name)) => {
                parser.add_to_step(step, STEP_KINDS[kind], (key, name), view)?
            }
            None => parser.add_to_run(key, view)?,
        }
    }
    parser.finish()
}

/// For an array of a step: that step, the index of its kind, and its tensor's name.
fn step_of(key: &str, steps: u32) -> Parsed<Option<(u32, usize, &str)>> {
    let [kind, step, name] = key.splitn(3, '.').collect::<Vec<_>>()[..] else { return Ok(None) };
    let Some(kind) = STEP_KINDS.iter().position(|&known| known == kind) else { return Ok(None) };
    let plain = |number: &u32| (1..=steps).contains(number) && number.to_string() == step;
    let step = step
        .parse()
        .ok()
        .filter(plain)
        .ok_or(format!("`{key}` is not at a step from 1 to {steps}"))?;
    Ok(Some((step, kind, name)))
}

struct Parser<'a> {
    trace: Trace,
    indices: HashMap<&'a str, usize>,
}

impl Parser<'_> {
    fn tensor(&self, key: &str, name: &str) -> Parsed<usize> {
        Ok(*self.indices.get(name).ok_or(format!("`{key}` has no `param.{name}`"))?)
    }

    fn add_to_step(
        &mut self,
        step: u32,
        kind: &str,
        (key, name): (&str, &str),
        view: &TensorView<'_>,
    ) -> Parsed<()> {
        let tensor = self.tensor(key, name)?;
        let (events, shape) = (
            self.trace.events.entry(step).or_default(),
            &mut self.trace.tensors[tensor].final_shape,
        );
        match kind {
            "remap" => {
                let source = |index: i64| i32::try_from(index).ok().map(i32::cast_unsigned);
                let named = |index| {
                    source(index).filter(|&source| u64::from(weights_row(source)) < shape.rows())
                };
                let sources: Option<Vec<_>> = integers(key, view)?.into_iter().map(named).collect();
                let sources = sources.ok_or(format!(
                    "`{key}` names a row beyond the {} of `{name}`",
                    shape.rows()
                ))?;
                *shape = shape.with_rows(sources.len() as u64);
                events.remaps.insert(tensor, sources);
            }
            "mask" => {
                require_shape(key, view, &shape.rows().into())?;
                events.masks.insert(
                    tensor,
                    integers(key, view)?.iter().map(|&entry| u32::from(entry != 0)).collect(),
                );
            }
            "rows" if events.masks.contains_key(&tensor) => {
                return Err(
                    format!("`{key}` stands beside a mask: a step takes one or the other").into()
                );
            }
            // An index that is out of range makes the step skip.
            "rows" => {
                _ = events.lists.insert(
                    tensor,
                    integers(key, view)?
                        .iter()
                        .map(|&row| row.try_into().unwrap_or(u32::MAX))
                        .collect(),
                )
            }
            _ => {
                let compact =
                    events.lists.get(&tensor).map(|list| shape.with_rows(list.len() as u64));
                require_shape(key, view, compact.as_ref().unwrap_or(shape))?;
                events.grads.insert(tensor, narrow_values(key, view, Role::Grad)?);
            }
        }
        Ok(())
    }

    fn add_to_run(&mut self, key: &str, view: &TensorView<'_>) -> Parsed<()> {
        match key.split_once('.') {
            Some(("expect", name)) => {
                let tensor = self.tensor(key, name)?;
                require_shape(key, view, &self.trace.tensors[tensor].final_shape)?;
                self.trace.tensors[tensor].expect = Some(wide_values(key, view)?);
            }
            Some(("column_lr", name)) => {
                let tensor = self.tensor(key, name)?;
                self.trace.config.tensors[tensor].column_lr = Some(wide_values(key, view)?);
            }
            None if key == "lr" => {
                let (lrs, steps, groups) = (
                    wide_values(key, view)?,
                    self.trace.steps as usize,
                    self.trace.config.groups.len(),
                );
                if lrs.len() != steps * groups || (groups > 1 && view.shape() != [steps, groups]) {
                    let given = lrs.len();
                    return Err(format!(
                        "`lr` has {given} values for {steps} steps, but must be [{steps}, {groups}]"
                    )
                    .into());
                }
                lrs.iter().try_for_each(|&lr| Domain::NotNegative.check("lr", lr))?;
                self.trace.lrs = Some(lrs);
            }
            _ => return Err(format!("unknown tensor `{key}`").into()),
        }
        Ok(())
    }

    fn finish(self) -> Parsed<Trace> {
        let Trace { events, tensors, config, .. } = &self.trace;
        for (step, events) in events {
            if let Some(&tensor) = events
                .masks
                .keys()
                .chain(events.lists.keys())
                .find(|tensor| !events.grads.contains_key(tensor))
            {
                let name = &tensors[tensor].name;
                return Err(format!(
                    "step {step} selects rows of `{name}`, but has no `grad.{step}.{name}`"
                )
                .into());
            }
        }
        config.validate()?;
        Ok(self.trace)
    }
}

fn shape_of(view: &TensorView<'_>) -> Shape {
    view.shape().iter().map(|&dim| dim as u64).collect::<Vec<_>>().into()
}

fn require_shape(key: &str, view: &TensorView<'_>, wanted: &Shape) -> Parsed<()> {
    match shape_of(view) {
        own if own == *wanted => Ok(()),
        own => Err(format!("`{key}` has the shape {own:?}, but must have {wanted:?}").into()),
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

fn converted<T: bytemuck::Pod, U: From<T>>(view: &TensorView<'_>) -> Parsed<Vec<U>> {
    Ok(bytemuck::pod_collect_to_vec::<_, T>(view.data()).into_iter().map(U::from).collect())
}

fn wide_values(key: &str, view: &TensorView<'_>) -> Parsed<Vec<f64>> {
    match view.dtype() {
        safetensors::Dtype::F64 => converted::<f64, _>(view),
        safetensors::Dtype::F32 => converted::<f32, _>(view),
        other => Err(format!("`{key}` is {other}, but must be F64 or F32").into()),
    }
}

fn integers(key: &str, view: &TensorView<'_>) -> Parsed<Vec<i64>> {
    match (view.dtype(), view.shape()) {
        (safetensors::Dtype::I64, [_]) => converted::<i64, _>(view),
        (safetensors::Dtype::I32, [_]) => converted::<i32, _>(view),
        (safetensors::Dtype::BOOL | safetensors::Dtype::U8, [_]) => converted::<u8, _>(view),
        (dtype, shape) => {
            Err(format!("`{key}` is {dtype} {shape:?}, but must be I64 with one dimension").into())
        }
    }
}
