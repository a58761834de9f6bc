//! Type 7.
//!
//! ```text
//! request  u32 length | u8 type byte | u16 group | u16 stream | u16 ext | u32 seconds | u16 count
//!          | u32 uniq | u32 B | B bytes of body | u16 A | A bytes of attributes | EE 01
//! reply    u32 length | u8 7 | u32 uniq | u16 A | A bytes of attributes | EE 01
//! ```

use crate::frame::{check_trailer, encoders, write_with_trailer};
use crate::{AttrWriter, Attrs, Code, DecodeError, Flags, Layout, Reader, TooLong, Writer};

pub(crate) const TYPE: u8 = 7;

/// The ext field of a type 7 frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Ext(pub u16);

impl Ext {
    /// Each record is followed by attributes of its own.
    pub const RECORD_ATTRS: Self = Self(0x01);
    /// Each hop adds its address and time to the attributes.
    pub const TRACE: Self = Self(0x02);
    /// The ids are the `groupId` and `streamId` attributes, not the header's numbers.
    pub const NAMED: Self = Self(0x04);
    /// Either bit marks an index message, which servers refuse.
    pub const INDEX: Self = Self(0x18);
    /// The body is one length-prefixed item of records joined by LF.
    pub const LINES: Self = Self(0x20);

    /// Whether any of `bits` is set.
    #[inline]
    pub const fn has(self, bits: Self) -> bool {
        self.0 & bits.0 != 0
    }

    /// How the body holds its records, once decrypted and decompressed.
    #[inline]
    pub const fn layout(self) -> Layout {
        if self.has(Self::RECORD_ATTRS) {
            Layout::WithAttrs
        } else if self.has(Self::LINES) {
            Layout::PrefixedLines
        } else {
            Layout::Prefixed
        }
    }
}

impl Default for Ext {
    /// Named ids and length-prefixed records.
    fn default() -> Self {
        Self::NAMED
    }
}

impl core::ops::BitOr for Ext {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A type 7 request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BinaryFrame<'a> {
    /// Whether the body is compressed or encrypted.
    pub flags: Flags,
    /// The group, unless [`Ext::NAMED`] is set.
    pub group_num: u16,
    /// The stream, unless [`Ext::NAMED`] is set.
    pub stream_num: u16,
    /// The layout of the body and the kind of ids.
    pub ext: Ext,
    /// Data time in Unix seconds.
    pub time_s: u32,
    /// The sender's word for the number of records. Do not trust it: count them.
    pub count: u16,
    /// The request id.
    pub uniq: u32,
    /// The body as it travels. Never empty.
    pub body: &'a [u8],
    /// A stock server closes the connection unless these are ASCII.
    pub attrs: Attrs<'a>,
}

impl<'a> BinaryFrame<'a> {
    /// Where the body starts in a frame.
    pub const BODY_OFFSET: usize = 25;
    /// A frame's size without its body and attributes.
    pub const OVERHEAD: usize = 29;
    /// The most records a frame should hold, since upstream reads the count as signed.
    pub const MAX_RECORDS: u16 = i16::MAX as u16;

    #[inline]
    pub(crate) fn decode(flags: Flags, mut rest: Reader<'a>) -> Result<Self, DecodeError> {
        let frame = Self::fields(flags, &mut rest).ok_or(DecodeError::Truncated)?;
        let bad = |code| Err(DecodeError::Binary { uniq: frame.uniq, code });
        match check_trailer(rest) {
            _ if frame.body.is_empty() => bad(Code::EMPTY_BODY),
            Err(DecodeError::Trailer) => bad(Code::BAD_TRAILER),
            checked => checked.map(|()| frame),
        }
    }

    #[inline]
    fn fields(flags: Flags, rest: &mut Reader<'a>) -> Option<Self> {
        Some(Self {
            flags,
            group_num: rest.u16()?,
            stream_num: rest.u16()?,
            ext: Ext(rest.u16()?),
            time_s: rest.u32()?,
            count: rest.u16()?,
            uniq: rest.u32()?,
            body: rest.item()?,
            attrs: Attrs(rest.short_item()?),
        })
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
            w.u8(TYPE | self.flags.bits()).u16(self.group_num).u16(self.stream_num);
            w.u16(self.ext.0).u32(self.time_s).u16(self.count).u32(self.uniq);
            w.item(|w| _ = w.skip(body_len));
        };
        write_with_trailer(out, fields, attrs)
    }
}

/// The answer to a type 7 request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BinaryReply<'a> {
    /// The request's id.
    pub uniq: u32,
    /// See [`Attrs::error`].
    pub attrs: Attrs<'a>,
}

impl<'a> BinaryReply<'a> {
    /// A reply's size without its attributes.
    pub const OVERHEAD: usize = 13;

    #[inline]
    pub(crate) fn decode(mut rest: Reader<'a>) -> Result<Self, DecodeError> {
        let uniq = rest.u32().ok_or(DecodeError::Truncated)?;
        let attrs = Attrs(rest.short_item().ok_or(DecodeError::Truncated)?);
        check_trailer(rest).map(|()| Self { uniq, attrs })
    }

    encoders!(encode);

    /// Like [`encode`](Self::encode), with the attributes that `attrs` writes instead.
    pub fn encode_with(
        &self,
        out: &mut [u8],
        attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
    ) -> Result<usize, TooLong> {
        let fields = |w: &mut Writer<'_>| {
            w.u8(TYPE).u32(self.uniq);
        };
        write_with_trailer(out, fields, attrs)
    }
}
