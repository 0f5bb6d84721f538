//! Checkpoints of all ranks, of which the last whole one always loads.
//!
//! Each save fills a new numbered folder. The file `latest` names it only once
//! every rank is done, and the folder that it named before is removed after that.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fs, io};

use atomic_write_file::AtomicWriteFile;
use mpi::traits::Communicator;
use wgpu_optim::{Blocking, Checkpoint, Rule};

use crate::{Result, Sharded, agree};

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
    Ok(Some((Checkpoint::open_all((0..ranks).map(|rank| file(&folder, rank)))?, folder)))
}

impl<R: Rule + serde::Serialize, C: Communicator> Sharded<'_, R, C> {
    /// Saves every rank's state under `root`, which all ranks must see, in place of the last save there.
    ///
    /// Rank 0 calls `add_files` with the new folder, for the weights and whatever
    /// else must stay in step with the state.
    pub fn save(
        &self,
        root: impl AsRef<Path>,
        add_files: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let (root, rank) = (root.as_ref(), self.world.rank() as u32);
        let last = agree(self.world, read_pointer(root))?.map(|(save, _)| save);
        let save = last.map_or(0, |last| last + 1);
        let new = folder(root, save);
        agree(self.world, fs::create_dir_all(&new))?;
        agree(self.world, self.optimizer.save(file(&new, rank)).block_on())?;

        let publish = || -> io::Result<()> {
            add_files(&new)?;
            for entry in fs::read_dir(&new)? {
                fs::File::open(entry?.path())?.sync_all()?;
            }
            let mut pointer = AtomicWriteFile::open(root.join(POINTER))?;
            writeln!(pointer, "{save} {}", self.world.size())?;
            pointer.commit()?;
            last.map_or(Ok(()), |last| fs::remove_dir_all(folder(root, last)))
        };
        agree(self.world, if rank == 0 { publish() } else { Ok(()) })
    }
}
