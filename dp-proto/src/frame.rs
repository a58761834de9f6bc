//! What all frames share: `u32 length | u8 type byte | the rest`.
//!
//! The length counts the bytes after it. The low five bits of the type byte are the message type
//! and the high three are [`Flags`]. Integers are big-endian throughout.

use crate::{AttrWriter, TooLong, Writer, binary, heartbeat};
use crate::{Attrs, BinaryFrame, BinaryReply, Code, Heartbeat, Reader, TextFrame, TextType};

const TYPE_MASK: u8 = 0x1F;
const PING: u8 = 1;
const TRAILER: [u8; 2] = [0xEE, 0x01];

/// The size of the frame at the start of `bytes`, its length field included, as soon as that field
/// has arrived. `limit` is the largest size allowed.
#[inline]
pub fn frame_len(bytes: &[u8], limit: usize) -> Result<Option<usize>, DecodeError> {
    let Some(declared) = Reader(bytes).u32() else { return Ok(None) };
    match usize::try_from(declared).ok().and_then(|len| len.checked_add(4)) {
        Some(4) => Err(DecodeError::Truncated),
        Some(len) if len <= limit => Ok(Some(len)),
        _ => Err(DecodeError::OverLimit(declared)),
    }
}

type Split<'a> = (&'a [u8], &'a [u8]);

/// Splits a byte stream into its first frame and the rest, or gives `None` until the frame is
/// whole. After an error the stream cannot be followed any further.
#[inline]
pub fn next_frame(bytes: &[u8], limit: usize) -> Result<Option<Split<'_>>, DecodeError> {
    Ok(frame_len(bytes, limit)?.and_then(|len| bytes.split_at_checked(len)))
}

