//! What the fuzz targets share.

/// The most that a block may claim to expand to.
pub const MAX_EXPANDED: usize = 64 * 1024;

/// Decompresses a snappy block with the `snap` crate, unless it is damaged or claims too much.
pub fn expand(block: &[u8]) -> Option<Vec<u8>> {
    snap::raw::decompress_len(block).ok().filter(|&len| len <= MAX_EXPANDED)?;
    snap::raw::Decoder::new().decompress_vec(block).ok()
}
