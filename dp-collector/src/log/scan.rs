//! Walks the entries of one segment, and finds the next intact one after damage.

use std::fmt;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::entry::{self, Entry, PREFIX};
use super::file::At;
use super::segment;

/// Small enough to be still in the processor's cache when it is checked and expanded.
pub(super) const READ_AHEAD: usize = 256 << 10;

/// A stretch of a file that holds nothing intact.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The file.
    pub file: PathBuf,
    /// Where in the file it starts, in bytes.
    pub at: u64,
    /// How many bytes it covers. They may reach past the end of a file that was cut short.
    pub len: u64,
}

impl Damage {
    pub(super) fn in_segment(dir: &Path, base: u64, positions: &Range<u64>) -> Self {
        Self {
            file: segment::path(dir, base),
            at: positions.start - base + segment::HEADER,
            len: positions.end - positions.start,
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, at, len } = self;
        write!(f, "{}: {len} bytes at byte {at} are damaged or missing", file.display())
    }
}

pub(super) enum Step {
    /// [`Scanner::entry`] has it.
    Entry,
    /// These positions were passed over.
    Damage(Range<u64>),
    End,
}

pub(super) struct Scanner {
    file: File,
    path: PathBuf,
    pub(super) base: u64,
    /// Where the next entry should start.
    pub(super) position: u64,
    buffer: Vec<u8>,
    /// The positions whose bytes `buffer` starts with.
    buffered: Range<u64>,
    current: Range<usize>,
}

impl Scanner {
    pub(super) fn open(dir: &Path, base: u64) -> io::Result<Self> {
        let path = segment::path(dir, base);
        let file = File::open(&path).at("open", &path)?;
        // Entries carry their own proof, so only a header of another version stops the reading.
        segment::read_header(&file, base).at("read", &path)?;
        let (buffer, buffered) = (Vec::new(), base..base);
        Ok(Self { file, path, base, position: base, buffer, buffered, current: 0..0 })
    }

    /// Moves on by one entry or one stretch of damage. Nothing at or after `limit` is read, since
    /// those bytes may yet be taken back.
    #[inline]
    pub(super) fn step(&mut self, limit: u64) -> io::Result<Step> {
        let (from, mut at) = (self.position, self.position);
        while at < limit {
            let Some(prefix) = self.load(at, PREFIX, limit)? else { break };
            let claim = self.buffer[prefix].first_chunk().and_then(entry::claim);
            if let Some((len, _)) = claim.filter(|&(_, position)| position == at)
                && let Some(bytes) = self.load(at, len, limit)?
                && entry::is_intact(&self.buffer[bytes.clone()])
            {
                if at > from {
                    self.position = at;
                    return Ok(Step::Damage(from..at));
                }
                (self.position, self.current) = (at + len as u64, bytes);
                return Ok(Step::Entry);
            }
            at += 1;
        }
        self.position = limit.max(from);
        Ok(if from < limit { Step::Damage(from..limit) } else { Step::End })
    }

    /// The entry that the last step found.
    #[inline]
    pub(super) fn entry(&self) -> io::Result<Entry<'_>> {
        match Entry::decode(&self.buffer[self.current.clone()]) {
            Some(entry) => Ok(entry),
            None => Err(io::Error::other("an entry has an unknown form")).at("read", &self.path),
        }
    }

    /// Where in the buffer the `len` bytes at a position are, if they exist before `limit`.
    #[inline]
    fn load(&mut self, at: u64, len: usize, limit: u64) -> io::Result<Option<Range<usize>>> {
        let end = at + len as u64;
        if end > limit {
            return Ok(None);
        }
        if at < self.buffered.start || end > self.buffered.end {
            self.fill(at, len.max((limit - at).min(READ_AHEAD as u64) as usize))?;
        }
        let start = (at - self.buffered.start) as usize;
        Ok((end <= self.buffered.end).then_some(start..start + len))
    }

    fn fill(&mut self, at: u64, len: usize) -> io::Result<()> {
        if self.buffer.len() < len {
            self.buffer.resize(len, 0);
        }
        self.buffered = at..at;
        let mut filled = 0;
        while filled < len {
            let offset = self.buffered.end - self.base + segment::HEADER;
            match self.file.read_at(&mut self.buffer[filled..len], offset) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error).at("read", &self.path),
            }
            self.buffered.end = at + filled as u64;
        }
        Ok(())
    }
}
