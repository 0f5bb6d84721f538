//! The optimizer's exported methods. `src/optimizer.ts` documents them.

use std::rc::Rc;

use serde_json::{Value, json};
use wasm_bindgen::prelude::*;
use wgpu_optim::{AnyRule, Dtype};

use crate::backend::Device;
use crate::config::{describe_group, edit_group, read_config, read_rule};
use crate::error::Throws;
use crate::host::{Encoder, Host};
use crate::input::Input;
use crate::report::PendingReport;
use crate::view::{describe_view, read_params, read_view};

#[wasm_bindgen]
pub struct Bindings(Rc<wgpu_optim::Bindings<Device>>);

#[wasm_bindgen]
impl Bindings {
    pub fn dispatches(&self) -> usize {
        self.0.dispatches()
    }

    /// Another handle, since an array that is passed in gives up its items.
    pub fn share(&self) -> Self {
        Self(self.0.clone())
    }
}

fn borrowed(parts: &[Bindings]) -> Vec<&wgpu_optim::Bindings<Device>> {
    parts.iter().map(|part| &*part.0).collect()
}

#[wasm_bindgen]
pub struct Optimizer {
    pub(crate) core: wgpu_optim::Optimizer<AnyRule, Device>,
    pub(crate) device: Device,
}

// Building and binding.
#[wasm_bindgen]
impl Optimizer {
    #[wasm_bindgen(constructor)]
    pub fn new(host: Host, options: JsValue) -> Throws<Self> {
        let device = Device::new(host)?;
        let core = read_config(&Input::new("options", options))?.build_on(&device)?;
        Ok(Self { core, device })
    }

    pub fn bind(&self, params: JsValue) -> Throws<Bindings> {
        Ok(Bindings(Rc::new(self.core.bind(read_params(&self.device, params)?)?)))
    }

    /// As JSON.
    pub fn groups(&self) -> Throws<String> {
        let config = self.core.config();
        let mut groups: Vec<_> = config.groups().iter().map(describe_group).collect();
        groups.iter_mut().for_each(|group| group["tensors"] = json!({}));
        for (name, shape) in config.shapes() {
            groups[self.core.group_of(name)?]["tensors"][name] = json!(shape.dims());
        }
        Ok(Value::from(groups).to_string())
    }

    #[wasm_bindgen(js_name = stateBytes)]
    pub fn state_bytes(&self) -> f64 {
        self.core.state_bytes() as f64
    }

    #[wasm_bindgen(js_name = lossScale)]
    pub fn loss_scale(&self) -> JsValue {
        describe_view(&self.core.loss_scale())
    }

    pub fn status(&self) -> JsValue {
        describe_view(&self.core.status())
    }
}

// Steps.
#[wasm_bindgen]
impl Optimizer {
    pub fn step(&mut self, bindings: &Bindings) -> Throws {
        Ok(self.core.step(&bindings.0)?)
    }

    pub fn record(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = recordAll)]
    pub fn record_all(&mut self, mut encoder: Encoder, parts: Vec<Bindings>) -> Throws {
        Ok(self.core.record_all(&mut encoder, &borrowed(&parts))?)
    }

    #[wasm_bindgen(js_name = recordMeasure)]
    pub fn record_measure(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record_measure(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = recordApply)]
    pub fn record_apply(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record_apply(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = cancelStep)]
    pub fn cancel_step(&mut self) {
        self.core.cancel_step();
    }

    #[wasm_bindgen(js_name = recordSharingScale)]
    pub fn record_sharing_scale(
        &mut self,
        mut encoder: Encoder,
        bindings: &Bindings,
        other: &mut Self,
        other_bindings: &Bindings,
    ) -> Throws {
        Ok(self.core.record_sharing_scale(
            &mut encoder,
            &bindings.0,
            &mut other.core,
            &other_bindings.0,
        )?)
    }

    #[wasm_bindgen(js_name = recordRefresh)]
    pub fn record_refresh(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record_refresh(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = recordEvalMode)]
    pub fn record_eval_mode(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record_eval_mode(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = recordTrainMode)]
    pub fn record_train_mode(&mut self, mut encoder: Encoder, bindings: &Bindings) -> Throws {
        Ok(self.core.record_train_mode(&mut encoder, &bindings.0)?)
    }

    #[wasm_bindgen(js_name = recordReport)]
    pub fn record_report(
        &self,
        mut encoder: Encoder,
        norms_of: Vec<Bindings>,
    ) -> Throws<PendingReport> {
        Ok(PendingReport(self.core.record_report(&mut encoder, &borrowed(&norms_of))?))
    }
}

// Hyper-parameters.
#[wasm_bindgen]
impl Optimizer {
    #[wasm_bindgen(js_name = setLr)]
    pub fn set_lr(&mut self, lr: JsValue) -> Throws {
        Ok(self.core.set_lr(Input::new("lr", lr).number()?)?)
    }

