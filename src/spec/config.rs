//! The description of an optimizer.

use std::collections::HashMap;

use super::domain::Domain;
use super::error::{Error, Result};
use super::limits::Limits;
use super::options::{Clip, Group, LossScale, Options, StateFormat, WeightDecay};
use super::rule::interface::Rule;
use super::rule::signature::Signature;
use super::shape::Shape;
use super::tuning::Tuning;

/// The most parameters that one optimizer takes. Sums of squares are safe up to here.
const MAX_PARAMS: u64 = 1 << 39;

/// A rule, its options and its tensors: the builder of an [`Optimizer`](crate::Optimizer),
/// and of the [`Reference`](crate::Reference) that checks one.
///
/// [`lr`](Self::lr), [`weight_decay`](Self::weight_decay), [`maximize`](Self::maximize),
/// [`frozen`](Self::frozen) and [`tensor`](Self::tensor) apply to the latest
/// [`group`](Self::group); the rest apply to all groups. In a config that comes from a
/// checkpoint or a built optimizer, the first four apply to all groups until you start a new one.
///
/// ```
/// use wgpu_optim::{Adam, Optimizer, WeightDecay};
///
/// let config = Optimizer::builder(Adam::default())
///     .lr(3e-4)
///     .clip_norm(1.0)
///     .weight_decay(WeightDecay::Decoupled(0.1))
///     .tensor("weight", [64, 64])
///     .group(Adam::default()) // the same rate, and no decay
///     .tensor("bias", 64);
/// assert_eq!(config.groups()[1].lr, 3e-4);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config<R> {
    pub(crate) groups: Vec<Group<R>>,
    pub(crate) tensors: Vec<TensorSpec>,
    pub(crate) options: Options,
    pub(crate) execution: Execution,
    /// Whether the group setters change every group, and not only the latest.
    pub(crate) edits_all_groups: bool,
    /// A mistake in a builder call, which is reported when the optimizer is built.
    mistake: Option<String>,
}

/// How the kernels are run. It bears on speed only, and is not saved.
#[derive(Clone, Copy, Debug, Default)]
pub struct Execution {
    pub limits: Option<Limits>,
    pub tuning: Option<Tuning>,
    pub trusted_shaders: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorSpec {
    pub name: String,
    pub shape: Shape,
    pub group: usize,
    pub column_lr: Option<Vec<f64>>,
}

impl TensorSpec {
    pub fn new(name: impl Into<String>, shape: impl Into<Shape>, group: usize) -> Self {
        Self { name: name.into(), shape: shape.into(), group, column_lr: None }
    }

    pub fn len(&self) -> u64 {
        self.shape.elements()
    }

    pub fn check_column_lr(&self, factors: &[f64]) -> Result<()> {
        let (given, columns) = (factors.len() as u64, self.shape.columns());
        if given != columns {
            let problem = format!("has {columns} columns, but {given} column rates were given");
            return Err(Error::tensor(&self.name, problem));
        }
        factors.iter().try_for_each(|&factor| Domain::NotNegative.check("column_lr", factor))
    }
}

impl<R: Rule> Config<R> {
    /// One group with this rule, the finite check on, and no tensors.
    pub fn new(rule: R) -> Self {
        let config = Self::from_parts(vec![Group::new(rule)], vec![], Options::default());
        Self { edits_all_groups: false, ..config }
    }

    pub(crate) fn from_parts(
        groups: Vec<Group<R>>,
        tensors: Vec<TensorSpec>,
        options: Options,
    ) -> Self {
        let execution = Execution::default();
        Self { groups, tensors, options, execution, edits_all_groups: true, mistake: None }
    }

    /// Starts another group; groups count from 0. Its learning rate starts as that of the first
    /// group with the same rule, or else as the rule's default. It starts with no decay.
    pub fn group(mut self, rule: R) -> Self {
        self.groups.push(self.new_group(rule));
        self.edits_all_groups = false;
        self
    }

