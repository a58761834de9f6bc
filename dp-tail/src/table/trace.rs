//! Finds a source's content again after a rename, or in a copy.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Path, PathBuf};

use super::{Id, Table};
use crate::identity::{self, HEAD, Point, Print, Stat};
use crate::rotation::is_rotation_of;
use crate::source::{Source, Stage};
use crate::tracked::{Place, Tracked};

/// A copy may be this much older than the last write seen in its original, in nanoseconds.
const COPY_SLACK: u64 = 60_000_000_000;

/// The most files that are opened to be compared with one source.
const MOST_COMPARED: usize = 32;

/// The most entries that are looked at below one directory.
const MOST_NEIGHBOURS: usize = 100_000;

type Candidate = (PathBuf, Stat);

/// Files among which to look, indexed so that many sources can look at little cost each.
#[derive(Default)]
struct Pool {
    by_inode: HashMap<u64, Vec<Candidate>>,
    by_first_line: HashMap<u64, Vec<Candidate>>,
    /// Sorted by file name.
    by_name: Vec<Candidate>,
}

impl Table {
    /// Looks for every source that is astray, and gives up those that are nowhere.
    pub(super) fn trace(&mut self) {
        if self.astray.is_empty() {
            return;
        }
        let mut fresh: Vec<Pool> = self.rules.iter().map(|_| Pool::default()).collect();
        for source in self.sources().filter(|s| s.is_fresh() && s.file.place == Place::Named) {
            let (pool, file) = (&mut fresh[source.input], &source.file);
            let candidate = || (file.path.clone(), file.stat);
            pool.by_inode.entry(file.stat.inode.1).or_default().push(candidate());
            if let Some(print) = file.print {
                pool.by_first_line.entry(print.first_line).or_default().push(candidate());
            }
        }

        let mut neighbours = HashMap::new();
        for id in std::mem::take(&mut self.astray) {
            let Some(slot) = self.slots.get_mut(&id) else { continue };
            slot.notes.traces = slot.notes.traces.saturating_add(1);
            let source = &self.slots[&id].source;
            if matches!(source.file.place, Place::Named | Place::Gone) {
                continue;
            }
            let directories = [&source.file.path, &source.matched].map(|path| path.parent());
            for directory in directories.into_iter().flatten() {
                neighbours.entry(directory.to_owned()).or_insert_with(|| Pool::around(directory));
            }
            let near = directories.into_iter().flatten().map(|directory| &neighbours[directory]);
            let pools: Vec<&Pool> = near.chain([&fresh[source.input]]).collect();
            match self.find(source, &pools) {
                Some(file) => self.adopt(id, file),
                None => self.not_found(id),
            }
        }
    }

    fn find(&self, source: &Source, pools: &[&Pool]) -> Option<Tracked> {
        let Tracked { stat, print, place, .. } = source.file;
        let acked = source.ledger.acked();
        let related = |path: &Path| is_rotation_of(&source.file.path, path);
        let is_free = |(_, other): &&Candidate| {
            let owner = self.by_inode.get(&(source.input, other.inode));
            owner.and_then(|id| self.slots.get(id)).is_none_or(|slot| slot.source.is_fresh())
        };

        if place == Place::Missing {
            let same = pools.iter().filter_map(|pool| pool.by_inode.get(&stat.inode.1)).flatten();
            for (path, other) in same.filter(is_free).filter(|(_, o)| o.is_same_inode(&stat)) {
                // The number may have gone to an unrelated file, or be another device's.
                let proven = match print {
                    Some(print) => !matches!(holds(path, print, acked), Ok(false)),
                    None => stat.born.is_some() || related(path),
                };
                if proven {
                    return Some(Tracked::new(path.clone(), *other, print));
                }
            }
        }

        let print = print.filter(|_| source.stage != Stage::Ignored)?;
        // Files that start alike for less than this may only share a header.
        let distinct = print.len == HEAD;
        let truncated = place == Place::Overwritten;
        let plausible = |(path, other): &&Candidate| {
            other.modified.saturating_add(COPY_SLACK) >= stat.modified
                && !other.is_same_inode(&stat)
                && if truncated {
                    distinct || related(path) || other.size == stat.size
                } else {
                    distinct && other.size >= stat.size
                }
        };
        let alike = pools.iter().filter_map(|pool| pool.by_first_line.get(&print.first_line));
        let named = pools.iter().flat_map(|pool| pool.rotations_of(&source.file.path));
        let mut candidates: Vec<_> =
            named.chain(alike.flatten()).filter(plausible).filter(is_free).take(1024).collect();
        // The copy is the first file written after the last write to the original.
        candidates
            .sort_by_key(|(_, o)| (o.modified < stat.modified, o.modified.abs_diff(stat.modified)));
        candidates.truncate(MOST_COMPARED);

        let whole = candidates.iter().find(|(path, _)| holds(path, print, acked).unwrap_or(false));
        // The writer, and we, may have got further between the copy and the truncation.
        let early = || {
            let mut rotations = candidates.iter().filter(|(path, _)| truncated && related(path));
            rotations.find(|candidate| is_early_copy(candidate, print, acked).unwrap_or(false))
        };
        let (path, listed) = whole.or_else(early)?;
        // It may have been half made when it was listed, and a short copy counts as a loss.
        let now = Stat::at(path).ok().filter(|now| now.is_same_inode(listed));
        Some(Tracked::new(path.clone(), now.unwrap_or(*listed), None))
    }

