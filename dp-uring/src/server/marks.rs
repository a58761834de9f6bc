//! The highest stored sequence number of each producer and lane, in a bounded table.

use dp_proto::Origin;
use foldhash::HashMap;

/// Producer and lane, in halves so that a key needs no padding to 16 bytes.
type Key = (u64, u64, u32);

/// What a sink needs to drop repeats by [`dp_core::origin::judge`].
///
/// Each mark has a *position*, any number that rises as the sink stores more. When the table is
/// full the lowest positions are forgotten, which can let a repeat through and never loses a frame.
#[derive(Clone, Debug)]
pub struct Marks {
    table: HashMap<Key, Mark>,
    limit: usize,
}

#[derive(Clone, Copy, Debug)]
struct Mark {
    seq: u64,
    position: u64,
}

impl Marks {
    /// A table of at most `limit` marks.
    pub fn new(limit: usize) -> Self {
        Self { table: HashMap::default(), limit }
    }

    /// The mark, or 0 if there is none.
    #[inline]
    pub fn get(&self, origin: &Origin) -> u64 {
        self.table.get(&key(origin)).map_or(0, |mark| mark.seq)
    }

    /// Moves the mark to a frame that has been stored at `position`.
    #[inline]
    pub fn set(&mut self, origin: &Origin, position: u64) {
        self.table.insert(key(origin), Mark { seq: origin.seq, position });
        if self.table.len() > self.limit {
            self.forget_oldest();
        }
    }

    /// Forgets the marks set from `position` on.
    pub fn forget_from(&mut self, position: u64) {
        self.table.retain(|_, mark| mark.position < position);
    }

    /// Every mark, as the arguments of the [`set`](Self::set) that would restore it.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Origin, u64)> {
        self.table.iter().map(|(&(high, low, lane), mark)| {
            let producer = u128::from(high) << 64 | u128::from(low);
            (Origin { producer, lane, seq: mark.seq, after: None, from: None }, mark.position)
        })
    }

    /// Forgets an eighth at a time, so that the cost of finding them is shared.
    #[cold]
    fn forget_oldest(&mut self) {
        let mut positions: Vec<_> = self.table.values().map(|mark| mark.position).collect();
        let last = positions.len() / 8;
        let cutoff = *positions.select_nth_unstable(last).1;
        self.table.retain(|_, mark| mark.position > cutoff);
    }
}

#[inline]
fn key(origin: &Origin) -> Key {
    ((origin.producer >> 64) as u64, origin.producer as u64, origin.lane)
}
