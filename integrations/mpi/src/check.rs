//! Refusing what cannot be sharded.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use mpi::traits::Communicator;
use wgpu_optim::{Config, Error, Gpu, Param, Result, Rule, Sgd, Tuning, wgpu};

use crate::collective::from_first_rank;

/// Every rank must describe the same run.
pub(crate) fn same_run<R: Rule>(
    world: &impl Communicator,
    config: &Config<R>,
    params: &[Param],
    resumes: bool,
) -> Result<()> {
    // The tuning and the limits bear on speed only, so each rank may choose them for its own GPU.
    let config = config.clone().tuning(Tuning::HARDWARE).limits(wgpu::Limits::default());
    let mut hasher = DefaultHasher::new();
    (format!("{config:?}"), params.iter().map(Param::name).collect::<Vec<_>>(), resumes)
        .hash(&mut hasher);
    if from_first_rank(world, hasher.finish()) != hasher.finish() {
        return Err(Error::Invalid(
            "this rank's config, order of tensors or use of a checkpoint differs from rank 0's"
                .into(),
        ));
    }
    Ok(())
}

/// Every tensor needs weights and a dense gradient, and no other view.
pub(crate) fn views<R: Rule>(gpu: &Gpu, config: &Config<R>, params: &[Param]) -> Result<()> {
    let refuse = |name: &str, problem: &str| {
        Err(Error::Tensor { name: name.into(), problem: problem.into() })
    };
    for param in params {
        if let Some(problem) = unsupported(param) {
            return refuse(param.name(), problem);
        }
    }
    let given: HashSet<_> = params.iter().map(Param::name).collect();
    if let Some((name, _)) = config.lens().find(|(name, _)| !given.contains(name)) {
        return refuse(name, "it has no views");
    }
    // A rank binds only its share. An optimizer with no state checks all the views, overlaps included.
    let checker = Config::new(Sgd::default()).unchecked().tensors(config.lens());
    checker.build(&gpu.device, &gpu.queue)?.bind(params.iter().cloned()).map(drop)
}

fn unsupported(param: &Param) -> Option<&'static str> {
    let (name, weights) = (param.name(), param.weights());
    let plain = Param::new(name, weights.clone(), param.grad().clone());
    // With the same copy and average, two params can differ only in their gradient or its rows.
    let levelled = |param: &Param| param.clone().copy(weights.clone()).average(weights.clone());
    if *param == plain {
        None
    } else if levelled(param) == levelled(&plain) {
        Some("a copy or an average would be kept up on its owner only")
    } else if levelled(param) == levelled(&Param::without_grad(name, weights.clone())) {
        Some("a sharded tensor needs a gradient view: to hold it still, put it in a frozen group")
    } else {
        Some(
            "a mask or a list of rows cannot be sharded, since each rank would select its own: \
             give it a dense gradient",
        )
    }
}
