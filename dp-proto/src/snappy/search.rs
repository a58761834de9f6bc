//! Finds repeats within one block.
//!
//! Time goes to mispredicted branches and to the chain of loads from one match's end to the next
//! one's, so it grows with the number of matches and hardly with their length. The coarse search
//! therefore takes only matches of 8 bytes or more, which costs logs little, and a block on which
//! that does badly (prose, machine code) goes on with the fine one.

#![allow(unsafe_code)]

use core::hint::select_unpredictable;

use super::writer::Writer;
use super::{HOST, TABLE_LEN};

/// The shortest match of each search, which is also how many bytes it hashes.
const COARSE: usize = 8;
const FINE: usize = if HOST { 5 } else { 4 };

/// No match is looked for before here, so the word before any match can be read.
const HEAD: usize = 8;

/// The positions tried in one step. Their differences cover every distance modulo 7, so a step of
/// 7 finds a repeat however it is aligned.
const PROBES: [usize; 3] = [0, 1, 3];

/// A step reads no further than this from its position.
const REACH: usize = 3 + 16;

/// Writes all of `block`, which is at most 64 KiB long.
pub(super) fn encode(block: &[u8], table: &mut [u16], writer: &mut Writer<'_>) -> Option<()> {
    // Only as much table as the block can fill is cleared and used.
    let slots = table.len().min(block.len()).min(TABLE_LEN);
    let Some(bits @ 1..) = slots.checked_ilog2() else { return writer.literal(block) };
    let table = table.get_mut(..1 << bits)?;
    table.fill(HEAD as u16);

    let mut search = Search { block, table, bits, at: HEAD + 1, done: 0 };
    if HOST {
        // Where the trial finds nothing at all the data is noise, which the coarse search skips faster.
        let (trial, before) = ((block.len() / 8).max(2048), writer.len());
        search.run_best::<COARSE>(trial, writer)?;
        let size = writer.len() - before + (search.at - search.done);
        if size * 8 < search.at * 5 || search.done == 0 {
            search.run_best::<COARSE>(block.len(), writer)?;
        }
    }
    search.run_best::<FINE>(block.len(), writer)?;
    writer.literal(block.get(search.done..)?)
}

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
fn has_avx2() -> bool {
    cpufeatures::new!(avx2, "avx2", "bmi1", "bmi2");
    #[cfg(test)]
    if super::tests::WITHOUT_AVX2.get() {
        return false;
    }
    avx2::get()
}

struct Search<'a> {
    block: &'a [u8],
    /// `1 << bits` positions, each in `HEAD..at`.
    table: &'a mut [u16],
    bits: u32,
    /// The next position to try.
    at: usize,
    /// Bytes before here are written. Never past `at`.
    done: usize,
}

impl Search<'_> {
    /// Writes the matches of `MIN` bytes or more that steps before `until` find. The bytes are the
    /// same whichever instructions this processor has.
    #[inline(never)]
    fn run_best<const MIN: usize>(&mut self, until: usize, writer: &mut Writer<'_>) -> Option<()> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if has_avx2() {
            // SAFETY: the processor has all that `run_avx2` enables.
            return unsafe { self.run_avx2::<MIN>(until, writer) };
        }
        // SAFETY: it uses no AVX2.
        unsafe { self.run::<MIN, false>(until, writer) }
    }

    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    #[target_feature(enable = "avx2,bmi1,bmi2")]
    fn run_avx2<const MIN: usize>(&mut self, until: usize, writer: &mut Writer<'_>) -> Option<()> {
        // SAFETY: AVX2 is enabled here.
        unsafe { self.run::<MIN, true>(until, writer) }
    }

    /// # Safety
    /// `AVX2` is true only if the processor has it.
    #[inline(always)]
    unsafe fn run<const MIN: usize, const AVX2: bool>(
        &mut self,
        until: usize,
        out: &mut Writer<'_>,
    ) -> Option<()> {
        // A writer of its own stays in registers.
        let mut writer = core::mem::replace(out, Writer::new(&mut []));
        let Self { block, bits, mut at, mut done, .. } = *self;
        let table = &mut *self.table;
        let until = until.min(block.len().saturating_sub(REACH));
        let mut offset = 1;

        while at < until {
            // SAFETY: `at + REACH` is inside the block. The table holds `1 << bits` positions in
            // `HEAD..at`, and `offset` is 1 or led back to one of them from before `at`.
            let found = unsafe { probe::<MIN>(block, table, bits, at, offset) };
            let Some((start, source)) = found else {
                // Longer strides as the literal grows get through noise quickly.
                at += if MIN == COARSE { 7 } else { 5 } + ((at - done) >> 5);
                continue;
            };
            // SAFETY: `probe` gives `HEAD <= source < start`, and read a word at `start`.
            let (behind, ahead) = unsafe {
                let before = word(block, start - 8) ^ word(block, source - 8);
                (before.swap_bytes(), MIN + common::<AVX2>(block, start + MIN, source + MIN))
            };
            let behind = (behind.trailing_zeros() as usize / 8).min(start - done);
            offset = start - source;
            writer.sequence(block.get(done..)?, start - behind - done, offset, behind + ahead)?;
            // A match is longer than the last probe is far, so the table stays behind `at`.
            at = start + ahead;
            done = at;
        }
        (self.at, self.done, *out) = (at, done, writer);
        Some(())
    }
}

