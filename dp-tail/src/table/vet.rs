//! Decides what a fresh file is: one known before, a copy that is about to replace a known one,
//! or a source of its own.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tracing::warn;

use super::trace::holds;
use super::{Id, Table};
use crate::identity::{HEAD, Point};
use crate::rotation::{family, is_rotation_of};
use crate::source::{Source, Stage};

/// How long a finished copy waits for its original to be truncated, if named like a rotation.
const ROTATION_WAIT: Duration = Duration::from_secs(10);

/// The same under any other name.
const TWIN_WAIT: Duration = Duration::from_secs(2);

/// A twin that keeps growing waits at most this many times as long.
const MOST_WAITS: u32 = 6;

/// How many sources of each kind a fresh file is compared with.
const MOST_ORIGINALS: usize = 4;

/// Started sources that begin with the same line as some fresh file, the latest to change first.
#[derive(Default)]
struct Originals {
    by_line: HashMap<(usize, u64), Vec<Id>>,
    by_family: HashMap<(usize, u64, PathBuf), Vec<Id>>,
}

impl Table {
    /// Starts the fresh files that have data, unless there is a reason to wait.
    pub(crate) fn vet(&mut self) {
        if !self.needs_vetting() {
            return;
        }
        self.claim_parked();
        let mut fresh: Vec<Id> = self.unvetted.iter().copied().collect();
        // An original's name is shorter than its copy's.
        fresh.sort_by_key(|id| self.slots[id].source.file.path.as_os_str().len());
        let mut originals = self.originals(&fresh);
        for id in fresh {
            let wait = self.wait_as_copy(id, &originals);
            if self.has_untraced() {
                // An original has been truncated, and this may be its copy.
                return;
            }
            self.judge(id, wait);
            self.unvetted.remove(&id);
            if let Some(slot) = self.slots.get(&id).filter(|s| s.source.stage == Stage::Started) {
                originals.add_to_family(id, &slot.source);
            }
        }
        self.put_in_order();
    }

    pub(crate) fn needs_vetting(&self) -> bool {
        !(self.unvetted.is_empty() && self.starting.is_empty() || self.has_untraced())
    }

    fn has_untraced(&self) -> bool {
        self.astray.iter().any(|id| self.slots.get(id).is_some_and(|slot| slot.notes.traces == 0))
    }

