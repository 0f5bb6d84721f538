//! Checkpoints of all ranks, of which the last whole one always loads.
//!
//! Each save fills a new numbered folder. The file `latest` names it only once
//! every rank is done, and the folder that it named before is removed after that.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fs, io};

use mpi::traits::Communicator;
use wgpu_optim::{Blocking, Checkpoint, Rule, Snapshot, replace_file};

use crate::collective::{agree, from_first_rank};
use crate::{Result, Sharded};

const POINTER: &str = "latest";

/// The number of the last whole save, and of the ranks that made it.
fn read_pointer(root: &Path) -> io::Result<Option<(u64, u32)>> {
    let text = match fs::read_to_string(root.join(POINTER)) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let parsed = text
        .trim()
        .split_once(' ')
        .and_then(|(save, ranks)| Some((save.parse().ok()?, ranks.parse().ok()?)));
    parsed
        .map(Some)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "`latest` is not two numbers"))
}

fn folder(root: &Path, save: u64) -> PathBuf {
    root.join(format!("save-{save}"))
}

fn file(folder: &Path, rank: u32) -> PathBuf {
    folder.join(format!("rank-{rank}.safetensors"))
}

/// The last whole checkpoint under `root`, if any, and the folder that has the caller's own files.
pub fn latest(root: impl AsRef<Path>) -> Result<Option<(Checkpoint, PathBuf)>> {
    let Some((save, ranks)) = read_pointer(root.as_ref())? else { return Ok(None) };
    let folder = folder(root.as_ref(), save);
    Ok(Some((open(&folder, ranks)?, folder)))
}

impl<R: Rule + serde::Serialize, C: Communicator> Sharded<'_, R, C> {
    /// Saves every rank's share of the state and of the weights under `root`, which all ranks
    /// must see, in place of the last save there.
    ///
    /// [`Checkpoint::restore_weights`] brings the weights back, and
    /// [`Checkpoint::metadata`] rank 0's `metadata`, such as the position in the data.
    pub fn save_with_weights(
        &self,
        root: impl AsRef<Path>,
        metadata: impl IntoIterator<Item = (impl Into<String>, impl ToString)>,
    ) -> Result<()> {
        let snapshot = self.optimizer.snapshot().weights(self.shares.own());
        let snapshot = metadata
            .into_iter()
            .fold(snapshot, |snapshot, (key, value)| snapshot.metadata(key, value));
        self.save_snapshot(root.as_ref(), snapshot, |_| Ok(()))
    }

    /// Like [`save_with_weights`](Self::save_with_weights), but saves the state alone.
    ///
    /// Rank 0 calls `add_files` with the new folder, for the weights and whatever
    /// else must stay in step with the state.
    pub fn save(
        &self,
        root: impl AsRef<Path>,
        add_files: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        self.save_snapshot(root.as_ref(), self.optimizer.snapshot(), add_files)
    }

    fn save_snapshot(
        &self,
        root: &Path,
        snapshot: Snapshot<'_, R>,
        add_files: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let (rank, ranks) = (self.world.rank() as u32, self.world.size() as u32);
        let number = agree(self.world, if rank == 0 { start_save(root) } else { Ok(0) })?;
        let save = from_first_rank(self.world, number);
        let new = folder(root, save);
        agree(self.world, snapshot.save(file(&new, rank)).block_on())?;

        let publish = || -> Result<()> {
            // Ranks whose hyper-parameters have parted ways write files that do not load together.
            open(&new, ranks)?;
            add_files(&new)?;
            for entry in fs::read_dir(&new)? {
                fs::File::open(entry?.path())?.sync_all()?;
            }
            replace_file(root.join(POINTER), format!("{save} {ranks}\n").as_bytes())?;
            Ok(save.checked_sub(1).map_or(Ok(()), |last| remove(&folder(root, last)))?)
        };
        agree(self.world, if rank == 0 { publish() } else { Ok(()) })
    }
}

/// Makes the next save's folder, empty even if a crash left one, and returns its number.
fn start_save(root: &Path) -> io::Result<u64> {
    let save = read_pointer(root)?.map_or(0, |(last, _)| last + 1);
    remove(&folder(root, save))?;
    // A crash just after the last save was published can have left the one before it.
    save.checked_sub(2).map_or(Ok(()), |old| remove(&folder(root, old)))?;
    fs::create_dir_all(folder(root, save))?;
    Ok(save)
}

fn remove(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn open(folder: &Path, ranks: u32) -> Result<Checkpoint> {
    Ok(Checkpoint::open_all((0..ranks).map(|rank| file(folder, rank)))?)
}
