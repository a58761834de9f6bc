//! A batch in a consumer's hands.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;
use std::{fmt, mem};

use dp_proto::{Attrs, Code, Layout, Record, key};
use parking_lot::Mutex;

use super::Count;
use crate::server::{Ack, Incoming, Outcome};

/// The memory that finished batches may leave for the next ones.
const SPARE_BYTES: usize = 8 << 20;

/// The records of one frame, in the buffer that they were decompressed into.
///
/// End it with [`finish`](Self::finish). If it is dropped instead, as in a panic, its sender is
/// told to send it again.
#[must_use = "a batch that is not finished is sent again"]
pub struct Batch {
    buffer: Buffer,
    layout: Layout,
    records: u32,
    time_ms: u64,
    peer: SocketAddr,
    ack: Ack,
}

struct Buffer {
    parts: Parts,
    body_len: usize,
    group_len: usize,
    stream_len: usize,
    home: Arc<Spares>,
}

#[derive(Default)]
struct Parts {
    /// The body, then whatever the buffer held before.
    bytes: Vec<u8>,
    /// The group, the stream, then the attributes.
    text: String,
}

/// Buffers to use again. Freeing them on one thread and allocating on another costs page faults.
#[derive(Default)]
pub(super) struct Spares(Mutex<(Vec<Parts>, usize)>);

impl Batch {
    pub(super) fn new(incoming: Incoming<'_>, ack: Ack, spares: &Arc<Spares>) -> Self {
        let Incoming { head, count: records, peer, .. } = incoming;
        let mut parts = spares.take();
        let body_len = incoming.move_plain(&mut parts.bytes);
        // One huge batch must not make every later one count for as much.
        if parts.bytes.capacity() > 4 * body_len.max(1024) {
            parts.bytes = parts.bytes[..body_len].to_vec();
        }
        parts.text.clear();
        parts.text.extend([head.group, head.stream, &String::from_utf8_lossy(head.attrs.0)]);
        let (group_len, stream_len) = (head.group.len(), head.stream.len());
        let buffer = Buffer { parts, body_len, group_len, stream_len, home: spares.clone() };
        Self { buffer, layout: head.layout, records, time_ms: head.time_ms, peer, ack }
    }

    /// The records, in the order they were sent. There is at least one.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.layout.records(&self.buffer.parts.bytes[..self.buffer.body_len]).map_while(Result::ok)
    }

    /// How many records there are.
    pub fn record_count(&self) -> usize {
        self.records as usize
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.buffer.parts.text[..self.buffer.group_len]
    }

    /// The stream's name, empty if the sender gave none.
    pub fn stream(&self) -> &str {
        &self.buffer.parts.text[self.buffer.group_len..][..self.buffer.stream_len]
    }

    /// The frame's attributes.
    pub fn attrs(&self) -> Attrs<'_> {
        Attrs(&self.buffer.parts.text.as_bytes()[self.buffer.group_len + self.buffer.stream_len..])
    }

    /// The `partitionKey` attribute.
    pub fn key(&self) -> Option<&str> {
        str::from_utf8(self.attrs().get(key::PARTITION_KEY)?).ok().filter(|key| !key.is_empty())
    }

    /// Data time in Unix milliseconds; the time of arrival if the sender gave none.
    pub fn time_ms(&self) -> u64 {
        self.time_ms
    }

    /// The sender's address.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    /// Acknowledges the batch: its sender will not send it again.
    pub fn finish(self) {
        self.ack.finish(Outcome::stored());
    }

    /// Answers with an error. [`Code::retry`] says what the sender will do about it.
    pub fn refuse(self, code: Code, text: impl Into<Cow<'static, str>>) {
        self.ack.finish(Outcome::refused(code, text));
    }

    pub(super) fn count(&self) -> Count {
        Count { batches: 1, records: self.records.into() }
    }

    pub(super) fn size(&self) -> usize {
        self.buffer.parts.size()
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("group", &self.group())
            .field("stream", &self.stream())
            .field("records", &self.records)
            .finish_non_exhaustive()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.home.put(mem::take(&mut self.parts));
    }
}

impl Parts {
    fn size(&self) -> usize {
        size_of::<Batch>() + self.bytes.capacity() + self.text.capacity()
    }
}

impl Spares {
    /// The latest, which is the likeliest to be in a cache.
    fn take(&self) -> Parts {
        let (stack, size) = &mut *self.0.lock();
        stack.pop().inspect(|parts| *size -= parts.size()).unwrap_or_default()
    }

    fn put(&self, parts: Parts) {
        let (stack, size) = &mut *self.0.lock();
        if *size + parts.size() <= SPARE_BYTES {
            *size += parts.size();
            stack.push(parts);
        }
    }
}
