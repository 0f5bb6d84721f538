//! Replacing a file in one move.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::spec::error::{Error, Result};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Writes a whole file, so that a crash leaves the old one or the new one.
///
/// A symbolic link is followed, and an old file's permissions are kept.
pub fn replace_file(path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    let path = path.as_ref();
    let replace = || {
        let mut replacement = Replacement::start(path)?;
        replacement.file.write_all(contents)?;
        replacement.commit()
    };
    replace().map_err(|error| Error::file(path, error))
}

/// A hidden file beside its target. It stays locked while it is written, which is how
/// a later save tells that one was left by a process that died.
pub struct Replacement {
    pub file: File,
    partial: PathBuf,
    target: PathBuf,
}

impl Replacement {
    pub fn start(path: &Path) -> io::Result<Self> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let target = follow_links(path)?;
        let old = fs::metadata(&target).ok();
        let (Some(folder), true) =
            (target.parent(), old.as_ref().is_none_or(fs::Metadata::is_file))
        else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        };
        // A hash of the name, which may be too long to add to.
        let name = target.file_name().unwrap_or_default().as_encoded_bytes();
        let suffix = format!("-{:08x}.partial", crc32fast::hash(name));
        remove_abandoned(folder, &suffix);
        loop {
            let number = STARTED.fetch_add(1, Ordering::Relaxed);
            let partial =
                folder.join(format!(".wgpu-optim-{}-{number}{suffix}", std::process::id()));
            let file = match File::create_new(&partial) {
                // A process on another machine, or in another container, has this id.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                file => file?,
            };
            // Where a file system has no locks, no save removes another's file either.
            _ = file.lock();
            if !partial.exists() {
                // Another save took it for abandoned just before it was locked.
                continue;
            }
            let replacement = Self { file, partial, target };
            old.map_or(Ok(()), |old| replacement.file.set_permissions(old.permissions()))?;
            return Ok(replacement);
        }
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        fs::rename(&self.partial, &self.target)?;
        match self.target.parent() {
            Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
            _ => Ok(()),
        }
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.partial);
    }
}

/// Where a path leads, even if nothing is there yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let Ok(next) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(next);
    }
    Err(io::Error::other("it is a loop of symbolic links"))
}

/// Removes what killed saves of the same target left. Those of other targets stay:
/// they may be another machine's, which locks do not always reach.
fn remove_abandoned(folder: &Path, suffix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().ends_with(suffix.as_bytes())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
