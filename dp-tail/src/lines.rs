//! Bytes to lines: line ends, byte-order marks, encodings, long lines and holes.

use std::ops::AddAssign;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use memchr::{memchr_iter, memmem};
use serde::Deserialize;

use crate::Error;

/// This many zeros in a row are a hole: no file system makes a smaller one.
const HOLE: usize = 4096;

/// The most bytes that one character takes in any supported encoding.
const LONGEST_CHARACTER: usize = 4;

/// How bytes become lines.
#[derive(Clone, Copy, Debug)]
pub struct LineOptions {
    /// The longest record in bytes, after decoding: from 16 bytes to 16 MiB. 256 KiB by default.
    pub max_line: usize,
    /// What happens to a longer line.
    pub long_lines: LongLines,
    /// The encoding to turn into UTF-8. With `None` bytes pass unchanged. A byte-order mark
    /// overrides either.
    pub encoding: Option<&'static Encoding>,
}

impl Default for LineOptions {
    fn default() -> Self {
        Self { max_line: 256 << 10, long_lines: LongLines::Split, encoding: None }
    }
}

impl LineOptions {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if (16..=16 << 20).contains(&self.max_line) {
            return Ok(());
        }
        let max = self.max_line;
        Err(Error::Config(format!("a line limit of {max} bytes is outside 16 bytes to 16MiB")))
    }
}

/// What happens to a line over the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LongLines {
    /// It becomes consecutive records, divided between characters.
    #[default]
    Split,
    /// Only its first piece is kept.
    Cut,
}

/// Lines that did not become exactly one unchanged record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineCounts {
    /// Skipped, because the protocol cannot carry an empty record.
    pub empty: u64,
    /// Sent in pieces.
    pub split: u64,
    /// Sent without their end.
    pub cut: u64,
    /// Not valid in their encoding, and sent with U+FFFD in place of the bad bytes.
    pub malformed: u64,
    /// Without an LF in reach but with a CR inside, as in a file whose lines end in CR alone.
    pub bare_returns: u64,
    /// Sent without named fields, because they had too few.
    pub too_few_fields: u64,
}

impl AddAssign for LineCounts {
    fn add_assign(&mut self, other: Self) {
        self.empty += other.empty;
        self.split += other.split;
        self.cut += other.cut;
        self.malformed += other.malformed;
        self.bare_returns += other.bare_returns;
        self.too_few_fields += other.too_few_fields;
    }
}

/// The last index up to `max` at which `text` can be divided without breaking a UTF-8 character.
///
/// Where `text` is not UTF-8, that is `max`.
pub(crate) fn split_point(text: &[u8], max: usize) -> usize {
    if text.len() <= max {
        return text.len();
    }
    let earliest = max.saturating_sub(LONGEST_CHARACTER - 1).max(1);
    (earliest..=max).rev().find(|&at| text[at] & 0xC0 != 0x80).unwrap_or(max)
}

/// A line, or a piece of one, without its line end. It may be empty.
pub(crate) struct Line<'a> {
    pub(crate) text: &'a [u8],
    /// The index of the first source byte after it.
    pub(crate) end: usize,
    pub(crate) whole: bool,
}

/// Finds the lines in successive buffers. Bytes that it leaves must come again, with more.
pub(crate) struct Splitter {
    options: LineOptions,
    skip_holes: bool,
    decoding: Option<&'static Encoding>,
    /// The longest record: the line limit, or less once a server has refused that much.
    limit: usize,
    /// The first piece of a line being cut. It waits for the line's end, so that a saved
    /// position never lies inside the part to be left out.
    kept: Option<Vec<u8>>,
    inside_line: bool,
}

impl Splitter {
    pub(crate) fn new(options: LineOptions) -> Self {
        let decoding = options.encoding.filter(|&encoding| encoding != UTF_8);
        Self {
            options,
            skip_holes: false,
            decoding,
            limit: options.max_line,
            kept: None,
            inside_line: false,
        }
    }

    /// Passes over zeros at the start of a line, and ends a line at a hole.
    pub(crate) fn skipping_holes(self) -> Self {
        Self { skip_holes: true, ..self }
    }

