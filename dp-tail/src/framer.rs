//! A file's bytes to batches: lines, then multi-line records, then the JSON envelope.

use std::collections::VecDeque;
use std::path::Path;

use dp_uring::Batch;

use crate::LineCounts;
use crate::envelope::Wrapper;
use crate::identity::{Point, wall_clock, window_before};
use crate::lines::Splitter;
use crate::multiline::Joiner;
use crate::rules::Rules;
use crate::sizing::fits;

/// A batch and the point in its file at which it ends.
pub(crate) struct Parcel {
    pub(crate) batch: Batch,
    pub(crate) end: Point,
    /// For a record too long to share a frame: the length of its line. A server may refuse it.
    pub(crate) oversize: Option<usize>,
}

/// Bytes of a file: the window before `cursor`, then what follows it.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    pub(crate) cursor: Point,
    pub(crate) bytes: &'a [u8],
}

impl<'a> Chunk<'a> {
    /// No bytes at all, for flushing what is held.
    pub(crate) fn empty(cursor: Point) -> Self {
        Self { cursor, bytes: &[] }
    }

    /// The bytes after the cursor.
    pub(crate) fn data(self) -> &'a [u8] {
        self.bytes.get(window_before(self.cursor.offset)..).unwrap_or_default()
    }

    /// The same bytes with the cursor `used` further on.
    fn advance(self, used: usize) -> Self {
        if used == 0 {
            return self;
        }
        let end = window_before(self.cursor.offset) + used;
        let cursor = Point::after(&self.bytes[..end], self.cursor.offset + used as u64);
        Self { cursor, bytes: &self.bytes[end - window_before(cursor.offset)..] }
    }
}

/// What to stop waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flush {
    Nothing,
    /// More lines of a multi-line record.
    Record,
    /// That, and the newline of the last line.
    Everything,
}

/// What all files share: empty batches to fill again, and the counts.
#[derive(Default)]
pub(crate) struct Supplies {
    pub(crate) batches: Vec<Batch>,
    /// The size of a full batch, as the sender last gave it.
    pub(crate) room: usize,
    pub(crate) counts: LineCounts,
}

pub(crate) struct Framer {
    pub(crate) splitter: Splitter,
    joiner: Joiner,
    /// Built but not yet taken by the sender. Nothing more is read until it is empty.
    pub(crate) outbox: VecDeque<Parcel>,
}

impl Framer {
    pub(crate) fn new(rules: &Rules) -> Self {
        let splitter = Splitter::new(rules.input.line_options()).skipping_holes();
        Self { splitter, joiner: Joiner::default(), outbox: VecDeque::new() }
    }

    /// Whether bytes before the cursor are in no parcel yet.
    pub(crate) fn is_holding(&self) -> bool {
        self.splitter.is_holding() || self.joiner.is_holding()
    }

    pub(crate) fn is_holding_record(&self) -> bool {
        self.joiner.is_holding()
    }

    /// Forgets all that is held, because it will be read again.
    pub(crate) fn reset(&mut self) {
        self.splitter.reset();
        self.joiner = Joiner::default();
        self.outbox.clear();
    }

    /// Puts the records of `chunk` in the outbox, and returns what is left of it.
    pub(crate) fn frame<'a>(
        &mut self,
        chunk: Chunk<'a>,
        flush: Flush,
        path: &Path,
        rules: &Rules,
        supplies: &mut Supplies,
    ) -> Chunk<'a> {
        let Supplies { batches, room, counts } = supplies;
        let now_ms = wall_clock().as_millis() as u64;
        let mut packer = Packer {
            chunk,
            room: *room,
            wrapper: rules.envelope.as_ref().map(|envelope| envelope.wrapper(path, now_ms)),
            open: Open { batch: batches.pop().unwrap_or_default(), end: 0 },
            batches,
            outbox: &mut self.outbox,
        };
        let (data, offset, last) = (chunk.data(), chunk.cursor.offset, flush == Flush::Everything);
        let mut empty = 0;
        let used = match &rules.first_line {
            None => self.splitter.split(data, offset, last, counts, |line| match line.text {
                [] => empty += u64::from(line.whole),
                text => packer.push(text, line.end),
            }),
            Some(first_line) => {
                let mut emit = |text: &[u8], end| packer.push(text, end);
                let (max, mut start) = (self.splitter.limit(), 0);
                let used = self.splitter.split(data, offset, last, counts, |line| {
                    let alone = line.whole && line.text.is_empty() && !self.joiner.is_holding();
                    empty += u64::from(alone);
                    self.joiner.push(first_line, max, start, &line, &mut emit);
                    start = line.end;
                });
                if flush != Flush::Nothing {
                    self.joiner.flush(used, &mut emit);
                }
                used
            }
        };
        counts.empty += empty;
        counts.too_few_fields += packer.finish();
        chunk.advance(used)
    }
}

struct Packer<'a> {
    chunk: Chunk<'a>,
    room: usize,
    wrapper: Option<Wrapper<'a>>,
    open: Open,
    batches: &'a mut Vec<Batch>,
    outbox: &'a mut VecDeque<Parcel>,
}

/// The batch being filled, and the index at which its last record ends.
struct Open {
    batch: Batch,
    end: usize,
}

impl Packer<'_> {
    #[inline]
    fn push(&mut self, line: &[u8], end: usize) {
        let record = self.wrapper.as_mut().map_or(line, |wrapper| wrapper.wrap(line));
        if !fits(&self.open.batch, record.len(), self.room) {
            self.open.seal(self.chunk, None, self.batches, self.outbox);
            if !fits(&self.open.batch, record.len(), self.room) {
                self.open.batch.push(record);
                self.open.end = end;
                return self.open.seal(self.chunk, Some(line.len()), self.batches, self.outbox);
            }
        }
        self.open.batch.push(record);
        self.open.end = end;
    }

    /// Returns the number of lines that had too few fields.
    fn finish(mut self) -> u64 {
        self.open.seal(self.chunk, None, self.batches, self.outbox);
        self.batches.push(self.open.batch);
        self.wrapper.map_or(0, |wrapper| wrapper.too_few_fields)
    }
}

impl Open {
    fn seal(
        &mut self,
        chunk: Chunk<'_>,
        oversize: Option<usize>,
        batches: &mut Vec<Batch>,
        outbox: &mut VecDeque<Parcel>,
    ) {
        if !self.batch.is_empty() {
            let batch = std::mem::replace(&mut self.batch, batches.pop().unwrap_or_default());
            outbox.push_back(Parcel { batch, end: chunk.advance(self.end).cursor, oversize });
        }
    }
}
