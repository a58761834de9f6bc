//! The elements of the format.
//!
//! ```text
//! preamble   the uncompressed length, 7 bits a byte, lowest first
//! literal    (len-1)<<2 | 0, bytes               len <= 60
//!            60<<2, len-1: u8, bytes             len <= 256
//!            61<<2, len-1: u16 LE, bytes         len <= 65,536
//! copy       (len-1)<<2 | 2, offset: u16 LE      len <= 64
//! ```

pub(super) const MAX_COPY: usize = 64;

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

    /// Writes `block[from..to]` as a literal, or nothing if the range is empty.
    #[inline(always)]
    pub(super) fn literal(&mut self, block: &[u8], from: usize, to: usize) -> Option<()> {
        let bytes = block.get(from..to)?;
        let Some(last) = bytes.len().checked_sub(1) else { return Some(()) };
        match last {
            ..60 => self.put(&[(last as u8) << 2])?,
            60..256 => self.put(&[60 << 2, last as u8])?,
            _ => self.put(&[61 << 2, last as u8, (last >> 8) as u8])?,
        }
        self.put(bytes)
    }

    #[inline(always)]
    pub(super) fn copy(&mut self, offset: usize, mut len: usize) -> Option<()> {
        while len > 0 {
            let part = len.min(MAX_COPY);
            self.put(&[((part - 1) as u8) << 2 | 2, offset as u8, (offset >> 8) as u8])?;
            len -= part;
        }
        Some(())
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.output.get_mut(self.len..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.len += bytes.len();
        Some(())
    }
}
