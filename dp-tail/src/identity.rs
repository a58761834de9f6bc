//! What makes a file the same file: its inode, and hashes of the bytes already seen in it.
//!
//! An inode alone proves nothing, since files are truncated and inodes reused. Content alone
//! proves little, since files share headers. Sizes and times only say when to look again.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{OFlags, SeekFrom};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// How much of a file's start its [`Print`] covers.
pub(crate) const HEAD: usize = 4096;

/// How many bytes before it a [`Point`] covers.
pub(crate) const WINDOW: usize = 1024;

/// How many low bits of a position come from the hash.
const CHECK_BITS: u32 = 16;

/// The end of the offsets that a position can hold: 256 TiB.
pub(crate) const OFFSET_LIMIT: u64 = 1 << (u64::BITS - CHECK_BITS);

/// A device and an inode number. Device numbers change between mounts and are never saved.
pub(crate) type Inode = (u64, u64);

/// What the file system says of a file. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stat {
    pub(crate) inode: Inode,
    /// Not every file system keeps it.
    pub(crate) born: Option<u64>,
    pub(crate) size: u64,
    pub(crate) modified: u64,
    /// Renaming and copying set this one too.
    pub(crate) changed: u64,
    pub(crate) links: u64,
}

impl Stat {
    pub(crate) fn new(metadata: &Metadata) -> Self {
        let nanos = |seconds: i64, nanos: i64| {
            seconds.saturating_mul(1_000_000_000).saturating_add(nanos).max(0).cast_unsigned()
        };
        Self {
            inode: (metadata.dev(), metadata.ino()),
            born: metadata.created().ok().map(|time| since_1970(time).as_nanos() as u64),
            size: metadata.len(),
            modified: nanos(metadata.mtime(), metadata.mtime_nsec()),
            changed: nanos(metadata.ctime(), metadata.ctime_nsec()),
            links: metadata.nlink(),
        }
    }

    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::new(&fs::metadata(path)?))
    }

    /// Whether both describe one inode, on whatever device.
    pub(crate) fn is_same_inode(&self, other: &Self) -> bool {
        self.inode.1 == other.inode.1 && self.born.zip(other.born).is_none_or(|(a, b)| a == b)
    }
}

/// The time since 1970 by the calendar clock.
pub(crate) fn wall_clock() -> Duration {
    since_1970(SystemTime::now())
}

/// How long ago a file time was.
pub(crate) fn age(nanos: u64) -> Duration {
    wall_clock().saturating_sub(Duration::from_nanos(nanos))
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// An offset in a file, with a hash of the [`WINDOW`] before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Point {
    pub(crate) offset: u64,
    hash: u64,
}

impl Point {
    pub(crate) fn start() -> Self {
        Self::after(&[], 0)
    }

    /// The point at `offset`, given bytes that end there and reach back far enough.
    pub(crate) fn after(bytes: &[u8], offset: u64) -> Self {
        Self { offset, hash: xxh3_64(&bytes[bytes.len().saturating_sub(WINDOW)..]) }
    }

    /// The point at `offset` in `file`, unless the file ends before it.
    pub(crate) fn read(file: &File, offset: u64) -> io::Result<Option<Self>> {
        let window = &mut [0; WINDOW][..window_before(offset)];
        let read = read_at(file, window, offset - window.len() as u64)?;
        Ok((read == window.len()).then(|| Self::after(window, offset)))
    }

    pub(crate) fn is_in(self, file: &File) -> io::Result<bool> {
        Ok(Self::read(file, self.offset)? == Some(self))
    }

    /// The number by which a collector knows this point: the offset, above 16 bits of the hash.
    ///
    /// A collector's mark can be ahead of the saved state. The hash lets the agent check that
    /// the file still holds the bytes that the mark stands for, before it skips them.
    pub(crate) fn position(self) -> u64 {
        self.offset << CHECK_BITS | self.hash & ((1 << CHECK_BITS) - 1)
    }

    /// The point in `file` that has `position`, if there is one.
    pub(crate) fn find(file: &File, position: u64) -> io::Result<Option<Self>> {
        Ok(Self::read(file, position >> CHECK_BITS)?.filter(|point| point.position() == position))
    }
}

/// The length of the window before `offset`.
pub(crate) fn window_before(offset: u64) -> usize {
    offset.min(WINDOW as u64) as usize
}

/// Hashes of a file's first data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Print {
    /// Where the data starts: after any hole.
    pub(crate) start: u64,
    /// The hash of the first line or its first 256 bytes, by which copies are looked up.
    pub(crate) first_line: u64,
    /// How many bytes `hash` covers. It grows with the file, up to [`HEAD`].
    pub(crate) len: usize,
    hash: u64,
}

impl Print {
    /// The print of a file whose data starts at `start` with `head`.
    pub(crate) fn new(start: u64, head: &[u8]) -> Self {
        // Zeros at the end may be room that the writer has yet to fill.
        let head = &head[..head.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
        let line = &head[..memchr::memchr(b'\n', head).unwrap_or(head.len()).min(256)];
        Self { start, first_line: xxh3_64(line), len: head.len(), hash: xxh3_64(head) }
    }

    pub(crate) fn matches(&self, head: &[u8]) -> bool {
        head.get(..self.len).is_some_and(|covered| xxh3_64(covered) == self.hash)
    }

    pub(crate) fn is_in(&self, file: &File) -> io::Result<bool> {
        let mut head = [0; HEAD];
        let read = read_at(file, &mut head, self.start)?;
        Ok(self.matches(&head[..read]))
    }
}

/// Opens a file to read, without waiting if a FIFO has taken its name.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
    File::options().read(true).custom_flags(flags.bits().cast_signed()).open(path)
}

/// Fills as much of `buffer` as the file has at `offset`.
pub(crate) fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match file.read_at(&mut buffer[filled..], offset + filled as u64) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// The offset of the first byte from `offset` on that is not zero. Holes are not read.
pub(crate) fn next_data(file: &File, mut offset: u64) -> io::Result<Option<u64>> {
    let mut block = [0; HEAD];
    loop {
        let read = read_at(file, &mut block, offset)?;
        if block != [0; HEAD] {
            return Ok(block.iter().position(|&byte| byte != 0).map(|at| offset + at as u64));
        }
        if read < block.len() {
            return Ok(None);
        }
        offset += read as u64;
        match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Ok(data) => offset = offset.max(data),
            Err(rustix::io::Errno::NXIO) => return Ok(None),
            // The file system cannot tell, so the zeros are read.
            Err(_) => {}
        }
    }
}
