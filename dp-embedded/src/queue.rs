//! The batches that have not ended yet, oldest first, in a ring of bytes.
//!
//! ```text
//! entry   u8 tag | u16 body length | u16 records | u32 clock when opened | body
//! ```
//!
//! An entry is never split: where the next would not fit before the end, a lone `WRAP` tag stands
//! and the entry starts at 0. The open batch grows behind the last entry, and gets its header when
//! it is sealed.

use dp_core::Instant;
use dp_core::sender::Filling;

pub(crate) const HEADER_LEN: usize = 9;

/// What has become of a batch. A value below these is its slot in the sender.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag(pub(crate) u8);

impl Tag {
    pub(crate) const WAITING: Self = Self(252);
    pub(crate) const DELIVERED: Self = Self(253);
    pub(crate) const REFUSED: Self = Self(254);
    const WRAP: Self = Self(255);
}

pub(crate) struct Entry<'a> {
    header: &'a mut [u8; HEADER_LEN],
    pub(crate) body: &'a [u8],
}

impl Entry<'_> {
    pub(crate) fn tag(&self) -> Tag {
        Tag(self.header[0])
    }

    pub(crate) fn set_tag(&mut self, tag: Tag) {
        self.header[0] = tag.0;
    }

    pub(crate) fn count(&self) -> u16 {
        u16::from_le_bytes([self.header[3], self.header[4]])
    }

    pub(crate) fn opened(&self) -> Instant {
        let [.., a, b, c, d] = *self.header;
        Instant(u32::from_le_bytes([a, b, c, d]))
    }
}

pub(crate) struct Queue<'a> {
    bytes: &'a mut [u8],
    /// The oldest entry; equal to `tail` only when there is none.
    head: usize,
    /// Where the open batch starts. Always inside `bytes`, so that `WRAP` fits.
    tail: usize,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, head: 0, tail: 0 }
    }

    /// The largest body that an empty queue of `len` bytes holds.
    pub(crate) const fn max_body(len: usize) -> usize {
        len.saturating_sub(HEADER_LEN + 1)
    }

    /// All the room that the open batch's body can have.
    pub(crate) fn open_body(&mut self) -> &mut [u8] {
        let end = if self.tail < self.head { self.head } else { self.bytes.len() };
        self.bytes.get_mut(self.tail + HEADER_LEN..end.wrapping_sub(1)).unwrap_or_default()
    }

    /// Finds a place for a new batch that starts with `len` bytes, if there is one.
    pub(crate) fn open(&mut self, len: usize) -> bool {
        if self.head == self.tail {
            (self.head, self.tail) = (0, 0);
        }
        if self.open_body().len() >= len {
            return true;
        }
        let wraps = self.head < self.tail && Self::max_body(self.head) >= len;
        if wraps && let Some(tag) = self.bytes.get_mut(self.tail) {
            (*tag, self.tail) = (Tag::WRAP.0, 0);
        }
        wraps
    }

    /// Makes the open batch an entry. Its body is under 64 KiB.
    pub(crate) fn seal(&mut self, batch: &Filling) {
        let len = batch.body().len();
        let [l0, l1] = (len as u16).to_le_bytes();
        let [n0, n1] = batch.count().to_le_bytes();
        let [t0, t1, t2, t3] = batch.opened().0.to_le_bytes();
        if let Some(header) = self.bytes.get_mut(self.tail..).and_then(<[u8]>::first_chunk_mut) {
            *header = [Tag::WAITING.0, l0, l1, n0, n1, t0, t1, t2, t3];
            self.tail += HEADER_LEN + len;
        }
    }

    pub(crate) fn oldest(&mut self) -> Option<Entry<'_>> {
        self.entry(self.head)
    }

    /// Frees the oldest entry.
    pub(crate) fn pop(&mut self) {
        self.head = self.after(self.head);
    }

    /// The oldest entry with this tag. Those in the sender come first, so the search is short.
    pub(crate) fn find(&mut self, tag: Tag) -> Option<Entry<'_>> {
        let mut at = self.head;
        while self.entry(at)?.tag() != tag {
            at = self.after(at);
        }
        self.entry(at)
    }

    fn entry(&mut self, at: usize) -> Option<Entry<'_>> {
        let rest = self.bytes.get_mut(at..).filter(|_| at != self.tail)?;
        let (header, rest) = rest.split_first_chunk_mut::<HEADER_LEN>()?;
        let body = rest.get(..u16::from_le_bytes([header[1], header[2]]).into())?;
        Some(Entry { header, body })
    }

    fn after(&mut self, at: usize) -> usize {
        let next = at + self.entry(at).map_or(0, |entry| HEADER_LEN + entry.body.len());
        if next != self.tail && self.bytes.get(next) == Some(&Tag::WRAP.0) { 0 } else { next }
    }
}
