//! One file as one input sends it: its identity, its account and its records in the making.

mod reading;

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tracing::{info, warn};

pub(crate) use self::reading::Context;
use crate::framer::{Chunk, Flush, Framer};
use crate::identity::{Point, Stat, WINDOW, window_before};
use crate::ledger::Ledger;
use crate::rules::Rules;
use crate::state::Saved;
use crate::tracked::{Place, Tracked};

/// How long a rotated or deleted file must be quiet before it counts as finished.
const FINISHED_AFTER: Duration = Duration::from_secs(5);

const SHORT_COPY: &str = "was written to between its copy and its truncation";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Nothing is sent until it is clear that the file is not one already known.
    Fresh,
    /// Fresh, and looks like a copy of a file about to be truncated. Judged again at that time.
    Suspect(Instant),
    Started,
    /// Compressed. It is tracked so that this is said only once.
    Ignored,
}

pub(crate) struct Source {
    /// Which input it belongs to.
    pub(crate) input: usize,
    /// The path by which that input first found it.
    pub(crate) matched: PathBuf,
    pub(crate) file: Tracked,
    pub(crate) stage: Stage,
    pub(crate) ledger: Ledger,
    pub(crate) framer: Framer,
    /// The source id that the state file has. No other may be sent under.
    pub(crate) saved_id: Option<u128>,
    /// It has been renamed or copied since it was found.
    pub(crate) rotated: bool,
    /// The last search did not list it.
    pub(crate) unlisted: bool,
    /// It has changed while this agent watched.
    pub(crate) lively: bool,
    /// An oversize batch is in flight. Later ones wait, in case it has to be divided.
    pub(crate) probing: bool,
    /// Why it cannot be read.
    pub(crate) trouble: Option<String>,
    /// Bytes given up, until the table adds them to its total.
    pub(crate) abandoned: u64,
    /// Its position is still good, should it turn up again.
    pub(crate) may_return: bool,
    /// Where reading goes on.
    cursor: Point,
    /// There may be something to do at the cursor.
    unread: bool,
    /// When an unfinished line or record is to be looked at again.
    flush_at: Option<Instant>,
    /// The size when this run first saw it.
    first_size: Option<u64>,
    /// The file is a copy that ends before the cursor, and the original had this size.
    outran_copy: Option<u64>,
}

impl Source {
    pub(crate) fn new(input: usize, rules: &Rules, matched: PathBuf, file: Tracked) -> Self {
        Self {
            input,
            matched,
            file,
            stage: Stage::Fresh,
            ledger: Ledger::resume(0, Point::start()),
            framer: Framer::new(rules),
            saved_id: None,
            rotated: false,
            unlisted: false,
            lively: false,
            probing: false,
            trouble: None,
            abandoned: 0,
            may_return: false,
            cursor: Point::start(),
            unread: true,
            flush_at: None,
            first_size: None,
            outran_copy: None,
        }
    }

    /// Starts at `point`, under a new id.
    pub(crate) fn start(&mut self, point: Point) {
        (self.stage, self.ledger) = (Stage::Started, Ledger::new(point));
        self.rewind();
    }

    /// Goes on where an earlier run stopped.
    pub(crate) fn resume(&mut self, saved: &Saved, rules: &Rules) {
        self.rotated = saved.rotated;
        let Some(id) = saved.source else { return };
        (self.stage, self.ledger) = (Stage::Started, Ledger::resume(id, saved.acked));
        self.saved_id = Some(id);
        // Marks know nothing of streams: the old id's would hide lines from the new stream.
        if !saved.is_for(rules) {
            self.ledger.renew();
        }
        self.rewind();
    }

    pub(crate) fn to_saved(&self, rules: &Rules) -> Saved {
        let Stat { inode: (_, inode), born, size, modified, .. } = self.file.stat;
        Saved {
            group: rules.input.group.clone(),
            stream: rules.input.stream.clone(),
            matched: self.matched.clone(),
            path: self.file.path.clone(),
            inode,
            born,
            size,
            modified,
            rotated: self.rotated,
            print: self.file.print,
            source: (self.stage == Stage::Started).then(|| self.ledger.id()),
            acked: self.ledger.acked(),
            parked: None,
        }
    }

