//! The log: one sequence of checksummed entries on disk, shared by all streams so that one sync
//! serves them all.
//!
//! A *position* counts bytes over the whole log. An *offset* counts records within a [`Channel`].
//! Neither is ever used twice, even after damage. `docs/log-format.md` gives every file byte by
//! byte.
//!
//! ```
//! use dp_collector::log::{Item, Log, Message, Options};
//!
//! # let dir = tempfile::tempdir()?;
//! let log = Log::open(&dir, Options::default())?;
//! let message = Message { group: "plant", stream: "boiler", body: b"21.5", ..Message::default() };
//! let runtime = tokio::runtime::Builder::new_current_thread().build()?;
//! runtime.block_on(log.store(&message, None)).result?;
//!
//! let (mut reader, mut scratch) = (log.reader(log.start()), Vec::new());
//! while let Some(item) = reader.read()? {
//!     match item {
//!         Item::Entry(entry) => assert!(entry.records(&mut scratch)?.all(|r| r.data == b"21.5")),
//!         Item::Gap(gap) => eprintln!("{gap}"),
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod channel;
mod channel_reader;
mod check;
mod checkpoints;
mod directory;
mod entry;
mod file;
mod gate;
mod head;
mod index;
mod lag;
mod options;
mod queue;
mod reader;
mod recovery;
mod reply;
mod retention;
mod scan;
mod segment;
mod shared;
mod state;
#[cfg(test)]
mod tests;
mod view;
mod writer;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use dp_proto::Code;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

pub use self::channel::{Channel, ChannelInfo, Filter};
pub use self::channel_reader::ChannelReader;
pub use self::check::{Report, check};
pub use self::checkpoints::{Checkpoint, Checkpoints, Hold};
pub(crate) use self::entry::MAX_LEN;
pub use self::entry::{Entry, Message};
pub(crate) use self::file::At;
pub use self::gate::AckGate;
use self::head::HeadFile;
pub use self::options::{AckAfter, Options};
use self::queue::Queue;
pub use self::reader::{Cause, Gap, Item, Reader};
use self::recovery::Recovered;
use self::reply::Replies;
pub(crate) use self::reply::Reply;
pub use self::reply::{Outcome, Refusal};
pub use self::retention::Retention;
pub use self::scan::Damage;
use self::shared::Shared;
pub(crate) use self::view::{Stats, Traffic};
use self::writer::Writer;

/// How long a predecessor that was just killed gets to let go of the directory.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
const CLOSING: (Code, &str) = (Code::DRAINING, "the collector is shutting down");

/// A log open for writing. Clones share it, and dropping the last closes it.
#[derive(Clone)]
pub struct Log(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    threads: Mutex<Threads>,
    #[cfg(test)]
    faults: Arc<tests::Faults>,
}

#[derive(Default)]
struct Threads {
    writer: Option<JoinHandle<io::Result<()>>>,
    janitor: Option<JoinHandle<()>>,
}

impl Log {
    /// Opens or creates the log in `dir`, and recovers from however it was left. It reads only
    /// the last segment. A second writer gets [`io::ErrorKind::ResourceBusy`].
    pub fn open(dir: impl AsRef<Path>, options: Options) -> io::Result<Self> {
        options.check()?;
        let dir = dir.as_ref();
        refuse_foreign(dir)?;
        for folder in [dir.to_owned(), segment::folder(dir), checkpoints::folder(dir)] {
            if !folder.is_dir() {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o750)
                    .create(&folder)
                    .at("create", &folder)?;
                file::sync_parent(&folder)?;
            }
        }
        let lock = lock(dir)?;
        let janitor = Arc::new(retention::Janitor::default());
        let checkpoints = Checkpoints::open(dir, janitor.clone())?;
        let holds: Vec<_> = checkpoints.all().values().map(|saved| saved.hold.clone()).collect();
        let head = HeadFile::create(dir)?;
        let Recovered { mut view, marks, active, raised, resume } =
            recovery::recover(dir, head.read()?, &holds, options.max_marks)?;

