//! The table to and from the state file.

use std::collections::HashSet;
use std::time::Duration;

use super::{Id, Table};
use crate::identity::wall_clock;
use crate::rules::Rules;
use crate::source::{Source, Stage};
use crate::state::{Saved, State};
use crate::tracked::Tracked;
use crate::{Backlog, Held, Start, Status};

impl Table {
    /// Takes up an earlier run's files. After damage no input starts at the end.
    pub(crate) fn restore(&mut self, state: State, damaged: bool) {
        self.abandoned_bytes = state.abandoned_bytes;
        self.patterns.extend(state.patterns);

        // A position goes to an input with the same stream if there is one, else to any that
        // matches the file.
        let mut taken = HashSet::new();
        let mut left = state.files;
        for same_stream in [true, false] {
            for saved in std::mem::take(&mut left) {
                let wants = |(input, rules): &(usize, &Rules)| {
                    (saved.is_for(rules) || !same_stream)
                        && rules.finder.matches(&saved.matched)
                        && taken.insert((*input, saved.inode, saved.path.clone()))
                };
                let input =
                    self.rules.iter().enumerate().filter(|_| saved.parked.is_none()).find(wants);
                let Some((input, rules)) = input else {
                    left.push(saved);
                    continue;
                };
                let file = Tracked::new(saved.path.clone(), saved.stat(), saved.print);
                let mut source = Source::new(input, rules, saved.matched.clone(), file);
                source.resume(&saved, rules);
                let id = self.insert(source);
                self.starting.push(id);
            }
        }
        left.into_iter().for_each(|saved| self.park(saved));

        let resumed: HashSet<usize> = self.sources().map(|source| source.input).collect();
        for (input, rules) in self.rules.iter().enumerate() {
            let known = resumed.contains(&input)
                || patterns(rules).any(|pattern| self.patterns.contains(&pattern));
            self.from_end[input] = rules.input.from == Start::End && !known && !damaged;
        }
        self.patterns.extend(self.rules.iter().flat_map(patterns));
        self.dirty = true;
        for id in self.starting.clone() {
            self.look(id);
        }
    }

    pub(crate) fn to_state(&self, held: Vec<Held>) -> State {
        let followed = self.sources().filter(|source| source.stage != Stage::Ignored);
        let files = followed.map(|source| source.to_saved(&self.rules[source.input]));
        State {
            abandoned_bytes: self.abandoned_bytes,
            patterns: self.patterns.iter().cloned().collect(),
            held,
            files: files.chain(self.parked.iter().cloned()).collect(),
        }
    }

    /// What [`to_state`](Self::to_state) has just given is durable, so new ids may be used.
    pub(crate) fn handle_saved(&mut self) {
        (self.dirty, self.needs_saving) = (false, false);
        let unsaved = self.slots.iter().filter(|(_, slot)| slot.source.needs_saving());
        let mut unsaved: Vec<_> =
            unsaved.map(|(&id, slot)| (slot.source.file.stat.modified, id)).collect();
        unsaved.sort_unstable();
        for (_, id) in unsaved {
            self.update(id, |source, _, _| source.saved_id = Some(source.ledger.id()));
        }
    }

    pub(crate) fn status(&self, held: Vec<Held>) -> Status {
        let backlog = self.sources().filter(|source| source.backlog() > 0).map(|source| Backlog {
            path: source.file.path.to_string_lossy().into_owned(),
            inode: source.file.stat.inode.1,
            group: self.rules[source.input].input.group.clone(),
            stream: self.rules[source.input].input.stream.clone(),
            bytes: source.backlog(),
        });
        let files = self.sources().filter(|source| source.stage != Stage::Ignored).count();
        Status::new(files, backlog, self.abandoned_bytes, held)
    }

    /// Forgets the parked files that have been gone for `limit`.
    pub(crate) fn prune(&mut self, limit: Duration) {
        let (now, before) = (wall_clock().as_secs(), self.parked.len());
        self.parked.retain_mut(|saved| {
            let exists = saved.stat_now().is_some();
            if exists {
                saved.parked = Some(now);
            }
            exists || now.saturating_sub(saved.parked.unwrap_or(0)) < limit.as_secs()
        });
        self.dirty |= before > 0;
    }

    /// Drops a source that is gone and has nothing in flight.
    pub(super) fn retire(&mut self, id: Id) {
        if let Some(source) = self.remove(id).filter(|source| source.may_return) {
            self.park(source.to_saved(&self.rules[source.input]));
        }
    }

    fn park(&mut self, mut saved: Saved) {
        if saved.source.is_some() {
            saved.parked.get_or_insert(wall_clock().as_secs());
            self.parked.push(saved);
        }
    }
}

fn patterns(rules: &Rules) -> impl Iterator<Item = String> {
    rules.finder.patterns().map(|pattern| pattern.to_string_lossy().into_owned())
}
