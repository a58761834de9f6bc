//! Types 2 to 6, requests and replies alike:
//!
//! ```text
//! u32 length | u8 type byte | u32 B | B bytes of body | u32 A | A bytes of attributes
//! ```

use crate::frame::encoders;
use crate::{AttrWriter, Attrs, Code, DecodeError, Flags, Layout, Reader, TooLong, Writer, key};

/// The message types that share the text layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum TextType {
    /// Type 2, which servers treat exactly like 3.
    LegacyLines = 2,
    /// Type 3: records joined by LF.
    Lines = 3,
    /// Type 4: one opaque record, which the reply echoes.
    Echo = 4,
    /// Type 5: length-prefixed records.
    Records = 5,
    /// Type 6: length-prefixed records, each followed by attributes of its own.
    RecordsWithAttrs = 6,
}

impl TextType {
    /// The type with this number.
    pub const fn from_number(number: u8) -> Option<Self> {
        Some(match number {
            2 => Self::LegacyLines,
            3 => Self::Lines,
            4 => Self::Echo,
            5 => Self::Records,
            6 => Self::RecordsWithAttrs,
            _ => return None,
        })
    }

    /// How the body holds its records, once decrypted and decompressed.
    pub const fn layout(self) -> Layout {
        match self {
            Self::LegacyLines | Self::Lines => Layout::Lines,
            Self::Echo => Layout::Opaque,
            Self::Records => Layout::Prefixed,
            Self::RecordsWithAttrs => Layout::WithAttrs,
        }
    }
}

/// A request or reply of types 2 to 6.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct TextFrame<'a> {
    /// The message type.
    pub kind: TextType,
    /// Clear in replies.
    pub flags: Flags,
    /// The body as it travels. Never empty.
    pub body: &'a [u8],
    /// Ids, data time, record count and request id all travel here.
    pub attrs: Attrs<'a>,
}

impl<'a> TextFrame<'a> {
    /// Where the body starts in a frame.
    pub const BODY_OFFSET: usize = 9;
    /// A frame's size without its body and attributes.
    pub const OVERHEAD: usize = 13;

    /// A reply to a request of this type. Type 4 echoes `request_body`.
    pub const fn reply(kind: TextType, request_body: &'a [u8], attrs: Attrs<'a>) -> Self {
        let echo = matches!(kind, TextType::Echo) && !request_body.is_empty();
        let body = if echo { request_body } else { b"2" };
        Self { kind, flags: Flags::from_bits(0), body, attrs }
    }

    /// Whether the body is snappy: for these types the `cp` attribute says so, not the flag.
    pub fn is_compressed(&self) -> bool {
        self.attrs.get(key::COMPRESSION).is_some_and(|value| !value.is_empty())
    }

    #[inline]
    pub(crate) fn decode(
        number: u8,
        flags: Flags,
        mut rest: Reader<'a>,
    ) -> Result<Self, DecodeError> {
        let kind = TextType::from_number(number).ok_or(DecodeError::UnknownType(number))?;
        let bad = |code| DecodeError::Text { kind, code };
        let body = match rest.u32().ok_or(DecodeError::Truncated)? as i32 {
            0 => return Err(bad(Code::EMPTY_BODY)),
            ..0 => return Err(bad(Code::NEGATIVE_BODY_LENGTH)),
            len => rest.bytes(len as usize).ok_or(bad(Code::LENGTH_MISMATCH))?,
        };
        match rest.u32().ok_or(bad(Code::LENGTH_MISMATCH))? as i32 {
            ..0 => Err(bad(Code::NEGATIVE_ATTR_LENGTH)),
            len if len as usize != rest.0.len() => Err(bad(Code::LENGTH_MISMATCH)),
            _ => Ok(Self { kind, flags, body, attrs: Attrs(rest.0) }),
        }
    }

    encoders!(encode, encode_with);

    /// Like [`encode_with`](Self::encode_with), for a body of `body_len` bytes that is at
    /// [`BODY_OFFSET`](Self::BODY_OFFSET) already.
    pub fn encode_around(
        &self,
        out: &mut [u8],
        body_len: usize,
        attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
    ) -> Result<usize, TooLong> {
        let fields = |w: &mut Writer<'_>| {
            w.u8(self.kind as u8 | self.flags.bits())
                .item(|w| _ = w.skip(body_len))
                .item(|w| attrs(&mut AttrWriter::new(w)));
        };
        Writer::new(out).item(fields).finish()
    }
}
