//! The frame round a batch's body.

use dp_proto::{AckMode, AttrWriter, Attrs, BinaryFrame, Ext, Flags, Layout, Origin};
use dp_proto::{TextFrame, TextType, TooLong, key};

use super::Transmit;

/// The kinds of frame that a sender writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Format {
    /// Type 7 with length-prefixed records. Data time is kept in whole seconds.
    #[default]
    Binary,
    /// Type 7 with records joined by LF.
    BinaryLines,
    /// Type 5: length-prefixed records, and data time in milliseconds.
    Text,
    /// Type 3: records joined by LF, and data time in milliseconds.
    TextLines,
}

impl Format {
    /// How its body holds records.
    pub const fn layout(self) -> Layout {
        match self {
            Self::Binary | Self::Text => Layout::Prefixed,
            Self::BinaryLines => Layout::PrefixedLines,
            Self::TextLines => Layout::Lines,
        }
    }

    /// Where its body starts in a frame.
    pub const fn body_offset(self) -> usize {
        match self {
            Self::Binary | Self::BinaryLines => BinaryFrame::BODY_OFFSET,
            Self::Text | Self::TextLines => TextFrame::BODY_OFFSET,
        }
    }

    /// This format, or its sibling where a stock DataProxy would mishandle it; `None` if neither
    /// will do.
    ///
    /// That server drops a type 7 frame whose attributes are not ASCII, and never answers SINK_ACK
    /// on a text type. Numeric ids exist in type 7 only.
    pub const fn adapted(self, ack: AckMode, ascii: bool, numeric_ids: bool) -> Option<Self> {
        let lines = matches!(self, Self::BinaryLines | Self::TextLines);
        match (numeric_ids || matches!(ack, AckMode::Sink), ascii) {
            (true, false) => None,
            (true, true) => Some(if lines { Self::BinaryLines } else { Self::Binary }),
            (false, false) => Some(if lines { Self::TextLines } else { Self::Text }),
            (false, true) => Some(self),
        }
    }
}

/// The part of a source, such as a file or a log, that a batch carries.
///
/// A dp collector stores each part once however the batches fall. After a failure, wait until all
/// batches of the source have ended, and go on from the end of the acknowledged prefix or from the
/// highest mark in their outcomes, whichever is further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Position {
    /// Names the source. Never reused for other content.
    pub source: u128,
    /// Where the part starts.
    pub from: u64,
    /// Where it ends; above `from`.
    pub to: u64,
    /// Whether what comes before `from` has yet to be acknowledged.
    pub follows: bool,
}

impl Position {
    const fn origin(self) -> Origin {
        let after = if self.follows { Some(self.from) } else { None };
        Origin { producer: self.source, lane: 0, seq: self.to, after, from: Some(self.from) }
    }
}

/// What a batch's frame says about it, whichever node it goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Envelope {
    /// The kind of frame.
    pub format: Format,
    /// When the server should answer.
    pub ack: AckMode,
    /// Whether the body is compressed and whether it is encrypted.
    pub flags: Flags,
    /// The group and stream numbers, where the attributes do not name them.
    pub numeric_ids: Option<(u16, u16)>,
    /// The number of records.
    pub count: u16,
    /// Data time in Unix milliseconds.
    pub time_ms: u64,
    /// The caller's own numbering.
    pub position: Option<Position>,
}

impl Envelope {
    /// The most that a frame adds to its body and to the driver's attributes.
    pub const MAX_OVERHEAD: usize = 256;

    /// Completes a frame whose body, of `body_len` bytes, is at [`Format::body_offset`] in `frame`,
    /// and gives its size. `attrs` writes the ids and the caller's attributes.
    #[inline]
    pub fn wrap(
        &self,
        transmit: &Transmit,
        frame: &mut [u8],
        body_len: usize,
        attrs: impl FnOnce(&mut AttrWriter<'_, '_>),
    ) -> Result<usize, TooLong> {
        let attrs = |out: &mut AttrWriter<'_, '_>| {
            attrs(out.pairs(self.ack.attrs()));
            match self.position.map(Position::origin).or(transmit.origin) {
                Some(origin) => origin.write(out),
                // Either tells a dp collector that this client reads error codes.
                None => _ = out.pair(key::SDK_VERSION, b"dp"),
            }
        };
        let kind = match self.format {
            Format::Text => TextType::Records,
            Format::TextLines => TextType::Lines,
            Format::Binary | Format::BinaryLines => {
                return self.binary_head(transmit.id).encode_around(frame, body_len, attrs);
            }
        };
        // A text frame says in attributes what type 7 says in its head.
        let flags = Flags { compressed: false, ..self.flags };
        let head = TextFrame { kind, flags, body: &[], attrs: Attrs(&[]) };
        head.encode_around(frame, body_len, |out| {
            attrs(out);
            out.number(key::DATA_TIME, self.time_ms).number(key::COUNT, self.count);
            out.number(key::MESSAGE_ID, transmit.id as i32);
            if self.flags.compressed {
                out.pair(key::COMPRESSION, b"snappy");
            }
        })
    }

    #[inline]
    fn binary_head(&self, uniq: u32) -> BinaryFrame<'static> {
        let (group_num, stream_num) = self.numeric_ids.unwrap_or_default();
        let ids = if self.numeric_ids.is_some() { Ext(0) } else { Ext::NAMED };
        BinaryFrame {
            flags: self.flags,
            group_num,
            stream_num,
            ext: if self.format == Format::Binary { ids } else { ids | Ext::LINES },
            time_s: (self.time_ms / 1000) as u32,
            count: self.count,
            uniq,
            ..BinaryFrame::default()
        }
    }
}