    /// Takes note of what the source's byte-order mark says, if it has one.
    pub(crate) fn set_bom(&mut self, bom: Option<&'static Encoding>) {
        self.decoding = bom.or(self.options.encoding).filter(|&encoding| encoding != UTF_8);
    }

    /// From now on divides lines into pieces of at most `limit` bytes. This cuts nothing.
    pub(crate) fn narrow(&mut self, limit: usize) {
        self.limit = self.limit.min(limit);
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Forgets the line in progress, because reading goes on from another place.
    pub(crate) fn reset(&mut self) {
        self.kept = None;
        self.inside_line = false;
    }

    pub(crate) fn is_holding(&self) -> bool {
        self.kept.is_some()
    }

    /// The size of a code unit.
    pub(crate) fn unit(&self) -> usize {
        self.line_ends().0.len()
    }

    /// With this many bytes, [`split`](Self::split) always gets further, zeros aside.
    pub(crate) fn reach(&self) -> usize {
        // No encoding shrinks to less than half on its way to UTF-8.
        let shrinkage = if self.decoding.is_some() { 2 } else { 1 };
        self.options.max_line * shrinkage + 2 * LONGEST_CHARACTER
    }

    /// Emits the lines in `bytes`, which lie at `offset` in their source, and returns how many
    /// bytes it is done with. With `last`, the end of `bytes` ends a line too.
    pub(crate) fn split(
        &mut self,
        bytes: &[u8],
        offset: u64,
        last: bool,
        counts: &mut LineCounts,
        mut emit: impl FnMut(Line<'_>),
    ) -> usize {
        let bom = Encoding::for_bom(bytes).filter(|_| offset == 0);
        let mut start = bom.map_or(0, |(_, len)| len);
        let mut scratch = Vec::new();
        let limit = self.limit;
        loop {
            if self.decoding.is_none() && !self.inside_line {
                start = self.plain_lines(bytes, start, limit, &mut emit);
            }
            let rest = &bytes[start..];
            let mut emit = |line: Line<'_>| emit(Line { end: start + line.end, ..line });
            match self.step(rest, limit, last, &mut scratch, counts, &mut emit) {
                0 => return start,
                used => start += used,
            }
        }
    }

    /// The hot loop. It stops at the first line that needs any thought.
    fn plain_lines(
        &self,
        bytes: &[u8],
        from: usize,
        limit: usize,
        emit: &mut impl FnMut(Line<'_>),
    ) -> usize {
        let limit = if self.skip_holes { limit.min(HOLE) } else { limit };
        let mut start = from;
        for at in memchr_iter(b'\n', &bytes[from..]) {
            let line = &bytes[start..from + at];
            if line.len() > limit || (self.skip_holes && line.first() == Some(&0)) {
                break;
            }
            start = from + at + 1;
            emit(Line { text: line.strip_suffix(b"\r").unwrap_or(line), end: start, whole: true });
        }
        start
    }

    /// Deals with one line, piece or hole, and returns the bytes used: none if it needs more.
    fn step(
        &mut self,
        rest: &[u8],
        limit: usize,
        last: bool,
        scratch: &mut Vec<u8>,
        counts: &mut LineCounts,
        emit: &mut dyn FnMut(Line<'_>),
    ) -> usize {
        let unit = self.unit();
        if self.skip_holes && !rest.is_empty() {
            // Zeros with nothing after them may be room that the writer has yet to fill.
            let Some(zeros) = rest.iter().position(|&byte| byte != 0) else { return 0 };
            if zeros >= unit {
                return zeros - zeros % unit;
            }
        }
        let seen = &rest[..rest.len().min(self.reach())];
        let ending = self
            .find_end(seen)
            .or_else(|| (last && seen.len() == rest.len()).then_some((rest.len(), rest.len())));

        if let Some(kept) = &self.kept {
            let Some((_, end)) = ending else { return seen.len() - seen.len() % unit };
            emit(Line { text: kept, end, whole: false });
            self.reset();
            return end;
        }

        let unended = ending.map_or(seen.len() == self.reach(), |(len, end)| len == end);
        if unended && !self.inside_line {
            counts.bare_returns += u64::from(seen.trim_ascii_end().contains(&b'\r') && unit == 1);
        }

        let mut source = seen;
        let mut over_max = true;
        if let Some((len, end)) = ending {
            source = seen[..len].strip_suffix(self.line_ends().1).unwrap_or(&seen[..len]);
            let (text, malformed) = self.decode(source, scratch);
            if text.len() <= limit {
                if end > 0 {
                    counts.malformed += u64::from(malformed);
                    emit(Line { text, end, whole: !self.inside_line });
                    self.inside_line = false;
                }
                return end;
            }
            over_max = text.len() > self.options.max_line;
        } else if seen.len() < self.reach() {
            return 0;
        }

        let end = self.piece_len(source, limit, scratch);
        let (text, _) = self.decode(&source[..end], scratch);
        if over_max && self.options.long_lines == LongLines::Cut {
            counts.cut += 1;
            self.kept = Some(text.to_vec());
            // Whoever gathers lines must finish its record before the bytes that are left out.
            emit(Line { text: &[], end: 0, whole: false });
        } else {
            counts.split += u64::from(!self.inside_line);
            emit(Line { text, end, whole: false });
        }
        self.inside_line = true;
        end
    }

    /// The index after the last line end in `bytes`, which start at a code unit.
    pub(crate) fn after_last_line(&self, bytes: &[u8]) -> Option<usize> {
        let newline = self.line_ends().0;
        let last = bytes.chunks_exact(newline.len()).rposition(|unit| unit == newline)?;
        Some((last + 1) * newline.len())
    }

    /// LF and CR in the source's encoding. In no other does a character contain their bytes.
    fn line_ends(&self) -> (&'static [u8], &'static [u8]) {
        match self.decoding {
            Some(encoding) if encoding == UTF_16LE => (b"\n\0", b"\r\0"),
            Some(encoding) if encoding == UTF_16BE => (b"\0\n", b"\0\r"),
            _ => (b"\n", b"\r"),
        }
    }

    /// The length of the first line and the index of what follows it.
    fn find_end(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let newline = self.line_ends().0;
        let unit = newline.len();
        let len = memchr_iter(b'\n', bytes)
            .map(|at| at - at % unit)
            .find(|&at| bytes[at..].starts_with(newline));
        let line = &bytes[..len.unwrap_or(bytes.len())];
        if self.skip_holes
            && line.len() > HOLE
            && let Some(at) = memmem::find(line, &[0; HOLE])
        {
            let at = at.next_multiple_of(unit);
            return Some((at, at));
        }
        len.map(|len| (len, len + unit))
    }

    /// The text of `source`, and whether any of it was malformed.
    fn decode<'a>(&self, source: &'a [u8], scratch: &'a mut Vec<u8>) -> (&'a [u8], bool) {
        let Some(encoding) = self.decoding else { return (source, false) };
        if encoding.is_ascii_compatible() && source.is_ascii() {
            return (source, false);
        }
        // No byte becomes more than three.
        let room = source.len() * 3 + 2 * LONGEST_CHARACTER;
        scratch.resize(scratch.len().max(room), 0);
        let mut decoder = encoding.new_decoder_without_bom_handling();
        let (_, _, written, malformed) = decoder.decode_to_utf8(source, scratch, true);
        (&scratch[..written], malformed)
    }

    /// How many bytes of `source` make whole characters that take at most `limit` as text.
    fn piece_len(&self, source: &[u8], limit: usize, scratch: &mut Vec<u8>) -> usize {
        let Some(encoding) = self.decoding else { return split_point(source, limit) };
        scratch.resize(scratch.len().max(limit), 0);
        let mut run = |source: &[u8]| {
            let mut decoder = encoding.new_decoder_without_bom_handling();
            let (_, read, _, _) = decoder.decode_to_utf8(source, &mut scratch[..limit], false);
            // A decoder that stopped inside a character complains when told that no more comes.
            let (_, _, _, inside) = decoder.decode_to_utf8(&[], &mut [0; 16], true);
            (read, inside)
        };
        let (most, _) = run(source);
        let fewest = most.saturating_sub(LONGEST_CHARACTER - 1).max(1);
        let whole = (fewest..=most).rev().find(|&len| run(&source[..len]) == (len, false));
        whole.unwrap_or(most.max(self.unit()))
    }
}

#[cfg(test)]
mod tests;
