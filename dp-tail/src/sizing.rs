//! What fits in a frame, and what to do about a record that does not.

use dp_proto::{BinaryFrame, Code};
use dp_uring::{Batch, Cause, Failure};

/// The length that goes before each record.
const PREFIX: usize = 4;

/// Pieces are never made smaller than this. A server that refuses them is at fault.
const SMALLEST_PIECE: usize = 256;

/// Whether `batch` can take a record of `len` bytes and stay within `room`.
#[inline]
pub(crate) fn fits(batch: &Batch, len: usize, room: usize) -> bool {
    batch.bytes() + PREFIX + len <= room && batch.len() < BinaryFrame::MAX_RECORDS.into()
}

/// Whether the same bytes could pass in smaller frames.
pub(crate) fn is_too_large(failure: &Failure) -> bool {
    match &failure.cause {
        Cause::Refused(refusal) => refusal.code == Code::LENGTH_MISMATCH,
        cause => *cause == Cause::TooLarge,
    }
}

/// The size of the pieces to try after a line of `len` bytes was too large.
pub(crate) fn smaller(len: usize) -> Option<usize> {
    // Pieces end between characters, so two of exactly half might not hold the line.
    Some(len / 2 + 4).filter(|&limit| limit >= SMALLEST_PIECE)
}
