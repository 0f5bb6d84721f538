//! The description of an optimizer.

use std::collections::HashMap;

use crate::options::Options;
use crate::rules::Form;
use crate::{
    Clip, Error, Gpu, Group, LossScale, MomentKind, Optimizer, Result, Rule, StateFormat, Tuning,
    WeightDecay,
};

/// The most parameters that one optimizer takes. Sums of squares are safe up to here.
const MAX_PARAMS: u64 = 1 << 39;

/// A rule, its options and its tensors: the builder of an [`Optimizer`], and
/// of the [`Reference`](crate::Reference) that checks one.
///
/// [`lr`](Self::lr), [`weight_decay`](Self::weight_decay), [`maximize`](Self::maximize),
/// [`frozen`](Self::frozen) and [`tensor`](Self::tensor) apply to the latest
/// [`group`](Self::group); the rest apply to all groups.
///
/// ```
/// use wgpu_optim::{Adam, Optimizer, WeightDecay};
///
/// let config = Optimizer::builder(Adam::default())
///     .clip_norm(1.0)
///     .weight_decay(WeightDecay::Decoupled(0.1))
///     .tensor("weight", 4096)
///     .group(Adam::default()) // no decay from here on
///     .tensor("bias", 64);
/// assert_eq!(config.groups().len(), 2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config<R> {
    pub(crate) groups: Vec<Group<R>>,
    pub(crate) tensors: Vec<TensorSpec>,
    pub(crate) options: Options,
    pub(crate) execution: Execution,
}

/// How the kernels are run. It bears on speed only, and is not saved.
#[derive(Clone, Debug, Default)]
pub(crate) struct Execution {
    pub limits: Option<wgpu::Limits>,
    pub tuning: Option<Tuning>,
    pub trusted_shaders: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct TensorSpec {
    pub name: String,
    pub len: u64,
    pub group: usize,
}

impl<R: Rule> Config<R> {
    /// One group with this rule, the finite check on, and no tensors.
    pub fn new(rule: R) -> Self {
        let groups = vec![Group::new(rule)];
        Self {
            groups,
            tensors: vec![],
            options: Options::default(),
            execution: Execution::default(),
        }
    }

    /// Starts another group, with default hyper-parameters. Groups count from 0.
    pub fn group(mut self, rule: R) -> Self {
        self.groups.push(Group::new(rule));
        self
    }

    fn edit_group(mut self, edit: impl FnOnce(&mut Group<R>)) -> Self {
        edit(self.groups.last_mut().expect("there is always a group"));
        self
    }

    /// Sets the group's learning rate.
    pub fn lr(self, lr: f64) -> Self {
        self.edit_group(|group| group.lr = lr)
    }

    /// Sets the group's weight decay.
    pub fn weight_decay(self, decay: WeightDecay) -> Self {
        self.edit_group(|group| group.weight_decay = decay)
    }

    /// Makes the group climb the gradient.
    pub fn maximize(self) -> Self {
        self.edit_group(|group| group.maximize = true)
    }

    /// Starts the group [frozen](Group::frozen).
    pub fn frozen(self) -> Self {
        self.edit_group(|group| group.frozen = true)
    }

    /// Adds a tensor of `len` elements to the group.
    pub fn tensor(mut self, name: impl Into<String>, len: u64) -> Self {
        self.tensors.push(TensorSpec { name: name.into(), len, group: self.groups.len() - 1 });
        self
    }

    /// Adds several tensors to the group.
    pub fn tensors<N: Into<String>>(self, tensors: impl IntoIterator<Item = (N, u64)>) -> Self {
        tensors.into_iter().fold(self, |config, (name, len)| config.tensor(name, len))
    }

    /// Keeps only some of the tensors so far, such as one rank's share.
    pub fn retain(mut self, mut keep: impl FnMut(&str) -> bool) -> Self {
        self.tensors.retain(|tensor| keep(&tensor.name));
        self
    }

    /// Clips the gradients, in place of any earlier choice.
    pub fn clip(mut self, clip: Clip) -> Self {
        self.options.clip = Some(clip);
        self
    }

    /// Clips by the global norm: short for [`Clip::Norm`].
    pub fn clip_norm(self, threshold: f64) -> Self {
        self.clip(Clip::Norm(threshold))
    }

    /// Turns off the finite check and saves its pass. A NaN gradient then reaches the weights.
    pub fn unchecked(mut self) -> Self {
        self.options.check = false;
        self
    }

    /// Divides the gradients by a loss scale; see [`Optimizer::loss_scale`].
    pub fn loss_scale(mut self, scale: LossScale) -> Self {
        self.options.loss_scale = scale;
        self
    }

