//! Java's modified UTF-8: NUL is `C0 80`, and a character above U+FFFF is two 3-byte surrogates.

use core::fmt::{self, Write};

use crate::Writer;

/// A group's attribute string, in UTF-8 or Java's variant of it.
///
/// It displays as plain UTF-8, with U+FFFD for bytes that are neither. ASCII keys and values can be
/// looked up without that, in `Attrs(text.0)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JavaText<'a>(pub &'a [u8]);

impl fmt::Display for JavaText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        while let Some(chunk) = rest.utf8_chunks().next() {
            f.write_str(chunk.valid())?;
            let (character, len) = match rest[chunk.valid().len()..] {
                [] => break,
                [0xC0, 0x80, ..] => ('\0', 2),
                [0xED, a @ 0xA0..=0xAF, b, 0xED, c @ 0xB0..=0xBF, d, ..] => {
                    let unit =
                        |high, low| 0xD000 | u16::from(high & 0x3F) << 6 | u16::from(low & 0x3F);
                    let pair = char::decode_utf16([unit(a, b), unit(c, d)]).flatten().next();
                    (pair.unwrap_or(char::REPLACEMENT_CHARACTER), 6)
                }
                _ => (char::REPLACEMENT_CHARACTER, chunk.invalid().len()),
            };
            f.write_char(character)?;
            rest = &rest[chunk.valid().len() + len..];
        }
        Ok(())
    }
}

/// Appends UTF-8 `text` in Java's form, which is at most twice as long.
pub(super) fn write(out: &mut Writer<'_>, text: &[u8]) {
    if text.iter().all(|byte| (1..0xF0).contains(byte)) {
        out.bytes(text);
        return;
    }
    for unit in text.utf8_chunks().flat_map(|chunk| chunk.valid().encode_utf16()) {
        let tail = |shift: u16| 0x80 | (unit >> shift) as u8 & 0x3F;
        match unit {
            1..0x80 => out.u8(unit as u8),
            ..0x800 => out.bytes(&[0xC0 | (unit >> 6) as u8, tail(0)]),
            _ => out.bytes(&[0xE0 | (unit >> 12) as u8, tail(6), tail(0)]),
        };
    }
}
