//! Snappy's raw block format, with neither `std` nor an allocator.
//!
//! ```
//! use dp_proto::snappy;
//!
//! let input = [b'a'; 1000];
//! let mut output = [0; 999];
//! let mut table = [0; 256];
//! let len = snappy::compress(&input, &mut output, &mut table).unwrap();
//! assert!(len < 100);
//!
//! let mut again = [0; 1000];
//! assert_eq!(snappy::decompress(&output[..len], &mut again), Some(1000));
//! ```

mod decode;
mod search;
#[cfg(test)]
mod tests;
mod writer;

pub use decode::{decompress, decompressed_len};
use writer::Writer;

/// The best table length on a host. Firmware does well with 256 to 1,024 entries.
pub const TABLE_LEN: usize = 1 << 13;

/// Whether to spend code size on speed. A microcontroller gets one plain loop.
const HOST: bool = cfg!(target_pointer_width = "64");

/// Positions in the table are `u16`, so matches stay inside blocks of this size.
const BLOCK_LEN: usize = 1 << 16;

/// Compresses `input` into the start of `output` and returns the compressed length.
///
/// Returns `None` when the result does not fit, so an `output` one byte shorter than `input`
/// yields only results that shrank. Any byte of `output` may be overwritten either way.
///
/// `table` is scratch space of any length, of which the largest power of two is used, and less
/// for a small input. It never needs clearing: the result does not depend on what it holds.
pub fn compress(input: &[u8], output: &mut [u8], table: &mut [u16]) -> Option<usize> {
    let mut writer = Writer::new(output);
    writer.preamble(u32::try_from(input.len()).ok()?)?;
    for block in input.chunks(BLOCK_LEN) {
        search::encode(block, table, &mut writer)?;
    }
    Some(writer.len())
}
