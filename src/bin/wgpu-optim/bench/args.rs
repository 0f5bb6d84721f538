//! The options of `bench`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wgpu_optim::bench::{Layout, Step, Workload, main_rules};
use wgpu_optim::{AnyRule, Dtype, Selection, StateFormat, Tuning};

use crate::{models, size};

const MAX_TENSORS: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A rule of docs/rules.md, such as adam or lamb; several with commas [default: adadelta,adam,yogi]
    #[arg(long, value_delimiter = ',')]
    rule: Vec<AnyRule>,
    /// Parameters in all: 16777216, 16M, 1e8 or 2^24 [default: 2^26, or 2^24 in software]
    #[arg(long, value_parser = size::parse, value_name = "TOTAL")]
    pub size: Option<u64>,
    /// Split them evenly into this many tensors
    #[arg(long, value_parser = size::parse, value_name = "K", default_value = "1")]
    tensors: u64,
    /// Take the tensors of gpt2, resnet50, tinyllama, a safetensors file, or a Hugging Face folder or index.json
    #[arg(long, conflicts_with_all = ["size", "tensors", "sweep"])]
    model: Option<String>,
    /// Tensors in shared buffers, in their own, or with only the gradients sharing; several with commas
    #[arg(long, value_delimiter = ',', default_value = "packed")]
    #[arg(value_parser = one_of::<Layout>(&["packed", "separate", "pooled"]))]
    layout: Vec<Layout>,
    /// Clip by the global norm
    #[arg(long)]
    clip: bool,
    /// Unscale by a dynamic loss scale
    #[arg(long)]
    loss_scale: bool,
    /// The bare step, with no finite check
    #[arg(long, conflicts_with_all = ["clip", "loss_scale"])]
    unchecked: bool,
    /// The type of the weights
    #[arg(long, default_value = "f32", value_parser = one_of::<Dtype>(&["f32", "bf16"]))]
    weights: Dtype,
    /// The type of the gradients
    #[arg(long, default_value = "f32", value_parser = one_of::<Dtype>(&["f32", "f16", "bf16"]))]
    grads: Dtype,
    /// The format of the optimizer's state
    #[arg(long, default_value = "f32", value_parser = one_of::<StateFormat>(&["f32", "q8"]))]
    state: StateFormat,
    /// Give each tensor rows of this length; it is cut down to whole rows
    #[arg(long, value_parser = size::parse, value_name = "N")]
    columns: Option<u64>,
    /// Step only this share of the rows, chosen at random: 0.1 or 10%
    #[arg(long, value_parser = parse_share, value_name = "SHARE")]
    selected: Option<f64>,
    /// Name those rows by a mask or by a list [default: mask, with --selected]
    #[arg(long, value_parser = one_of::<Selection>(&["mask", "list"]))]
    selection: Option<Selection>,
    /// Run sizes from 2^10 up to --size, or to the largest that fits, and draw them in this SVG file
    #[arg(long, value_name = "FILE", conflicts_with = "tensors")]
    pub sweep: Option<PathBuf>,
}

fn one_of<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: serde::de::DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|&share| share > 0.0 && share <= 1.0)
        .ok_or("give a share above 0 and up to 1, such as 0.1 or 10%")
}

impl Args {
    /// One for each rule and layout, with `size` parameters unless there is a model.
    pub fn workloads(&self, size: u64, tuning: Tuning) -> Result<Vec<Workload>> {
        let lens = match &self.model {
            Some(model) => models::lens(model)?,
            None => {
                let (count, most) = (self.tensors, size.min(MAX_TENSORS));
                ensure!(
                    count <= most,
                    "--tensors is {count}, but can be at most {most} at this size"
                );
                (0..count).map(|index| size / count + u64::from(index < size % count)).collect()
            }
        };
        let rules = if self.rule.is_empty() { main_rules().to_vec() } else { self.rule.clone() };
        let pairs = rules
            .into_iter()
            .flat_map(|rule| self.layout.iter().map(move |&layout| (rule, layout)));
        let step = |layout| Step {
            layout,
            checked: !self.unchecked,
            clip: self.clip,
            loss_scale: self.loss_scale,
            weights: self.weights,
            grads: self.grads,
            state: self.state,
        };
        let workload = |(rule, layout)| Workload {
            tuning: Some(tuning),
            columns: self.columns,
            selection: self
                .selection
                .or(self.selected.map(|_| Selection::Mask))
                .unwrap_or_default(),
            selected: self.selected.unwrap_or(1.0),
            ..Workload::new(rule, lens.clone(), step(layout))
        };
        Ok(pairs.map(workload).collect())
    }
}