/// Enters the probes at `at` in the table, and returns one whose next `MIN` bytes were seen
/// before, with the position where.
///
/// # Safety
/// `at + REACH <= block.len()`; `table` is `1 << bits` positions in `HEAD..at`, with `bits > 0`;
/// `at - offset` is in `HEAD..at` too.
#[inline(always)]
unsafe fn probe<const MIN: usize>(
    block: &[u8],
    table: &mut [u16],
    bits: u32,
    at: usize,
    offset: usize,
) -> Option<(usize, usize)> {
    // SAFETY: every read below starts at a probe or at an earlier position.
    let word = |at| unsafe { word(block, at) };
    let words = PROBES.map(|probe| word(at + probe));
    let slots = words.map(|word| hash::<MIN>(word, bits));
    // SAFETY: a hash has `bits` bits.
    let sources = slots.map(|slot| usize::from(*unsafe { table.get_unchecked(slot) }));
    for i in 0..PROBES.len() {
        // SAFETY: as above.
        *unsafe { table.get_unchecked_mut(slots[i]) } = (at + PROBES[i]) as u16;
    }

    // After a field of fixed width, a line tends to go on as the last match's source did. That
    // guess needs no table, so its answer comes first and starts the next match early.
    let (start, source) = (at + 3, at + 3 - offset);
    // SAFETY: the range ends at `at + REACH` or before.
    let sixteen = |at: usize| unsafe { block.get_unchecked(at..at + 16) };
    if MIN == COARSE && sixteen(start) == sixteen(source) {
        return Some((start, source));
    }
    for i in 0..PROBES.len() {
        if (word(sources[i]) ^ words[i]) << (64 - 8 * MIN) == 0 {
            return Some((at + PROBES[i], sources[i]));
        }
    }
    None
}

/// The top `bits` bits of a multiplicative hash of a word's first `MIN` bytes.
#[inline(always)]
fn hash<const MIN: usize>(word: u64, bits: u32) -> usize {
    if MIN == 4 {
        ((word as u32).wrapping_mul(0x9E37_79B1) >> (32 - bits)) as usize
    } else {
        (word.wrapping_mul(0x9E37_79B1_85EB_CA87 << (64 - 8 * MIN)) >> (64 - bits)) as usize
    }
}

/// How many bytes from `start` on equal those from `source` on.
///
/// # Safety
/// `source < start <= block.len()`, and `AVX2` is true only if the processor has it.
#[inline(always)]
unsafe fn common<const AVX2: bool>(block: &[u8], start: usize, source: usize) -> usize {
    let mut len = 0;
    // Most matches end in the first round, so the loop's branch is seldom mispredicted.
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    while AVX2 && start + len + 64 <= block.len() {
        // SAFETY: the loop's condition and `source < start` bound the loads, and there is AVX2.
        let run =
            unsafe { common_64(block.as_ptr().add(start + len), block.as_ptr().add(source + len)) };
        if run < 64 {
            return len + run;
        }
        len += 64;
    }
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    while !AVX2 && start + len + 48 <= block.len() {
        use core::arch::x86_64::{_mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8};
        // SAFETY: the loop's condition and `source < start` bound the loads; SSE2 is enabled.
        let equal = |at: usize| unsafe {
            let load = |from: usize| _mm_loadu_si128(block.as_ptr().add(from + len + at).cast());
            u64::from(_mm_movemask_epi8(_mm_cmpeq_epi8(load(start), load(source))) as u16)
        };
        let run = (equal(0) | equal(16) << 16 | equal(32) << 32).trailing_ones() as usize;
        if run < 48 {
            return len + run;
        }
        len += 48;
    }
    while HOST && start + len + 16 <= block.len() {
        // SAFETY: the loop's condition, and `source < start`.
        let differ = |at| unsafe { word(block, start + at) ^ word(block, source + at) };
        let (low, high) = (differ(len), differ(len + 8));
        if low | high != 0 {
            let bit =
                select_unpredictable(low != 0, low.trailing_zeros(), high.trailing_zeros() + 64);
            return len + bit as usize / 8;
        }
        len += 16;
    }
    while block.get(start + len).is_some_and(|byte| Some(byte) == block.get(source + len)) {
        len += 1;
    }
    len
}

/// How many of the 64 bytes at two places are equal before the first that is not.
///
/// # Safety
/// Both have 64 bytes to read.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[target_feature(enable = "avx2")]
#[inline]
unsafe fn common_64(one: *const u8, other: *const u8) -> usize {
    use core::arch::x86_64::{_mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_movemask_epi8};
    let equal = |at: usize| {
        // SAFETY: the caller's promise.
        let load = |from: *const u8| unsafe { _mm256_loadu_si256(from.add(at).cast()) };
        u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(load(one), load(other))) as u32)
    };
    (equal(0) | equal(32) << 32).trailing_ones() as usize
}

/// # Safety
/// `at + 8 <= block.len()`.
#[inline(always)]
unsafe fn word(block: &[u8], at: usize) -> u64 {
    debug_assert!(at + 8 <= block.len());
    // SAFETY: the caller's promise.
    u64::from_le(unsafe { block.as_ptr().add(at).cast::<u64>().read_unaligned() })
}
