//! The decoder.
//!
//! Which kind of element comes next is close to random, so a decoder that branches on it spends
//! most of its time on wrong guesses. The fast loop treats every usual element alike: it picks a
//! source without branching and moves a fixed 64 bytes, of which the next element overwrites the
//! excess. Anything else, and the last bytes, go through the plain and complete [`element`].

use core::hint::select_unpredictable;

use crate::Reader;

/// The longest copy, and more than the longest literal whose length is in its tag.
const STRIDE: usize = 64;
/// No element expands more: three bytes can copy 64.
const MAX_EXPANSION: usize = 22;

/// The length that `input` claims to expand to, unless so few bytes cannot.
#[inline]
pub fn decompressed_len(input: &[u8]) -> Option<usize> {
    preamble(&mut Reader(input)).filter(|&len| len <= input.len().saturating_mul(MAX_EXPANSION))
}

/// Expands `input` into the start of `output` and returns the length.
///
/// Returns `None` when `input` is not snappy or `output` is too short. Up to 64 bytes past the
/// length may be overwritten either way.
pub fn decompress(input: &[u8], output: &mut [u8]) -> Option<usize> {
    let mut rest = Reader(input);
    let len = preamble(&mut rest).filter(|&len| len <= output.len())?;
    let room = output.len().min(len.saturating_add(STRIDE));
    let (output, mut end) = (&mut output[..room], 0);
    while !rest.0.is_empty() {
        (rest.0, end) = usual_elements(rest.0, output, end);
        end = element(&mut rest, output, end)?;
    }
    (end == len).then_some(len)
}

#[inline]
fn preamble(rest: &mut Reader<'_>) -> Option<usize> {
    let mut len = 0u64;
    for shift in [0, 7, 14, 21, 28] {
        let byte = rest.u8()?;
        len |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return u32::try_from(len).ok()?.try_into().ok();
        }
    }
    None
}

/// Decodes up to the first element that is unusual, damaged or near an end, and leaves that one.
#[inline]
fn usual_elements<'a>(input: &'a [u8], output: &mut [u8], mut end: usize) -> (&'a [u8], usize) {
    let mut at = 0;
    while let Some([tag, after @ ..]) = input[at..].first_chunk::<{ STRIDE + 1 }>() {
        let Tag { len, base, mask } = TAGS[usize::from(*tag)];
        let offset = usize::from(u16::from_le_bytes([after[0], after[1]]) & mask | base);
        if offset < len.into() {
            break;
        }
        let literal = tag & 3 == 0;
        let from = end.wrapping_sub(select_unpredictable(literal, 0, offset));
        let Some(earlier) = output.get(from..).and_then(<[u8]>::first_chunk) else { break };
        let bytes: [u8; STRIDE] = *select_unpredictable(literal, after, earlier);
        let Some(room) = output[end..].first_chunk_mut() else { break };
        *room = bytes;
        end += usize::from(len);
        let tag = usize::from(*tag);
        at += select_unpredictable(literal, (tag >> 2) + 2, (tag & 3) + 1);
    }
    (&input[at..], end)
}

/// Decodes any one element to `output[end..]` and returns the new end.
#[inline]
fn element(rest: &mut Reader<'_>, output: &mut [u8], end: usize) -> Option<usize> {
    let tag = usize::from(rest.u8()?);
    let mut number = |width| {
        let bytes = rest.bytes(width)?.iter().rev();
        usize::try_from(bytes.fold(0, |number, &byte| number << 8 | u32::from(byte))).ok()
    };
    let (len, offset) = match (tag & 3, tag >> 2) {
        (0, short) => {
            let len = if short < 60 { short } else { number(short - 59)? }.checked_add(1)?;
            output.get_mut(end..)?.get_mut(..len)?.copy_from_slice(rest.bytes(len)?);
            return Some(end + len);
        }
        (1, bits) => (bits % 8 + 4, bits >> 3 << 8 | number(1)?),
        (2, bits) => (bits + 1, number(2)?),
        (_, bits) => (bits + 1, number(4)?),
    };
    let span = output.get_mut(end.checked_sub(offset).filter(|_| offset > 0)?..end + len)?;
    // A copy that overlaps itself repeats a pattern, of which each pass doubles the supply.
    let mut done = offset;
    while done < span.len() {
        let more = done.min(span.len() - done);
        span.copy_within(..more, done);
        done += more;
    }
    Some(end + len)
}

/// What a tag byte says. The offset is `base`, with the next two bytes under `mask`.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Tag {
    len: u16,
    base: u16,
    mask: u16,
}

/// The fast loop stops at an offset below the length. Short literals are given one that passes, and
/// long literals and four-byte offsets one that does not.
static TAGS: [Tag; 256] = {
    let mut tags = [Tag { len: 1, base: 0, mask: 0 }; 256];
    let mut tag = 0;
    while tag < 256 {
        let bits = tag as u16 >> 2;
        match tag & 3 {
            0 if bits < 60 => tags[tag] = Tag { len: bits + 1, base: STRIDE as u16, mask: 0 },
            1 => tags[tag] = Tag { len: bits % 8 + 4, base: bits >> 3 << 8, mask: 0xFF },
            2 => tags[tag] = Tag { len: bits + 1, base: 0, mask: 0xFFFF },
            _ => {}
        }
        tag += 1;
    }
    tags
};
