//! A batch that the caller builds.

use std::time::Duration;

use dp_core::sender::Position;
use dp_proto::{AckMode, Layout, RecordError, RecordWriter};

use super::SendError;
use super::route::AttrText;

/// Records that travel in one frame, with options of their own. Reuse it with
/// [`clear`](Self::clear).
#[derive(Clone, Debug)]
pub struct Batch {
    buffer: Vec<u8>,
    writer: RecordWriter,
    count: usize,
    /// The size of the snappy block that `buffer` holds in place of the writer's records.
    pub(super) compressed: Option<usize>,
    /// Reported when the batch is sent.
    pub(super) error: Option<RecordError>,
    pub(super) attrs: AttrText,
    pub(super) time_ms: Option<u64>,
    pub(super) ack: Option<AckMode>,
    pub(super) timeout: Option<Duration>,
    pub(super) position: Option<Position>,
}

impl Batch {
    /// An empty batch.
    pub const fn new() -> Self {
        Self {
            buffer: Vec::new(),
            writer: RecordWriter::new(Layout::Prefixed),
            count: 0,
            compressed: None,
            error: None,
            attrs: AttrText(String::new()),
            time_ms: None,
            ack: None,
            timeout: None,
            position: None,
        }
    }

    /// Adds a record. An empty one makes sending the batch fail.
    #[inline]
    pub fn push(&mut self, record: &[u8]) -> &mut Self {
        let len = self.writer.len_with(record.len());
        if len > self.buffer.len() {
            self.buffer.resize(len.max(self.buffer.len() * 2), 0);
        }
        match self.writer.append(&mut self.buffer, record) {
            Ok(()) => self.count += 1,
            Err(error) => self.error = Some(error),
        }
        self
    }

    /// Replaces the records with a raw snappy block of `count` length-prefixed records, which is
    /// sent unopened. Adding to it, or a format of lines, makes sending the batch fail.
    pub fn set_compressed(&mut self, block: &[u8], count: usize) -> &mut Self {
        self.buffer.resize(self.buffer.len().max(block.len()), 0);
        self.buffer[..block.len()].copy_from_slice(block);
        (self.writer, self.error) = (RecordWriter::new(Layout::Prefixed), None);
        (self.compressed, self.count) = (Some(block.len()), count);
        self
    }

    /// Whether it can travel in this layout.
    pub(super) fn suits(&self, layout: Layout) -> bool {
        self.compressed.is_none() || layout == Layout::Prefixed && self.writer.is_empty()
    }

    /// Adds an attribute, which the route and the sender must not have already.
    pub fn attr(&mut self, key: &str, value: &str) -> Result<&mut Self, SendError> {
        self.attrs.add(key, value).map(|()| self)
    }

    /// Sets the caller's own id for the batch, the Java SDK's `msgUUID`.
    pub fn message_uuid(&mut self, id: &str) -> Result<&mut Self, SendError> {
        let key = dp_proto::key::MESSAGE_UUID;
        dp_proto::Attrs::check_name(id).map_err(SendError::attribute(key))?;
        self.attrs.merge(&AttrText(format!("{key}={id}"))).map(|()| self)
    }

    /// Sets the data time, in Unix milliseconds. By default it is the time of sending.
    pub fn time_ms(&mut self, time_ms: u64) -> &mut Self {
        self.time_ms = Some(time_ms);
        self
    }

    /// Overrides the route's ack mode.
    pub fn ack(&mut self, ack: AckMode) -> &mut Self {
        self.ack = Some(ack);
        self
    }

    /// Overrides the sender's delivery timeout. It also bounds a blocking wait for room.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// Says which part of a source the records are. The batch is then sent in order.
    pub fn position(&mut self, position: Position) -> &mut Self {
        self.position = Some(position);
        self
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the records, with four bytes for the length of each.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.compressed.unwrap_or(self.writer.len())
    }

    /// Removes the records and the options, and keeps the memory.
    pub fn clear(&mut self) {
        *self = Self { buffer: std::mem::take(&mut self.buffer), ..Self::new() };
    }

    /// The records, length-prefixed.
    pub(super) fn body(&self) -> &[u8] {
        &self.buffer[..self.bytes()]
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self::new()
    }
}

impl<R: AsRef<[u8]>> FromIterator<R> for Batch {
    fn from_iter<I: IntoIterator<Item = R>>(records: I) -> Self {
        let mut batch = Self::new();
        records.into_iter().for_each(|record| _ = batch.push(record.as_ref()));
        batch
    }
}
