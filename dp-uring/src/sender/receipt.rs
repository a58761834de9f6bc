//! Learning the outcome of one record or batch.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::Mutex;

use super::Failure;
use super::mailbox::{Command, Mailbox};
use super::wait::block_on;

/// How a batch ended.
pub type Outcome = Result<Delivery, Failure>;

/// A batch that was delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// False for NO_ACK, where the frame was only handed to the kernel.
    pub acknowledged: bool,
    /// A dp collector's mark: for a positioned batch, how far it has stored the source.
    pub mark: Option<u64>,
}

type Callback = Box<dyn FnOnce(&Outcome) + Send>;

/// What the receipts of one batch share with the I/O thread.
pub(super) struct Promise {
    outcome: OnceLock<Outcome>,
    waiting: Mutex<(Vec<Waker>, Vec<Callback>)>,
    mailbox: Arc<Mailbox>,
    /// Whether the batch is one caller's own.
    cancellable: bool,
}

impl Promise {
    pub(super) fn new(mailbox: &Arc<Mailbox>, cancellable: bool) -> Arc<Self> {
        let (outcome, waiting) = Default::default();
        Arc::new(Self { outcome, waiting, mailbox: mailbox.clone(), cancellable })
    }

    pub(super) fn keep(&self, outcome: Outcome) {
        let outcome = self.outcome.get_or_init(|| outcome);
        let (wakers, callbacks) = mem::take(&mut *self.waiting.lock());
        wakers.into_iter().for_each(Waker::wake);
        for callback in callbacks {
            if catch_unwind(AssertUnwindSafe(|| callback(outcome))).is_err() {
                tracing::error!("a send callback panicked");
            } else if let Err(failure) = outcome {
                failure.note_seen();
            }
        }
    }
}

/// Stands for a record or batch that was accepted. It is also a future, for any executor.
///
/// Dropping it does not stop the delivery, and a failure then surfaces from `flush` or `close`.
pub struct Receipt {
    promise: Arc<Promise>,
    /// Its place among the promise's wakers.
    waker: Option<u32>,
    seen: AtomicBool,
}

impl Receipt {
    pub(super) fn new(promise: Arc<Promise>) -> Self {
        Self { promise, waker: None, seen: AtomicBool::new(false) }
    }

    /// The outcome, if there is one yet.
    pub fn outcome(&self) -> Option<Outcome> {
        let outcome = self.promise.outcome.get()?;
        if let Err(failure) = outcome
            && !self.seen.swap(true, Relaxed)
        {
            failure.note_seen();
        }
        Some(outcome.clone())
    }

    /// Blocks until there is an outcome.
    pub fn wait(mut self) -> Outcome {
        let Promise { mailbox, outcome, .. } = &*self.promise;
        if !mailbox.is_forked() && outcome.get().is_none() {
            mailbox.hurry();
            mailbox.spin.wait(|| outcome.get().is_some());
        }
        block_on(&mut self, None).unwrap_or(Err(Failure::CANNOT_WAIT))
    }

    /// Blocks until there is an outcome, or `timeout` has passed. Delivery goes on either way.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Outcome> {
        block_on(self, Some(timeout))
    }

    /// Calls `callback` once with the outcome: now if there is one, else on the I/O thread, which
    /// it must not hold up. Calls there that would block fail instead.
    pub fn on_outcome(self, callback: impl FnOnce(&Outcome) + Send + 'static) {
        if !self.promise.mailbox.is_forked() {
            let mut waiting = self.promise.waiting.lock();
            if self.promise.outcome.get().is_none() {
                return waiting.1.push(Box::new(callback));
            }
        }
        callback(&self.outcome().unwrap_or(Err(Failure::CANNOT_WAIT)));
    }

    /// Asks the sender to give up on a caller-built batch; the outcome says whether it was in time.
    /// Gives `false`, and does nothing, for a record that shares its batch with others.
    pub fn cancel(&self) -> bool {
        let Promise { mailbox, cancellable, .. } = &*self.promise;
        *cancellable && !mailbox.is_forked() && mailbox.post(Command::Cancel(self.promise.clone()))
    }
}

impl Future for Receipt {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        if self.promise.outcome.get().is_none() && !self.promise.mailbox.is_forked() {
            let Self { promise, waker, .. } = &mut *self;
            promise.mailbox.hurry();
            let wakers = &mut promise.waiting.lock().0;
            if promise.outcome.get().is_none() {
                match waker.and_then(|index| wakers.get_mut(index as usize)) {
                    Some(stored) => stored.clone_from(context.waker()),
                    None => {
                        *waker = Some(wakers.len() as u32);
                        wakers.push(context.waker().clone());
                    }
                }
                return Poll::Pending;
            }
        }
        Poll::Ready(self.outcome().unwrap_or(Err(Failure::CANNOT_WAIT)))
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receipt").field(&self.promise.outcome.get()).finish()
    }
}
