//! Giving back the page cache that old segments take.
//!
//! Left alone, a busy log fills all free memory with bytes that few will read again, and every write
//! then pays for a fresh page. Pages given back here are the ones that the next writes use.

use std::fs::File;
use std::io;

use rustix::fs::{Advice, fadvise};

use super::file::{self, At};
use super::retention::holder;
use super::{Shared, segment};

/// The newest part of the log, which stays cached for readers that have no checkpoint.
pub(super) const RECENT: u64 = 64 << 20;

/// How far the cache has been given back since the log was opened.
pub(super) struct Released {
    pub(super) end: u64,
    /// The segment that was being written at the last look. One look for each is enough.
    looked_at: u64,
}

impl Released {
    pub(super) fn new(shared: &Shared) -> Self {
        let base = shared.view.lock().base();
        Self { end: base, looked_at: base }
    }

    /// Lets go of the segments before the `recent` newest bytes, up to one that a checkpoint holds.
    pub(super) fn advance(&mut self, shared: &Shared, recent: u64) -> io::Result<()> {
        let active = shared.view.lock().base();
        if std::mem::replace(&mut self.looked_at, active) == active {
            return Ok(());
        }
        while let Some((base, next)) = self.oldest_cached(shared)
            && next + recent <= active
            && holder(shared, base, next)?.is_none()
        {
            self.end = next;
            let path = segment::path(&shared.dir, base);
            if let Some(file) = file::if_found(File::open(&path)).at("open", &path)? {
                // It is only advice, and a file system may not take it.
                _ = fadvise(file, 0, None, Advice::DontNeed);
            }
        }
        Ok(())
    }

    /// The bases of that segment and the next, if it is sealed.
    fn oldest_cached(&self, shared: &Shared) -> Option<(u64, u64)> {
        let bases = &shared.view.lock().bases;
        let number = bases.partition_point(|&base| base < self.end);
        bases.get(number).copied().zip(bases.get(number + 1).copied())
    }
}
