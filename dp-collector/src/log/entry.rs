//! One stored frame.
//!
//! ```text
//!  0 crc u32          4 length u32      8 position u64    16 offset u64
//! 24 received u64    32 data time u64  40 count u32       44 uniq u32
//! 48 peer (16)       64 ext u16        66 message type    67 layout
//! 68 flags           69 partition u16
//! 71 [producer (16) | lane u32 | seq u64] | u16+group | u16+stream | u16+attributes | body
//! ```

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::{Deref, Range};

use dp_proto::{Attrs, Ext, Layout, Origin, Reader, Record, snappy};

use super::channel::{Channel, put_names, take_name};

const FIXED: usize = 71;
/// The bytes that tell whether an entry can start at a position.
pub(super) const PREFIX: usize = 16;
/// No entry, and no body once expanded, is longer.
pub(crate) const MAX_LEN: usize = 256 << 20;

const COMPRESSED: u8 = 1;
const HAS_ORIGIN: u8 = 2;

/// A validated frame, as it is given to the log and read back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// The InLong group id.
    pub group: &'a str,
    /// The InLong stream id.
    pub stream: &'a str,
    /// The frame's attributes.
    pub attrs: Attrs<'a>,
    /// The records: decrypted, and still compressed if they came so.
    pub body: &'a [u8],
    /// Whether `body` is a snappy block.
    pub compressed: bool,
    /// How the expanded body holds its records.
    pub layout: Layout,
    /// The number of records that the body really holds.
    pub count: u32,
    /// The message type, 2 to 7, or [`Message::HTTP`].
    pub msg_type: u8,
    /// The ext field of a type 7 frame.
    pub ext: Ext,
    /// The request id of a type 7 frame.
    pub uniq: u32,
    /// The sender's data time, in Unix milliseconds.
    pub time_ms: u64,
    /// When it arrived, in Unix milliseconds.
    pub received_ms: u64,
    /// Where it came from.
    pub peer: IpAddr,
    /// Its place in its producer's sequence. `after` and `from` are not stored.
    pub origin: Option<Origin>,
}

impl Default for Message<'_> {
    fn default() -> Self {
        Self {
            group: "",
            stream: "",
            attrs: Attrs(&[]),
            body: &[],
            compressed: false,
            layout: Layout::Opaque,
            count: 1,
            msg_type: Self::HTTP,
            ext: Ext(0),
            uniq: 0,
            time_ms: 0,
            received_ms: 0,
            peer: Ipv4Addr::LOCALHOST.into(),
            origin: None,
        }
    }
}

impl<'a> Message<'a> {
    /// The `msg_type` of a message that came in no frame.
    pub const HTTP: u8 = 0;

    /// The body, expanded into `scratch` if it is compressed. Reusing `scratch` saves allocation.
    pub fn expand<'b>(&self, scratch: &'b mut Vec<u8>) -> io::Result<&'b [u8]>
    where
        'a: 'b,
    {
        if !self.compressed {
            return Ok(self.body);
        }
        let invalid = || io::Error::new(io::ErrorKind::InvalidData, "an entry does not expand");
        let len = snappy::decompressed_len(self.body).filter(|&len| len <= MAX_LEN);
        // The decoder is fastest with a little room to spare.
        let room = len.ok_or_else(invalid)? + 64;
        if scratch.len() < room {
            scratch.resize(room, 0);
        }
        let len = snappy::decompress(self.body, scratch).ok_or_else(invalid)?;
        Ok(&scratch[..len])
    }

    /// The records, in order. Their layout was checked before they were stored.
    pub fn records<'b>(
        &self,
        scratch: &'b mut Vec<u8>,
    ) -> io::Result<impl Iterator<Item = Record<'b>> + use<'b>>
    where
        'a: 'b,
    {
        Ok(self.layout.records(self.expand(scratch)?).map_while(Result::ok))
    }

    /// Whether the format's length fields can describe it.
    #[inline]
    pub(super) fn fits(&self) -> bool {
        let short = self.group.len() | self.stream.len() | self.attrs.0.len();
        short <= u16::MAX.into() && self.body.len() <= MAX_LEN / 2
    }

    #[inline]
    pub(super) fn peer_octets(&self) -> [u8; 16] {
        match self.peer {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        }
    }

    /// Appends the entry, all but its position and checksum, and gives its length.
    #[inline]
    pub(super) fn encode(&self, partition: u16, offset: u64, out: &mut Vec<u8>) -> u32 {
        let start = out.len();
        let mut fixed = [0; FIXED];
        fixed[16..24].copy_from_slice(&offset.to_be_bytes());
        fixed[24..32].copy_from_slice(&self.received_ms.to_be_bytes());
        fixed[32..40].copy_from_slice(&self.time_ms.to_be_bytes());
        fixed[40..44].copy_from_slice(&self.count.to_be_bytes());
        fixed[44..48].copy_from_slice(&self.uniq.to_be_bytes());
        fixed[48..64].copy_from_slice(&self.peer_octets());
        fixed[64..66].copy_from_slice(&self.ext.0.to_be_bytes());
        fixed[66] = self.msg_type;
        fixed[67] = match self.layout {
            Layout::Prefixed => 0,
            Layout::WithAttrs => 1,
            Layout::Lines => 2,
            Layout::PrefixedLines => 3,
            Layout::Opaque => 4,
        };
        fixed[68] = if self.compressed { COMPRESSED } else { 0 };
        fixed[68] |= if self.origin.is_some() { HAS_ORIGIN } else { 0 };
        fixed[69..].copy_from_slice(&partition.to_be_bytes());
        out.extend_from_slice(&fixed);
        if let Some(origin) = &self.origin {
            out.extend(origin.producer.to_be_bytes());
            out.extend(origin.lane.to_be_bytes());
            out.extend(origin.seq.to_be_bytes());
        }
        put_names(out, self.group, self.stream);
        out.extend((self.attrs.0.len() as u16).to_be_bytes());
        out.extend_from_slice(self.attrs.0);
        out.extend_from_slice(self.body);
        let len = (out.len() - start) as u32;
        out[start + 4..start + 8].copy_from_slice(&len.to_be_bytes());
        len
    }
}

