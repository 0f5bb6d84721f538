//! An optimizer's compute pipelines, each compiled when it is first needed.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use crate::gpu::backend::Backend;
use crate::program::kernel::options::KernelOptions;
use crate::program::kernel::rule::CompiledRule;
use crate::program::kernel::shader::{BindingType, HYPERPARAMETER_GROUP};
use crate::program::kernel::variant::{Kernel, Pass, Variant, ViewBindings};
use crate::program::kernel::wgsl::compose;
use crate::spec::dtype::Dtype;
use crate::spec::error::{Error, Result};
use crate::spec::rule::interface::Rule;
use crate::spec::rule::signature::Scope;

#[derive(Clone, Debug)]
pub struct Pipeline<D: Backend> {
    pub pipeline: D::Pipeline,
    /// Of each bind group that it has.
    pub layouts: [Option<D::Layout>; 3],
}

#[derive(Debug)]
pub struct Pipelines<D: Backend> {
    pub options: KernelOptions,
    pub hyperparameter_layout: D::Layout,
    backend: D,
    compiled: Mutex<HashMap<Kernel, Pipeline<D>>>,
}

impl<D: Backend> Pipelines<D> {
    pub fn new(backend: &D, options: KernelOptions) -> Result<Self> {
        let hyperparameter_layout = backend.create_layout(&[BindingType::ReadOnly])?;
        Ok(Self {
            options,
            hyperparameter_layout,
            backend: backend.clone(),
            compiled: Mutex::default(),
        })
    }

    /// The index of a rule's compiled form. The WGSL of a new one that is not built in
    /// is checked now, so that a mistake in it shows when the optimizer is built.
    pub fn rule_index(&mut self, rule: &impl Rule, rank: usize) -> Result<usize> {
        if let Some(index) = self.options.find_rule(rule, rank) {
            return Ok(index);
        }
        let compiled = CompiledRule::new(rule, rank, self.options.options.state);
        compiled.signature.validate()?;
        let mut options = self.options.clone();
        let index = options.add_rule(compiled)?;
        if !options.rules[index].is_built_in() {
            for kernel in kernels_of(&options, index) {
                let checked = self.backend.check_shader(&compose(&options, &kernel));
                checked.map_err(|error| blame(error, options.rules.get(index)))?;
            }
        }
        self.options = options;
        Ok(index)
    }

    pub fn get(&self, kernel: &Kernel) -> Result<Pipeline<D>> {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        if !compiled.contains_key(kernel) {
            compiled.insert(kernel.clone(), self.compile(kernel)?);
        }
        Ok(compiled[kernel].clone())
    }

    pub fn sources(&self) -> Vec<String> {
        let compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        compiled.keys().map(|kernel| compose(&self.options, kernel).source).collect()
    }

    fn compile(&self, kernel: &Kernel) -> Result<Pipeline<D>> {
        let mut layouts = [None, None, None];
        for (group, bindings) in kernel.bindings(&self.options).into_iter().enumerate() {
            let types: Vec<_> =
                bindings.iter().map(|&b| kernel.binding_type(&self.options, b)).collect();
            layouts[group] = match group {
                _ if types.is_empty() => None,
                HYPERPARAMETER_GROUP => Some(self.hyperparameter_layout.clone()),
                _ => Some(self.backend.create_layout(&types)?),
            };
        }
        // Older browsers refuse an empty slot among the layouts.
        let used = layouts.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let shader = compose(&self.options, kernel);
        let pipeline =
            self.backend.create_pipeline(&shader, &layouts.each_ref().map(Option::as_ref)[..used]);
        let rule = kernel.rule().map(|rule| &self.options.rules[rule]);
        Ok(Pipeline { pipeline: pipeline.map_err(|error| blame(error, rule))?, layouts })
    }
}

/// One kernel that calls each of a rule's functions.
fn kernels_of(options: &KernelOptions, rule: usize) -> Vec<Kernel> {
    let signature = &options.rules[rule].signature;
    let stream = |pass| {
        let variant =
            Variant::new(pass, [Some(Dtype::F32), Some(Dtype::F32), None, None, None, None]);
        Kernel::Stream(Variant { rule: Some(rule), ..variant }, ViewBindings::Listed(vec![1, 2]))
    };
    let kernels = [
        (true, stream(Pass::Update)),
        (signature.reduces, stream(Pass::Reduce)),
        (signature.prepares(), Kernel::Prepare(rule)),
        (signature.has(Scope::Row), Kernel::AdvanceLines(rule)),
    ];
    kernels.into_iter().filter(|(needed, _)| *needed).map(|(_, kernel)| kernel).collect()
}

/// Names the rule in a compiler's error, and keeps its line only if that is the rule's own.
fn blame(error: Error, rule: Option<&CompiledRule>) -> Error {
    match (error, rule) {
        (Error::Shader { line, message, .. }, Some(CompiledRule { name, signature, .. })) => {
            let line = line.filter(|&line| line as usize <= signature.wgsl.lines().count());
            Error::Shader { rule: name, line, message }
        }
        (Error::Shader { message, .. }, None) => {
            Error::Device { doing: "compiling a shader", message }
        }
        (other, _) => other,
    }
}
