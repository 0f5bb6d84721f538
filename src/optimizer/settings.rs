//! Changing hyper-parameters between steps.

use super::facade::Optimizer;
use super::hyperparameters::Hyperparameters;
use crate::gpu::backend::Backend;
use crate::program::hyperparameters::encode;
use crate::spec::domain::Domain;
use crate::spec::error::{Error, Result};
use crate::spec::options::Group;
use crate::spec::rule::interface::Rule;

impl<R: Rule, D: Backend> Optimizer<R, D> {
    /// Sets the learning rate of every group, for steps recorded from now on, and puts
    /// the [factor](Self::set_lr_factor) back to 1.
    ///
    /// If the groups' rates differ, this is an error: a schedule for them is [`set_lr_factor`](Self::set_lr_factor).
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        Domain::NotNegative.check("lr", lr)?;
        self.config.require_one_rate("set_lr")?;
        self.groups_mut().iter_mut().for_each(|group| group.lr = lr);
        self.config.options.lr_factor = 1.0;
        Ok(())
    }

    /// Makes every group step at `factor` times its own rate, for steps recorded from now on.
    /// It replaces the previous factor, as PyTorch's `LambdaLR` does.
    pub fn set_lr_factor(&mut self, factor: f64) -> Result<()> {
        Domain::NotNegative.check("lr_factor", factor)?;
        (self.config.options.lr_factor, self.edited) = (factor, true);
        Ok(())
    }

    /// What multiplies every group's rate. It is 1 unless it was set, here or in a loaded checkpoint.
    pub fn lr_factor(&self) -> f64 {
        self.config.options.lr_factor
    }

    /// Multiplies a tensor's learning rate by one factor for each column, for steps recorded from now on.
    ///
    /// If the tensor had no [column rates](crate::Config::column_lr) before, bind it again.
    pub fn set_column_lr(&mut self, name: &str, factors: &[f64]) -> Result<()> {
        let index = self.names.index(name)?;
        self.config.tensors[index].check_column_lr(factors)?;
        if self.state.tensors[index].column_lr.is_none() {
            self.require_no_open_step("give a tensor its first column rates")?;
            self.retire(index, "was given column rates");
        }
        self.config.tensors[index].column_lr = Some(factors.into());
        self.store_column_lr(index);
        Ok(())
    }

    /// Copies a tensor's column rates from the config to where the kernels get them.
    pub(super) fn store_column_lr(&mut self, index: usize) {
        let Some(factors) = &self.config.tensors[index].column_lr else { return };
        let end = self.column_lr.len();
        let start = *self.state.tensors[index].column_lr.get_or_insert(end as u32) as usize;
        self.column_lr.resize(end.max(start + factors.len()), 0.0);
        self.column_lr[start..].iter_mut().zip(factors).for_each(|(to, &from)| *to = from as f32);
        self.edited = true;
    }

    /// Sets the [divisor](crate::Config::grad_divisor), for steps recorded from now on.
    pub fn set_grad_divisor(&mut self, divisor: f64) -> Result<()> {
        Domain::Positive.check("grad_divisor", divisor)?;
        (self.config.options.grad_divisor, self.edited) = (divisor, true);
        Ok(())
    }

    /// Sets the [average's decay](crate::Config::average_decay), for steps recorded from now on.
    pub fn set_average_decay(&mut self, decay: f64) -> Result<()> {
        Domain::Decay.check("average_decay", decay)?;
        (self.config.options.average_decay, self.edited) = (Some(decay), true);
        Ok(())
    }

    /// Each group's hyper-parameters. They are checked when the next step is recorded.
    /// A group steps at its rate times the [factor](Self::lr_factor).
    pub fn groups_mut(&mut self) -> &mut [Group<R>] {
        self.edited = true;
        &mut self.config.groups
    }

    /// Replaces one group's hyper-parameters. They are checked at once, and an error changes nothing.
    pub fn set_group(&mut self, index: usize, group: Group<R>) -> Result<()> {
        let missing = || Error::Invalid(format!("there is no group {index}"));
        let old = std::mem::replace(self.groups_mut().get_mut(index).ok_or_else(missing)?, group);
        self.validate_hyperparameters().inspect_err(|_| self.config.groups[index] = old)
    }

    /// Checks all that can change between steps.
    pub(crate) fn validate_hyperparameters(&self) -> Result<()> {
        self.config.validate_hyperparameters()?;
        for (index, (group, rules)) in self.config.groups.iter().zip(&self.group_rules).enumerate()
        {
            let compiled = &self.pipelines.options.rules;
            if !rules.iter().all(|(&rank, &rule)| compiled[rule].serves(&group.rule, rank)) {
                return Err(Error::rule_changed(index));
            }
        }
        Ok(())
    }

    /// Brings the GPU's hyper-parameters up to date for a step of this many `Bindings`.
    pub(super) fn upload_hyperparameters(&mut self, parts: u32) -> Result<()> {
        if !self.edited && parts == self.parts {
            return Ok(());
        }
        self.validate_hyperparameters()?;
        let words = encode(&self.config, parts, self.restarts, &self.column_lr);
        if words != self.hyperparameters.words {
            let layout = &self.pipelines.hyperparameter_layout;
            self.hyperparameters = Hyperparameters::new(&self.backend, layout, words)?;
        }
        (self.edited, self.parts) = (false, parts);
        Ok(())
    }
}
