//! Reading the whole log in stored order.

use std::fmt;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::channel::Channel;
use super::directory::Directory;
use super::entry::Entry;
use super::recovery::is_unfinished;
use super::scan::{Damage, Scanner, Step};
use super::{Log, file, segment};

/// What a reader comes to next.
#[derive(Debug)]
pub enum Item<'a> {
    /// An intact, durable entry.
    Entry(Entry<'a>),
    /// Something that cannot be read. The reader has moved past it.
    Gap(Gap),
}

/// A part of the log that is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    /// Positions from a [`Reader`], offsets from a [`ChannelReader`](super::ChannelReader).
    pub range: Range<u64>,
    /// The channel, if `range` counts offsets.
    pub channel: Option<Channel>,
    /// Why.
    pub cause: Cause,
}

/// Why a part of the log is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Retention deleted it.
    Deleted,
    /// It was damaged on disk, at this place if that is known. Without a place the range may be
    /// wider than the loss, since recovery passes over every offset that could have been used.
    Damaged(Option<Damage>),
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (start, len) = (self.range.start, self.range.end - self.range.start);
        let what = match &self.channel {
            Some(channel) => format!("{len} records of {channel} from offset {start}"),
            None => format!("{len} bytes of the log from position {start}"),
        };
        match &self.cause {
            Cause::Deleted => write!(f, "retention deleted {what} before they were read"),
            Cause::Damaged(None) => write!(f, "up to {what} were lost to damage"),
            Cause::Damaged(Some(damage)) if self.channel.is_none() => damage.fmt(f),
            Cause::Damaged(Some(damage)) => write!(f, "{what} are lost: {damage}"),
        }
    }
}

/// Reads every channel's entries in the order in which they were stored.
pub struct Reader {
    dir: PathBuf,
    source: Source,
    position: u64,
    scanner: Option<Scanner>,
    /// How far the scanner may go, and how much of that was acknowledged.
    limit: u64,
    acknowledged: Option<u64>,
    unfinished: Option<Damage>,
}

enum Source {
    Log(Log),
    Directory(Directory),
}

/// The segment that holds a position, or the oldest if that is gone.
pub(super) struct Extent {
    base: u64,
    next: Option<u64>,
    /// The end of the log, and how much of it is known to have been acknowledged.
    end: u64,
    acknowledged: Option<u64>,
}

impl Extent {
    pub(super) fn of(bases: &[u64], position: u64, end: u64, acknowledged: Option<u64>) -> Self {
        let number = bases.partition_point(|&base| base <= position).saturating_sub(1);
        let base = bases.get(number).copied().unwrap_or(0);
        Self { base, next: bases.get(number + 1).copied(), end, acknowledged }
    }
}

impl Reader {
    /// Reads the log in `dir` from its oldest entry, whether or not a collector is writing it.
    /// It changes nothing there and does not hold back retention.
    pub fn open(dir: impl AsRef<Path>) -> io::Result<Self> {
        let directory = Directory::open(dir.as_ref())?;
        Ok(Self::new(dir.as_ref(), directory.start(), Source::Directory(directory)))
    }

    pub(super) fn of(log: &Log, position: u64) -> Self {
        Self::new(log.dir(), position, Source::Log(log.clone()))
    }

    fn new(dir: &Path, position: u64, source: Source) -> Self {
        let (scanner, limit, acknowledged, unfinished) = Default::default();
        Self { dir: dir.to_owned(), source, position, scanner, limit, acknowledged, unfinished }
    }

    /// The position after all that has been read, fit for a checkpoint.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Where the log ends at this moment.
    pub fn end(&mut self) -> io::Result<u64> {
        Ok(self.extent(u64::MAX)?.end)
    }

