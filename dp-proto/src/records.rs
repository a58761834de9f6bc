//! How a body, once decrypted and decompressed, holds its records.

use crate::{Attrs, Reader};

/// The arrangement of records in a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Layout {
    /// Repeated `u32 length | record`: types 5 and 7.
    Prefixed,
    /// Repeated `u32 length | record | u32 length | attributes`: type 6, and 7 with ext 0x01.
    WithAttrs,
    /// Records joined by LF: types 2 and 3. A final LF or CR LF is not part of a record.
    Lines,
    /// `u32 length`, then records joined by LF: type 7 with ext 0x20.
    PrefixedLines,
    /// The whole body is one record: type 4.
    Opaque,
}

impl Layout {
    /// The records in `body`. Empty ones, which no layout can carry reliably, are passed over.
    #[inline]
    pub fn records(self, body: &[u8]) -> Records<'_> {
        match self {
            Self::Lines => {
                let lines = body.strip_suffix(b"\r\n").unwrap_or(body);
                Records { layout: self, rest: Reader(&[]), lines }
            }
            _ => Records { layout: self, rest: Reader(body), lines: &[] },
        }
    }

    /// Checks the whole of `body` and counts its records.
    #[inline]
    pub fn count(self, body: &[u8]) -> Result<usize, BodyError> {
        self.records(body).try_fold(0, |count, record| record.map(|_| count + 1))
    }
}

/// One record of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Record<'a> {
    /// The bytes that the sender's caller gave.
    pub data: &'a [u8],
    /// Empty except in [`Layout::WithAttrs`].
    pub attrs: Attrs<'a>,
}

/// A length in a body points past its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("a record's length points past the end of the body")]
pub struct BodyError;

/// The records of a body. It ends after an error.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    layout: Layout,
    rest: Reader<'a>,
    /// What is left of the LF-joined item being split.
    lines: &'a [u8],
}

impl<'a> Records<'a> {
    /// The next record, empty or not.
    #[inline]
    fn step(&mut self) -> Option<Record<'a>> {
        let mut attrs = Attrs(&[]);
        let data = match self.layout {
            Layout::Prefixed => self.rest.item()?,
            Layout::WithAttrs => {
                let data = self.rest.item()?;
                attrs = Attrs(self.rest.item()?);
                data
            }
            Layout::Opaque => core::mem::take(&mut self.rest.0),
            Layout::Lines | Layout::PrefixedLines => {
                if self.lines.is_empty() {
                    self.lines = self.rest.item()?;
                }
                let end = memchr::memchr(b'\n', self.lines).unwrap_or(self.lines.len());
                let line = self.lines.split_off(..end)?;
                self.lines.split_off_first();
                line
            }
        };
        Some(Record { data, attrs })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BodyError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while !(self.rest.0.is_empty() && self.lines.is_empty()) {
            match self.step() {
                Some(record) if record.data.is_empty() => {}
                Some(record) => return Some(Ok(record)),
                None => {
                    self.rest.0 = &[];
                    return Some(Err(BodyError));
                }
            }
        }
        None
    }
}

/// Builds a body, a record at a time, in a buffer that the caller lends to each call.
///
/// After every call the first [`len`](Self::len) bytes of the buffer are a complete body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct RecordWriter {
    layout: Layout,
    len: usize,
}

impl RecordWriter {
    /// An empty body.
    pub const fn new(layout: Layout) -> Self {
        Self { layout, len: 0 }
    }

    /// Goes on with a body of `len` bytes.
    #[inline]
    pub const fn resume(layout: Layout, len: usize) -> Self {
        Self { layout, len }
    }

    /// How it holds its records.
    #[inline]
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The size of the body.
    #[inline]
    pub const fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no record yet.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size that the body would have with one more record of `record_len` bytes.
    #[inline]
    pub const fn len_with(&self, record_len: usize) -> usize {
        let framing = match (self.layout, self.len) {
            (Layout::Prefixed, _) | (Layout::PrefixedLines, 0) => 4,
            (Layout::WithAttrs, _) => 8,
            (Layout::Lines, 0) | (Layout::Opaque, _) => 0,
            (Layout::Lines | Layout::PrefixedLines, _) => 1,
        };
        (self.len + framing).saturating_add(record_len)
    }

    /// Checks that this layout can carry `record` at all.
    #[inline]
    pub fn check(&self, record: &[u8]) -> Result<(), RecordError> {
        let joined = matches!(self.layout, Layout::Lines | Layout::PrefixedLines);
        if record.is_empty() {
            Err(RecordError::Empty)
        } else if joined && memchr::memchr(b'\n', record).is_some() {
            Err(RecordError::HoldsLineFeed)
        } else {
            Ok(())
        }
    }

    /// Appends a record. After an error the body is unchanged.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn append(&mut self, body: &mut [u8], record: &[u8]) -> Result<(), RecordError> {
        self.append_with(body, Record { data: record, attrs: Attrs(&[]) })
    }

    /// Appends a record with attributes of its own, which only [`Layout::WithAttrs`] keeps.
    #[cfg_attr(target_os = "none", inline)]
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn append_with(&mut self, body: &mut [u8], record: Record<'_>) -> Result<(), RecordError> {
        let Record { data, attrs } = record;
        self.check(data)?;
        let attrs = if self.layout == Layout::WithAttrs { attrs.0 } else { &[] };
        let end = self.len_with(data.len()).saturating_add(attrs.len());
        let fits = end <= i32::MAX as usize && (self.layout != Layout::Opaque || self.is_empty());
        let room = body.get_mut(self.len..end).filter(|_| fits).ok_or(RecordError::NoRoom)?;
        match self.layout {
            Layout::Prefixed => put_item(room, data),
            Layout::WithAttrs => {
                let (first, second) = room.split_at_mut(4 + data.len());
                put_item(first, data);
                put_item(second, attrs);
            }
            Layout::Lines | Layout::PrefixedLines | Layout::Opaque => {
                let (separator, line) = room.split_at_mut(room.len() - data.len());
                separator.fill(b'\n');
                line.copy_from_slice(data);
                if self.layout == Layout::PrefixedLines {
                    body[..4].copy_from_slice(&(end as u32 - 4).to_be_bytes());
                }
            }
        }
        self.len = end;
        Ok(())
    }
}

/// `room` is exactly four bytes longer than `item`.
#[inline]
fn put_item(room: &mut [u8], item: &[u8]) {
    if let Some((len, rest)) = room.split_first_chunk_mut() {
        *len = (item.len() as u32).to_be_bytes();
        rest.copy_from_slice(item);
    }
}

/// Why a record was not added to a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum RecordError {
    /// A stock server loses every record after an empty one.
    #[error("the protocol cannot carry an empty record; skip it")]
    Empty,
    /// It would come out as two records.
    #[error("a record in an LF-joined body cannot hold LF; use a length-prefixed format")]
    HoldsLineFeed,
    /// The buffer is full.
    #[error("the record does not fit the buffer")]
    NoRoom,
}