        let shared = Arc::new(Shared {
            dir: dir.to_owned(),
            queue: Queue::new(&mut view, &marks, &options).into(),
            options,
            watch: watch::Sender::new(resume),
            view: view.into(),
            checkpoints,
            janitor,
            congested: Default::default(),
            work: Default::default(),
            grown: Default::default(),
            gate: Default::default(),
            rebuilding: Default::default(),
            last_tracks: Default::default(),
        });
        let owner = Owner {
            shared: shared.clone(),
            threads: Mutex::default(),
            #[cfg(test)]
            faults: active.faults.clone(),
        };
        let mut writer = Writer::new(shared.clone(), active, head, marks, lock);
        writer.begin(resume, raised)?;
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        owner.threads.lock().writer = Some(named("dp-log").spawn(move || writer.run())?);
        let janitor = named("dp-retention").spawn(move || retention::run(&shared))?;
        owner.threads.lock().janitor = Some(janitor);
        Ok(Self(Arc::new(owner)))
    }

    /// Stores a message, waiting for room if need be. `key` picks the partition; without one the
    /// producer does, and without that the peer's address.
    pub async fn store(&self, message: &Message<'_>, key: Option<&str>) -> Outcome {
        self.store_and_wait(message, key, false).await
    }

    /// The same, but the outcome also waits for every [`AckGate`], as a SINK_ACK reply does.
    pub async fn store_forwarded(&self, message: &Message<'_>, key: Option<&str>) -> Outcome {
        self.store_and_wait(message, key, true).await
    }

    async fn store_and_wait(
        &self,
        message: &Message<'_>,
        key: Option<&str>,
        sink_ack: bool,
    ) -> Outcome {
        let (sender, outcome) = oneshot::channel();
        let mut reply = Reply::Task(sender);
        // One step, so that tasks which are woken together cannot all pass for one.
        std::future::poll_fn(|context| {
            if !self.has_room(true, context.waker()) {
                return Poll::Pending;
            }
            self.append(message, key, sink_ack, std::mem::take(&mut reply));
            Poll::Ready(())
        })
        .await;
        self.flush();
        let (code, text) = CLOSING;
        let closed =
            |_| Outcome { result: Err(Refusal { code, text: text.to_owned() }), mark: None };
        outcome.await.unwrap_or_else(closed)
    }

    /// Whether to [`append`](Self::append) one more message. If not, `waker` is woken later.
    ///
    /// While writes fail there is room only for a sender that will hear its refusal.
    #[inline]
    pub(crate) fn has_room(&self, hears_refusal: bool, waker: &Waker) -> bool {
        // A stale answer lets in at most one message a thread too many.
        !self.shared().congested.load(Ordering::Relaxed) || self.wait_for_room(hears_refusal, waker)
    }

    #[cold]
    fn wait_for_room(&self, hears_refusal: bool, waker: &Waker) -> bool {
        let mut queue = self.shared().queue.lock();
        if queue.closed || (!queue.is_full() && (hears_refusal || !queue.failing)) {
            return true;
        }
        if !queue.waiting.iter().rev().take(64).any(|known| known.will_wake(waker)) {
            queue.waiting.push(waker.clone());
        }
        drop(queue);
        self.flush();
        false
    }

    /// Queues a message for the next [`flush`](Self::flush).
    #[inline]
    pub(crate) fn append(
        &self,
        message: &Message<'_>,
        key: Option<&str>,
        sink_ack: bool,
        reply: Reply,
    ) {
        let mut queue = self.shared().queue.lock();
        if queue.closed {
            let mut replies = Replies::default();
            replies.push(reply, Err(CLOSING), message.origin.map(|_| 0));
            return replies.send();
        }
        queue.push(message, key, sink_ack, reply);
        if queue.is_full() {
            self.shared().congested.store(true, Ordering::Relaxed);
        }
    }

    /// Sets the writer to work on what is queued.
    pub(crate) fn flush(&self) {
        let mut queue = self.shared().queue.lock();
        if !queue.batch.items.is_empty() && std::mem::take(&mut queue.writer_asleep) {
            drop(queue);
            self.shared().work.notify_one();
        }
    }

    /// The data directory.
    pub fn dir(&self) -> &Path {
        &self.shared().dir
    }

    /// The position of the oldest entry that retention has left.
    pub fn start(&self) -> u64 {
        self.shared().view.lock().start()
    }

    /// The position after the last durable entry.
    pub fn end(&self) -> u64 {
        self.shared().view.lock().end
    }

    /// Follows [`end`](Self::end). A new channel appears with such a change.
    pub fn watch(&self) -> watch::Receiver<u64> {
        self.shared().watch.subscribe()
    }

    /// Every channel, in the order in which they appeared. None is ever removed.
    pub fn channels(&self) -> io::Result<Vec<ChannelInfo>> {
        loop {
            let view = self.shared().view.lock();
            let (start, sealed) = (view.start(), view.bases.len() > 1);
            drop(view);
            let oldest = if sealed { self.shared().sealed_tracks(start)? } else { None };
            let view = self.shared().view.lock();
            if view.start() == start && (view.bases.len() > 1) == oldest.is_some() {
                let info = |state: &view::ChannelState| ChannelInfo {
                    channel: state.channel.clone(),
                    start: match &oldest {
                        Some(tracks) => tracks.get(&state.digest).map_or(0, |track| track.first),
                        None => state.track.first,
                    },
                    end: state.track.end,
                };
                return Ok(view.channels.iter().map(info).collect());
            }
        }
    }

    /// How many [`channels`](Self::channels) there are, cheaply.
    pub fn channel_count(&self) -> usize {
        self.shared().view.lock().channels.len()
    }

    /// The offset after a channel's last durable record; 0 for an unknown channel.
    pub fn end_offset(&self, channel: &Channel) -> u64 {
        self.shared().view.lock().get(channel).map_or(0, |state| state.track.end)
    }

    /// A channel's place in [`channels`](Self::channels).
    pub(crate) fn channel_id(&self, channel: &Channel) -> Option<usize> {
        self.shared().view.lock().id(channel)
    }

    /// Fills `ends` with every channel's [`end_offset`](Self::end_offset), in that order.
    pub(crate) fn end_offsets(&self, ends: &mut Vec<u64>) {
        ends.clear();
        ends.extend(self.shared().view.lock().channels.iter().map(|state| state.track.end));
    }

    /// The offset of a channel's first record that arrived at or after this Unix time, or the
    /// channel's end if there is none.
    pub fn offset_at(&self, channel: &Channel, time_ms: u64) -> io::Result<u64> {
        channel_reader::offset_at(self, channel, time_ms)
    }

    /// Reads all channels from a position that an entry starts or ends at.
    pub fn reader(&self, position: u64) -> Reader {
        Reader::of(self, position)
    }

    /// Reads one channel from an offset. It is cheap enough to make for each fetch.
    pub fn channel_reader(&self, channel: &Channel, offset: u64) -> ChannelReader {
        ChannelReader::new(self.clone(), channel.clone(), offset)
    }

    /// The checkpoint store.
    pub fn checkpoints(&self) -> &Checkpoints {
        &self.shared().checkpoints
    }

    /// Makes SINK_ACK replies wait for the caller. Take it before any frame can arrive.
    pub fn ack_gate(&self) -> AckGate {
        AckGate::new(self.clone())
    }

    /// Stores what is queued, refuses anything later, and lets go of the directory.
    pub fn close(&self) -> io::Result<()> {
        self.0.close()
    }

    pub(crate) fn stats(&self) -> Stats {
        self.shared().view.lock().stats.clone()
    }

    pub(crate) fn segment_count(&self) -> usize {
        self.shared().view.lock().bases.len()
    }

    /// In the order of [`channels`](Self::channels).
    pub(crate) fn traffic(&self) -> Vec<Traffic> {
        self.shared().view.lock().channels.iter().map(|state| state.traffic).collect()
    }

    /// The bytes free on the disk, and its size.
    pub(crate) fn disk(&self) -> io::Result<(u64, u64)> {
        self.shared().disk()
    }

    /// For each of the [`channels`](Self::channels), the offset of its first record at or after a
    /// position.
    pub(crate) fn offsets_from(&self, position: u64) -> io::Result<Vec<u64>> {
        lag::offsets_from(self, position)
    }

    /// Why a message would be refused now, if it would.
    pub(crate) fn trouble(&self) -> Option<String> {
        let space = self.shared().check_space().err().map(|error| error.to_string());
        space.or_else(|| self.stats().failure)
    }

    #[inline]
    fn shared(&self) -> &Shared {
        &self.0.shared
    }
}

