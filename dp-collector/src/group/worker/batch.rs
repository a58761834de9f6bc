//! A batch as the user sees it, and the buffers behind it.

use std::fmt;
use std::io;
use std::ops::Range;

use dp_proto::{Attrs, BodyError, snappy};

use super::Channel;

/// No frame that a collector accepts expands further.
const MAX_EXPANDED: usize = 256 << 20;
/// Keeps every position within a `u32`.
const MAX_BATCH: usize = 1 << 30;

/// One or more records of one channel, in order.
#[derive(Clone)]
pub struct Batch<'a> {
    pub(super) channel: &'a Channel,
    pub(super) offsets: Range<u64>,
    pub(super) buffers: &'a Buffers,
}

impl<'a> Batch<'a> {
    /// The channel that it is from.
    pub fn channel(&self) -> &'a Channel {
        self.channel
    }

    /// The part of the channel that it covers. The end is the checkpoint that follows it.
    pub fn offsets(&self) -> Range<u64> {
        self.offsets.clone()
    }

    /// How many records it has.
    pub fn count(&self) -> usize {
        self.buffers.spans.len()
    }

    /// Its records.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Record<'a>> + use<'a> {
        self.frames().flat_map(|frame| frame.records())
    }

    /// Its records as they were sent: in runs that share names, time and attributes.
    #[inline]
    pub fn frames(&self) -> impl Iterator<Item = Frame<'a>> + use<'a> {
        let Buffers { bytes, names, runs, spans, .. } = self.buffers;
        runs.iter().map(|run| Frame {
            group: &names[run.group.clone()],
            stream: &names[run.stream.clone()],
            time_ms: run.time_ms,
            attrs: Attrs(&bytes[run.attrs.clone()]),
            offset: run.offset,
            step: run.step,
            spans: &spans[run.spans.clone()],
            bytes,
        })
    }

    /// Declares this batch and all before it finished, and waits until that is stored.
    pub fn checkpoint(&self) -> io::Result<()> {
        self.channel.checkpoint(self.offsets.end)
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records of {} at {:?}", self.count(), self.channel.place(), self.offsets)
    }
}

/// Records that were sent together.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// The InLong group id.
    pub group: &'a str,
    /// The InLong stream id.
    pub stream: &'a str,
    /// The sender's data time, in Unix milliseconds.
    pub time_ms: u64,
    /// The attributes that all its records share.
    pub attrs: Attrs<'a>,
    /// The offset of its first record.
    pub offset: u64,
    step: u64,
    spans: &'a [Span],
    bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Its records.
    #[inline]
    pub fn records(self) -> impl ExactSizeIterator<Item = Record<'a>> {
        self.spans.iter().enumerate().map(move |(index, span)| Record {
            data: &self.bytes[span.data.start as usize..span.data.end as usize],
            attrs: Attrs(&self.bytes[span.attrs.start as usize..span.attrs.end as usize]),
            offset: self.offset + self.step * index as u64,
            frame: self,
        })
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} records of {:?}/{:?}", self.spans.len(), self.group, self.stream)
    }
}

/// One record.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The bytes that the sender's caller gave.
    pub data: &'a [u8],
    /// Its own attributes, which few senders set. The usual ones are the frame's.
    pub attrs: Attrs<'a>,
    /// Its place in the channel. On Kafka, all the records of one message have the same.
    pub offset: u64,
    /// Its group, stream and time.
    pub frame: Frame<'a>,
}

/// Holds one batch, expanded. Each thread reuses one.
#[derive(Default)]
pub(super) struct Buffers {
    /// Only the first `used` count. The rest are kept so that they need no clearing.
    bytes: Vec<u8>,
    used: usize,
    names: String,
    runs: Vec<Run>,
    spans: Vec<Span>,
}

struct Run {
    group: Range<usize>,
    stream: Range<usize>,
    attrs: Range<usize>,
    time_ms: u64,
    offset: u64,
    step: u64,
    spans: Range<usize>,
}

struct Span {
    data: Range<u32>,
    attrs: Range<u32>,
}

