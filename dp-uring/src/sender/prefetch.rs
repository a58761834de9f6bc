//! Asking the processor for memory ahead of a write.

#![allow(unsafe_code)]

const LINE: usize = 64;
/// Past this the processor's own prefetching takes over.
const MOST: usize = 4 * LINE;

/// Claims the cache lines of the next `len` bytes of `room`, past the one that it starts in.
///
/// A slow stream's batches are sealed by the I/O thread, whose core then has their buffers. Without
/// this, each record's unlock waits for its lines to come back.
#[inline(always)]
pub(super) fn for_writing(room: &[u8], len: usize) {
    let lines = 1..=len.min(MOST).div_ceil(LINE);
    lines.map_while(|line| room.get(line * LINE - 1)).for_each(claim);
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn claim(byte: &u8) {
    // SAFETY: it is a hint that changes no memory, and does nothing where it is not supported.
    unsafe { std::arch::asm!("prefetchw [{}]", in(reg) byte, options(nostack, preserves_flags)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn claim(_: &u8) {}
