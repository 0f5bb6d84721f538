//! From the rates of Burn's scheduler to those of our groups.

use burn::optim::lr_scheduler::module_lr_scheduler::ModuleLearningRate;
use wgpu_optim::{Error, Optimizer, Result, Rule};

use crate::census::{Listing, Listings};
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

/// Refuses rates that would give one rate to groups that have several, with a gradient or not.
pub(crate) fn refuse_merging<R: Rule>(
    optimizer: &Optimizer<R>,
    lr: &ModuleLearningRate,
    listings: &Listings,
) -> Result<()> {
    let groups = optimizer.config().groups();
    let rates = listings.iter().filter_map(|(id, Listing { name, .. })| {
        Some((groups[optimizer.group_of(name).ok()?].lr, lr.lr_from_param(*id, Some(name))))
    });
    let (own, scheduled): (Vec<_>, Vec<_>) = rates.unzip();
    let differ = |rates: &[f64]| rates.iter().any(|rate| rate.to_bits() != rates[0].to_bits());
    if !differ(&own) || differ(&scheduled) {
        return Ok(());
    }
    let own: Vec<_> = groups.iter().map(|group| group.lr).collect();
    Err(Error::Invalid(format!(
        "the step's one rate would replace the groups' own ({own:?}): give each its rate with \
         `ModuleLrScheduler::with_group`, or make their own rates equal"
    )))
}
