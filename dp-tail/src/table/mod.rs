//! All sources: which inode is whose, which are open, and whose turn it is.
//!
//! A search ([`search`]) admits every unknown file as fresh. Sources whose content has left its
//! inode then look for it, among the fresh files too ([`trace`]). Only after that may a fresh
//! file start as a source of its own ([`vet`]).

mod saving;
mod search;
#[cfg(test)]
mod tests;
mod trace;
mod vet;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Instant;

use rustix::process::{Resource, getrlimit};

use crate::Config;
use crate::identity::{Inode, Stat};
use crate::rules::Rules;
use crate::source::{Context, Source, Stage};
use crate::state::Saved;
use crate::tracked::Place;

/// Names a source within one run.
pub(crate) type Id = u64;

pub(crate) struct Table {
    pub(crate) rules: Vec<Rules>,
    pub(crate) context: Context,
    /// For each input, the sources that wait for a turn.
    pub(crate) ready: Vec<VecDeque<Id>>,
    /// Something may have appeared or moved.
    pub(crate) needs_search: bool,
    /// The state file is behind.
    pub(crate) dirty: bool,
    /// A source cannot send until the state is saved.
    pub(crate) needs_saving: bool,
    /// The last search could not read every directory.
    pub(crate) incomplete: bool,
    slots: BTreeMap<Id, Slot>,
    next_id: Id,
    by_inode: HashMap<(usize, Inode), Id>,
    timers: BTreeSet<(Instant, Id)>,
    /// Sources that may have a descriptor, the longest open first.
    open: VecDeque<Id>,
    max_open: usize,
    /// Sources to look for at the next search.
    astray: BTreeSet<Id>,
    /// Fresh sources with data.
    unvetted: BTreeSet<Id>,
    /// Sources that have started since files were last put in order.
    starting: Vec<Id>,
    /// Positions of files that are not followed now but may be again.
    parked: Vec<Saved>,
    abandoned_bytes: u64,
    patterns: BTreeSet<String>,
    /// Inputs whose next search is their first, and that start at the end.
    from_end: Vec<bool>,
    skip: Vec<Inode>,
    /// What the last search remarked on, so that each thing is said once.
    said: HashSet<String>,
    searches: u64,
}

/// A source and the table's notes on it.
struct Slot {
    source: Source,
    notes: Notes,
}

#[derive(Default)]
struct Notes {
    key: Option<(usize, Inode)>,
    due: Option<Instant>,
    queued: bool,
    listed_open: bool,
    /// The last search that listed it.
    listed: u64,
    /// How often it has been looked for since it left its name.
    traces: u8,
    from_end: bool,
    suspected_since: Option<Instant>,
    /// An earlier rotation of the same log goes first.
    waiting: bool,
    /// The sources that wait until this one is acknowledged up to an offset.
    successors: Vec<(Id, u64)>,
}

