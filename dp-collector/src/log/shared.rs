//! What the writer, the janitor and the readers of one log have in common.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::Options;
use super::checkpoints::Checkpoints;
use super::file::At;
use super::gate::Gate;
use super::index::{self, Index, Track};
use super::queue::Queue;
use super::retention::Janitor;
use super::view::View;

/// Locks are taken in this order: checkpoints, `rebuilding`, `queue`, `view`.
pub(super) struct Shared {
    pub(super) dir: PathBuf,
    pub(super) options: Options,
    pub(super) queue: Mutex<Queue>,
    /// Whether the queue is full or failing, to be read without its lock.
    pub(super) congested: AtomicBool,
    /// Wakes the writer.
    pub(super) work: Condvar,
    pub(super) view: Mutex<View>,
    /// Wake the threads and the tasks that wait for the log to grow.
    pub(super) grown: Condvar,
    pub(super) watch: watch::Sender<u64>,
    pub(super) checkpoints: Checkpoints,
    pub(super) gate: Gate,
    pub(super) janitor: Arc<Janitor>,
    pub(super) rebuilding: Mutex<()>,
    /// The base and the tracks of the sealed segment last asked for, which is mostly the oldest.
    pub(super) last_tracks: Mutex<Option<(u64, Arc<Tracks>)>>,
}

pub(super) type Tracks = HashMap<u128, Track>;

impl Shared {
    pub(super) fn announce(&self, end: u64) {
        self.grown.notify_all();
        self.watch.send_replace(end);
    }

    pub(super) fn wait_past(&self, position: u64, timeout: Duration) {
        let mut view = self.view.lock();
        if view.end <= position {
            self.grown.wait_for(&mut view, timeout);
        }
    }

    /// The bytes free for this user, and the size of the file system.
    pub(super) fn disk(&self) -> io::Result<(u64, u64)> {
        let disk = rustix::fs::statvfs(&self.dir).at("measure", &self.dir)?;
        Ok((
            disk.f_bavail.saturating_mul(disk.f_frsize),
            disk.f_blocks.saturating_mul(disk.f_frsize),
        ))
    }

    /// Fails when the disk is nearly full. The reserve is what lets checkpoints still be saved,
    /// and so lets the log be read and deleted.
    pub(super) fn check_space(&self) -> io::Result<()> {
        let (free, size) = self.disk()?;
        let reserve = self.options.min_free.unwrap_or((size / 20).min(256 << 20));
        if free >= reserve {
            return Ok(());
        }
        let (dir, free, reserve) = (self.dir.display(), ByteSize(free), ByteSize(reserve));
        let message = format!(
            "the disk of {dir} has {free} free, less than min_free ({reserve}); free some space \
             or set retention"
        );
        Err(io::Error::new(io::ErrorKind::StorageFull, message))
    }

    /// Looks in a sealed segment's index, which is rebuilt if need be. `None` if retention has
    /// deleted the segment.
    pub(super) fn with_index<T>(
        &self,
        base: u64,
        look: impl Fn(&Index) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let attempt = || Index::open(&self.dir, base).and_then(|index| look(&index));
        let mut result = attempt();
        if result.as_ref().is_err_and(index::needs_rebuilding) {
            let _one_at_a_time = self.rebuilding.lock();
            let bases = Vec::from(self.view.lock().bases.clone());
            let Ok(number) = bases.binary_search(&base) else { return Ok(None) };
            result = attempt().or_else(|_| {
                index::rebuild(&self.dir, &bases[..bases.len().min(number + 2)])?;
                attempt()
            });
        }
        result.map(Some).at("read", &index::path(&self.dir, base))
    }

    /// The tracks of the sealed segment at `base`. `None` if retention has deleted it.
    pub(super) fn sealed_tracks(&self, base: u64) -> io::Result<Option<Arc<Tracks>>> {
        if let Some((_, tracks)) =
            self.last_tracks.lock().as_ref().filter(|(known, _)| *known == base)
        {
            return Ok(Some(tracks.clone()));
        }
        let tracks = self.with_index(base, Index::tracks)?.map(Arc::new);
        *self.last_tracks.lock() = tracks.clone().map(|tracks| (base, tracks));
        Ok(tracks)
    }
}
