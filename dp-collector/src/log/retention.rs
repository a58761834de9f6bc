//! The thread that deletes old segments or gives back their cache, and answers SINK_ACK replies that
//! have waited too long.

use std::fs;
use std::io;
use std::mem;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::cache::{RECENT, Released};
use super::checkpoints::Hold;
use super::file::{self, At};
use super::index;
use super::{Shared, segment};

/// When to delete the oldest segments. With nothing set, the log only grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// While the log is larger than this, except what a checkpoint holds.
    pub size: Option<u64>,
    /// Once they are older than this, except what a checkpoint holds.
    pub age: Option<Duration>,
    /// While the log is larger than this, held or not. Readers are told of the gap.
    pub hard_cap: Option<u64>,
}

/// Wakes the thread.
#[derive(Default)]
pub(super) struct Janitor {
    wanted: Mutex<Wanted>,
    changed: Condvar,
}

#[derive(Default)]
struct Wanted {
    pass: bool,
    stop: bool,
}

impl Janitor {
    pub(super) fn nudge(&self) {
        self.wanted.lock().pass = true;
        self.changed.notify_one();
    }

    pub(super) fn stop(&self) {
        self.wanted.lock().stop = true;
        self.changed.notify_one();
    }

    /// Tells whether to go on.
    fn wait(&self, deadline: Option<Instant>) -> bool {
        let mut wanted = self.wanted.lock();
        if !wanted.pass && !wanted.stop {
            match deadline {
                Some(deadline) => _ = self.changed.wait_until(&mut wanted, deadline),
                None => self.changed.wait(&mut wanted),
            }
        }
        wanted.pass = false;
        !wanted.stop
    }
}

pub(super) fn run(shared: &Shared) {
    let age = shared.options.retention.age;
    let period = age.map(|age| (age / 4).clamp(Duration::from_millis(50), Duration::from_secs(60)));
    let (mut failing, mut released) = (false, Released::new(shared));
    loop {
        let result = sweep(shared).and(released.advance(shared, RECENT));
        if !mem::replace(&mut failing, result.is_err())
            && let Err(error) = result
        {
            tracing::error!("retention is held up: {error}");
        }
        let now = Instant::now();
        let deadlines = [shared.gate.expire(now), period.map(|period| now + period)];
        if !shared.janitor.wait(deadlines.into_iter().flatten().min()) {
            return;
        }
    }
}

pub(super) fn sweep(shared: &Shared) -> io::Result<()> {
    // Only sealed segments are deleted, so a quiet log's last one is sealed for its age.
    let written_since = shared.view.lock().written_since;
    if written_since.zip(shared.options.retention.age).is_some_and(|(at, age)| at.elapsed() >= age)
    {
        shared.queue.lock().roll_wanted = true;
        shared.work.notify_one();
    }
    while !shared.janitor.wanted.lock().stop && delete_oldest(shared)? {}
    Ok(())
}

/// Tells whether it did.
fn delete_oldest(shared: &Shared) -> io::Result<bool> {
    // A checkpoint that is saved after this look finds the segment gone already.
    let frozen = shared.checkpoints.freeze();
    let view = shared.view.lock();
    let (base, size) = (view.start(), view.end - view.start());
    let Some(&next) = view.bases.get(1) else { return Ok(false) };
    drop(view);

    let Retention { size: max_size, age, hard_cap } = shared.options.retention;
    let path = segment::path(&shared.dir, base);
    let older_than = |age| {
        let modified = fs::metadata(&path).and_then(|metadata| metadata.modified());
        modified.is_ok_and(|modified| modified.elapsed().is_ok_and(|elapsed| elapsed >= age))
    };
    let forwarded = || {
        let checkpoints = shared.checkpoints.all();
        checkpoints.values().any(|checkpoint| matches!(checkpoint.hold, Hold::Position(_)))
    };
    let forced = hard_cap.is_some_and(|cap| size > cap);
    let due = max_size.is_some_and(|max_size| size > max_size)
        || age.is_some_and(older_than)
        || forwarded() && shared.check_space().is_err();
    if !forced && !due {
        return Ok(false);
    }

    let holder = holder(shared, base, next)?;
    if holder.is_some() && !forced {
        return Ok(false);
    }
    let mut view = shared.view.lock();
    view.bases.pop_front();
    view.stats.deleted_bytes += next - base;
    view.stats.deleted_unread_bytes += if holder.is_some() { next - base } else { 0 };
    drop((view, frozen));
    if let Some(holder) = holder {
        tracing::warn!("the hard cap deletes {}, which {holder:?} has not read", path.display());
    }
    for path in [index::path(&shared.dir, base), path] {
        file::if_found(fs::remove_file(&path)).at("remove", &path)?;
    }
    Ok(true)
}

/// The name of a checkpoint that has not finished with the segment.
pub(super) fn holder(shared: &Shared, base: u64, next: u64) -> io::Result<Option<String>> {
    if shared.checkpoints.any_damaged() {
        return Ok(Some("a damaged checkpoint".to_owned()));
    }
    for (name, checkpoint) in shared.checkpoints.all() {
        let holds = match &checkpoint.hold {
            Hold::Position(position) => *position < segment::end_before(&shared.dir, next)?,
            hold => {
                let tracks = shared.sealed_tracks(base)?.unwrap_or_default();
                shared.view.lock().channels.iter().any(|state| {
                    let track = tracks.get(&state.digest).filter(|track| track.end > track.first);
                    track.zip(hold.offset(&state.channel)).is_some_and(|(t, next)| next < t.end)
                })
            }
        };
        if holds {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
