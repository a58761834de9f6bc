//! Type 8, requests and replies alike:
//!
//! ```text
//! u32 length | u8 type byte | u32 time | u8 version | u32 B | B bytes of body
//!            | u16 A | A bytes of attributes | EE 01
//! ```

use crate::frame::{check_trailer, encoders, write_with_trailer};
use crate::{AttrWriter, Attrs, DecodeError, Flags, Reader, TooLong, Writer};

pub(crate) const TYPE: u8 = 8;

/// A type 8 request or reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Heartbeat<'a> {
    /// Only `signed` has a meaning.
    pub flags: Flags,
    /// Seconds from servers and C++, truncated milliseconds from Java. Nothing reads it.
    pub time: u32,
    /// 2 from Java, 1 from C++.
    pub version: u8,
    /// Ignored in a request; the server's load in a reply.
    pub body: &'a [u8],
    /// Empty, or a signature.
    pub attrs: Attrs<'a>,
}

impl<'a> Heartbeat<'a> {
    /// A heartbeat's size without its body and attributes.
    pub const OVERHEAD: usize = 18;

    /// The bytes of [`request`](Self::request) with a time of 0.
    pub const PLAIN: &'static [u8] = &[0, 0, 0, 14, TYPE, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0xEE, 1];

    /// An unsigned request.
    pub const fn request(time: u32) -> Self {
        Self { flags: Flags::from_bits(0), time, version: 2, body: &[], attrs: Attrs(&[]) }
    }

    /// The answer to this request. Stock clients need a load of exactly two bytes; `FFFF` says
    /// that it is unknown.
    pub const fn reply(&self, time_s: u32) -> Self {
        Self { flags: Flags::from_bits(0), time: time_s, body: &[0xFF, 0xFF], ..*self }
    }

    pub(crate) fn decode(flags: Flags, mut rest: Reader<'a>) -> Result<Self, DecodeError> {
        let frame = Self::fields(flags, &mut rest).ok_or(DecodeError::Truncated)?;
        check_trailer(rest).map(|()| frame)
    }

    fn fields(flags: Flags, rest: &mut Reader<'a>) -> Option<Self> {
        Some(Self {
            flags,
            time: rest.u32()?,
            version: rest.u8()?,
            body: rest.item()?,
            attrs: Attrs(rest.short_item()?),
        })
    }

    encoders!(encode);

    /// Like [`encode`](Self::encode), with the attributes that `attrs` writes instead.
    pub fn encode_with(
        &self,
        out: &mut [u8],
        attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
    ) -> Result<usize, TooLong> {
        let fields = |w: &mut Writer<'_>| {
            w.u8(TYPE | self.flags.bits()).u32(self.time).u8(self.version);
            w.item(|w| _ = w.bytes(self.body));
        };
        write_with_trailer(out, fields, attrs)
    }
}
