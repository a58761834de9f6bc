//! The `head` file: how far the log has been acknowledged.
//!
//! It is the envelope `DPHD` round `base u64 | end u64 | offsets u64`, overwritten before each run
//! of acknowledgements. It is not synced, so it may lag after a power cut but is never ahead of
//! what was stored. The writer keeps it locked, which tells readers in other processes that what
//! lies beyond it is not theirs to read yet.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::file::{self, At};

const MAGIC: [u8; 4] = *b"DPHD";
const LEN: usize = 24 + file::ENVELOPE;

#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    /// The segment being written.
    pub(super) base: u64,
    pub(super) end: u64,
    /// The sum of all channels' end offsets, from which recovery learns how many were lost.
    pub(super) offsets: u64,
}

pub(super) struct HeadFile {
    file: File,
    path: PathBuf,
}

impl HeadFile {
    pub(super) fn create(dir: &Path) -> io::Result<Self> {
        let path = dir.join("head");
        let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.at("open", &path)?, path })
    }

    pub(super) fn open(dir: &Path) -> io::Result<Option<Self>> {
        let path = dir.join("head");
        Ok(file::if_found(File::open(&path)).at("open", &path)?.map(|file| Self { file, path }))
    }

    /// `None` if it is damaged, or was caught in the middle of a write.
    pub(super) fn read(&self) -> io::Result<Option<Head>> {
        let mut bytes = [0; LEN];
        let len = self.file.read_at(&mut bytes, 0).at("read", &self.path)?;
        Ok(file::unseal(MAGIC, &bytes[..len]).at("read", &self.path)?.and_then(|mut fields| {
            Some(Head { base: fields.u64()?, end: fields.u64()?, offsets: fields.u64()? })
        }))
    }

    pub(super) fn write(&self, head: Head) -> io::Result<()> {
        let bytes =
            file::seal(MAGIC, |out| file::put_u64s(out, [head.base, head.end, head.offsets]));
        self.file.write_all_at(&bytes, 0).at("write", &self.path)
    }

    /// Readers hold their lock only for a moment, so this waits for them.
    pub(super) fn lock(&self) -> io::Result<()> {
        self.file.lock().at("lock", &self.path)
    }

    /// Runs `look` unless there is a writer, and lets none start meanwhile.
    pub(super) fn unless_writing<T>(&self, look: impl FnOnce() -> T) -> io::Result<Option<T>> {
        match self.file.try_lock_shared() {
            Ok(()) => {
                let seen = look();
                self.file.unlock().at("unlock", &self.path)?;
                Ok(Some(seen))
            }
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).at("lock", &self.path),
        }
    }
}
