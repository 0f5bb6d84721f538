//! Which rank owns which tensors.

use mpi::traits::Communicator;
use wgpu_optim::{Error, Param, balanced_split};

use crate::Result;
use crate::collective::agree;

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
