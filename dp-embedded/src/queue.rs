//! The batches that have not ended yet, oldest first, in a ring of bytes.
//!
//! ```text
//! entry   u8 tag | u16 body length | u16 records | u32 clock when opened | body
//! ```
//!
//! An entry is never split: where the next would not fit before the end, a lone `WRAP` tag stands
//! and the entry starts at 0. The open batch grows behind the last entry, and its header with it.

use dp_core::Instant;
use dp_core::sender::Filling;
use dp_proto::Layout;

pub(crate) const HEADER_LEN: usize = 9;

/// What has become of a batch. A value below these is its slot in the sender, which has at most 250.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Tag(pub(crate) u8);

impl Tag {
    const OPEN: Self = Self(251);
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
    #[inline(never)]
    pub(crate) fn open_body(&mut self) -> &mut [u8] {
        let end = if self.tail < self.head { self.head } else { self.bytes.len() };
        self.bytes.get_mut(self.tail + HEADER_LEN..end.wrapping_sub(1)).unwrap_or_default()
    }

    /// Finds a place for a new batch that starts with `len` bytes, if there is one. The batch must
    /// then be set as the open one.
    pub(crate) fn make_room(&mut self, len: usize) -> bool {
        if self.head == self.tail {
            (self.head, self.tail) = (0, 0);
        }
        if self.open_body().len() >= len {
            return true;
        }
        let wraps = self.head < self.tail && Self::max_body(self.head) >= len;
        if wraps {
            self.mark(Tag::WRAP);
            self.tail = 0;
        }
        wraps
    }

    /// The open batch, which has no records if there is none.
    #[inline]
    pub(crate) fn open_batch(&self) -> Filling {
        let [_, l0, l1, n0, n1, opened @ ..] = *self.open_header();
        let (len, count) = (u16::from_le_bytes([l0, l1]), u16::from_le_bytes([n0, n1]));
        Filling::resume(Layout::Prefixed, Instant(u32::from_le_bytes(opened)), count, len.into())
    }

    /// Its body is under 64 KiB.
    pub(crate) fn set_open_batch(&mut self, batch: &Filling) {
        let [l0, l1] = (batch.body().len() as u16).to_le_bytes();
        let [n0, n1] = batch.count().to_le_bytes();
        let [t0, t1, t2, t3] = batch.opened().0.to_le_bytes();
        if let Some(header) = self.bytes.get_mut(self.tail..).and_then(<[u8]>::first_chunk_mut) {
            *header = [Tag::OPEN.0, l0, l1, n0, n1, t0, t1, t2, t3];
        }
    }

    /// Makes the open batch an entry, and says whether there was one.
    pub(crate) fn seal(&mut self) -> bool {
        let len = self.open_batch().body().len();
        if len == 0 {
            return false;
        }
        self.mark(Tag::WAITING);
        self.tail += HEADER_LEN + len;
        // What was here before must not pass for an open batch.
        self.mark(Tag::WAITING);
        true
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

    #[inline(never)]
    fn open_header(&self) -> &[u8; HEADER_LEN] {
        let header = self.bytes.get(self.tail..).and_then(<[u8]>::first_chunk::<HEADER_LEN>);
        header.filter(|[tag, ..]| Tag(*tag) == Tag::OPEN).unwrap_or(&[0; HEADER_LEN])
    }

    fn mark(&mut self, tag: Tag) {
        if let Some(byte) = self.bytes.get_mut(self.tail) {
            *byte = tag.0;
        }
    }

    #[inline(never)]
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
