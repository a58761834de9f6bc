//! Notices new and changed files: by searching, by polling, and from notifications.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tracing::warn;

use super::{Id, Table};
use crate::find::Found;
use crate::identity::Stat;
use crate::source::Source;
use crate::tracked::{Place, Tracked};

/// How long after its last change a file is still looked at in every poll.
const LIVELY_FOR: Duration = Duration::from_secs(60);

impl Table {
    /// Searches every input, looks at every source, and returns the directories to watch.
    pub(crate) fn search(&mut self) -> HashSet<PathBuf> {
        self.searches += 1;
        let found: Vec<Found> = self.rules.iter().map(|r| r.finder.search(&self.skip)).collect();
        self.incomplete = found.iter().any(|found| found.incomplete);

        // Known files come first: one that has been overwritten makes way for a new source.
        let mut unknown = Vec::new();
        let mut directories = HashSet::new();
        let mut remarks = HashSet::new();
        for (input, found) in found.into_iter().enumerate() {
            directories.extend(found.directories);
            remarks.extend(found.remarks);
            for (path, stat) in found.files {
                if !self.recognise(input, &path, &stat) {
                    unknown.push((input, path, stat));
                }
            }
        }
        let unlisted = self.slots.iter().filter(|(_, slot)| slot.notes.listed != self.searches);
        for id in unlisted.map(|(&id, _)| id).collect::<Vec<Id>>() {
            self.update(id, |source, _, _| {
                let news = !std::mem::replace(&mut source.unlisted, true);
                source.look(None, news);
            });
        }
        unknown.sort_by(|a, b| (a.2.modified, &a.1).cmp(&(b.2.modified, &b.1)));
        for (input, path, stat) in unknown {
            self.admit(input, path, stat);
        }
        self.from_end.fill(false);
        self.needs_search = false;
        self.trace();

        remarks.difference(&self.said).for_each(|remark| warn!("{remark}"));
        self.said = remarks;
        let named = self.sources().filter(|source| source.file.place == Place::Named);
        let parents: HashSet<&Path> =
            named.filter_map(|source| source.file.path.parent()).collect();
        directories.extend(parents.into_iter().map(Path::to_owned));
        directories
    }

    /// Looks at the files that have changed lately, and at those that no search can list.
    pub(crate) fn poll_lively(&mut self) {
        let is_lively = |source: &Source| {
            source.lively && source.file.changed_at.elapsed() < LIVELY_FOR
                || matches!(source.file.place, Place::Deleted(_))
        };
        let lively = self.slots.iter().filter(|(_, slot)| is_lively(&slot.source));
        for id in lively.map(|(&id, _)| id).collect::<Vec<Id>>() {
            self.look_for_rotation(id, None);
        }
    }

    /// The kernel says that something has happened to `path`.
    pub(crate) fn handle_change(&mut self, path: &Path) {
        let stat = Stat::at(path).ok();
        for input in 0..self.rules.len() {
            match stat.and_then(|stat| self.by_inode.get(&(input, stat.inode))) {
                Some(&id) => self.look_for_rotation(id, Some(path)),
                None => self.needs_search |= self.rules[input].finder.matches(path),
            }
        }
    }

    /// A file that has moved has probably left its name to a new one.
    fn look_for_rotation(&mut self, id: Id, told_of: Option<&Path>) {
        let moved = self.update(id, |source, _, _| {
            let before = source.file.path.clone();
            source.look(told_of, told_of.is_some());
            source.file.path != before
        });
        self.needs_search |= moved == Some(true);
    }

    /// Whether a listed file is a source already. That is looked at if it may have changed.
    fn recognise(&mut self, input: usize, path: &Path, stat: &Stat) -> bool {
        let key = (input, stat.inode);
        let Some(&id) = self.by_inode.get(&key) else { return false };
        let Some(slot) = self.slots.get_mut(&id) else { return false };
        slot.notes.listed = self.searches;
        let source = &mut slot.source;
        source.unlisted = false;
        if source.file.stat == *stat
            && source.trouble.is_none()
            && source.file.place == Place::Named
        {
            return true;
        }
        self.update(id, |source, _, _| source.look(Some(path), false));
        self.by_inode.contains_key(&key)
    }

    fn admit(&mut self, input: usize, matched: PathBuf, stat: Stat) {
        // Two paths can lead to one file.
        if self.by_inode.contains_key(&(input, stat.inode)) {
            return;
        }
        let path = fs::canonicalize(&matched).unwrap_or_else(|_| matched.clone());
        let file = Tracked::new(path, stat, None);
        let id = self.insert(Source::new(input, &self.rules[input], matched, file));
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.notes.from_end = self.from_end[input];
        }
        self.look(id);
    }
}
