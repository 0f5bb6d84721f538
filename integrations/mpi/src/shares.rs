//! Which rank owns which tensors.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use mpi::traits::Communicator;
use wgpu_optim::{Config, Error, Gpu, Param, Rule, Sgd, balanced_split};

use crate::Result;
use crate::collective::{agree, from_first_rank};

pub(crate) struct Shares {
    pub rank: usize,
    pub by_rank: Vec<Vec<Param>>,
    /// Elements in the largest share. The collectives move blocks of this size.
    pub padded: usize,
}

impl Shares {
    pub fn new(world: &impl Communicator, params: Vec<Param>) -> Result<Self> {
        let lens: Vec<_> = params.iter().map(|param| param.weights().len).collect();
        let mut by_rank = vec![Vec::new(); world.size() as usize];
        let ranks = by_rank.len().try_into().expect("there is a rank");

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
        agree(world, countable)?;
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

/// Every rank must describe the same run, and the views must suit it.
pub(crate) fn check<R: Rule>(
    world: &impl Communicator,
    gpu: &Gpu,
    config: &Config<R>,
    params: &[Param],
    resumes: bool,
) -> Result<(), Error> {
    let mut hasher = DefaultHasher::new();
    (format!("{config:?}"), params.iter().map(Param::name).collect::<Vec<_>>(), resumes)
        .hash(&mut hasher);
    if from_first_rank(world, hasher.finish()) != hasher.finish() {
        return Err(Error::Invalid(
            "this rank's config, order of tensors or use of a checkpoint differs from rank 0's"
                .into(),
        ));
    }
    let refuse = |name: &str, problem: &str| {
        Err(Error::Tensor { name: name.into(), problem: problem.into() })
    };
    let plain =
        |param: &Param| Param::new(param.name(), param.weights().clone(), param.grad().clone());
    if let Some(param) = params.iter().find(|param| **param != plain(param)) {
        return refuse(param.name(), "a copy or an average would be kept up on its owner only");
    }
    let given: HashSet<_> = params.iter().map(Param::name).collect();
    if let Some((name, _)) = config.lens().find(|(name, _)| !given.contains(name)) {
        return refuse(name, "it has no views");
    }
    // A rank binds only its share. An optimizer with no state checks all the views, overlaps included.
    let checker = Config::new(Sgd::default()).unchecked().tensors(config.lens());
    checker.build(&gpu.device, &gpu.queue)?.bind(params.iter().cloned()).map(drop)
}