    pub(crate) fn is_fresh(&self) -> bool {
        matches!(self.stage, Stage::Fresh | Stage::Suspect(_))
    }

    /// The bytes known to be in the file and not acknowledged.
    pub(crate) fn backlog(&self) -> u64 {
        let size = if self.stage == Stage::Ignored { 0 } else { self.file.stat.size };
        size.saturating_sub(self.ledger.acked().offset)
    }

    /// Whether it waits for the state file to have its id.
    pub(crate) fn needs_saving(&self) -> bool {
        self.stage == Stage::Started && self.saved_id != Some(self.ledger.id())
    }

    /// Whether it has something to read or to hand to the sender.
    pub(crate) fn has_work(&self) -> bool {
        let can_read = self.file.is_readable() && self.trouble.is_none();
        self.stage == Stage::Started
            && !(self.needs_saving() || self.probing || self.ledger.is_upset())
            && (!self.framer.outbox.is_empty()
                || self.unread && can_read && self.outran_copy.is_none())
    }

    /// Whether all that can be sent for now has been acknowledged.
    pub(crate) fn is_caught_up(&self) -> bool {
        let can_read = self.file.place != Place::Gone && self.trouble.is_none();
        self.ledger.is_idle() && self.framer.outbox.is_empty() && !(self.unread && can_read)
    }

    /// When [`tend`](Self::tend) has something to do although nothing has happened.
    pub(crate) fn due(&self, hold_deleted: Option<Duration>) -> Option<Instant> {
        let suspect = if let Stage::Suspect(until) = self.stage { Some(until) } else { None };
        let [finished, expired] = self.deleted_deadlines(hold_deleted);
        [self.flush_at, suspect, finished, expired].into_iter().flatten().min()
    }

    /// Looks for changes: at the name, the size and the times, and if those differ or `told`, at
    /// the content.
    pub(crate) fn look(&mut self, other_name: Option<&Path>, told: bool) {
        if !self.file.is_readable() {
            return;
        }
        let name = self.file.path.file_name().map(ToOwned::to_owned);
        let result = self.file.locate(other_name).and_then(|stat| match stat {
            Some(stat) => self.handle_stat(stat, told),
            None => Ok(()),
        });
        self.rotated |= self.file.path.file_name() != name.as_deref();
        if result.is_ok() {
            self.trouble = None;
        }
        self.note(result);
    }

    /// The size is only a hint, since a network file system can give a stale one.
    fn handle_stat(&mut self, stat: Stat, told: bool) -> io::Result<()> {
        let first = self.first_size.is_none();
        if stat == self.file.stat && !told && !first && self.trouble.is_none() {
            return Ok(());
        }
        let cursor = if self.outran_copy.is_some() { Point::start() } else { self.cursor };
        if !self.is_intact_at(cursor)? {
            return Ok(());
        }
        if (stat.size, stat.modified) != (self.file.stat.size, self.file.stat.modified)
            || (stat.changed != self.file.stat.changed && !first)
        {
            (self.file.changed_at, self.lively) = (Instant::now(), !first);
        }
        self.file.stat = stat;
        self.first_size.get_or_insert(stat.size);
        self.unread = true;
        match self.stage {
            Stage::Suspect(_) => self.stage = Stage::Fresh,
            Stage::Ignored => self.file.close(),
            Stage::Fresh | Stage::Started => {}
        }
        Ok(())
    }

