//! When a batch is full, when it has waited long enough, and whether to compress it.

use dp_proto::{BinaryFrame, Layout, RecordError, RecordWriter, snappy};

use crate::{Instant, Millis};

/// What ends a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Limits {
    /// The most records. Anything above 32,767 counts as that.
    pub records: u16,
    /// The largest body before compression. A larger record travels alone.
    pub bytes: usize,
    /// How long the first record waits for company.
    pub linger: Millis,
}

impl Limits {
    #[inline]
    fn are_reached(&self, records: u16, bytes: usize) -> bool {
        records >= self.records.min(BinaryFrame::MAX_RECORDS) || bytes >= self.bytes
    }
}

/// An open batch. Its bytes are in a buffer that the driver lends to each [`push`](Self::push).
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Filling {
    writer: RecordWriter,
    count: u16,
    opened: Instant,
}

impl Filling {
    /// Opens a batch for a record that has just come.
    pub const fn new(layout: Layout, now: Instant) -> Self {
        Self { writer: RecordWriter::new(layout), count: 0, opened: now }
    }

    /// A batch of `count` records and `len` bytes, for a driver that keeps only those numbers.
    #[inline]
    pub const fn resume(layout: Layout, opened: Instant, count: u16, len: usize) -> Self {
        Self { writer: RecordWriter::resume(layout, len), count, opened }
    }

    /// The body so far: its size, and the size it would have with another record.
    #[inline]
    pub const fn body(&self) -> &RecordWriter {
        &self.writer
    }

    /// The number of records.
    #[inline]
    pub const fn count(&self) -> u16 {
        self.count
    }

    /// When it was opened.
    pub const fn opened(&self) -> Instant {
        self.opened
    }

    /// Whether a record of this size belongs in this batch, rather than in the next.
    #[inline]
    pub fn takes(&self, limits: &Limits, record_len: usize) -> bool {
        self.count == 0 || !self.is_full(limits) && self.writer.len_with(record_len) <= limits.bytes
    }

    /// Whether it takes a record of this size, and is not full then.
    #[inline]
    pub fn stays_open(&self, limits: &Limits, record_len: usize) -> bool {
        !limits.are_reached(self.count.saturating_add(1), self.writer.len_with(record_len))
    }

    /// Appends a record that it [`takes`](Self::takes).
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn push(&mut self, buffer: &mut [u8], record: &[u8]) -> Result<(), RecordError> {
        self.writer.append(buffer, record)?;
        self.count = self.count.saturating_add(1);
        Ok(())
    }

    /// Whether it takes no record at all.
    #[inline]
    pub fn is_full(&self, limits: &Limits) -> bool {
        limits.are_reached(self.count, self.writer.len())
    }

    /// When it should leave, full or not.
    pub fn due(&self, limits: &Limits) -> Instant {
        self.opened + limits.linger
    }
}

/// Compresses a body of at least `threshold` bytes into `out`, and gives the new size if that is
/// smaller.
pub fn compress(body: &[u8], threshold: usize, out: &mut [u8], table: &mut [u16]) -> Option<usize> {
    let room = out.len().min(body.len().checked_sub(1)?);
    (body.len() >= threshold).then(|| snappy::compress(body, &mut out[..room], table))?
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { records: 3, bytes: 20, linger: 5 };

    #[test]
    fn a_batch_ends_by_count_size_or_time() {
        let (mut batch, mut buffer) = (Filling::new(Layout::Prefixed, Instant(u32::MAX)), [0; 64]);
        assert!(batch.takes(&LIMITS, 50), "a large record travels alone");
        batch.push(&mut buffer, b"a").unwrap();
        assert!(batch.takes(&LIMITS, 11) && !batch.takes(&LIMITS, 12));
        assert!(batch.stays_open(&LIMITS, 10) && !batch.stays_open(&LIMITS, 11));
        batch.push(&mut buffer, b"b").unwrap();
        assert!(!batch.is_full(&LIMITS) && !batch.stays_open(&LIMITS, 1));
        batch.push(&mut buffer, b"c").unwrap();
        assert!(batch.is_full(&LIMITS) && !batch.takes(&LIMITS, 1));
        assert_eq!(batch.due(&LIMITS), Instant(4));
    }

    #[test]
    fn a_body_is_compressed_only_when_that_pays() {
        let (out, table) = (&mut [0; 400], &mut [0; 64]);
        let noise: [u8; 200] = core::array::from_fn(|at| at as u8);
        assert_eq!(compress(&noise, 0, out, table), None);
        assert_eq!(compress(&[7; 200], 201, out, table), None);
        assert!(compress(&[7; 200], 200, out, table).is_some_and(|len| len < 50));
    }
}
