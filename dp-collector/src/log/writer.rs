//! The thread that writes. All that arrives during one write and sync shares the next.

use std::fs::{self, File};
use std::io;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use dp_proto::Code;
use dp_uring::server::Marks;

use super::entry::{self, Entry};
use super::file::{self, At};
use super::head::{Head, HeadFile};
use super::queue::{Batch, Item, Queue};
use super::reply::Replies;
use super::segment::Active;
use super::{AckAfter, Shared, index, state};

/// How long acknowledged data stays unsynced under [`AckAfter::Write`].
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// How long a failing disk is left alone. It also paces the senders that retry.
const FAILURE_PAUSE: Duration = Duration::from_millis(50);
/// How often a failing disk is tried when no message comes to try it with.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A segment ends early rather than let its index outgrow 12 MiB of memory.
const MAX_RUNS: usize = 1 << 19;
/// Free space is looked at again after this many bytes, or after a second.
const SPACE_CHECK_BYTES: u64 = 4 << 20;

pub(super) struct Writer {
    shared: Arc<Shared>,
    active: Active,
    head: HeadFile,
    /// The durable marks. The queue's run ahead of them.
    marks: Marks,
    replies: Replies,
    unsynced_since: Option<Instant>,
    /// When, and at which position, there was last seen to be room.
    space_seen: Option<(Instant, u64)>,
    roll_due: bool,
    /// While writes fail: when one last did, and its length.
    failed: Option<(Instant, usize)>,
    /// Keeps other writers out of the directory.
    _lock: File,
}

impl Writer {
    pub(super) fn new(
        shared: Arc<Shared>,
        active: Active,
        head: HeadFile,
        marks: Marks,
        lock: File,
    ) -> Self {
        let (replies, unsynced_since, space_seen) = Default::default();
        let roll_due = false;
        Self {
            shared,
            active,
            head,
            marks,
            replies,
            unsynced_since,
            space_seen,
            roll_due,
            failed: None,
            _lock: lock,
        }
    }

