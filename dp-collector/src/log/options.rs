//! A log's settings.

use std::io;
use std::str::FromStr;

use bytesize::ByteSize;

use super::retention::Retention;

/// How a [`Log`](super::Log) stores. All of it may differ from one start to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Channels per stream, 1 to 1,024. A change moves keys between partitions.
    pub partitions: u16,
    /// A segment ends with the entry that takes it to this size, 1 KiB to 1 GiB.
    pub segment_size: u64,
    /// When a message counts as stored.
    pub ack_after: AckAfter,
    /// When old segments are deleted.
    pub retention: Retention,
    /// Messages are refused while the disk has less free. `None` is 256 MiB, or a twentieth of a
    /// smaller disk.
    pub min_free: Option<u64>,
    /// A message for one stream more is refused.
    pub max_streams: usize,
    /// How many producers' marks are remembered. The longest silent are forgotten first.
    pub max_marks: usize,
    /// How many bytes may wait behind the write in progress before senders are paused.
    pub queue_size: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            partitions: 1,
            segment_size: 64 << 20,
            ack_after: AckAfter::Sync,
            retention: Retention::default(),
            min_free: None,
            max_streams: 10_000,
            max_marks: 100_000,
            queue_size: 2 << 20,
        }
    }
}

impl Options {
    /// Checks that each setting is within its range.
    pub fn check(&self) -> io::Result<()> {
        let size = |bytes| ByteSize(bytes).to_string();
        let (name, value, range) = if !(1..=1024).contains(&self.partitions) {
            ("partitions", self.partitions.to_string(), "1 to 1024")
        } else if !(1 << 10..=1 << 30).contains(&self.segment_size) {
            ("segment_size", size(self.segment_size), "1KiB to 1GiB")
        } else if !(1 << 10..=1 << 30).contains(&self.queue_size) {
            ("queue_size", size(self.queue_size as u64), "1KiB to 1GiB")
        } else if self.max_streams == 0 {
            ("max_streams", "0".to_owned(), "1 or more")
        } else if self.max_marks == 0 {
            ("max_marks", "0".to_owned(), "1 or more")
        } else {
            return Ok(());
        };
        let message = format!("{name} is {value}; it must be {range}");
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

/// When a message counts as stored, for its sender and for readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckAfter {
    /// After `fdatasync`. It survives a power cut.
    Sync,
    /// After `write`. It survives a crash of the collector, and is synced within a second.
    Write,
}

impl FromStr for AckAfter {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "sync" => Ok(Self::Sync),
            "write" => Ok(Self::Write),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "expected `sync` or `write`")),
        }
    }
}