    fn judge(&mut self, id: Id, wait: Option<Duration>) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let (now, from_end) = (Instant::now(), slot.notes.from_end);
        let until = wait.filter(|_| !from_end).map(|wait| {
            let since = *slot.notes.suspected_since.get_or_insert(now);
            (slot.source.file.changed_at + wait).min(since + wait * MOST_WAITS)
        });
        let started = self.update(id, |source, _, _| {
            if source.stage != Stage::Fresh {
                // A parked position has been claimed for it.
            } else if let Some(format) = source.file.compression {
                warn!("skipping {}: it holds {format} data", source.matched.display());
                source.stage = Stage::Ignored;
            } else if let Some(until) = until.filter(|&until| until > Instant::now()) {
                source.stage = Stage::Suspect(until);
            } else {
                let point = if from_end { source.end_of_lines() } else { Ok(None) };
                let result = point.map(|point| source.start(point.unwrap_or_else(Point::start)));
                source.note(result);
            }
            source.stage == Stage::Started
        });
        self.starting.extend((started == Some(true)).then_some(id));
    }

    /// Gives fresh files the positions they had before they were lost from view.
    fn claim_parked(&mut self) {
        if self.parked.is_empty() {
            return;
        }
        let mut by_inode = HashMap::<_, Vec<Id>>::new();
        let mut by_path = HashMap::<_, Vec<Id>>::new();
        for &id in &self.unvetted {
            let file = &self.slots[&id].source.file;
            by_inode.entry(file.stat.inode.1).or_default().push(id);
            by_path.entry(file.path.clone()).or_default().push(id);
        }
        for same_stream in [true, false] {
            for saved in std::mem::take(&mut self.parked) {
                let ids = [by_inode.get(&saved.inode), by_path.get(&saved.path)];
                let is_it = |source: &Source| {
                    source.stage == Stage::Fresh
                        && (saved.is_for(&self.rules[source.input]) || !same_stream)
                        && saved.print.is_some_and(|print| {
                            (source.file.stat.is_same_inode(&saved.stat()) || print.len == HEAD)
                                && holds(&source.file.path, print, saved.acked).unwrap_or(false)
                        })
                };
                let mut ids = ids.into_iter().flatten().flatten().copied();
                match ids.find(|id| self.slots.get(id).is_some_and(|slot| is_it(&slot.source))) {
                    Some(id) => {
                        self.update(id, |source, rules, _| source.resume(&saved, rules));
                        self.dirty = true;
                    }
                    None => self.parked.push(saved),
                }
            }
        }
    }

    fn originals(&self, fresh: &[Id]) -> Originals {
        let lines: HashSet<_> =
            fresh.iter().filter_map(|id| line(&self.slots[id].source)).collect();
        let mut alike: Vec<_> = (self.slots.iter().map(|(&id, slot)| (id, &slot.source)))
            .filter(|(_, source)| source.stage == Stage::Started && !source.rotated)
            .filter_map(|(id, source)| {
                Some((id, source, line(source).filter(|l| lines.contains(l))?))
            })
            .collect();
        alike.sort_by_key(|(_, source, _)| std::cmp::Reverse(source.file.changed_at));
        let mut originals = Originals::default();
        for (id, source, line) in alike {
            originals.by_line.entry(line).or_default().push(id);
            originals.add_to_family(id, source);
        }
        originals
    }

    /// If all of a fresh file is the start of a known one: how long to wait for a truncation.
    fn wait_as_copy(&mut self, id: Id, originals: &Originals) -> Option<Duration> {
        let copy = &self.slots.get(&id).filter(|slot| slot.source.stage == Stage::Fresh)?.source;
        let (print, path, line) = (copy.file.print?, copy.file.path.clone(), line(copy)?);
        let kinds = [
            originals.by_family.get(&(line.0, line.1, family(&path))),
            originals.by_line.get(&line),
        ];
        let mut ids =
            kinds.into_iter().flatten().flat_map(|ids| ids.iter().take(MOST_ORIGINALS)).peekable();
        ids.peek()?;
        let end = self.update(id, |copy, _, _| -> io::Result<_> {
            let size = copy.file.stat.size;
            copy.file.file()?.map_or(Ok(None), |file| Point::read(file, size))
        });
        let end = end?.ok()??;
        ids.find_map(|&original| {
            self.update(original, |original, _, _| {
                let is_copy = holds(&original.file.path, print, end).unwrap_or(false);
                // Second, so that a truncation which spoiled the comparison is noticed.
                original.look(None, true);
                let related = is_rotation_of(&original.file.path, &path);
                is_copy.then_some(if related { ROTATION_WAIT } else { TWIN_WAIT })
            })?
        })
    }

    /// Makes each starting source wait for the backlog of the rotation before it, so that a log's
    /// lines arrive in order across its files.
    fn put_in_order(&mut self) {
        let starting: HashSet<Id> = self.starting.drain(..).collect();
        let mut families = HashMap::<_, Vec<_>>::new();
        for (&id, slot) in &self.slots {
            let source = &slot.source;
            if source.stage == Stage::Started && !source.is_caught_up() {
                let age = (starting.contains(&id), !source.rotated, source.file.stat.modified, id);
                families.entry((source.input, family(&source.matched))).or_default().push(age);
            }
        }
        for members in families.values_mut() {
            members.sort_unstable();
            for &[(.., earlier), (is_starting, .., later)] in members.array_windows() {
                let Some(slot) = self.slots.get_mut(&earlier).filter(|_| is_starting) else {
                    continue;
                };
                slot.notes.successors.push((later, slot.source.file.stat.size));
                self.slots.entry(later).and_modify(|slot| slot.notes.waiting = true);
            }
        }
    }
}

impl Originals {
    fn add_to_family(&mut self, id: Id, source: &Source) {
        if let Some((input, line)) = line(source) {
            self.by_family.entry((input, line, family(&source.file.path))).or_default().push(id);
        }
    }
}

/// What a copy has in common with its original.
fn line(source: &Source) -> Option<(usize, u64)> {
    Some((source.input, source.file.print?.first_line))
}
