//! A server's disk: entries, marks, and answers that wait for a sync.

use std::collections::BTreeMap;
use std::ops::Range;

use dp_core::origin::{Verdict, judge};
use dp_core::session::Ticket;
use dp_proto::{Code, Origin};

use crate::scenario::Kind;

pub(crate) struct Server {
    pub(crate) kind: Kind,
    pub(crate) down_until: u64,
    pub(crate) log: Vec<Entry>,
    /// How much of the log a crash cannot take.
    durable: usize,
    marks: BTreeMap<(u128, u32), u64>,
    pub(crate) waiting: Vec<Held>,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) batch: usize,
    pub(crate) stream: usize,
    pub(crate) records: Range<u32>,
    pub(crate) origin: Option<Origin>,
    /// Orders the entries of all servers.
    pub(crate) step: u64,
}

/// An answer that may leave once all that was stored before it is durable.
pub(crate) struct Held {
    pub(crate) wire: usize,
    pub(crate) ticket: Ticket,
    pub(crate) echo: Vec<u8>,
    pub(crate) refusal: Option<Code>,
    pub(crate) mark: Option<u64>,
}

impl Server {
    pub(crate) fn new(kind: Kind) -> Self {
        let (log, marks, waiting) = Default::default();
        Self { kind, down_until: 0, log, durable: 0, marks, waiting }
    }

    /// The mark for a frame, if this server keeps marks and the frame has an origin.
    pub(crate) fn mark(&self, origin: Option<Origin>) -> Option<u64> {
        let origin = origin.filter(|_| self.kind.keeps_marks)?;
        Some(self.marks.get(&(origin.producer, origin.lane)).copied().unwrap_or(0))
    }

    pub(crate) fn offer(&mut self, entry: Entry) -> Verdict {
        let known = entry.origin.zip(self.mark(entry.origin));
        let verdict = known.map_or(Verdict::Store, |(origin, mark)| judge(&origin, mark));
        if verdict == Verdict::Store {
            self.marks.extend(entry.mark());
            self.log.push(entry);
        }
        verdict
    }

    pub(crate) fn sync(&mut self) {
        self.durable = self.log.len();
    }

    pub(crate) fn synced(&self) -> &[Entry] {
        &self.log[..self.durable]
    }

    /// Keeps only `kept` of the entries that are not durable, and recovers the marks from the log.
    pub(crate) fn recover(&mut self, kept: usize) {
        self.log.truncate(self.durable + kept);
        self.marks = self.log.iter().filter_map(Entry::mark).collect();
        self.sync();
    }

    pub(crate) fn forget_marks(&mut self) {
        self.marks.clear();
    }
}

impl Entry {
    pub(crate) fn holds(&self, stream: usize, record: u32) -> bool {
        self.stream == stream && self.records.contains(&record)
    }

    fn mark(&self) -> Option<((u128, u32), u64)> {
        self.origin.map(|origin| ((origin.producer, origin.lane), origin.seq))
    }
}