    fn adopt(&mut self, id: Id, file: Tracked) {
        let key = (self.slots[&id].source.input, file.stat.inode);
        if let Some(&fresh) = self.by_inode.get(&key) {
            self.remove(fresh);
        }
        self.update(id, |source, rules, context| source.move_to(file, rules, context));
        self.dirty = true;
        // A truncated file's new content has yet to be admitted.
        self.needs_search = true;
    }

    fn not_found(&mut self, id: Id) {
        let slot = &self.slots[&id];
        let why = match slot.source.file.place {
            // A listing can miss a file that is renamed while it runs.
            Place::Missing if slot.notes.traces < 2 => return self.review(id),
            Place::Missing => "has disappeared",
            Place::Overwritten => "was truncated or rewritten, and no copy was found",
            Place::Named | Place::Deleted(_) | Place::Gone => return,
        };
        self.needs_search |= slot.source.file.place == Place::Overwritten;
        self.update(id, |source, rules, context| {
            source.may_return = source.file.place == Place::Missing;
            source.give_up(why, rules, context);
        });
    }
}

impl Pool {
    /// The regular files in `directory` and in those directly below it, such as `old/`.
    fn around(directory: &Path) -> Self {
        let list = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
        let is_directory = |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        let (below, here): (Vec<_>, Vec<_>) = list(directory).partition(is_directory);
        let below = below.iter().flat_map(|entry| list(&entry.path())).take(MOST_NEIGHBOURS);
        let mut pool = Self::default();
        for entry in here.into_iter().chain(below) {
            if let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) {
                let candidate = (entry.path(), Stat::new(&metadata));
                pool.by_inode.entry(candidate.1.inode.1).or_default().push(candidate.clone());
                pool.by_name.push(candidate);
            }
        }
        pool.by_name.sort_by(|a, b| a.0.file_name().cmp(&b.0.file_name()));
        pool
    }

    fn rotations_of<'a>(&'a self, original: &'a Path) -> impl Iterator<Item = &'a Candidate> {
        let stem = original.file_stem().unwrap_or_default();
        let first = self.by_name.partition_point(|(path, _)| path.file_name() < Some(stem));
        let has_stem = move |(path, _): &&Candidate| {
            let name = path.file_name().unwrap_or_default();
            name.as_encoded_bytes().starts_with(stem.as_encoded_bytes())
        };
        let with_stem = self.by_name[first..].iter().take_while(has_stem);
        with_stem.filter(move |(path, _)| is_rotation_of(original, path))
    }
}

/// Whether the file at `path` starts as `print` says and has `point`.
pub(super) fn holds(path: &Path, print: Print, point: Point) -> io::Result<bool> {
    let file = identity::open(path)?;
    Ok(print.is_in(&file)? && point.is_in(&file)?)
}

/// Whether the file agrees with `print` and `point` as far as it is long enough to tell.
fn is_early_copy((path, stat): &Candidate, print: Print, point: Point) -> io::Result<bool> {
    let mut head = [0; HEAD];
    let len = identity::read_at(&identity::open(path)?, &mut head, print.start)?;
    Ok(if len < print.len {
        len > 0 && Print::new(print.start, &head[..len]).first_line == print.first_line
    } else {
        print.matches(&head) && stat.size < point.offset
    })
}