    /// Does what time or outcomes have made due. Nothing is sent here.
    pub(crate) fn tend(&mut self, now: Instant, rules: &Rules, context: &mut Context) {
        if self.flush_at.take_if(|at| *at <= now).is_some() {
            self.unread = true;
        }
        if matches!(self.stage, Stage::Suspect(until) if until <= now) {
            self.stage = Stage::Fresh;
        }
        if !self.ledger.is_awaiting() && self.trouble.is_none() {
            let result = self.settle();
            self.note(result);
        }
        let [finished, expired] = self.deleted_deadlines(context.hold_deleted);
        if finished.is_some_and(|at| at <= now) {
            // A file that only seemed deleted has a name somewhere.
            self.may_return = self.file.stat.links > 0;
            self.file.lose(Place::Gone);
        } else if expired.is_some_and(|at| at <= now) {
            self.give_up("was deleted, and the time for holding it has run out", rules, context);
        }
    }

    /// When a deleted file is done with, and when it is closed whether done or not.
    fn deleted_deadlines(&self, hold: Option<Duration>) -> [Option<Instant>; 2] {
        let Place::Deleted(since) = self.file.place else { return [None; 2] };
        let nothing_to_send = self.stage == Stage::Ignored || self.file.print.is_none();
        let done = nothing_to_send || self.is_caught_up() && self.flush_at.is_none();
        let finished = done.then(|| self.file.changed_at.max(since) + FINISHED_AFTER);
        [finished, hold.and_then(|hold| since.checked_add(hold))]
    }

    /// With no outcome awaited: after a failure, finds where to go on.
    fn settle(&mut self) -> io::Result<()> {
        if self.file.place == Place::Gone && self.ledger.is_upset() {
            self.ledger.settle();
            let lost = self.cursor.offset.saturating_sub(self.ledger.acked().offset);
            self.report_loss(lost, "is gone, and its last batches failed");
            self.rewind();
        }
        if self.file.is_readable() && self.ledger.is_upset() && self.file.file()?.is_some() {
            let result = self.ledger.settle().map_or(Ok(()), |mark| self.compare_mark(mark));
            self.rewind();
            result?;
        }
        if !self.file.is_readable() || !self.framer.outbox.is_empty() {
            return Ok(());
        }
        if let Some(original_size) = self.outran_copy {
            let end = self.file.stat.size;
            let Some(file) = self.file.file()? else { return Ok(()) };
            let reached = self.ledger.acked().offset;
            if reached > end {
                self.ledger = Ledger::new(Point::read(file, end)?.unwrap_or_else(Point::start));
            }
            self.outran_copy = None;
            self.report_loss(original_size.saturating_sub(reached.max(end)), SHORT_COPY);
            self.rewind();
        } else if self.stage == Stage::Started && !self.framer.is_holding() {
            // Only empty lines and holes lie between.
            self.ledger.skip_to(self.cursor);
        }
        Ok(())
    }

    /// Skips to the collector's mark if the file has those bytes, and else takes a new id.
    fn compare_mark(&mut self, mark: u64) -> io::Result<()> {
        let Some(file) = self.file.file()? else { return Ok(()) };
        let acked = self.ledger.acked();
        if let Some(point) = Point::find(file, mark)? {
            self.ledger.skip_to(point);
        } else if self.is_intact_at(acked)? {
            // Checked second. After a truncation the id must stay, since the copy may have the mark.
            let (path, from) = (self.matched.display(), acked.offset);
            info!("{path} differs from what the collector has; sending from byte {from}");
            self.ledger.renew();
        }
        Ok(())
    }

    /// Whether the file still has its start and `point`. If not, it is looked for elsewhere.
    fn is_intact_at(&mut self, point: Point) -> io::Result<bool> {
        let window = &mut [0; WINDOW][..window_before(point.offset)];
        Ok(self.file.read(point, window)?.is_some())
    }

    fn rewind(&mut self) {
        (self.cursor, self.unread) = (self.ledger.acked(), true);
        self.framer.reset();
    }

    /// Goes on in `file`, which is the same inode under another name, or a copy.
    pub(crate) fn move_to(&mut self, file: Tracked, rules: &Rules, context: &mut Context) {
        let original_size = self.file.stat.size;
        if !file.stat.is_same_inode(&self.file.stat) {
            info!("{} goes on in its copy {}", self.matched.display(), file.path.display());
            if file.stat.size < self.cursor.offset {
                self.flush_held(rules, context);
                self.outran_copy = Some(original_size.max(self.cursor.offset));
            } else {
                self.report_loss(original_size.saturating_sub(file.stat.size), SHORT_COPY);
            }
        }
        self.rotated |= file.path.file_name() != self.file.path.file_name();
        (self.file, self.first_size) = (file, None);
        self.look(None, true);
    }

