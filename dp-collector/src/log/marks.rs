//! The highest stored sequence number of each producer and lane, in a bounded table.

use dp_proto::{Origin, Reader};
use foldhash::HashMap;

use super::file;

/// Producer and lane, in halves so that a key needs no padding to 16 bytes.
type Key = (u64, u64, u32);

#[derive(Clone, Copy)]
struct Mark {
    seq: u64,
    /// The position of the entry that set it, or near it. The lowest are forgotten first.
    position: u64,
}

#[derive(Clone)]
pub(super) struct Marks {
    table: HashMap<Key, Mark>,
    limit: usize,
}

impl Marks {
    pub(super) fn new(limit: usize) -> Self {
        Self { table: HashMap::default(), limit }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// The mark, or 0 if there is none.
    #[inline]
    pub(super) fn get(&self, origin: &Origin) -> u64 {
        self.table.get(&key(origin)).map_or(0, |mark| mark.seq)
    }

    #[inline]
    pub(super) fn set(&mut self, origin: &Origin, position: u64) {
        self.table.insert(key(origin), Mark { seq: origin.seq, position });
        if self.table.len() > self.limit {
            self.forget_oldest();
        }
    }

    /// Forgets an eighth at a time, so that the cost of finding them is shared.
    #[cold]
    fn forget_oldest(&mut self) {
        let mut positions: Vec<_> = self.table.values().map(|mark| mark.position).collect();
        let last = positions.len() / 8;
        let cutoff = *positions.select_nth_unstable(last).1;
        self.table.retain(|_, mark| mark.position > cutoff);
    }

    /// Forgets the marks set from `position` on.
    pub(super) fn forget_from(&mut self, position: u64) {
        self.table.retain(|_, mark| mark.position < position);
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        for (&(high, low, lane), mark) in &self.table {
            file::put_u64s(out, [high, low, mark.seq, mark.position]);
            out.extend(lane.to_be_bytes());
        }
    }

    pub(super) fn decode(&mut self, mut fields: Reader<'_>) -> Option<()> {
        while !fields.0.is_empty() {
            let producer = u128::from_be_bytes(fields.array()?);
            let (seq, position, lane) = (fields.u64()?, fields.u64()?, fields.u32()?);
            self.set(&Origin { producer, lane, seq, after: None, from: None }, position);
        }
        Some(())
    }
}

#[inline]
fn key(origin: &Origin) -> Key {
    ((origin.producer >> 64) as u64, origin.producer as u64, origin.lane)
}