/// A frame to add to a batch.
#[derive(Clone, Copy)]
pub(super) struct Packed<'a> {
    pub(super) group: &'a str,
    pub(super) stream: &'a str,
    pub(super) attrs: &'a [u8],
    pub(super) time_ms: u64,
    /// The offset of the first record that is kept, and what each further one adds to it.
    pub(super) offset: u64,
    pub(super) step: u64,
    pub(super) body: &'a [u8],
    pub(super) compressed: bool,
}

/// Takes the records that lie in an expanded body.
pub(super) struct Splitter<'a> {
    pub(super) plain: &'a [u8],
    /// The address of the batch's first byte.
    base: usize,
    spans: &'a mut Vec<Span>,
}

impl<'a> Splitter<'a> {
    /// Keeps the records before any error.
    #[inline]
    pub(super) fn keep(
        self,
        records: impl Iterator<Item = Result<dp_proto::Record<'a>, BodyError>>,
    ) -> Result<(), BodyError> {
        // An empty slice may point anywhere.
        let locate = |part: &[u8]| {
            let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - self.base };
            start as u32..(start + part.len()) as u32
        };
        for record in records {
            let record = record?;
            self.spans.push(Span { data: locate(record.data), attrs: locate(record.attrs.0) });
        }
        Ok(())
    }
}

impl Buffers {
    /// Empties them, and gives back what an unusually large batch took.
    pub(super) fn reset(&mut self, usual: usize) {
        if self.bytes.len() > usual.saturating_mul(2) + (4 << 20) {
            *self = Self::default();
        }
        self.used = 0;
        self.names.clear();
        self.runs.clear();
        self.spans.clear();
    }

    /// The bytes in use.
    pub(super) fn size(&self) -> usize {
        self.used + self.names.len() + self.runs.len() * size_of::<Run>()
    }

    pub(super) fn frame_count(&self) -> usize {
        self.runs.len()
    }

    /// Takes back the frames after the first `count`.
    pub(super) fn truncate(&mut self, count: usize) {
        self.runs.truncate(count);
        self.spans.truncate(self.runs.last().map_or(0, |run| run.spans.end));
    }

    /// Expands a frame, and has `split` find its records.
    pub(super) fn add<T>(
        &mut self,
        frame: &Packed<'_>,
        split: impl FnOnce(Splitter<'_>) -> T,
    ) -> io::Result<T> {
        let attrs = self.append(frame.attrs, false)?;
        let body = self.append(frame.body, frame.compressed)?;
        let (first, base) = (self.spans.len(), self.bytes.as_ptr().addr());
        let result = split(Splitter { plain: &self.bytes[body], base, spans: &mut self.spans });
        if self.spans.len() > first {
            let [group, stream] = [frame.group, frame.stream].map(|name| {
                self.names.push_str(name);
                self.names.len() - name.len()..self.names.len()
            });
            let (Packed { time_ms, offset, step, .. }, spans) = (*frame, first..self.spans.len());
            self.runs.push(Run { group, stream, attrs, time_ms, offset, step, spans });
        }
        Ok(result)
    }

    fn append(&mut self, data: &[u8], compressed: bool) -> io::Result<Range<usize>> {
        let start = self.used;
        self.used = unpack(data, compressed, &mut self.bytes, start)?;
        Ok(start..self.used)
    }
}

/// Writes `data`, expanded, at `start` in `out`, which grows if need be. Gives where it ends.
pub(super) fn unpack(
    data: &[u8],
    compressed: bool,
    out: &mut Vec<u8>,
    start: usize,
) -> io::Result<usize> {
    let damaged = || io::Error::other("a frame's snappy block is damaged");
    let len =
        if compressed { snappy::decompressed_len(data).ok_or_else(damaged)? } else { data.len() };
    let end = start.saturating_add(len);
    if len > MAX_EXPANDED || end > MAX_BATCH {
        return Err(io::Error::other("a frame expands too far"));
    }
    if out.len() < end {
        out.resize(end, 0);
    }
    if compressed {
        snappy::decompress(data, &mut out[start..]).ok_or_else(damaged)?;
    } else {
        out[start..end].copy_from_slice(data);
    }
    Ok(end)
}
