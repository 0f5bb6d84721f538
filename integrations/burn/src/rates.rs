//! From the rates of Burn's scheduler to those of our groups.

use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use wgpu_optim::{Blocking, Error, Optimizer, Result, Rule};

use crate::walk::Pair;

/// The rate that the scheduler gives each group's parameters, unless none has a gradient.
pub(crate) fn of_groups<R: Rule>(
    optimizer: &Optimizer<R>,
    lr: &ModuleLearningRate,
    pairs: &[Pair],
) -> Result<Vec<Option<f64>>> {
    let mut rates = vec![None; optimizer.config().groups().len()];
    for Pair { id, name, .. } in pairs {
        let (group, rate) = (optimizer.group_of(name)?, lr.lr_from_param(*id, Some(name)));
        if rates[group].replace(rate).is_some_and(|other: f64| other.to_bits() != rate.to_bits()) {
            let problem = "its scheduled rate differs from its group's: give it a group of its own";
            return Err(Error::Tensor { name: name.clone(), problem: problem.into() });
        }
    }
    Ok(rates)
}

/// Refuses a run's first step if it would give one rate to groups that were built with several.
pub(crate) fn refuse_merging<R: Rule>(
    optimizer: &Optimizer<R>,
    rates: &[Option<f64>],
) -> Result<()> {
    let groups = optimizer.config().groups().iter().zip(rates);
    let (built, scheduled): (Vec<_>, Vec<_>) =
        groups.filter_map(|(group, &rate)| Some((group.lr, rate?))).unzip();
    let differ = |rates: &[f64]| rates.iter().any(|rate| rate.to_bits() != rates[0].to_bits());
    // The rates of a run that was loaded are those of its schedules, which may meet.
    if !differ(&built) || differ(&scheduled) || optimizer.report().block_on()?.steps > 0 {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the step's one rate would replace the groups' own ({built:?}): leave `lr` out of the \
         config, and give each its rate with `ModuleLrScheduler::with_group`"
    )))
}