    #[wasm_bindgen(js_name = setLrFactor)]
    pub fn set_lr_factor(&mut self, factor: JsValue) -> Throws {
        Ok(self.core.set_lr_factor(Input::new("factor", factor).number()?)?)
    }

    #[wasm_bindgen(js_name = setGradDivisor)]
    pub fn set_grad_divisor(&mut self, divisor: JsValue) -> Throws {
        Ok(self.core.set_grad_divisor(Input::new("divisor", divisor).number()?)?)
    }

    #[wasm_bindgen(js_name = setAverageDecay)]
    pub fn set_average_decay(&mut self, decay: JsValue) -> Throws {
        Ok(self.core.set_average_decay(Input::new("decay", decay).number()?)?)
    }

    #[wasm_bindgen(js_name = setColumnLr)]
    pub fn set_column_lr(&mut self, name: JsValue, factors: JsValue) -> Throws {
        let (name, factors) = (Input::new("name", name), Input::new("factors", factors));
        Ok(self.core.set_column_lr(&name.string()?, &factors.numbers()?)?)
    }

    #[wasm_bindgen(js_name = setGroup)]
    pub fn set_group(&mut self, index: JsValue, changes: JsValue) -> Throws {
        let (index, mut fields) =
            (self.group_index(index)?, Input::new("changes", changes).fields()?);
        let mut group = self.core.config().groups()[index].clone();
        edit_group(&mut group, &mut fields)?;
        fields.finish()?;
        Ok(self.core.set_group(index, group)?)
    }

    fn group_index(&self, index: JsValue) -> Throws<usize> {
        let (input, count) = (Input::new("group", index), self.core.config().groups().len());
        match input.integer()? {
            index if index < count => Ok(index),
            index => {
                Err(input.error(&format!("is {index}, but the last group is {}", count - 1)).into())
            }
        }
    }
}

// Tensors that come, go and change size.
#[wasm_bindgen]
impl Optimizer {
    #[wasm_bindgen(js_name = addGroup)]
    pub fn add_group(&mut self, options: JsValue) -> Throws<usize> {
        let mut fields = Input::new("options", options).fields()?;
        let (rule, weight_decay) = read_rule(&mut fields)?;
        let mut draft = self.core.config().clone().group(rule).weight_decay(weight_decay);
        let group = draft.groups_mut().last_mut().expect("one was just started");
        edit_group(group, &mut fields)?;
        let tensors = fields.require("tensors")?.shapes()?;
        fields.finish()?;
        let index = self.core.add_group(group.rule)?;
        let filled = self.core.set_group(index, group.clone());
        if let Err(error) = filled.and_then(|()| self.core.add_tensors(tensors, index)) {
            self.core.remove_group(index)?;
            return Err(error.into());
        }
        Ok(index)
    }

    #[wasm_bindgen(js_name = removeGroup)]
    pub fn remove_group(&mut self, group: JsValue) -> Throws {
        Ok(self.core.remove_group(self.group_index(group)?)?)
    }

    #[wasm_bindgen(js_name = addTensors)]
    pub fn add_tensors(&mut self, shapes: JsValue, group: JsValue) -> Throws {
        Ok(self
            .core
            .add_tensors(Input::new("shapes", shapes).shapes()?, self.group_index(group)?)?)
    }

    #[wasm_bindgen(js_name = removeTensor)]
    pub fn remove_tensor(&mut self, name: JsValue) -> Throws {
        Ok(self.core.remove_tensor(&Input::new("name", name).string()?)?)
    }

    #[wasm_bindgen(js_name = recordRemap)]
    pub fn record_remap(
        &mut self,
        mut encoder: Encoder,
        name: JsValue,
        sources: JsValue,
    ) -> Throws {
        let name = Input::new("name", name).string()?;
        let sources = read_view(&self.device, &Input::new("sources", sources), Dtype::U32)?;
        Ok(self.core.record_remap(&mut encoder, &name, &sources)?)
    }

    #[wasm_bindgen(js_name = recordGather)]
    pub fn record_gather(
        &self,
        mut encoder: Encoder,
        sources: JsValue,
        columns: JsValue,
        from: JsValue,
        to: JsValue,
    ) -> Throws {
        let view = |name, value, dtype| read_view(&self.device, &Input::new(name, value), dtype);
        let sources = view("sources", sources, Dtype::U32)?;
        let columns = Input::new("columns", columns).integer()?;
        let (from, to) = (view("from", from, Dtype::F32)?, view("to", to, Dtype::F32)?);
        Ok(self.core.record_gather(&mut encoder, &sources, columns, &from, &to)?)
    }
}
