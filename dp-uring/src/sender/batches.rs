//! The bodies of the batches that the core is tracking, and the flushes that wait on them.

use std::sync::Arc;
use std::time::Instant;

use dp_core::sender::{self as core, BatchId};
use dp_proto::Retry;
use tokio::sync::oneshot;

use super::receipt::Promise;
use super::seal::Sealed;
use super::shared::Shared;
use super::{Cause, Delivery, Failure, Refusal};
use crate::throttle::{Throttle, warn_throttled};

pub(super) struct Batches<'a> {
    shared: &'a Shared,
    /// By [`BatchId::index`].
    entries: Vec<Option<Entry>>,
    /// How many batches have come, and how many of them have not ended.
    serial: u64,
    pending: usize,
    /// Whether any has ended without an acknowledgement, as NO_ACK batches do.
    pub(super) written: bool,
    flushes: Vec<Flush>,
    refusal_log: Throttle,
    failure_log: Throttle,
}

struct Entry {
    id: BatchId,
    sealed: Sealed,
    serial: u64,
    since: Instant,
    refusal: Option<Refusal>,
    mark: Option<u64>,
}

struct Flush {
    /// It waits for the batches with serials below this, of which `left` have not ended.
    before: u64,
    left: usize,
    done: oneshot::Sender<()>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(shared: &'a Shared) -> Self {
        let (entries, written, flushes, refusal_log, failure_log) = Default::default();
        Self { shared, entries, serial: 0, pending: 0, written, flushes, refusal_log, failure_log }
    }

    pub(super) fn insert(&mut self, id: BatchId, sealed: Sealed, since: Instant) {
        if self.entries.len() <= id.index() {
            self.entries.resize_with(id.index() + 1, || None);
        }
        let entry = Entry { id, sealed, serial: self.serial, since, refusal: None, mark: None };
        self.entries[id.index()] = Some(entry);
        self.serial += 1;
        self.pending += 1;
    }

    pub(super) fn get(&self, id: BatchId) -> Option<&Sealed> {
        self.entries.get(id.index())?.as_ref().map(|entry| &entry.sealed)
    }

    pub(super) fn find(&self, promise: &Arc<Promise>) -> Option<BatchId> {
        let holds = |e: &&Entry| e.sealed.promise.as_ref().is_some_and(|p| Arc::ptr_eq(p, promise));
        self.entries.iter().flatten().find(holds).map(|entry| entry.id)
    }

    /// Keeps what the core does not: a refusal's text, and the mark.
    pub(super) fn answered(&mut self, id: BatchId, refusal: Option<Refusal>, mark: Option<u64>) {
        let Some(Some(entry)) = self.entries.get_mut(id.index()) else { return };
        let handle = &entry.sealed.handle;
        entry.mark = mark.or(entry.mark);
        let Some(refusal) = refusal else {
            if handle.share.refusal.borrow().is_some() {
                handle.share.refusal.send_replace(None);
            }
            return;
        };
        self.shared.counters.refusals.inc();
        let retry = refusal.code.retry();
        if retry == Retry::Slowly {
            handle.share.refusal.send_replace(Some(refusal.clone()));
        }
        if matches!(retry, Retry::Slowly | Retry::Elsewhere) {
            let (group, stream) = (handle.route.group(), handle.route.stream());
            warn_throttled!(
                self.refusal_log,
                ?group,
                ?stream,
                "retrying after a refusal: {refusal}"
            );
        }
        // Being told to wait for an earlier batch explains less than whatever came before it.
        if retry != Retry::InOrder || entry.refusal.is_none() {
            entry.refusal = Some(refusal);
        }
    }

    pub(super) fn resolve(
        &mut self,
        id: BatchId,
        outcome: core::Outcome,
        trouble: Option<&Arc<str>>,
    ) {
        let Some(entry) = self.entries.get_mut(id.index()).and_then(Option::take) else { return };
        let Entry { sealed, serial, since, refusal, mark, .. } = entry;
        let outcome = match outcome {
            core::Outcome::Failed { cause, maybe_stored } => {
                let cause = match cause {
                    core::Cause::Refused(code) => {
                        let refusal = refusal.filter(|refusal| refusal.code == code);
                        Cause::Refused(refusal.unwrap_or(Refusal { code, text: String::new() }))
                    }
                    core::Cause::TimedOut => Cause::TimedOut(refusal),
                    core::Cause::TooLarge => Cause::TooLarge,
                    core::Cause::Cancelled => Cause::Cancelled,
                    core::Cause::Closed => Cause::Closed,
                };
                let unanswered = matches!(cause, Cause::TimedOut(None) | Cause::Closed);
                let trouble = trouble.filter(|_| unanswered).cloned();
                let failure = Failure { mark, trouble, ..Failure::new(cause, maybe_stored) };
                // Whoever holds a receipt or is closing the sender will hear of it directly.
                let unheard = sealed.promise.is_none() && failure.cause != Cause::Closed;
                if unheard {
                    let (group, stream) =
                        (sealed.handle.route.group(), sealed.handle.route.stream());
                    warn_throttled!(
                        self.failure_log,
                        ?group,
                        ?stream,
                        records = sealed.count(),
                        "gave up: {failure}"
                    );
                }
                Err(failure)
            }
            delivered => {
                self.written |= delivered == core::Outcome::Written;
                self.shared.counters.delivery_seconds.observe(since.elapsed().as_secs_f64());
                Ok(Delivery { acknowledged: delivered == core::Outcome::Stored, mark })
            }
        };
        self.pending -= 1;
        self.flushes.iter_mut().filter(|f| serial < f.before).for_each(|flush| flush.left -= 1);
        self.shared.finish(sealed, outcome);
    }

    pub(super) fn flush(&mut self, done: oneshot::Sender<()>) {
        self.flushes.push(Flush { before: self.serial, left: self.pending, done });
    }

    pub(super) fn answer_flushes(&mut self) {
        let over = |flush: &mut Flush| flush.left == 0 || flush.done.is_closed();
        self.flushes.extract_if(.., over).for_each(|flush| _ = flush.done.send(()));
    }

    /// Ends every batch without the core's word.
    pub(super) fn abandon(&mut self) {
        let outcome = core::Outcome::Failed { cause: core::Cause::Closed, maybe_stored: true };
        let ids: Vec<_> = self.entries.iter().flatten().map(|entry| entry.id).collect();
        ids.into_iter().for_each(|id| self.resolve(id, outcome, None));
    }
}
