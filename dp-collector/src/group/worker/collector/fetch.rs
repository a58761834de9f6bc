//! Fetching from a collector: one request outstanding for each channel, all on one connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::io::AsyncRead;
use tokio::sync::{mpsc, oneshot, watch};

use crate::group::wire::{self, Fetch, Fetched, Found, Want};
use crate::group::worker::batch::{Buffers, Packed};
use crate::group::worker::pipeline::{Chunk, Delivery, Feed, Step};
use crate::log::{self, Entry};

/// How long to wait after the collector could not read its disk.
const PAUSE: Duration = Duration::from_secs(1);

/// The fetches of all channels. They outlive any one connection.
pub(super) struct Fetches {
    max_bytes: usize,
    /// The bytes that have been fetched and not yet processed.
    held: watch::Sender<usize>,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    outstanding: HashMap<u32, (Fetch, oneshot::Sender<(Found, Body)>)>,
    connection: Option<mpsc::UnboundedSender<Want>>,
    tickets: u64,
    feeds: usize,
}

impl Fetches {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes, held: watch::Sender::new(0), table: Mutex::default() }
    }

    /// What to send on a new connection, beginning with every fetch that is unanswered.
    pub(super) fn connect(&self) -> mpsc::UnboundedReceiver<Want> {
        let (sender, wants) = mpsc::unbounded_channel();
        let mut table = self.table.lock();
        for (fetch, _) in table.outstanding.values() {
            let _ = sender.send(Want::Fetch(fetch.clone()));
        }
        table.connection = Some(sender);
        wants
    }

    pub(super) fn ping(&self) {
        self.table.lock().send(Want::Ping);
    }

    /// Hands out answers. At the cap on bytes it stops reading, which holds the collector back.
    pub(super) async fn receive(&self, mut input: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut held = self.held.subscribe();
        loop {
            let _ = held.wait_for(|&held| held < self.max_bytes).await;
            let (Fetched { number, ticket, found }, bytes) = wire::read(&mut input).await?;
            let outstanding = &mut self.table.lock().outstanding;
            if outstanding.get(&number).is_some_and(|(fetch, _)| fetch.ticket == ticket)
                && let Some((_, answer)) = outstanding.remove(&number)
            {
                self.held.send_modify(|held| *held += bytes.len());
                let _ = answer.send((found, Body { bytes, held: self.held.clone() }));
            }
        }
    }

    fn request(&self, mut fetch: Fetch) -> oneshot::Receiver<(Found, Body)> {
        let (sender, answer) = oneshot::channel();
        let mut table = self.table.lock();
        table.tickets += 1;
        // A channel holds two answers at most, so one that is stuck leaves the others their share.
        (fetch.ticket, fetch.max_bytes) = (table.tickets, self.max_bytes / (2 * table.feeds + 1));
        table.send(Want::Fetch(fetch.clone()));
        table.outstanding.insert(fetch.number, (fetch, sender));
        answer
    }
}

impl Table {
    fn send(&self, want: Want) {
        if let Some(connection) = &self.connection {
            let _ = connection.send(want);
        }
    }
}

/// One channel's side of [`Fetches`].
pub(super) struct LogFeed {
    fetches: Arc<Fetches>,
    /// The request for what comes next, and its answer once it has been sent.
    fetch: Fetch,
    answer: Option<oneshot::Receiver<(Found, Body)>>,
    caught_up: bool,
}

impl LogFeed {
    pub(super) fn new(
        fetches: Arc<Fetches>,
        number: u32,
        channel: log::Channel,
        from: u64,
        until: Option<u64>,
    ) -> Self {
        fetches.table.lock().feeds += 1;
        let fetch = Fetch { number, ticket: 0, channel, from, until, max_bytes: 0, wait: false };
        Self { fetches, fetch, answer: None, caught_up: false }
    }

    fn finished(&self) -> Option<u64> {
        self.fetch.until.filter(|&until| self.fetch.from >= until)
    }

    fn request(&self) -> oneshot::Receiver<(Found, Body)> {
        self.fetches.request(self.fetch.clone())
    }
}

impl Feed for LogFeed {
    type Chunk = Entries;

    async fn next(&mut self) -> Delivery<Entries> {
        loop {
            if let Some(end) = self.finished() {
                return Delivery::Finished(end);
            } else if std::mem::take(&mut self.caught_up) {
                return Delivery::CaughtUp;
            }
            let Ok((found, body)) = self.answer.take().unwrap_or_else(|| self.request()).await
            else {
                continue;
            };
            let from = self.fetch.from;
            match found {
                Found::Entries { next, more } => {
                    (self.fetch.from, self.fetch.wait, self.caught_up) = (next, !more, !more);
                    self.answer = self.finished().is_none().then(|| self.request());
                    if next > from {
                        return Delivery::Chunk(Entries { body, from, end: next });
                    }
                }
                Found::Gap { offsets, cause } => {
                    (self.fetch.from, self.fetch.wait) = (offsets.end, false);
                    return Delivery::Gap(offsets, cause);
                }
                Found::Failed(why) => {
                    tracing::warn!("the collector cannot read {}: {why}", self.fetch.channel);
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    }
}

impl Drop for LogFeed {
    fn drop(&mut self) {
        let mut table = self.fetches.table.lock();
        table.feeds -= 1;
        table.outstanding.remove(&self.fetch.number);
    }
}

/// Bytes that count against the cap until they are dropped.
struct Body {
    bytes: Vec<u8>,
    held: watch::Sender<usize>,
}

impl Drop for Body {
    fn drop(&mut self) {
        self.held.send_modify(|held| *held -= self.bytes.len());
    }
}

/// Log entries, of which the records at `from..end` are wanted.
pub(super) struct Entries {
    body: Body,
    from: u64,
    end: u64,
}

impl Chunk for Entries {
    fn expand(&self, at: usize, into: &mut Buffers) -> Option<Step> {
        let bytes = &self.body.bytes;
        let rest = bytes.get(at..).filter(|rest| !rest.is_empty())?;
        let Some((entry, rest)) = Entry::parse(rest) else {
            let failure = Some("some were damaged on the way from the collector".to_owned());
            return Some(Step { next: bytes.len(), offsets: self.from..self.end, failure });
        };
        let offsets = entry.offset.max(self.from)..entry.offsets().end;
        let frame = Packed {
            group: entry.group,
            stream: entry.stream,
            attrs: entry.attrs.0,
            time_ms: entry.time_ms,
            offset: offsets.start,
            step: 1,
            body: entry.body,
            compressed: entry.compressed,
        };
        let added = into.add(&frame, |splitter| {
            let mut records = entry.layout.records(splitter.plain);
            records.by_ref().take((offsets.start - entry.offset) as usize).for_each(drop);
            splitter.keep(records).map_err(io::Error::other)
        });
        let failure = added.flatten().err().map(|error| error.to_string());
        Some(Step { next: bytes.len() - rest.len(), offsets, failure })
    }
}
