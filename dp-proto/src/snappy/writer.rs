//! The elements of the format.
//!
//! ```text
//! preamble   the uncompressed length, 7 bits a byte, lowest first
//! literal    (len-1)<<2 | 0, bytes                              len <= 60
//!            60<<2, len-1: u8, bytes                            len <= 256
//!            61<<2, len-1: u16 LE, bytes                        len <= 65,536
//! copy       (offset>>8)<<5 | (len-4)<<2 | 1, offset: u8        4 <= len <= 11, offset < 2,048
//!            (len-1)<<2 | 2, offset: u16 LE                     len <= 64
//! ```

use core::hint::select_unpredictable;

use super::HOST;

const MAX_COPY: usize = 64;

/// Literals up to this length are moved as this many bytes, which takes no call and no branch.
const SHORT_LITERAL: usize = 32;

/// Appends elements to the caller's slice. `None` always means that the slice is full.
pub(super) struct Writer<'a> {
    output: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    pub(super) fn new(output: &'a mut [u8]) -> Self {
        Self { output, len: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn preamble(&mut self, mut len: u32) -> Option<()> {
        while len >= 0x80 {
            self.put(&[len as u8 | 0x80])?;
            len >>= 7;
        }
        self.put(&[len as u8])
    }

    /// Writes the first `literal` bytes of `rest`, then a copy of `len` bytes from `offset` back.
    #[inline(always)]
    pub(super) fn sequence(
        &mut self,
        rest: &[u8],
        literal: usize,
        offset: usize,
        len: usize,
    ) -> Option<()> {
        let room = self.output.get_mut(self.len..)?;
        if HOST
            && literal <= SHORT_LITERAL
            && len <= 2 * MAX_COPY
            && let Some(bytes) = rest.first_chunk()
            && let Some(room) = room.first_chunk_mut()
        {
            self.len += short_sequence(room, bytes, literal, offset, len);
        } else {
            self.len += any_sequence(room, rest.get(..literal)?, offset, len)?;
        }
        Some(())
    }

    /// Writes the bytes that follow a block's last copy.
    pub(super) fn literal(&mut self, bytes: &[u8]) -> Option<()> {
        self.len += any_sequence(self.output.get_mut(self.len..)?, bytes, 0, 0)?;
        Some(())
    }

    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.output.get_mut(self.len..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.len += bytes.len();
        Some(())
    }
}

/// The same bytes as [`any_sequence`] without a branch: each element is written whether or not it
/// is needed, and one that is not is overwritten by the next.
#[inline(always)]
fn short_sequence(
    room: &mut [u8; SHORT_LITERAL + 8],
    bytes: &[u8; SHORT_LITERAL],
    literal: usize,
    offset: usize,
    len: usize,
) -> usize {
    room[0] = (literal.wrapping_sub(1) << 2) as u8;
    room[1..=SHORT_LITERAL].copy_from_slice(bytes);
    let at = literal + usize::from(literal > 0);

    let split = usize::from(len > MAX_COPY);
    room[at..at + 4].copy_from_slice(&copy(offset, MAX_COPY).0);
    let at = at + 3 * split;

    let (element, size) = copy(offset, len - MAX_COPY * split);
    room[at..at + 4].copy_from_slice(&element);
    at + size
}

// Out of line, and with a writer of its own, so that the search keeps its writer in registers.
#[inline(never)]
fn any_sequence(room: &mut [u8], literal: &[u8], offset: usize, mut len: usize) -> Option<usize> {
    let mut writer = Writer::new(room);
    match literal.len().checked_sub(1) {
        None => {}
        Some(last @ ..60) => writer.put(&[(last as u8) << 2])?,
        Some(last @ ..256) => writer.put(&[60 << 2, last as u8])?,
        Some(last) => writer.put(&[61 << 2, last as u8, (last >> 8) as u8])?,
    }
    writer.put(literal)?;
    while len > 0 {
        let part = len.min(MAX_COPY);
        match copy(offset, part) {
            ([a, b, ..], 2) => writer.put(&[a, b])?,
            ([a, b, c, _], _) => writer.put(&[a, b, c])?,
        }
        len -= part;
    }
    Some(writer.len)
}

/// One copy element, and how many of its bytes count.
#[inline(always)]
fn copy(offset: usize, len: usize) -> ([u8; 4], usize) {
    let short = (len.wrapping_sub(4) < 8) & (offset < 2048);
    let tag = select_unpredictable(
        short,
        (offset >> 8) << 5 | len.wrapping_sub(4) << 2 | 1,
        (len - 1) << 2 | 2,
    );
    ((tag as u32 | (offset as u32) << 8).to_le_bytes(), 3 - usize::from(short))
}
