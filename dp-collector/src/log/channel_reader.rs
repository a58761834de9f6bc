//! Reading one channel, and seeking in it, through the indexes.

use std::io;

use super::channel::Channel;
use super::index::{Run, Track};
use super::reader::{Cause, Gap, Item};
use super::scan::{Damage, Scanner, Step};
use super::{Log, file};

/// The most runs copied out of the last segment's index at a time, while the writer waits.
const RUNS_AT_ONCE: usize = 1024;

/// Reads one channel's entries in order of offset, and little of any other's.
pub struct ChannelReader {
    log: Log,
    channel: Channel,
    offset: u64,
    scanner: Option<Scanner>,
    /// The end of the run being read, and the runs after it in that segment.
    limit: u64,
    runs: std::vec::IntoIter<Run>,
    /// The offset that reading those runs should come to.
    expected: u64,
    /// The latest damage passed over, which explains a gap that follows.
    damage: Option<Damage>,
}

impl ChannelReader {
    pub(super) fn new(log: Log, channel: Channel, offset: u64) -> Self {
        let (scanner, limit, runs, expected, damage) = Default::default();
        Self { log, channel, offset, scanner, limit, runs, expected, damage }
    }

    /// The offset after all that has been read.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next entry or gap, or `None` when there is no more for now. Entries come whole, so the
    /// first may begin before the offset that was asked for.
    pub fn read(&mut self) -> io::Result<Option<Item<'_>>> {
        loop {
            let Some(scanner) = &mut self.scanner else {
                if self.offset < self.expected {
                    return Ok(Some(self.lost(self.expected)));
                }
                let offset = self.offset;
                let Some(place) = locate(&self.log, &self.channel, Seek::Offset(offset))? else {
                    return Ok(None);
                };
                if place.oldest && offset < place.track.first {
                    return Ok(Some(self.skip(place.track.first, Cause::Deleted)));
                }
                self.enter(place)?;
                continue;
            };
            match scanner.step(self.limit)? {
                Step::Entry => {
                    let entry = scanner.entry()?;
                    let (position, offsets) = (entry.position, entry.offsets());
                    if !entry.is_in(&self.channel) || offsets.end <= self.offset {
                        continue;
                    }
                    if offsets.start > self.offset {
                        scanner.position = position;
                        return Ok(Some(self.lost(offsets.start)));
                    }
                    (self.offset, self.damage) = (offsets.end, None);
                    break;
                }
                Step::Damage(range) => {
                    self.damage = Some(Damage::in_segment(self.log.dir(), scanner.base, &range));
                }
                Step::End => match self.runs.next() {
                    Some(run) => {
                        scanner.position = scanner.base + u64::from(run.from);
                        self.limit = scanner.base + u64::from(run.to);
                    }
                    None => self.scanner = None,
                },
            }
        }
        self.scanner.as_ref().map(|scanner| scanner.entry().map(Item::Entry)).transpose()
    }

    fn enter(&mut self, Place { base, track, .. }: Place) -> io::Result<()> {
        self.scanner = file::if_found(Scanner::open(self.log.dir(), base))?;
        // If retention has just taken the segment, the next search says so.
        if self.scanner.is_some() || self.log.start() <= base {
            (self.limit, self.runs, self.expected) = (0, track.runs.into_iter(), track.end);
        }
        Ok(())
    }

    fn lost(&mut self, to: u64) -> Item<'static> {
        let cause = Cause::Damaged(self.damage.take());
        self.skip(to, cause)
    }

    fn skip(&mut self, to: u64, cause: Cause) -> Item<'static> {
        let range = std::mem::replace(&mut self.offset, to)..to;
        Item::Gap(Gap { range, channel: Some(self.channel.clone()), cause })
    }
}

pub(super) fn offset_at(log: &Log, channel: &Channel, time_ms: u64) -> io::Result<u64> {
    // Taken first, so that a record which arrives during the search is not passed over.
    let end = log.end_offset(channel);
    let Some(Place { base, track, .. }) = locate(log, channel, Seek::Time(time_ms))? else {
        return Ok(end);
    };
    let Some(mut scanner) = file::if_found(Scanner::open(log.dir(), base))? else {
        return Ok(track.end);
    };
    let Some(run) = track.runs.first() else { return Ok(track.first) };
    scanner.position = base + u64::from(run.from);
    loop {
        match scanner.step(base + u64::from(run.to))? {
            Step::Entry => {
                let entry = scanner.entry()?;
                if entry.is_in(channel) && entry.received_ms >= time_ms {
                    return Ok(entry.offset);
                }
            }
            Step::Damage(_) => {}
            Step::End => return Ok(run.end),
        }
    }
}

#[derive(Clone, Copy)]
enum Seek {
    Offset(u64),
    Time(u64),
}

impl Seek {
    /// Whether the goal is in this segment or one before it.
    fn reached(self, track: &Track) -> bool {
        match self {
            Self::Offset(offset) => track.end > offset,
            Self::Time(time_ms) => track.end > 0 && track.newest_ms >= time_ms,
        }
    }

    /// The track from the run that holds the goal on, ending early if that is more than `most`.
    fn narrow(self, track: &Track, most: usize) -> Track {
        let before = match self {
            Self::Offset(offset) => track.runs.partition_point(|run| run.end <= offset),
            Self::Time(ms) => track.runs.iter().take_while(|run| run.newest_ms < ms).count(),
        };
        let (runs, end) = match track.runs[before..].split_at_checked(most) {
            Some((runs @ [.., last], _)) => (runs, last.end),
            _ => (&track.runs[before..], track.end),
        };
        Track { runs: runs.to_vec(), end, ..*track }
    }
}

struct Place {
    base: u64,
    track: Track,
    /// Whether no segment before it is left.
    oldest: bool,
}

/// The first segment that reaches the goal, or `None` if the channel has not come that far.
fn locate(log: &Log, channel: &Channel, seek: Seek) -> io::Result<Option<Place>> {
    let shared = log.shared();
    'again: loop {
        let view = shared.view.lock();
        let Some(state) = view.get(channel).filter(|state| seek.reached(&state.track)) else {
            return Ok(None);
        };
        let (digest, oldest) = (state.digest, view.bases.len() == 1);
        let last =
            Place { base: view.base(), track: seek.narrow(&state.track, RUNS_AT_ONCE), oldest };
        if oldest || matches!(seek, Seek::Offset(offset) if offset >= last.track.first) {
            return Ok(Some(last));
        }
        let bases = Vec::from(view.bases.clone());
        drop(view);

        let (mut low, mut high) = (0, bases.len() - 1);
        while low < high {
            let middle = low.midpoint(high);
            match shared.with_index(bases[middle], |index| index.find(digest))? {
                Some(row) if seek.reached(&row.track) => high = middle,
                Some(_) => low = middle + 1,
                None => continue 'again,
            }
        }
        let base = bases[low];
        if base == last.base {
            return Ok(Some(last));
        }
        if let Some(track) = shared.with_index(base, |index| index.track(index.find(digest)?))? {
            return Ok(Some(Place {
                base,
                track: seek.narrow(&track, usize::MAX),
                oldest: low == 0,
            }));
        }
    }
}
