//! The attributes by which a dp collector drops repeats and keeps order. A stock DataProxy passes
//! them by.

use crate::{AttrError, AttrWriter, Attrs, key};

/// Where a frame stands in its producer's sequence. `dp_core::origin` has the rule for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Origin {
    /// Who numbers the frames. Never reused for another sequence.
    pub producer: u128,
    /// Which of the producer's sequences this is.
    pub lane: u32,
    /// The frame's number, or the end of its range. Above 0, and rising, but not by one.
    pub seq: u64,
    /// The `seq` of a frame that must be stored first.
    pub after: Option<u64>,
    /// The start of the range, for a frame that carries a range of a source such as a file.
    pub from: Option<u64>,
}

impl Origin {
    /// The most bytes that [`write`](Self::write) adds.
    pub const MAX_LEN: usize = 146;

    /// The keys whose values [`from_values`](Self::from_values) takes.
    pub const KEYS: [&'static str; 5] = [key::PRODUCER, key::LANE, key::SEQ, key::AFTER, key::FROM];

    /// The origin in a request's attributes, if it has one.
    pub fn parse(attrs: Attrs<'_>) -> Result<Option<Self>, AttrError> {
        let mut values = [None; 5];
        attrs.visit(|key, value| {
            if let Some(index) = Self::KEYS.iter().position(|&known| known == key) {
                values[index] = Some(value);
            }
        })?;
        Self::from_values(values)
    }

    /// The same, for a caller that has picked out the values of [`KEYS`](Self::KEYS).
    #[inline]
    pub fn from_values(values: [Option<&str>; 5]) -> Result<Option<Self>, AttrError> {
        let [Some(producer), lane, seq, after, from] = values else { return Ok(None) };
        let parse = || {
            Some(Self {
                producer: u128::from_str_radix(producer, 16)
                    .ok()
                    .filter(|_| producer.len() == 32)?,
                lane: lane?.parse().ok()?,
                seq: seq?.parse().ok().filter(|&seq| seq > 0)?,
                after: after.map(str::parse).transpose().ok()?,
                from: from.map(str::parse).transpose().ok()?,
            })
        };
        parse().map(Some).ok_or(AttrError::BadOrigin)
    }

    /// Appends the attributes.
    pub fn write(&self, attrs: &mut AttrWriter<'_, '_>) {
        let out = attrs.key(key::PRODUCER);
        let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble & 15)];
        for &byte in self.producer.to_le_bytes().iter().rev() {
            out.bytes(&[digit(byte >> 4), digit(byte)]);
        }
        write_number(attrs, key::LANE, Some(self.lane.into()));
        write_number(attrs, key::SEQ, Some(self.seq));
        write_number(attrs, key::AFTER, self.after);
        write_number(attrs, key::FROM, self.from);
    }
}

/// [`AttrWriter::number`] is faster, but its tables and unrolled loops cost firmware 600 bytes.
#[inline(never)]
fn write_number(attrs: &mut AttrWriter<'_, '_>, key: &str, value: Option<u64>) {
    let Some(mut value) = value else { return };
    let mut digits = [0; 20];
    for at in (0..digits.len()).rev() {
        digits[at] = b'0' + (value % 10) as u8;
        value /= 10;
        if value == 0 {
            attrs.pair(key, &digits[at..]);
            return;
        }
    }
}