impl Owner {
    fn close(&self) -> io::Result<()> {
        let mut threads = self.threads.lock();
        let panicked = |_| io::Error::other("a thread of the log panicked");
        // All that changes the directory stops before the writer lets go of the lock.
        self.shared.janitor.stop();
        let janitor = threads.janitor.take().map_or(Ok(()), JoinHandle::join);
        self.shared.checkpoints.close();
        self.shared.queue.lock().closed = true;
        self.shared.work.notify_one();
        let writer = threads.writer.take().map_or(Ok(Ok(())), JoinHandle::join);
        self.shared.gate.close();
        janitor.and(writer).map_err(panicked)?
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}

/// A new log would write over files that happen to have the names of its own.
fn refuse_foreign(dir: &Path) -> io::Result<()> {
    let is_new =
        !checkpoints::folder(dir).is_dir() && segment::list(dir).unwrap_or_default().is_empty();
    match ["state", "head", "lock"].into_iter().find(|name| is_new && dir.join(name).exists()) {
        Some(name) => {
            let message = format!(
                "{} is no data directory, and its `{name}` belongs to something else; choose a \
                 new or empty directory",
                dir.display()
            );
            Err(io::Error::new(io::ErrorKind::AlreadyExists, message))
        }
        None => Ok(()),
    }
}

fn lock(dir: &Path) -> io::Result<File> {
    let (path, started) = (dir.join("lock"), Instant::now());
    let file = File::options().append(true).create(true).open(&path).at("open", &path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                thread::sleep(LOCK_PATIENCE / 50);
            }
            Err(TryLockError::WouldBlock) => {
                let message = format!(
                    "{} is in use by another collector; send to that one, stop it, or choose \
                     another directory",
                    dir.display()
                );
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
            }
        }
    }
}
