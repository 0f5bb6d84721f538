//! Keeping the ranks in step when one of them fails.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::{Error, Result};

/// Starts MPI and runs `job`. An error or a panic on any rank ends the whole job;
/// otherwise that rank would wait in `MPI_Finalize` while the others wait for it.
///
/// # Panics
///
/// If MPI has been started before.
pub fn run<E: std::fmt::Display>(job: impl FnOnce(&SimpleCommunicator) -> Result<(), E>) {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    match catch_unwind(AssertUnwindSafe(|| job(&world))) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => eprintln!("error on rank {}: {error}", world.rank()),
        Err(_already_printed) => {}
    }
    world.abort(1)
}

pub(crate) fn from_first_rank(world: &impl Communicator, mut value: u64) -> u64 {
    world.process_at_rank(0).broadcast_into(&mut value);
    value
}

/// Makes a failure on one rank a failure on all, so that none is left waiting for it.
pub(crate) fn agree<T>(
    world: &impl Communicator,
    outcome: Result<T, impl Into<Error>>,
) -> Result<T> {
    let mut culprit = -1;
    world.all_reduce_into(
        &if outcome.is_ok() { -1 } else { world.rank() },
        &mut culprit,
        SystemOperation::max(),
    );
    let value = outcome.map_err(Into::into)?;
    if culprit < 0 { Ok(value) } else { Err(Error::Peer(culprit)) }
}