    pub(crate) fn new_group(&self, rule: R) -> Group<R> {
        let first = self.groups.iter().find(|group| group.rule.name() == rule.name());
        Group { lr: first.map_or(rule.default_lr(), |group| group.lr), ..Group::new(rule) }
    }

    fn edit_groups(mut self, edit: impl FnMut(&mut Group<R>)) -> Self {
        let first = if self.edits_all_groups { 0 } else { self.groups.len() - 1 };
        self.groups[first..].iter_mut().for_each(edit);
        self
    }

    /// Sets the group's learning rate. Where that is every group's, as in a checkpoint's
    /// config, it also puts the [factor](Self::lr_factor) back to 1.
    pub fn lr(mut self, lr: f64) -> Self {
        if self.edits_all_groups {
            self.mistake =
                self.require_one_rate("lr").err().map(|e| e.to_string()).or(self.mistake);
            self.options.lr_factor = 1.0;
        }
        self.edit_groups(|group| group.lr = lr)
    }

    /// Sets the group's weight decay.
    pub fn weight_decay(mut self, decay: WeightDecay) -> Self {
        let differs = |group: &Group<R>| group.weight_decay != self.groups[0].weight_decay;
        if self.edits_all_groups && self.groups.iter().any(differs) {
            let mistake = "`weight_decay` would give one decay to groups whose decays differ: \
                           set each through `groups_mut`";
            self.mistake = Some(mistake.into());
        }
        self.edit_groups(|group| group.weight_decay = decay)
    }

    /// Makes the group climb the gradient.
    pub fn maximize(self) -> Self {
        self.edit_groups(|group| group.maximize = true)
    }

    /// Starts the group [frozen](Group::frozen).
    pub fn frozen(self) -> Self {
        self.edit_groups(|group| group.frozen = true)
    }

    /// Adds a tensor to the group, by its length or its [`Shape`].
    pub fn tensor(mut self, name: impl Into<String>, shape: impl Into<Shape>) -> Self {
        self.tensors.push(TensorSpec::new(name, shape, self.groups.len() - 1));
        self
    }

    /// Adds several tensors to the group.
    pub fn tensors<N: Into<String>, S: Into<Shape>>(
        self,
        tensors: impl IntoIterator<Item = (N, S)>,
    ) -> Self {
        tensors.into_iter().fold(self, |config, (name, shape)| config.tensor(name, shape))
    }

    /// Multiplies the learning rate of a tensor that has been added by one factor for each column.
    pub fn column_lr(mut self, name: &str, factors: impl Into<Vec<f64>>) -> Self {
        match self.tensors.iter_mut().rfind(|tensor| tensor.name == name) {
            Some(tensor) => tensor.column_lr = Some(factors.into()),
            None => self.mistake = Some(format!("add the tensor `{name}` before its `column_lr`")),
        }
        self
    }

    /// Keeps only some of the tensors so far, such as one rank's share.
    pub fn retain(mut self, mut keep: impl FnMut(&str) -> bool) -> Self {
        self.tensors.retain(|tensor| keep(&tensor.name));
        self
    }

    /// Multiplies every group's learning rate; see [`Optimizer::set_lr_factor`](crate::Optimizer::set_lr_factor).
    pub fn lr_factor(mut self, factor: f64) -> Self {
        self.options.lr_factor = factor;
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

    /// Divides the gradients by a loss scale; see [`Optimizer::loss_scale`](crate::Optimizer::loss_scale).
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

    /// Keeps the EMA `average = decay·average + (1−decay)·weights` for each tensor that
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

    /// The groups so far, to change any one of them. The [factor](Self::lr_factor) multiplies
    /// their rates, and a checkpoint's config has the one that was saved.
    pub fn groups_mut(&mut self) -> &mut [Group<R>] {
        &mut self.groups
    }

    /// Whether a step writes to the gradients.
    pub fn zeroes_grads(&self) -> bool {
        self.options.zero_grads
    }

    /// The name and length of each tensor so far.
    pub fn lens(&self) -> impl ExactSizeIterator<Item = (&str, u64)> {
        self.tensors.iter().map(|tensor| (tensor.name.as_str(), tensor.len()))
    }

    /// The name and shape of each tensor so far.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = (&str, &Shape)> {
        self.tensors.iter().map(|tensor| (tensor.name.as_str(), &tensor.shape))
    }

