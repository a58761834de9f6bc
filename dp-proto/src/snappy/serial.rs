//! The portable search: one position at a time, greedy.

use super::writer::Writer;

/// Encodes `block` from `at`, where bytes from `done` on are not yet written. Returns where the
/// closing literal starts.
pub(super) fn encode(
    block: &[u8],
    mut done: usize,
    mut at: usize,
    table: &mut [u16],
    writer: &mut Writer<'_>,
) -> Option<usize> {
    let Some(bits) = table.len().min(1 << 13).checked_ilog2() else { return Some(done) };
    let mask = (1 << bits) - 1;
    while let Some(here) = word(block, at) {
        let slot = table
            .get_mut(((here << 16).wrapping_mul(0x9E37_79B1_85EB_CA87) >> 51) as usize & mask)?;
        let from = usize::from(core::mem::replace(slot, at as u16));
        if from >= at || word(block, from)? as u32 != here as u32 {
            at += 1 + ((at - done) >> 5);
            continue;
        }
        let mut len = 4;
        while let (Some(a), Some(b)) = (word(block, at + len), word(block, from + len)) {
            if a != b {
                len += (a ^ b).trailing_zeros() as usize / 8;
                break;
            }
            len += 8;
        }
        writer.literal(block, done, at)?;
        writer.copy(at - from, len)?;
        at += len;
        done = at;
    }
    Some(done)
}

#[inline(always)]
fn word(block: &[u8], at: usize) -> Option<u64> {
    block.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}
