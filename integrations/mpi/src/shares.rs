//! Which rank owns which tensors.

use std::hash::{DefaultHasher, Hash, Hasher};

use mpi::traits::{Communicator, Root};
use wgpu_optim::{Config, Error, Param, Rule, balanced_split};

use crate::{Result, agree};

pub(crate) struct Shares {
    pub rank: usize,
    pub by_rank: Vec<Vec<Param>>,
    /// Elements in the largest share. The collectives move blocks of this size.
    pub padded: usize,
}

impl Shares {
    pub fn new<R: Rule>(
        world: &impl Communicator,
        config: &Config<R>,
        params: Vec<Param>,
    ) -> Result<Self> {
        let lens: Vec<_> = params.iter().map(|param| param.weights().len).collect();
        let mut by_rank = vec![Vec::new(); world.size() as usize];
        let ranks = by_rank.len().try_into().expect("there is a rank");
        let checked = check(world, config, &params);
        for (param, owner) in params.into_iter().zip(balanced_split(&lens, ranks)) {
            by_rank[owner].push(param);
        }
        let size =
            |share: &Vec<Param>| share.iter().map(|param| param.weights().len as usize).sum();
        let padded = by_rank.iter().map(size).fold(1, usize::max);
        let countable = match i32::try_from(padded * by_rank.len()) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Invalid(
                "MPI counts in 32 bits: the ranks' padded shares must total under 2^31".into(),
            )),
        };
        agree(world, checked.and(countable))?;
        Ok(Self { rank: world.rank() as usize, by_rank, padded })
    }

    pub fn own(&self) -> &[Param] {
        &self.by_rank[self.rank]
    }

    pub fn elsewhere(&self) -> impl Iterator<Item = &Param> {
        self.by_rank
            .iter()
            .enumerate()
            .filter(|(rank, _)| *rank != self.rank)
            .flat_map(|(_, share)| share)
    }

    /// A share's tensors end to end, as one block.
    pub fn pad(&self, tensors: Vec<Vec<f32>>) -> Vec<f32> {
        let mut block = tensors.concat();
        block.resize(self.padded, 0.0);
        block
    }
}

/// The views must be the config's tensors, and those must be rank 0's.
fn check<R: Rule>(
    world: &impl Communicator,
    config: &Config<R>,
    params: &[Param],
) -> Result<(), Error> {
    let mut hasher = DefaultHasher::new();
    params.iter().for_each(|param| (param.name(), param.weights().len).hash(&mut hasher));
    let mut first_ranks = hasher.finish();
    world.process_at_rank(0).broadcast_into(&mut first_ranks);
    if first_ranks != hasher.finish() {
        return Err(Error::Invalid(
            "this rank's tensors, or their order, differ from rank 0's".into(),
        ));
    }
    let mut unbound: std::collections::HashMap<_, _> = config.lens().collect();
    for param in params {
        let plain = Param::new(param.name(), param.weights().clone(), param.grad().clone());
        let problem = match unbound.remove(param.name()) {
            _ if *param != plain => "a copy or an average would be kept up on its owner only",
            Some(len) if len == param.weights().len && len == param.grad().len => continue,
            _ => "it must be registered, with the length of its views, and be given once",
        };
        return Err(Error::Tensor { name: param.name().into(), problem: problem.into() });
    }
    match unbound.into_keys().min() {
        Some(name) => Err(Error::Tensor { name: name.into(), problem: "it has no views".into() }),
        None => Ok(()),
    }
}