/// A frame from a sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Request<'a> {
    /// Type 1, the Go SDK's heartbeat. Whatever follows the type byte is ignored.
    Ping,
    /// Types 2 to 6.
    Text(TextFrame<'a>),
    /// Type 7.
    Binary(BinaryFrame<'a>),
    /// Type 8.
    Heartbeat(Heartbeat<'a>),
}

impl<'a> Request<'a> {
    /// Decodes one whole frame, as [`next_frame`] gives it.
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let (number, flags, rest) = open(frame)?;
        match number {
            PING => Ok(Self::Ping),
            binary::TYPE => BinaryFrame::decode(flags, rest).map(Self::Binary),
            heartbeat::TYPE => Heartbeat::decode(flags, rest).map(Self::Heartbeat),
            _ => TextFrame::decode(number, flags, rest).map(Self::Text),
        }
    }

    /// Writes the frame at the start of `out` and returns its size.
    pub fn encode(&self, out: &mut [u8]) -> Result<usize, TooLong> {
        match self {
            Self::Ping => Writer::new(out).u32(9).u8(PING).u32(0).u32(0).finish(),
            Self::Text(frame) => frame.encode(out),
            Self::Binary(frame) => frame.encode(out),
            Self::Heartbeat(frame) => frame.encode(out),
        }
    }
}

/// A frame from a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Reply<'a> {
    /// Answers type 1.
    Ping,
    /// Answers types 2 to 6; see [`TextFrame::reply`].
    Text(TextFrame<'a>),
    /// Answers type 7.
    Binary(BinaryReply<'a>),
    /// Answers type 8; see [`Heartbeat::reply`].
    Heartbeat(Heartbeat<'a>),
}

impl<'a> Reply<'a> {
    /// Decodes one whole frame, as [`next_frame`] gives it.
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Self, DecodeError> {
        let (number, flags, rest) = open(frame)?;
        match number {
            PING => Ok(Self::Ping),
            binary::TYPE => BinaryReply::decode(rest).map(Self::Binary),
            heartbeat::TYPE => Heartbeat::decode(flags, rest).map(Self::Heartbeat),
            _ => TextFrame::decode(number, flags, rest).map(Self::Text),
        }
    }

    /// Decodes a reply of type 7 or 8 from its first bytes, for a sender with no room for the
    /// request that a stock server quotes.
    ///
    /// A heartbeat keeps only its time, and type 7 the attributes that are whole. Servers put at
    /// most one before the error code, so it is an error if `start` ends before that code could.
    #[inline]
    pub fn decode_start(start: &'a [u8]) -> Result<Self, DecodeError> {
        const LONGEST_ERROR: usize = "&errCode=2147483647&".len();
        let mut rest = Reader(start);
        let mut fields = || Some((rest.u32()?, rest.u8()?, rest.u32()?, rest.u16()?));
        let (len, number, word, attrs_len) = fields().ok_or(DecodeError::Truncated)?;
        let attrs = match number {
            heartbeat::TYPE if len >= 14 => return Ok(Self::Heartbeat(Heartbeat::request(word))),
            binary::TYPE if len == 9 + u32::from(attrs_len) => rest.bytes(attrs_len.into()),
            _ => return Err(DecodeError::UnknownType(number)),
        };
        let whole_pairs = || {
            let first = rest.0.iter().position(|&byte| byte == b'&')?;
            let last = rest.0.iter().rposition(|&byte| byte == b'&')?;
            rest.0.get(..last).filter(|_| first + LONGEST_ERROR <= rest.0.len())
        };
        let attrs = Attrs(attrs.or_else(whole_pairs).ok_or(DecodeError::Truncated)?);
        Ok(Self::Binary(BinaryReply { uniq: word, attrs }))
    }

    /// Writes the frame at the start of `out` and returns its size.
    pub fn encode(&self, out: &mut [u8]) -> Result<usize, TooLong> {
        match self {
            Self::Ping => Writer::new(out).u32(1).u8(PING).finish(),
            Self::Text(frame) => frame.encode(out),
            Self::Binary(frame) => frame.encode(out),
            Self::Heartbeat(frame) => frame.encode(out),
        }
    }
}

#[inline]
fn open(frame: &[u8]) -> Result<(u8, Flags, Reader<'_>), DecodeError> {
    let mut outer = Reader(frame);
    let mut rest = Reader(outer.item().ok_or(DecodeError::Truncated)?);
    if !outer.0.is_empty() {
        return Err(DecodeError::TrailingBytes);
    }
    let byte = rest.u8().ok_or(DecodeError::Truncated)?;
    Ok((byte & TYPE_MASK, Flags::from_bits(byte), rest))
}

/// The high bits of the type byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Flags {
    /// 0x20: the body is snappy. Counts for type 7 only; see [`TextFrame::is_compressed`].
    pub compressed: bool,
    /// 0x40: the body is encrypted, after any compression.
    pub encrypted: bool,
    /// 0x80: the attributes carry a signature.
    pub signed: bool,
}

impl Flags {
    /// The flags of a type byte.
    #[inline]
    pub const fn from_bits(byte: u8) -> Self {
        Self { compressed: byte & 0x20 != 0, encrypted: byte & 0x40 != 0, signed: byte & 0x80 != 0 }
    }

    /// The flags in their place in a type byte.
    #[inline]
    pub const fn bits(self) -> u8 {
        (self.compressed as u8) << 5 | (self.encrypted as u8) << 6 | (self.signed as u8) << 7
    }
}

/// Why bytes are not a frame. A server answers `Text` and `Binary`, and closes on the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum DecodeError {
    /// The length field, given here, is over the limit.
    #[error("a frame of {0} bytes is over the limit; is the peer speaking the DataProxy protocol?")]
    OverLimit(u32),
    /// The message type is not 1 to 8. Type 0 is the protobuf frame, which no SDK sends.
    #[error("message type {0} is not one of 1 to 8")]
    UnknownType(u8),
    /// The frame ends before its fields do.
    #[error("the frame ends before its fields do")]
    Truncated,
    /// Bytes follow the last field.
    #[error("bytes follow the frame's last field")]
    TrailingBytes,
    /// A reply or heartbeat does not end in `EE 01`.
    #[error("the frame does not end in EE 01")]
    Trailer,
    /// A text frame has bad length fields.
    #[error("a type {} frame is malformed: {code}", *kind as u8)]
    Text {
        /// The type to answer with.
        kind: TextType,
        /// The error to answer with.
        code: Code,
    },
    /// A type 7 frame has an empty body or a bad trailer.
    #[error("type 7 frame {uniq} is malformed: {code}")]
    Binary {
        /// The request to answer.
        uniq: u32,
        /// The error to answer with.
        code: Code,
    },
}

/// Checks that the `EE 01` of types 7 and 8 is all that is left.
#[inline]
pub(crate) fn check_trailer(mut rest: Reader<'_>) -> Result<(), DecodeError> {
    match rest.array() {
        None => Err(DecodeError::Truncated),
        Some(TRAILER) if rest.0.is_empty() => Ok(()),
        Some(TRAILER) => Err(DecodeError::TrailingBytes),
        Some(_) => Err(DecodeError::Trailer),
    }
}

/// Writes a frame of type 7 or 8: its length, its `fields`, its `attrs` and `EE 01`.
#[inline]
pub(crate) fn write_with_trailer(
    out: &mut [u8],
    fields: impl FnOnce(&mut Writer<'_>),
    attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
) -> Result<usize, TooLong> {
    let frame = |w: &mut Writer<'_>| {
        fields(w);
        w.short_item(|w| attrs(&mut AttrWriter::new(w))).bytes(&TRAILER);
    };
    Writer::new(out).item(frame).finish()
}

/// The simpler ways to encode a frame: `encode` on top of its `encode_with`, and that on top of its
/// `encode_around`. They are not a trait, which every caller would have to import.
macro_rules! encoders {
    (encode) => {
        /// Writes the frame at the start of `out` and returns its size.
        pub fn encode(&self, out: &mut [u8]) -> Result<usize, TooLong> {
            self.encode_with(out, |attrs| _ = attrs.pairs(self.attrs))
        }
    };
    (encode, encode_with) => {
        encoders!(encode);

        /// Like [`encode`](Self::encode), with the attributes that `attrs` writes instead.
        pub fn encode_with(
            &self,
            out: &mut [u8],
            attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
        ) -> Result<usize, TooLong> {
            Writer::new(out).skip(Self::BODY_OFFSET).bytes(self.body).finish()?;
            self.encode_around(out, self.body.len(), attrs)
        }
    };
}
pub(crate) use encoders;
