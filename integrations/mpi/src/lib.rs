//! Optimizer state sharded over MPI ranks (ZeRO stage 1). `docs/sharding.md` is the guide.

mod check;
mod checkpoint;
mod collective;
mod shares;

pub use checkpoint::latest;
pub use collective::run;

use std::collections::HashSet;

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};
use wgpu_optim::wgpu::CommandEncoder;
use wgpu_optim::{
    Bindings, Blocking, Checkpoint, Config, Dtype, Gpu, Optimizer, Param, Rule, View,
};

use collective::agree;
use shares::Shares;

/// Why a collective call failed. When it fails on one rank, it fails on all.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// On this rank.
    #[error(transparent)]
    Optimizer(#[from] wgpu_optim::Error),
    /// In the checkpoint's folder.
    #[error("checkpoint folder: {0}")]
    Io(#[from] std::io::Error),
    /// Another rank has the cause.
    #[error("rank {0} failed")]
    Peer(i32),
}

/// A result with this crate's [`Error`](enum@Error).
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One rank's part of an optimizer. Every rank has all the weights and gradients,
/// and the state of only its share of the tensors.
///
/// Every call that can fail is collective: all ranks must make it, in the same order.
pub struct Sharded<'a, R, C> {
    world: &'a C,
    gpu: Gpu,
    optimizer: Optimizer<R>,
    /// Of this rank's share.
    bindings: Bindings,
    /// The ranks' mean gradient for each tensor of the share. The caller's gradients are only read.
    means: Vec<View>,
    shares: Shares,
}

impl<'a, R: Rule, C: Communicator> Sharded<'a, R, C> {
    /// `config` describes the whole model, and `params` has the views of all its tensors.
    pub fn new(world: &'a C, gpu: &Gpu, config: Config<R>, params: Vec<Param>) -> Result<Self> {
        Self::resume(world, gpu, config, params, None)
    }