    /// The next entry or gap, or `None` when there is no more for now. After an error the reader
    /// is where it was, and may be asked again.
    #[inline]
    pub fn read(&mut self) -> io::Result<Option<Item<'_>>> {
        loop {
            let step = match &mut self.scanner {
                Some(scanner) if self.position < self.limit => {
                    scanner.position = self.position;
                    scanner.step(self.limit)?
                }
                _ => Step::End,
            };
            match step {
                Step::Entry => break,
                Step::Damage(range) => return Ok(self.damaged(range).map(Item::Gap)),
                Step::End => match self.advance()? {
                    Advance::More => {}
                    Advance::Gap(gap) => return Ok(Some(Item::Gap(gap))),
                    Advance::CaughtUp => return Ok(None),
                },
            }
        }
        let Some(scanner) = &self.scanner else { return Ok(None) };
        let entry = scanner.entry()?;
        self.position = scanner.position;
        Ok(Some(Item::Entry(entry)))
    }

    /// Waits until there may be more to read, or for `timeout`. It can return early.
    pub fn wait(&mut self, timeout: Duration) {
        match &mut self.source {
            Source::Log(log) => log.shared().wait_past(self.position, timeout),
            Source::Directory(directory) => directory.wait(timeout),
        }
    }

    /// The remains of a write that never finished, if reading has stopped at them.
    pub(super) fn unfinished(&self) -> Option<&Damage> {
        self.unfinished.as_ref()
    }

    #[cold]
    fn damaged(&mut self, mut range: Range<u64>) -> Option<Gap> {
        let base = self.scanner.as_ref()?.base;
        // The next writer cuts these bytes off and writes others, so none may stay buffered.
        let (limit, acknowledged) = (self.limit, self.acknowledged);
        if acknowledged != Some(limit) {
            (self.scanner, self.limit) = (None, 0);
        }
        if is_unfinished(&range, acknowledged, limit) {
            self.unfinished = Some(Damage::in_segment(&self.dir, base, &(range.start..limit)));
            return None;
        }
        range.end = range.end.min(acknowledged.unwrap_or(limit));
        let damage = Damage::in_segment(&self.dir, base, &range);
        Some(self.skip(range.end, Cause::Damaged(Some(damage))))
    }

    fn advance(&mut self) -> io::Result<Advance> {
        let Extent { base, next, end, acknowledged } = self.extent(self.position)?;
        if self.position < base {
            self.limit = 0;
            return Ok(Advance::Gap(self.skip(base, Cause::Deleted)));
        }
        let limit = next.map_or(Ok(end), |next| segment::end_before(&self.dir, next))?;
        if self.position >= limit {
            self.limit = 0;
            let Some(next) = next else { return Ok(Advance::CaughtUp) };
            self.position = next;
            return Ok(Advance::More);
        }
        if self.scanner.as_ref().is_none_or(|scanner| scanner.base != base) {
            self.scanner = file::if_found(Scanner::open(&self.dir, base))?;
        }
        if self.scanner.is_none() {
            return self.missing(base, limit);
        }
        self.limit = limit;
        self.acknowledged = if next.is_some() { Some(limit) } else { acknowledged };
        Ok(Advance::More)
    }

    /// A listed segment is not there: retention has just taken it, or someone else has.
    fn missing(&mut self, base: u64, limit: u64) -> io::Result<Advance> {
        if let Source::Directory(directory) = &mut self.source {
            directory.list_again()?;
        }
        if self.extent(self.position)?.base > base {
            return Ok(Advance::More);
        }
        let damage = Damage::in_segment(&self.dir, base, &(self.position..limit));
        Ok(Advance::Gap(self.skip(limit, Cause::Damaged(Some(damage)))))
    }

    fn skip(&mut self, to: u64, cause: Cause) -> Gap {
        Gap { range: std::mem::replace(&mut self.position, to)..to, channel: None, cause }
    }

    fn extent(&mut self, position: u64) -> io::Result<Extent> {
        match &mut self.source {
            Source::Directory(directory) => directory.extent(position),
            Source::Log(log) => {
                let mut view = log.shared().view.lock();
                let end = view.end;
                Ok(Extent::of(view.bases.make_contiguous(), position, end, Some(end)))
            }
        }
    }
}

enum Advance {
    More,
    Gap(Gap),
    CaughtUp,
}
