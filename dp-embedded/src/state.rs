//! What the client and the driver share: the queue, and the sender that works through it.

use core::task::Waker;

use dp_core::Instant;
use dp_core::sender::{BatchId, Cause, Filling, Limits, Outcome, Sender, Submission};
use dp_proto::{Code, Layout, RecordWriter};

use crate::calendar::Calendar;
use crate::queue::{Queue, Tag};
use crate::{Config, Error, Stats};

pub(crate) struct State<'a> {
    pub(crate) config: &'a Config<'a>,
    pub(crate) sender: Sender<'a>,
    pub(crate) queue: Queue<'a>,
    pub(crate) calendar: Calendar,
    pub(crate) stats: Stats,
    /// The latest refusal that no flush has reported, or 0.
    pub(crate) refusal: Code,
    pub(crate) max_body: u16,
    /// Whether the driver has something new to look at.
    pub(crate) stirred: bool,
    pub(crate) driver: Option<Waker>,
    /// Whoever waits in `send` or `flush`.
    pub(crate) caller: Option<Waker>,
}

const EMPTY_BODY: RecordWriter = RecordWriter::new(Layout::Prefixed);

impl<'a> State<'a> {
    #[inline]
    pub(crate) fn new(config: &'a Config, sender: Sender<'a>, queue: Queue<'a>, max: u16) -> Self {
        Self {
            config,
            sender,
            queue,
            calendar: Calendar::UNKNOWN,
            stats: Stats::default(),
            refusal: Code(0),
            max_body: max,
            stirred: false,
            driver: None,
            caller: None,
        }
    }

    /// The largest record that a body of `max_body` bytes holds.
    pub(crate) const fn max_record_len(max_body: usize) -> usize {
        max_body.saturating_sub(EMPTY_BODY.len_with(0))
    }

    fn limits(&self) -> Limits {
        let Config { batch_records, linger, .. } = *self.config;
        Limits { records: batch_records, bytes: self.max_body.into(), linger }
    }

    #[inline(never)]
    pub(crate) fn push(&mut self, record: &[u8]) -> Result<(), Error> {
        if record.is_empty() {
            return Err(Error::Empty);
        } else if record.len() > Self::max_record_len(self.max_body.into()) {
            return Err(Error::TooLong);
        }
        let (now, limits) = (self.config.now(), self.limits());
        let span = self.config.batch_span.max(limits.linger);
        let mut batch = self.queue.open_batch();
        let joins = batch.count() > 0
            && now.0.wrapping_sub(batch.opened().0) <= span
            && batch.takes(&limits, record.len())
            && batch.body().len_with(record.len()) <= self.queue.open_body().len();
        if !joins {
            self.seal();
            while !self.queue.make_room(EMPTY_BODY.len_with(record.len())) {
                if !self.config.drop_oldest {
                    return Err(Error::Full);
                }
                self.pop();
            }
            batch = Filling::new(Layout::Prefixed, now);
            self.stir();
        }
        batch.push(self.queue.open_body(), record).map_err(|_| Error::TooLong)?;
        self.queue.set_open_batch(&batch);
        self.stats.accepted = self.stats.accepted.wrapping_add(1);
        if batch.is_full(&limits) {
            self.seal();
        }
        Ok(())
    }

    /// Ends the open batch.
    pub(crate) fn seal(&mut self) {
        if self.queue.seal() {
            self.stir();
        }
    }

    /// Hands the sender every batch that it has room for. Gives the end of the open batch's
    /// linger, if that is still to come.
    pub(crate) fn submit(&mut self, now: Instant) -> Option<Instant> {
        loop {
            if let Some(mut entry) = self.queue.find(Tag::WAITING) {
                let Config { ack, order, .. } = *self.config;
                let size = entry.body.len() as u32;
                let batch =
                    self.sender.submit(Submission { size, ack, order, ..Default::default() });
                entry.set_tag(Tag::of(batch?));
                continue;
            }
            let open = self.queue.open_batch();
            let due = open.due(&self.limits());
            // A batch that could not leave anyway goes on filling, until `push` finds it too old.
            if open.count() == 0 || self.sender.may_linger(now, 0, now) || !self.sender.has_room() {
                return None;
            } else if !now.has_reached(due) {
                return Some(due);
            }
            self.seal();
        }
    }

    /// Notes how a batch has ended, and frees all that have from the front of the queue.
    pub(crate) fn resolve(&mut self, batch: BatchId, outcome: Outcome) {
        // One that was dropped has left the queue already.
        let Some(mut entry) = self.queue.find(Tag::of(batch)) else { return };
        entry.set_tag(Tag::DELIVERED);
        if let Outcome::Failed { cause, .. } = outcome {
            entry.set_tag(Tag::REFUSED);
            self.refusal = if let Cause::Refused(code) = cause { code } else { Code::UNKNOWN };
            log!(error, "{=u16} records refused with code {=u32}", entry.count(), self.refusal.0);
        }
        while self.queue.oldest().is_some_and(|e| matches!(e.tag(), Tag::DELIVERED | Tag::REFUSED))
        {
            self.pop();
        }
    }

    /// Frees the oldest batch, which counts as dropped unless it has ended.
    fn pop(&mut self) {
        let Some(entry) = self.queue.oldest() else { return };
        let counter = match entry.tag() {
            Tag::DELIVERED => &mut self.stats.delivered,
            Tag::REFUSED => &mut self.stats.refused,
            Tag::WAITING => &mut self.stats.dropped,
            Tag(slot) => {
                self.sender.cancel(BatchId::from_index(slot.into()));
                &mut self.stats.dropped
            }
        };
        *counter = counter.wrapping_add(entry.count().into());
        self.queue.pop();
        wake(&mut self.caller);
    }

    #[inline(never)]
    pub(crate) fn stir(&mut self) {
        self.stirred = true;
        wake(&mut self.driver);
    }
}

impl Tag {
    pub(crate) fn of(batch: BatchId) -> Self {
        Self(batch.index() as u8)
    }
}

/// Makes `waker` the one to wake. Another task that was waiting is woken, to ask again.
#[inline(never)]
pub(crate) fn register(slot: &mut Option<Waker>, waker: &Waker) {
    if !slot.as_ref().is_some_and(|old| old.will_wake(waker)) {
        wake(slot);
        *slot = Some(waker.clone());
    }
}

#[inline(never)]
fn wake(slot: &mut Option<Waker>) {
    if let Some(waker) = slot.take() {
        waker.wake();
    }
}