    /// Stops reading for good. What has been read is still sent.
    pub(crate) fn give_up(&mut self, why: &str, rules: &Rules, context: &mut Context) {
        self.flush_held(rules, context);
        let unread = self.file.stat.size.saturating_sub(self.cursor.offset);
        if self.stage != Stage::Ignored && unread > 0 {
            self.report_loss(unread, why);
        } else if self.file.place == Place::Overwritten && self.is_current() {
            let (path, end) = (self.matched.display(), self.cursor.offset);
            warn!("{path} {why}; anything written after byte {end} before that is lost");
        }
        (self.file.stat.size, self.flush_at) = (self.cursor.offset, None);
        self.file.lose(Place::Gone);
    }

    /// Whether it is a log that its writer is expected to add to.
    fn is_current(&self) -> bool {
        self.stage != Stage::Ignored && !self.rotated && !self.unlisted
    }

    fn flush_held(&mut self, rules: &Rules, context: &mut Context) {
        let nothing = Chunk::empty(self.cursor);
        self.framer.frame(nothing, Flush::Everything, &self.matched, rules, &mut context.supplies);
    }

    fn report_loss(&mut self, bytes: u64, why: &str) {
        if bytes > 0 {
            warn!("{} {why}: at least {bytes} bytes are lost", self.matched.display());
            self.abandoned = self.abandoned.saturating_add(bytes);
        }
    }

    /// Says an error once. The file is tried again at every search.
    pub(crate) fn note(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            let text = format!("cannot read {}: {error}", self.file.path.display());
            if self.trouble.as_ref() != Some(&text) {
                warn!("{text}");
            }
            self.trouble = Some(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Input};

    #[test]
    fn a_stale_size_and_another_device_number_cause_no_second_reading() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.log");
        std::fs::write(&path, "one\ntwo\n").unwrap();
        let (rules, stat) = (Rules::new(&Input::new(&path)).unwrap(), Stat::at(&path).unwrap());
        let mut context = Context::new(&Config::new("", Vec::new()));
        context.supplies.room = 1000;
        let elsewhere = Stat { inode: (stat.inode.0 + 1, stat.inode.1), ..stat };
        let mut source = Source::new(0, &rules, path.clone(), Tracked::new(path, elsewhere, None));
        source.look(None, false);
        source.start(Point::start());
        source.read(&rules, &mut context);
        assert_eq!(source.framer.outbox.pop_front().unwrap().end.offset, 8);

        for size in [0, 4] {
            source.handle_stat(Stat { size, ..stat }, false).unwrap();
            source.read(&rules, &mut context);
            assert_eq!((source.file.place, source.cursor.offset), (Place::Named, 8));
            assert!(source.framer.outbox.is_empty());
        }
    }

    #[test]
    fn a_truncation_just_before_a_mark_is_compared_keeps_the_id() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.log");
        std::fs::write(&path, "one\ntwo\n").unwrap();
        let (rules, stat) = (Rules::new(&Input::new(&path)).unwrap(), Stat::at(&path).unwrap());
        let file = Tracked::new(path.clone(), stat, None);
        let mut source = Source::new(0, &rules, path.clone(), file);
        source.look(None, false);
        source.start(Point::start());
        let (id, sent) = (source.ledger.id(), Point::after(b"one\n", 4));
        source.ledger.handle_sent(sent);
        source.ledger.handle_outcome(sent, true, Some(Point::after(b"one\ntwo\n", 8).position()));

        std::fs::write(&path, "").unwrap();
        source.settle().unwrap();
        assert_eq!((source.ledger.id(), source.file.place), (id, Place::Overwritten));
    }
}