/// A [`Message`] in the log. It dereferences to that message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// Where it starts in the log, counted in bytes over all segments.
    pub position: u64,
    /// The partition of its stream that it went to.
    pub partition: u16,
    /// The offset of its first record in that channel.
    pub offset: u64,
    /// What was stored.
    pub message: Message<'a>,
    bytes: &'a [u8],
}

impl<'a> Entry<'a> {
    /// Takes one entry off the front of a run of [`bytes`](Self::bytes), and checks it.
    pub fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (entry, rest) = bytes.split_at_checked(claim(bytes.first_chunk()?)?.0)?;
        Some((Self::decode(entry).filter(|_| is_intact(entry))?, rest))
    }

    /// The stored form.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The position after it.
    pub fn end(&self) -> u64 {
        self.position.saturating_add(self.bytes.len() as u64)
    }

    /// The offsets of its records.
    pub fn offsets(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.count.into())
    }

    /// The channel that it belongs to.
    pub fn channel(&self) -> Channel {
        Channel::new(self.group, self.stream, self.partition)
    }

    pub(super) fn is_in(&self, channel: &Channel) -> bool {
        self.partition == channel.partition
            && self.stream == channel.stream
            && self.group == channel.group
    }

    /// Reads the fields of exactly one entry, without checking its checksum.
    #[inline]
    pub(super) fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes.get(8..)?);
        let (position, offset) = (reader.u64()?, reader.u64()?);
        let (received_ms, time_ms) = (reader.u64()?, reader.u64()?);
        let (count, uniq) = (reader.u32()?, reader.u32()?);
        let peer = Ipv6Addr::from(reader.array::<16>()?).to_canonical();
        let ext = Ext(reader.u16()?);
        let [msg_type, layout, flags] = reader.array()?;
        let partition = reader.u16()?;
        let message = Message {
            origin: if flags & HAS_ORIGIN == 0 { None } else { Some(take_origin(&mut reader)?) },
            group: take_name(&mut reader)?,
            stream: take_name(&mut reader)?,
            attrs: Attrs(reader.short_item()?),
            body: reader.0,
            compressed: flags & COMPRESSED != 0,
            layout: match layout {
                0 => Layout::Prefixed,
                1 => Layout::WithAttrs,
                2 => Layout::Lines,
                3 => Layout::PrefixedLines,
                4 => Layout::Opaque,
                _ => return None,
            },
            count,
            msg_type,
            ext,
            uniq,
            time_ms,
            received_ms,
            peer,
        };
        Some(Self { position, partition, offset, message, bytes })
    }
}

impl<'a> Deref for Entry<'a> {
    type Target = Message<'a>;

    fn deref(&self) -> &Message<'a> {
        &self.message
    }
}

#[inline]
fn take_origin(reader: &mut Reader<'_>) -> Option<Origin> {
    let producer = u128::from_be_bytes(reader.array()?);
    Some(Origin { producer, lane: reader.u32()?, seq: reader.u64()?, after: None, from: None })
}

/// Completes an encoded entry. With its position inside the checksum, a copy of an entry that is
/// itself part of a record can never pass for one.
#[inline]
pub(super) fn stamp(entry: &mut [u8], position: u64) {
    entry[8..16].copy_from_slice(&position.to_be_bytes());
    let crc = crc32fast::hash(&entry[4..]);
    entry[..4].copy_from_slice(&crc.to_be_bytes());
}

/// The length and position that these bytes claim, if the length is possible.
#[inline]
pub(super) fn claim(prefix: &[u8; PREFIX]) -> Option<(usize, u64)> {
    let mut reader = Reader(&prefix[4..]);
    let len = reader.u32()? as usize;
    (FIXED..=MAX_LEN).contains(&len).then_some((len, reader.u64()?))
}

#[inline]
pub(super) fn is_intact(entry: &[u8]) -> bool {
    entry.split_first_chunk().is_some_and(|(crc, rest)| *crc == crc32fast::hash(rest).to_be_bytes())
}
