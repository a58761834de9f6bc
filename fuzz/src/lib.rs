//! What the fuzz targets share.

/// Decompresses a snappy block, unless it is damaged or claims more than 64 KiB.
pub fn expand(block: &[u8]) -> Option<Vec<u8>> {
    snap::raw::decompress_len(block).ok().filter(|&len| len <= 64 * 1024)?;
    snap::raw::Decoder::new().decompress_vec(block).ok()
}
