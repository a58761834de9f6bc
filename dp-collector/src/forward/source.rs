//! A log that is being forwarded.

use std::io;

use super::aside;
use super::progress::Progress;
use crate::log::{AckGate, Entry, Item, Log, Reader};

/// Further than this, seeking is cheaper than reading on.
const NEAR: u64 = 1 << 20;

pub(super) struct Source {
    pub(super) log: Log,
    pub(super) reader: Reader,
    pub(super) progress: Progress,
    /// The log of set-aside records has none, since no sender waits for those.
    pub(super) gate: Option<AckGate>,
    pub(super) lookup: Lookup,
}

impl Source {
    pub(super) fn open(log: &Log, name: &'static str, gate: Option<AckGate>) -> io::Result<Self> {
        let progress = Progress::open(log, name)?;
        let reader = log.reader(progress.position);
        let (is_aside, bytes) = (gate.is_none(), Vec::new());
        let lookup = Lookup { log: log.clone(), is_aside, reader: None, position: None, bytes };
        Ok(Self { log: log.clone(), reader, progress, gate, lookup })
    }

    /// Notes that all that has been read is finished, up to `unfinished`.
    pub(super) fn advance(&mut self, unfinished: Option<u64>) {
        self.progress.position = unfinished.unwrap_or(self.reader.position());
        if let Some(gate) = &self.gate {
            gate.release(self.progress.position);
        }
    }
}

/// Reads entries again, so that none need be kept in memory while it is in flight.
pub(super) struct Lookup {
    log: Log,
    is_aside: bool,
    reader: Option<Reader>,
    /// The entry last found.
    position: Option<u64>,
    bytes: Vec<u8>,
}

impl Lookup {
    /// The entry at `position`, unless damage or the hard cap has taken it since it was first read.
    pub(super) fn find(&mut self, position: u64) -> io::Result<Option<Entry<'_>>> {
        self.reader.take_if(|reader| position.wrapping_sub(reader.position()) > NEAR);
        while self.position != Some(position) {
            match self.reader.get_or_insert_with(|| self.log.reader(position)).read()? {
                Some(Item::Entry(entry)) if entry.position < position => {}
                Some(Item::Gap(gap)) if gap.range.end <= position => {}
                Some(Item::Entry(entry)) if entry.position == position => {
                    entry.bytes().clone_into(&mut self.bytes);
                    self.position = Some(position);
                }
                _ => {
                    tracing::error!("the entry at position {position} is gone, and not forwarded");
                    return Ok(None);
                }
            }
        }
        Ok(Entry::parse(&self.bytes).map(|(entry, _)| self.as_received(entry)))
    }

    /// Takes the reason off an entry that was set aside.
    #[inline]
    pub(super) fn as_received<'a>(&self, mut entry: Entry<'a>) -> Entry<'a> {
        if self.is_aside {
            entry.message.attrs = aside::split(entry.attrs).0;
        }
        entry
    }
}
