//! Recognises compressed files, whose bytes are not lines.

use std::path::Path;

/// The format that a file starting with `bytes` is in, if it is compressed.
pub(crate) fn by_content(bytes: &[u8]) -> Option<&'static str> {
    Some(match bytes {
        [0x1F, 0x8B, 8, ..] => "gzip",
        [0x1F, 0x9D, ..] => "compress",
        [0x28, 0xB5, 0x2F, 0xFD, ..] => "zstd",
        [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => "xz",
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => "bzip2",
        [b'P', b'K', 3, 4, ..] => "zip",
        [b'7', b'z', 0xBC, 0xAF, ..] => "7z",
        [4, 0x22, 0x4D, 0x18, ..] => "lz4",
        [0x89, b'L', b'Z', b'O', ..] => "lzop",
        [0xFF, 6, 0, 0, b's', b'N', ..] => "snappy",
        _ => return None,
    })
}

/// Whether the name says that the file is compressed. Some formats have no other sign.
pub(crate) fn by_name(path: &Path) -> bool {
    const ENDINGS: [&str; 13] =
        ["gz", "tgz", "z", "zst", "xz", "lzma", "lz", "bz2", "zip", "7z", "lz4", "lzo", "br"];
    path.extension().is_some_and(|own| ENDINGS.iter().any(|end| own.eq_ignore_ascii_case(end)))
}
