//! The logical sequences that share the one physical log.

use std::fmt;

use dp_proto::Reader;
use serde::{Deserialize, Serialize};

/// One partition of one stream. Its records are numbered by offset, from 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Channel {
    /// The InLong group id.
    pub group: String,
    /// The InLong stream id.
    pub stream: String,
    /// Which of the stream's partitions.
    pub partition: u16,
}

impl Channel {
    /// Names a channel.
    pub fn new(group: &str, stream: &str, partition: u16) -> Self {
        Self { group: group.to_owned(), stream: stream.to_owned(), partition }
    }

    /// What stands for the channel in an index, whose rows have one size.
    pub(super) fn digest(&self) -> u128 {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        xxhash_rust::xxh3::xxh3_128(&bytes)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.partition.to_be_bytes());
        put_names(out, &self.group, &self.stream);
    }

    pub(super) fn decode(reader: &mut Reader<'_>) -> Option<Self> {
        let partition = reader.u16()?;
        Some(Self::new(take_name(reader)?, take_name(reader)?, partition))
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.group.escape_debug(), self.stream.escape_debug(), self.partition)
    }
}

/// The offsets that a channel holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChannelInfo {
    /// Which channel.
    pub channel: Channel,
    /// The first offset that retention has not deleted.
    pub start: u64,
    /// The offset after the last durable record.
    pub end: u64,
}

/// Picks streams by exact name. `None` matches any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    /// The InLong group id.
    pub group: Option<String>,
    /// The InLong stream id.
    pub stream: Option<String>,
}

impl Filter {
    /// Whether it picks this stream.
    pub fn matches(&self, group: &str, stream: &str) -> bool {
        self.group.as_deref().is_none_or(|wanted| wanted == group)
            && self.stream.as_deref().is_none_or(|wanted| wanted == stream)
    }
}

#[inline]
pub(super) fn put_names(out: &mut Vec<u8>, group: &str, stream: &str) {
    for name in [group, stream] {
        out.extend((name.len() as u16).to_be_bytes());
        out.extend_from_slice(name.as_bytes());
    }
}

#[inline]
pub(super) fn take_name<'a>(reader: &mut Reader<'a>) -> Option<&'a str> {
    str::from_utf8(reader.short_item()?).ok()
}