    /// Records what recovery decided, and shows other processes that there is a writer.
    pub(super) fn begin(&mut self, resume: u64, raised: bool) -> io::Result<()> {
        if resume > self.active.end {
            self.roll(resume)?;
            self.shared.queue.lock().reset(&self.shared.view.lock(), &self.marks);
        } else if raised {
            self.save_state()?;
        }
        self.write_head()?;
        if let Err(error) = self.shared.check_space() {
            self.fail(&mut Batch::default(), &error);
        }
        self.head.lock()
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        let mut batch = Batch::default();
        loop {
            let last = self.take(&mut batch);
            if let Err(error) = self.commit(&mut batch).and_then(|()| self.probe()) {
                self.fail(&mut batch, &error);
                std::thread::sleep(FAILURE_PAUSE);
            }
            batch.items.clear();
            batch.bytes.clear();
            batch.bytes.shrink_to(2 * self.shared.options.queue_size);
            if self.unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_INTERVAL) {
                self.unsynced_since = None;
                if let Err(error) = self.active.sync() {
                    tracing::error!("{error}; data acknowledged before its sync may be lost");
                }
            }
            if last {
                self.settle()?;
                // All is stored, so a full disk does not make this stop a failure.
                if let Err(error) = self.save_state() {
                    tracing::warn!("{error}; the next start recovers as after a crash");
                }
                return Ok(());
            }
        }
    }

    /// Waits for work and swaps it into `batch`. Tells whether the log is closing.
    fn take(&mut self, batch: &mut Batch) -> bool {
        let mut queue = self.shared.queue.lock();
        while queue.batch.items.is_empty() && !queue.closed && !queue.roll_wanted {
            queue.writer_asleep = true;
            let sync = self.unsynced_since.map(|since| since + SYNC_INTERVAL);
            let probe = self.failed.map(|(at, _)| at + PROBE_INTERVAL);
            match sync.into_iter().chain(probe).min() {
                None => self.shared.work.wait(&mut queue),
                Some(due) if Instant::now() >= due => break,
                Some(due) => _ = self.shared.work.wait_until(&mut queue, due),
            }
        }
        queue.writer_asleep = false;
        self.roll_due |= mem::take(&mut queue.roll_wanted);
        mem::swap(&mut queue.batch, batch);
        queue.failing = self.failed.is_some();
        self.shared.congested.store(queue.failing, Ordering::Relaxed);
        let (waiting, closed) = (mem::take(&mut queue.waiting), queue.closed);
        drop(queue);
        waiting.into_iter().for_each(Waker::wake);
        closed
    }

    /// Stores and answers the batch, one segment's share at a time.
    fn commit(&mut self, batch: &mut Batch) -> io::Result<()> {
        self.adopt_channels(batch);
        if self.roll_due {
            self.roll_if_due()?;
        }
        let (mut items, mut bytes) = (&mut batch.items[..], &mut batch.bytes[..]);
        while !items.is_empty() {
            self.roll_if_due()?;
            let room = self.shared.options.segment_size.saturating_sub(self.active.len());
            let (mut count, mut len) = (0, 0);
            while count < items.len() && (len == 0 || (len as u64) < room) {
                let entry = &mut bytes[len..][..items[count].len as usize];
                if !entry.is_empty() {
                    entry::stamp(entry, self.active.end + len as u64);
                }
                (count, len) = (count + 1, len + entry.len());
            }
            let (now, later) = items.split_at_mut(count);
            self.store(now, &bytes[..len])?;
            (items, bytes) = (later, &mut bytes[len..]);
        }
        Ok(())
    }

    fn store(&mut self, items: &mut [Item], bytes: &[u8]) -> io::Result<()> {
        let (started, from) = (Instant::now(), self.active.end);
        if !bytes.is_empty() {
            self.check_space(started)?;
            let sync = self.shared.options.ack_after == AckAfter::Sync;
            self.active.append(bytes, sync)?;
            if !sync {
                self.unsynced_since.get_or_insert(started);
            }
            self.recover();
        }
        // Before a forwarder can see the entries, so that it cannot refuse one that is not there.
        if self.shared.gate.park(items, from, started, &mut self.replies) {
            self.shared.janitor.nudge();
        }
        self.publish(items, bytes, started);
        for item in items {
            let result = item.refusal.map_or(Ok(()), |refusal| Err(refusal.explain()));
            self.replies.push(mem::take(&mut item.reply), result, item.mark);
        }
        self.replies.send();
        Ok(())
    }

    /// Shows stored entries to readers, here and in other processes.
    fn publish(&mut self, items: &[Item], mut bytes: &[u8], started: Instant) {
        let mut view = self.shared.view.lock();
        for item in items {
            let Some(entry) = bytes.split_off(..item.len as usize).and_then(Entry::decode) else {
                view.stats.repeats += u64::from(item.refusal.is_none());
                continue;
            };
            view.add_entry(item.channel as usize, &entry, self.active.base);
            let traffic = &mut view.channels[item.channel as usize].traffic;
            traffic.frames += 1;
            traffic.records += u64::from(entry.count);
            traffic.bytes += u64::from(item.len);
            if let Some(origin) = &entry.origin {
                self.marks.set(origin, entry.position);
            }
        }
        if mem::replace(&mut view.end, self.active.end) == self.active.end {
            return;
        }
        view.written_since.get_or_insert(started);
        view.stats.writes += 1;
        view.stats.write_time += started.elapsed();
        view.stats.marks = self.marks.iter().len();
        self.roll_due |= view.runs >= MAX_RUNS;
        drop(view);
        if let Err(error) = self.write_head() {
            tracing::warn!("{error}; other processes may not see the newest entries yet");
        }
        self.shared.announce(self.active.end);
    }

    /// Refuses what is left of the batch. What is queued behind it was numbered and judged as if
    /// it had been stored, so that goes too.
    fn fail(&mut self, batch: &mut Batch, error: &io::Error) {
        let mut queue = self.shared.queue.lock();
        let mut behind = mem::take(&mut queue.batch);
        self.adopt_channels(&mut behind);
        let mut view = self.shared.view.lock();
        Queue::reset(&mut queue, &view, &self.marks);
        view.stats.failed_writes += 1;
        view.stats.failure = Some(error.to_string());
        let len = batch.bytes.len().max(self.failed.map_or(1, |(_, len)| len));
        let was_failing = self.failed.replace((Instant::now(), len)).is_some();
        queue.failing = true;
        self.shared.congested.store(true, Ordering::Relaxed);
        let waiting = mem::take(&mut queue.waiting);
        drop((view, queue));
        if !was_failing {
            tracing::error!("{error}; refusing data until the log takes writes again");
        }
        // The cause stays here: a path on this machine is none of a client's business.
        let text = match error.kind() {
            io::ErrorKind::StorageFull => "the collector's disk is full",
            _ => "the collector cannot write its log",
        };
        for item in batch.items.drain(..).chain(behind.items) {
            // A mark of 0 claims nothing, but still shows that this node keeps order.
            self.replies.push(item.reply, Err((Code::FULL, text)), item.mark.map(|_| 0));
        }
        self.replies.send();
        waiting.into_iter().for_each(Waker::wake);
        self.space_seen = None;
        self.shared.janitor.nudge();
    }

    /// Finds out whether a failing disk has recovered, for the senders that were made to wait and
    /// for a load balancer that sends nothing until the collector is healthy.
    fn probe(&mut self) -> io::Result<()> {
        if let Some((_, len)) = self.failed.filter(|(at, _)| at.elapsed() >= PROBE_INTERVAL) {
            self.check_space(Instant::now())?;
            self.roll_if_due()?;
            self.active.rehearse(len)?;
            self.recover();
        }
        Ok(())
    }

    fn recover(&mut self) {
        if self.failed.take().is_some() {
            tracing::info!("the log takes writes again");
            let mut queue = self.shared.queue.lock();
            queue.failing = false;
            self.shared.view.lock().stats.failure = None;
            let waiting = mem::take(&mut queue.waiting);
            drop(queue);
            waiting.into_iter().for_each(Waker::wake);
        }
    }

    fn adopt_channels(&self, batch: &mut Batch) {
        if !batch.channels.is_empty() {
            let mut view = self.shared.view.lock();
            batch.channels.drain(..).for_each(|channel| _ = view.add_new(channel));
        }
    }

    fn check_space(&mut self, now: Instant) -> io::Result<()> {
        let end = self.active.end;
        let recent =
            |(at, position)| now - at < SYNC_INTERVAL && end - position < SPACE_CHECK_BYTES;
        if !self.space_seen.is_some_and(recent) {
            self.shared.check_space()?;
            self.space_seen = Some((now, end));
        }
        Ok(())
    }

    fn roll_if_due(&mut self) -> io::Result<()> {
        let full = self.active.len() >= self.shared.options.segment_size;
        if (mem::take(&mut self.roll_due) || full) && self.active.len() > 0 {
            self.roll(self.active.end)?;
        }
        Ok(())
    }

    /// Seals the segment and starts one at `base`. The state goes first, so that it always covers
    /// every sealed segment and retention may delete any of them.
    fn roll(&mut self, base: u64) -> io::Result<()> {
        let dir = self.shared.dir.clone();
        self.settle()?;
        self.save_state()?;
        let view = self.shared.view.lock();
        let tracks = view.channels.iter().map(|state| (state.digest, &state.track));
        let bytes = index::encode(self.active.base, tracks);
        drop(view);
        let path = index::path(&dir, self.active.base);
        fs::write(&path, bytes).at("write", &path)?;

        let next = Active::create(&dir, base, self.active.end)?;
        let _sealed = mem::replace(&mut self.active, next);
        #[cfg(test)]
        self.active.faults.clone_from(&_sealed.faults);
        let mut view = self.shared.view.lock();
        view.start_next_segment();
        view.bases.push_back(base);
        view.end = base;
        drop(view);
        self.shared.janitor.nudge();
        self.write_head()
    }

    /// Leaves the segment holding exactly what was acknowledged, all of it durable.
    fn settle(&mut self) -> io::Result<()> {
        self.active.trim()?;
        self.unsynced_since.take().map_or(Ok(()), |_| self.active.sync())
    }

    fn save_state(&self) -> io::Result<()> {
        let bytes = state::encode(&self.shared.view.lock(), &self.marks);
        file::replace(&state::path(&self.shared.dir), &bytes)
    }

    fn write_head(&self) -> io::Result<()> {
        let offsets = self.shared.view.lock().offsets;
        self.head.write(Head { base: self.active.base, end: self.active.end, offsets })
    }
}
