//! Reads a source's next chunk, and decides when an unfinished line or record has waited enough.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{FINISHED_AFTER, Source};
use crate::framer::{Chunk, Flush, Supplies};
use crate::identity::{self, Point, window_before};
use crate::rules::Rules;
use crate::tracked::Place;
use crate::{Config, writers};

/// One turn's reading: about four batches, which stay in the processor's cache.
const CHUNK: usize = 224 << 10;

/// In JSON a short line grows a hundredfold, and a turn's batches wait in memory.
const JSON_CHUNK: usize = 48 << 10;

/// How long a file must be quiet before a one-shot run takes it as no longer being written.
const ONCE_QUIET: Duration = Duration::from_secs(1);

/// What sources need from the agent.
pub(crate) struct Context {
    pub(crate) supplies: Supplies,
    pub(crate) hold_deleted: Option<Duration>,
    once: bool,
    buffer: Vec<u8>,
    writers: Option<HashSet<PathBuf>>,
}

impl Context {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            supplies: Supplies::default(),
            hold_deleted: config.hold_deleted,
            once: config.once.is_some(),
            buffer: Vec::new(),
            writers: None,
        }
    }
}

impl Source {
    /// Reads one chunk into the outbox.
    pub(crate) fn read(&mut self, rules: &Rules, context: &mut Context) {
        let mut buffer = std::mem::take(&mut context.buffer);
        let result = self.read_into(&mut buffer, rules, context);
        context.buffer = buffer;
        self.note(result);
    }

    /// The point after the last line that was complete when this run first saw the file.
    pub(crate) fn end_of_lines(&mut self) -> io::Result<Option<Point>> {
        self.framer.splitter.set_bom(self.file.bom);
        let splitter = &self.framer.splitter;
        let size = self.first_size.unwrap_or(0);
        let from = size.saturating_sub(splitter.reach() as u64) & !1;
        let Some(file) = self.file.file()? else { return Ok(None) };
        let mut bytes = vec![0; (size - from) as usize];
        let read = identity::read_at(file, &mut bytes, from)?;
        Point::read(file, from + splitter.after_last_line(&bytes[..read]).unwrap_or(0) as u64)
    }

    fn read_into(
        &mut self,
        buffer: &mut Vec<u8>,
        rules: &Rules,
        context: &mut Context,
    ) -> io::Result<()> {
        let mut want = if rules.envelope.is_some() { JSON_CHUNK } else { CHUNK };
        self.flush_at = None;
        loop {
            let cursor = self.cursor;
            let room = window_before(cursor.offset) + want;
            buffer.resize(buffer.len().max(room), 0);
            let Some(read) = self.file.read(cursor, &mut buffer[..room])? else { return Ok(()) };
            let chunk = Chunk { cursor, bytes: &buffer[..read] };
            let end = cursor.offset + chunk.data().len() as u64;
            if end > self.file.stat.size {
                (self.file.stat.size, self.file.changed_at) = (end, Instant::now());
            }
            self.framer.splitter.set_bom(self.file.bom);
            let rest = self.frame(chunk, Flush::Nothing, rules, context);

            let stuck = self.cursor == cursor;
            let mut at_end = read < room;
            if stuck && !at_end {
                if rest.data().iter().any(|&byte| byte != 0) {
                    // The splitter gets further with its reach, so this ends.
                    want = self.framer.splitter.reach().clamp(want + 1, want * 4);
                    continue;
                }
                at_end = !self.skip_hole()?;
            }
            // A one-shot run does not chase a writer.
            let enough = context.once && !stuck && self.first_size.is_some_and(|size| end > size);
            self.unread = !at_end && !enough;
            if at_end {
                self.flush_or_wait(rest, rules, context);
            }
            return Ok(());
        }
    }

    fn frame<'a>(
        &mut self,
        chunk: Chunk<'a>,
        flush: Flush,
        rules: &Rules,
        context: &mut Context,
    ) -> Chunk<'a> {
        let rest = self.framer.frame(chunk, flush, &self.matched, rules, &mut context.supplies);
        self.cursor = rest.cursor;
        rest
    }

    /// Moves the cursor over zeros, unless nothing follows them.
    fn skip_hole(&mut self) -> io::Result<bool> {
        let (from, unit) = (self.cursor, self.framer.splitter.unit() as u64);
        let Some(file) = self.file.file()? else { return Ok(true) };
        let Some(data) = identity::next_data(file, from.offset)? else { return Ok(false) };
        let point = Point::read(file, data - (data - from.offset) % unit)?;
        // If the file was rewritten meanwhile, the next read must still notice.
        if let Some(point) = point
            && from.is_in(file)?
        {
            self.cursor = point;
        }
        Ok(true)
    }

    fn flush_or_wait(&mut self, mut rest: Chunk<'_>, rules: &Rules, context: &mut Context) {
        let has_line =
            rest.data().iter().any(|&byte| byte != 0) || self.framer.splitter.is_holding();
        if !has_line && !self.framer.is_holding() {
            return;
        }
        let finished = self.finished_after(context);
        let line = [finished, rules.input.idle_flush.filter(|_| has_line)];
        let record = self.framer.is_holding_record().then_some(rules.input.multiline_timeout);
        let quiet = self.file.changed_at.elapsed();
        let waits =
            [(Flush::Everything, line.into_iter().flatten().min()), (Flush::Record, record)];
        for (flush, wait) in waits {
            let Some(wait) = wait else { continue };
            if wait <= quiet {
                rest = self.frame(rest, flush, rules, context);
            } else if !context.once || (wait <= FINISHED_AFTER && !self.has_grown()) {
                let at = self.file.changed_at.checked_add(wait);
                self.flush_at = self.flush_at.into_iter().chain(at).min();
            }
        }
    }

    /// After how much quiet nothing more is expected in this file, if ever.
    fn finished_after(&self, context: &mut Context) -> Option<Duration> {
        if context.once {
            let writers = context.writers.get_or_insert_with(writers::open_for_writing);
            return (!self.has_grown() && !writers.contains(&self.file.path)).then_some(ONCE_QUIET);
        }
        (!self.is_current() || self.file.place != Place::Named).then_some(FINISHED_AFTER)
    }

    fn has_grown(&self) -> bool {
        self.first_size.is_some_and(|size| self.file.stat.size > size)
    }
}