impl Table {
    pub(crate) fn new(rules: Vec<Rules>, config: &Config) -> Self {
        // The other half is for connections, the state, and the program around us.
        let half = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
        let skip = config.skip.iter().chain([&config.state]);
        Self {
            context: Context::new(config),
            ready: vec![VecDeque::new(); rules.len()],
            from_end: vec![false; rules.len()],
            rules,
            needs_search: true,
            dirty: false,
            needs_saving: false,
            incomplete: false,
            slots: BTreeMap::new(),
            next_id: 0,
            by_inode: HashMap::new(),
            timers: BTreeSet::new(),
            open: VecDeque::new(),
            max_open: config.max_open.min(half.try_into().unwrap_or(usize::MAX)).max(1),
            astray: BTreeSet::new(),
            unvetted: BTreeSet::new(),
            starting: Vec::new(),
            parked: Vec::new(),
            abandoned_bytes: 0,
            patterns: BTreeSet::new(),
            skip: skip.flat_map(|path| Stat::at(path)).map(|stat| stat.inode).collect(),
            said: HashSet::new(),
            searches: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(crate) fn sources(&self) -> impl Iterator<Item = &Source> {
        self.slots.values().map(|slot| &slot.source)
    }

    /// Changes a source, and brings everything that depends on it up to date.
    pub(crate) fn update<T>(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut Source, &Rules, &mut Context) -> T,
    ) -> Option<T> {
        let source = &mut self.slots.get_mut(&id)?.source;
        let summary = |source: &Source| (source.file.stat, source.ledger.acked(), source.rotated);
        let (before, rules) = (summary(source), &self.rules[source.input]);
        let result = change(source, rules, &mut self.context);
        source.tend(Instant::now(), rules, &mut self.context);
        self.dirty |= summary(source) != before;
        self.review(id);
        Some(result)
    }

    /// Takes the source whose turn it is from an input's queue. If it still has work after
    /// `turn`, it goes to the back, or stays in front if `turn` says that it was cut short.
    pub(crate) fn take_turn(
        &mut self,
        input: usize,
        turn: impl FnOnce(Id, &mut Source, &Rules, &mut Context) -> bool,
    ) {
        let Some(id) = self.ready[input].pop_front() else { return };
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.notes.queued = false;
        let may_run = slot.source.has_work() && !slot.notes.waiting;
        let cut_short =
            self.update(id, |source, rules, context| may_run && !turn(id, source, rules, context));
        if cut_short == Some(true) && self.ready[input].back() == Some(&id) {
            self.ready[input].rotate_right(1);
        }
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub(crate) fn handle_timers(&mut self, now: Instant) {
        let due: Vec<Id> = self.timers.range(..=(now, Id::MAX)).map(|&(_, id)| id).collect();
        due.into_iter().for_each(|id| self.look(id));
    }

    /// Whether, turns aside, only a change to a file could give it more to do.
    pub(crate) fn is_at_rest(&self) -> bool {
        !(self.needs_search || self.needs_saving || self.needs_vetting()) && self.timers.is_empty()
    }

    fn look(&mut self, id: Id) {
        self.update(id, |source, _, _| source.look(None, false));
    }

    fn insert(&mut self, source: Source) -> Id {
        self.next_id += 1;
        self.slots.insert(self.next_id, Slot { source, notes: Notes::default() });
        self.dirty = true;
        self.next_id
    }

    fn remove(&mut self, id: Id) -> Option<Source> {
        let Slot { source, notes } = self.slots.remove(&id)?;
        notes.key.map(|key| self.by_inode.remove(&key));
        notes.due.map(|due| self.timers.remove(&(due, id)));
        self.astray.remove(&id);
        self.unvetted.remove(&id);
        self.dirty = true;
        self.release(notes.successors);
        Some(source)
    }

    fn review(&mut self, id: Id) {
        let Some(Slot { source, notes }) = self.slots.get_mut(&id) else { return };
        self.abandoned_bytes =
            self.abandoned_bytes.saturating_add(std::mem::take(&mut source.abandoned));
        self.needs_saving |= source.needs_saving();

        let key = source.file.is_readable().then_some((source.input, source.file.stat.inode));
        if key != notes.key {
            notes.key.map(|old| self.by_inode.remove(&old));
            notes.key = key.filter(|&key| *self.by_inode.entry(key).or_insert(id) == id);
        }
        let due = source.due(self.context.hold_deleted);
        if due != notes.due {
            std::mem::replace(&mut notes.due, due).map(|old| self.timers.remove(&(old, id)));
            self.timers.extend(due.map(|due| (due, id)));
        }
        let astray = match source.file.place {
            Place::Named | Place::Gone => {
                notes.traces = 0;
                false
            }
            Place::Deleted(_) => notes.traces == 0,
            Place::Missing | Place::Overwritten => true,
        };
        if astray {
            self.astray.insert(id);
            self.needs_search = true;
        }
        let has_data = source.file.print.is_some() && source.file.is_readable();
        if source.stage == Stage::Fresh && has_data && source.trouble.is_none() {
            self.unvetted.insert(id);
        }
        if source.has_work() && !notes.waiting && !std::mem::replace(&mut notes.queued, true) {
            self.ready[source.input].push_back(id);
        }
        if source.file.is_open() && !std::mem::replace(&mut notes.listed_open, true) {
            self.open.push_back(id);
        }

        if source.file.place == Place::Gone && source.is_caught_up() {
            return self.retire(id);
        }
        let (caught_up, acked) = (source.is_caught_up(), source.ledger.acked().offset);
        let free = notes.successors.extract_if(.., |&mut (_, until)| caught_up || acked >= until);
        let free = free.collect();
        self.close_surplus();
        self.release(free);
    }

    fn release(&mut self, successors: Vec<(Id, u64)>) {
        for (id, _) in successors {
            let Some(Slot { source, notes }) = self.slots.get_mut(&id) else { continue };
            notes.waiting = false;
            if !std::mem::replace(&mut notes.queued, true) {
                self.ready[source.input].push_back(id);
            }
        }
    }

    /// An open file can be finished after it is deleted, so those with least at stake close first.
    fn close_surplus(&mut self) {
        while self.open.len() > self.max_open {
            let stake = |id: &Id| match self.slots.get(id).map(|slot| &slot.source) {
                Some(source) if matches!(source.file.place, Place::Deleted(_)) => 3,
                Some(source) if source.file.is_open() && source.backlog() > 0 => 2,
                Some(source) if source.file.is_open() && source.lively => 1,
                _ => 0,
            };
            // The oldest few, and the newest, which has a name since it was just opened.
            let choices = (0..self.open.len().min(8)).chain([self.open.len() - 1]);
            let choice = choices.min_by_key(|&index| stake(&self.open[index])).unwrap_or(0);
            let Some(id) = self.open.remove(choice) else { return };
            self.open.rotate_left(choice.min(8).min(self.open.len()));
            if let Some(Slot { source, notes }) = self.slots.get_mut(&id) {
                source.file.close();
                notes.listed_open = false;
            }
        }
    }
}