    /// Like [`new`](Self::new), with the state of a checkpoint from any number of ranks: see [`latest`].
    ///
    /// The hyper-parameters are those of `config`. [`Checkpoint::config`] gives the saved ones.
    pub fn resume(
        world: &'a C,
        gpu: &Gpu,
        config: Config<R>,
        params: Vec<Param>,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Self> {
        agree(world, check::same_run(world, &config, &params, checkpoint.is_some()))?;
        agree(world, check::views(gpu, &config, &params))?;
        let shares = Shares::new(world, params)?;
        let elsewhere: HashSet<_> = shares.elsewhere().map(Param::name).collect();
        let keep = |name: &str| !elsewhere.contains(name);
        let config = config.retain(keep);
        let optimizer = match checkpoint {
            None => config.build(&gpu.device, &gpu.queue),
            Some(all) => all.retain(keep).restore(config, &gpu.device, &gpu.queue).block_on(),
        };
        let made = optimizer.and_then(|optimizer| {
            let means =
                gpu.alloc_packed(shares.own().iter().map(|param| (Dtype::F32, param.grad().len)))?;
            let params = shares
                .own()
                .iter()
                .zip(&means)
                .map(|(param, mean)| (param.name(), param.weights().clone(), mean.clone()));
            Ok((optimizer.bind(params)?, means, optimizer))
        });
        let (bindings, means, optimizer) = agree(world, made)?;
        Ok(Self { world, gpu: gpu.clone(), optimizer, bindings, means, shares })
    }

    /// Averages the ranks' gradients, steps each share, and gives every rank the new weights.
    /// The ranks clip by one global norm, and skip together.
    pub fn step(&mut self) -> Result<()> {
        let own = self.mean_of_own_grads()?;
        // Ranks that have measured would otherwise be left with an open step when another fails.
        self.step_share(&own).inspect_err(|_| self.optimizer.cancel_step())?;
        self.exchange_weights()
    }

    /// Gives every rank the weights to evaluate: see [`Optimizer::record_eval_mode`].
    pub fn eval_mode(&mut self) -> Result<()> {
        agree(self.world, self.submit(Optimizer::record_eval_mode))?;
        self.exchange_weights()
    }

    /// Gives every rank the weights to train again.
    pub fn train_mode(&mut self) -> Result<()> {
        agree(self.world, self.submit(Optimizer::record_train_mode))?;
        self.exchange_weights()
    }

    fn mean_of_own_grads(&self) -> Result<Vec<f32>> {
        let (mut all, ranks) = (Vec::new(), self.world.size() as f32);
        let read = self.shares.by_rank.iter().try_for_each(|params| {
            all.extend(
                self.shares.pad(self.gpu.read_all(params.iter().map(Param::grad)).block_on()?),
            );
            Ok::<_, Error>(())
        });
        agree(self.world, read)?;
        // Divided first, so that the sum of finite gradients is finite.
        all.iter_mut().for_each(|grad| *grad /= ranks);
        let mut own = vec![0f32; self.shares.padded];
        self.world.reduce_scatter_block_into(&all[..], &mut own[..], SystemOperation::sum());
        Ok(own)
    }

    fn step_share(&mut self, own_grads: &[f32]) -> Result<()> {
        let squares = agree(self.world, self.measure(own_grads))?;
        let mut total = [0f32; 4];
        self.world.all_reduce_into(&squares[..], &mut total[..], SystemOperation::sum());
        agree(self.world, self.apply(&total))
    }

    fn measure(&mut self, own_grads: &[f32]) -> Result<Vec<f32>> {
        self.gpu.write_all(deal(self.means.iter(), own_grads)).block_on()?;
        self.submit(Optimizer::record_measure)?;
        Ok(self.gpu.read(&self.optimizer.squares()).block_on()?)
    }

    fn apply(&mut self, total_squares: &[f32]) -> Result<()> {
        self.gpu.write(&self.optimizer.squares(), total_squares).block_on()?;
        self.submit(Optimizer::record_apply)?;
        if self.optimizer.config().zeroes_grads() {
            let grads = self.shares.by_rank.iter().flatten().map(Param::grad);
            self.gpu
                .write_all(grads.map(|grad| (grad, vec![0.0; grad.len as usize])))
                .block_on()?;
        }
        Ok(())
    }

    /// Runs one of the optimizer's `record_` calls over this rank's share.
    fn submit(
        &mut self,
        record: impl FnOnce(&mut Optimizer<R>, &mut CommandEncoder, &Bindings) -> wgpu_optim::Result<()>,
    ) -> Result<()> {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        record(&mut self.optimizer, &mut encoder, &self.bindings)?;
        self.gpu.queue.submit([encoder.finish()]);
        Ok(())
    }

    /// Sends each share's weights from its owner to the other ranks.
    fn exchange_weights(&self) -> Result<()> {
        let own = self.gpu.read_all(self.shares.own().iter().map(Param::weights)).block_on();
        let own = self.shares.pad(agree(self.world, own)?);
        let mut all = vec![0f32; self.shares.padded * self.world.size() as usize];
        self.world.all_gather_into(&own[..], &mut all[..]);
        let others = self.shares.by_rank.iter().zip(all.chunks(self.shares.padded)).enumerate();
        let others = others.filter(|(rank, _)| *rank != self.shares.rank);
        let writes = others
            .flat_map(|(_, (params, values))| deal(params.iter().map(Param::weights), values));
        agree(self.world, self.gpu.write_all(writes).block_on())
    }

    /// This rank's optimizer, for its report and its loss scale, which are the same on all ranks.
    pub fn optimizer(&self) -> &Optimizer<R> {
        &self.optimizer
    }

    /// This rank's optimizer. Change hyper-parameters alike on all ranks.
    pub fn optimizer_mut(&mut self) -> &mut Optimizer<R> {
        &mut self.optimizer
    }
}

/// Pairs each view with its run of the values.
fn deal<'v>(
    views: impl Iterator<Item = &'v View>,
    mut values: &'v [f32],
) -> impl Iterator<Item = (&'v View, &'v [f32])> {
    views.map(move |view| {
        (view, values.split_off(..view.len as usize).expect("a share fits its block"))
    })
}
