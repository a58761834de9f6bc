//! Opening a directory after any kind of stop.
//!
//! Damage before the head hit acknowledged data: it is reported and passed over, and neither its
//! positions nor its offsets are used again. Damage at or after the head is a write that never
//! finished. All from there on is cut off, intact or not, because a mark taken from a later entry
//! would make the resent frame look like a repeat.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use dp_uring::server::Marks;

use super::channel::Channel;
use super::checkpoints::Hold;
use super::head::Head;
use super::index::{Index, Track};
use super::scan::{Damage, Scanner, Step};
use super::segment::{self, Active};
use super::state::{self, State};
use super::view::View;

pub(super) struct Recovered {
    pub(super) view: View,
    pub(super) marks: Marks,
    pub(super) active: Active,
    /// Whether offsets were passed over that no file records yet.
    pub(super) raised: bool,
    /// The first position that nothing has referred to. Beyond `view.end` when data was lost.
    pub(super) resume: u64,
}

pub(super) fn recover(
    dir: &Path,
    head: Option<Head>,
    holds: &[Hold],
    max_marks: usize,
) -> io::Result<Recovered> {
    let mut bases = segment::list(dir)?;
    let loaded = state::load(dir, max_marks)?;
    let from_scratch = loaded.is_none();
    if from_scratch && bases.len() > 1 {
        let path = state::path(dir);
        tracing::warn!("{} is missing or damaged; reading the whole log", path.display());
    }
    let State { base: saved_base, mut view, mut marks } = loaded.unwrap_or_else(|| State {
        base: 0,
        view: View::default(),
        marks: Marks::new(max_marks),
    });
    // A clean stop and a roll both leave the state at a position that was acknowledged.
    let known_end = view.end.max(head.map_or(0, |head| head.end));
    if bases.is_empty() {
        bases.push(Active::create(dir, known_end, known_end)?.base);
    }

    let first = bases.partition_point(|&base| base <= view.end).saturating_sub(1);
    // Marks are taken only from entries that can still be read.
    marks.forget_from(bases[first]);
    let (mut damaged, mut channel) = (false, Channel::new("", "", 0));
    for (number, &base) in bases.iter().enumerate().skip(first) {
        if base != saved_base {
            view.start_next_segment();
        }
        let next = bases.get(number + 1);
        let limit = match next {
            Some(&next) => segment::end_before(dir, next)?,
            None => segment::file_end(dir, base)?.max(known_end),
        };
        let acknowledged = if next.is_some() { Some(limit) } else { head.map(|_| known_end) };
        let mut scanner = Scanner::open(dir, base)?;
        view.end = base;
        loop {
            match scanner.step(limit)? {
                Step::Entry => replay(&scanner, &mut channel, &mut view, &mut marks)?,
                Step::Damage(range) if is_unfinished(&range, acknowledged, limit) => {
                    let damage = Damage::in_segment(dir, base, &(range.start..limit));
                    tracing::warn!("{damage}; cut off as a write that never finished");
                    break;
                }
                Step::Damage(range) => {
                    tracing::error!("{}; skipped", Damage::in_segment(dir, base, &range));
                    view.stats.damaged_bytes += range.end - range.start;
                    damaged = true;
                    if acknowledged.is_some_and(|end| range.end > end) {
                        break;
                    }
                }
                Step::End => break,
            }
        }
    }
    view.bases = bases.into();
    view.written_since = (view.end > view.base()).then(Instant::now);
    view.stats.marks = marks.iter().len();

    let before = view.offsets;
    if from_scratch {
        pass_over_indexed(dir, &mut view);
    }
    let resume = pass_over_lost(&mut view, head, holds).max(known_end);
    let active = Active::open(dir, view.base(), view.end)?;
    Ok(Recovered { raised: damaged || view.offsets != before, view, marks, active, resume })
}

/// Whether damage lies in what was never acknowledged. With no head to go by, only the very end
/// is taken for that.
pub(super) fn is_unfinished(damage: &Range<u64>, acknowledged: Option<u64>, limit: u64) -> bool {
    acknowledged.map_or(damage.end == limit, |end| damage.start >= end)
}

/// `channel` is reused, as a segment can hold half a million entries.
fn replay(
    scanner: &Scanner,
    channel: &mut Channel,
    view: &mut View,
    marks: &mut Marks,
) -> io::Result<()> {
    let entry = scanner.entry()?;
    entry.group.clone_into(&mut channel.group);
    entry.stream.clone_into(&mut channel.stream);
    channel.partition = entry.partition;
    let id = match view.id(channel) {
        Some(id) => id,
        None => view.add_channel(entry.channel(), Track::starting_with(&entry, scanner.base)),
    };
    view.add_entry(id, &entry, scanner.base);
    view.end = entry.end();
    if let Some(origin) = &entry.origin {
        marks.set(origin, entry.position);
    }
    Ok(())
}

/// Without the state, only the newest sound index knows of offsets whose entries are lost. A reader
/// goes by it, and would take a new record with one of those offsets for part of the gap.
fn pass_over_indexed(dir: &Path, view: &mut View) {
    let sound = |&base: &u64| Index::open(dir, base).ok()?.tracks().ok();
    let mut tracks = view.bases.iter().rev().find_map(sound).unwrap_or_default();
    for id in 0..view.channels.len() {
        if let Some(track) = tracks.remove(&view.channels[id].digest) {
            view.raise(id, track.end);
        }
    }
    // An index holds no names, so any new channel may be one of those that are left.
    view.floor = tracks.values().map(|track| track.end).fold(view.floor, u64::max);
}

/// Raises offsets above any that a reader may have seen, and gives the like for positions.
fn pass_over_lost(view: &mut View, head: Option<Head>, holds: &[Hold]) -> u64 {
    // The head knows how many offsets were given out but not to which channels, so every channel,
    // and any that is not known any more, passes over them all.
    let lost = head.map_or(0, |head| head.offsets.saturating_sub(view.offsets));
    view.floor = view.floor.max(lost);
    for id in 0..view.channels.len() {
        view.raise(id, view.channels[id].track.end + lost);
    }
    let mut resume = view.end;
    for hold in holds {
        match hold {
            Hold::Position(position) => resume = resume.max(*position),
            Hold::Channels { offsets, .. } => {
                for (channel, &offset) in offsets.iter().filter(|&(_, &offset)| offset > 0) {
                    let id = view.id(channel);
                    let id =
                        id.unwrap_or_else(|| view.add_channel(channel.clone(), Track::default()));
                    view.raise(id, offset);
                }
            }
        }
    }
    resume
}