    /// Also divides the gradients by this, such as the count of accumulated batches.
    pub fn grad_divisor(mut self, divisor: f64) -> Self {
        self.options.grad_divisor = divisor;
        self
    }

    /// Zeroes every bound gradient in the update pass, on a skipped step too.
    pub fn zero_grads(mut self) -> Self {
        self.options.zero_grads = true;
        self
    }

    /// Keeps `average = decay·average + (1−decay)·weights` for each tensor that
    /// is bound with [`Param::average`](crate::Param::average).
    pub fn average_decay(mut self, decay: f64) -> Self {
        self.options.average_decay = Some(decay);
        self
    }

    /// Chooses how the moments are stored.
    pub fn state(mut self, format: StateFormat) -> Self {
        self.options.state = format;
        self
    }

    /// Seeds stochastic rounding. Default: 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// Splits the work as if the device's limits were no higher than these.
    pub fn limits(mut self, limits: wgpu::Limits) -> Self {
        self.execution.limits = Some(limits);
        self
    }

    /// Overrides the kernel sizes that are chosen for the adapter.
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        self.execution.tuning = Some(tuning);
        self
    }

    /// Compiles the kernels without the index clamps that wgpu adds; `wgpu-optim tune` shows
    /// whether an adapter gains by it. A rule of your own then also runs as the built-in
    /// ones do: with no loop counters, and with [binding arrays](Tuning::max_array_slots).
    ///
    /// # Safety
    ///
    /// The rule's WGSL must index nothing out of bounds, and its loops must end.
    /// The built-in rules have neither indices nor loops.
    #[expect(unsafe_code, reason = "it passes on the contract of a trusted shader")]
    pub unsafe fn trust_shaders(mut self) -> Self {
        self.execution.trusted_shaders = true;
        self
    }

    /// The groups so far.
    pub fn groups(&self) -> &[Group<R>] {
        &self.groups
    }

    /// Whether a step writes to the gradients.
    pub fn zeroes_grads(&self) -> bool {
        self.options.zero_grads
    }

    /// The name and length of each tensor so far.
    pub fn lens(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor.len))
    }

    /// Allocates the state on the caller's device.
    pub fn build(self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Optimizer<R>> {
        Optimizer::new(self, Gpu::new(device, queue))
    }

    /// Checks everything, and returns the rule's form and the tensors' places by name.
    pub(crate) fn validate(&self) -> Result<(Form, Names)> {
        let form = Form::of(&self.groups[0].rule);
        self.validate_settings(&form)?;
        if form.moments.iter().any(|(name, _)| ["step", "scales"].contains(name)) {
            return Err(Error::Invalid(
                "checkpoints use `step` and `scales`: name the moment otherwise".into(),
            ));
        }
        let maximum = form.moments.iter().find(|(_, kind)| *kind == MomentKind::Maximum);
        if let (StateFormat::Q8, Some((name, _))) = (self.options.state, maximum) {
            return Err(Error::Invalid(format!(
                "q8 state cannot hold `{name}`: a running maximum (AMSGrad) keeps the peaks of \
                 the rounding noise, which shrinks every step; use f32 state"
            )));
        }
        let mut names = HashMap::with_capacity(self.tensors.len());
        let mut total = 0u64;
        for (index, tensor) in self.tensors.iter().enumerate() {
            if names.insert(tensor.name.clone(), index).is_some() {
                return Err(Error::tensor(&tensor.name, "is registered twice"));
            }
            total = total.saturating_add(tensor.len);
            if total > MAX_PARAMS {
                return Err(Error::tensor(
                    &tensor.name,
                    "takes the optimizer past 2^39 parameters",
                ));
            }
        }
        Ok((form, Names(names)))
    }

    /// Checks what can change between steps.
    pub(crate) fn validate_settings(&self, form: &Form) -> Result<()> {
        self.options.validate()?;
        for (index, group) in self.groups.iter().enumerate() {
            group.validate()?;
            if Form::of(&group.rule) != *form {
                return Err(Error::Invalid(format!(
                    "group {index} needs other state or another kernel than this `{}` optimizer \
                     has; the rule, `amsgrad`, and whether `momentum` is 0 cannot differ between \
                     groups or steps",
                    form.name
                )));
            }
        }
        Ok(())
    }
}

/// The index of each registered tensor.
#[derive(Clone, Debug)]
pub(crate) struct Names(HashMap<String, usize>);

impl Names {
    pub fn index(&self, name: &str) -> Result<usize> {
        self.0.get(name).copied().ok_or_else(|| Error::tensor(name, "is not registered"))
    }
}