    /// The signature of a tensor's rule, for its shape.
    pub(crate) fn signature(&self, tensor: &TensorSpec) -> Signature {
        self.groups[tensor.group].rule.signature(tensor.shape.rank())
    }

    /// Refuses to give one rate to groups whose rates differ.
    pub(crate) fn require_one_rate(&self, call: &str) -> Result<()> {
        let rates: Vec<_> = self.groups.iter().map(|group| group.lr).collect();
        if rates.iter().all(|rate| rate.to_bits() == rates[0].to_bits()) {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "`{call}` would give one rate to groups whose rates differ ({rates:?}): scale them \
             all with `set_lr_factor` or `lr_factor`, or set each through `groups_mut` and put \
             the factor, now {}, back to 1",
            self.options.lr_factor
        )))
    }

    /// Checks everything, and returns the tensors' places by name.
    pub(crate) fn validate(&self) -> Result<Names> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::Invalid(mistake.clone()));
        }
        self.validate_hyperparameters()?;
        let mut names = HashMap::with_capacity(self.tensors.len());
        let mut total = 0u64;
        for (index, tensor) in self.tensors.iter().enumerate() {
            if names.insert(tensor.name.clone(), index).is_some() {
                return Err(Error::tensor(&tensor.name, "is registered twice"));
            }
            if tensor.group >= self.groups.len() {
                let problem = format!("there is no group {}", tensor.group);
                return Err(Error::tensor(&tensor.name, problem));
            }
            // State for each row or column exists even where another dimension is empty.
            let dims = tensor.shape.dims().iter();
            total = total.saturating_add(dims.fold(1, |n: u64, &dim| n.saturating_mul(dim.max(1))));
            if total > MAX_PARAMS {
                return Err(Error::tensor(
                    &tensor.name,
                    "takes the optimizer past 2^39 parameters",
                ));
            }
            tensor.column_lr.iter().try_for_each(|factors| tensor.check_column_lr(factors))?;
        }
        Ok(Names(names))
    }

    /// Checks the numbers that can change between steps.
    pub(crate) fn validate_hyperparameters(&self) -> Result<()> {
        self.options.validate()?;
        self.groups.iter().try_for_each(|group| {
            group.validate()?;
            group.rule.signature(2).validate()?;
            Domain::NotNegative.check("lr times lr_factor", group.lr * self.options.lr_factor)
        })
    }

    /// Checks that a group can be removed, and removes it. Later groups move down by one.
    pub(crate) fn remove_group(&mut self, group: usize) -> Result<()> {
        if group >= self.groups.len() || self.groups.len() == 1 {
            let count = self.groups.len();
            return Err(Error::Invalid(format!(
                "group {group} cannot be removed: there are {count} groups, and one must stay"
            )));
        }
        if let Some(tensor) = self.tensors.iter().find(|tensor| tensor.group == group) {
            return Err(Error::tensor(&tensor.name, "is still in the group: remove it first"));
        }
        self.groups.remove(group);
        self.tensors
            .iter_mut()
            .for_each(|tensor| tensor.group -= usize::from(tensor.group > group));
        Ok(())
    }
}

/// The index of each registered tensor.
#[derive(Clone, Debug)]
pub struct Names(HashMap<String, usize>);

impl Names {
    pub fn index(&self, name: &str) -> Result<usize> {
        self.0.get(name).copied().ok_or_else(|| Error::tensor(name, "is not registered"))
    }

    /// Forgets a tensor, and returns the index that it had. Later tensors move down by one.
    pub fn remove(&mut self, name: &str) -> Result<usize> {
        let removed = self.index(name)?;
        self.0.remove(name);
        self.0.values_mut().for_each(|index| *index -= usize::from(*index > removed));
        Ok(removed)
    }
}
