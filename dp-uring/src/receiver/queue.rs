//! One bounded queue, between the server's threads and the consumers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Batch, Count, Queues};
use crate::sender::block_on;

/// One queue of a [`Receiver`](super::Receiver). Clones share it, and each batch goes to one of
/// them; order holds where there is a single consumer.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

/// Why there is no batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecvError {
    /// None came in the time given.
    #[error("no batch is waiting")]
    Empty,
    /// None will ever come.
    #[error("the receiver is closed")]
    Closed,
}

struct Shared {
    bounds: Queues,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    batches: VecDeque<Batch>,
    bytes: usize,
    records: u64,
    dequeued: Count,
    /// It has reached a bound and not been half empty since. While this holds for every server
    /// thread alike, a busy one cannot keep the room from one that waits.
    full: bool,
    /// At most one for each server thread.
    stalled: Vec<Waker>,
    closed: bool,
}

impl Queue {
    /// Waits for the next batch. Fails only with [`RecvError::Closed`], except in a sender's
    /// callback, where nothing may wait.
    pub fn recv(&self) -> Result<Batch, RecvError> {
        self.recv_timeout(Duration::MAX)
    }

    /// Waits for the next batch, for at most `timeout`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Batch, RecvError> {
        match self.try_recv() {
            Err(RecvError::Empty) => {
                block_on(self.recv_async(), Some(timeout)).unwrap_or(Err(RecvError::Empty))
            }
            result => result,
        }
    }

    /// Awaits the next batch, on any executor. Fails only with [`RecvError::Closed`]. Dropping the
    /// future loses nothing.
    pub async fn recv_async(&self) -> Result<Batch, RecvError> {
        loop {
            // Made first, it sees a batch that comes just after the look.
            let changed = self.0.changed.notified();
            match self.try_recv() {
                Err(RecvError::Empty) => changed.await,
                result => return result,
            }
        }
    }

    /// The next batch, if one is waiting.
    pub fn try_recv(&self) -> Result<Batch, RecvError> {
        let (mut state, bounds) = (self.0.state.lock(), self.0.bounds);
        let Some(batch) = state.batches.pop_front() else {
            return Err(if state.closed { RecvError::Closed } else { RecvError::Empty });
        };
        state.bytes -= batch.size();
        state.records -= batch.count().records;
        state.dequeued += batch.count();
        if state.batches.len() <= bounds.batches / 2 && state.bytes <= bounds.bytes / 2 {
            state.open_up();
        }
        Ok(batch)
    }

    pub(super) fn new(bounds: Queues) -> Self {
        Self(Arc::new(Shared { bounds, state: Mutex::default(), changed: Notify::new() }))
    }

    /// If it has not, `waker` is woken when it has.
    pub(super) fn has_room(&self, waker: &Waker) -> bool {
        let mut state = self.0.state.lock();
        let room = !state.full || state.closed;
        if !room && !state.stalled.iter().any(|known| known.will_wake(waker)) {
            state.stalled.push(waker.clone());
        }
        room
    }

    /// Returns whether the queue was empty, in which case consumers may be waiting for
    /// [`announce`](Self::announce). A closed queue gives the batch back.
    #[expect(clippy::result_large_err, reason = "the batch is moved either way")]
    pub(super) fn push(&self, batch: Batch) -> Result<bool, Batch> {
        let (mut state, bounds) = (self.0.state.lock(), self.0.bounds);
        if state.closed {
            return Err(batch);
        }
        state.bytes += batch.size();
        state.records += batch.count().records;
        state.batches.push_back(batch);
        state.full |= state.batches.len() >= bounds.batches || state.bytes >= bounds.bytes;
        Ok(state.batches.len() == 1)
    }

    pub(super) fn announce(&self) {
        self.0.changed.notify_waiters();
    }

    /// Takes no more. What it holds can still be received.
    pub(super) fn close(&self) {
        self.0.state.lock().closed = true;
        self.announce();
    }

    /// Closes, and drops what it holds.
    pub(super) fn abandon(&self) {
        self.close();
        let mut state = self.0.state.lock();
        (state.bytes, state.records) = (0, 0);
        state.batches.clear();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.0.state.lock().closed
    }

    /// What has been taken, and what waits.
    pub(super) fn counts(&self) -> (Count, Count) {
        let state = self.0.state.lock();
        (state.dequeued, Count { batches: state.batches.len() as u64, records: state.records })
    }
}

impl State {
    fn open_up(&mut self) {
        if mem::take(&mut self.full) {
            self.stalled.drain(..).for_each(Waker::wake);
        }
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("pending", &self.counts().1).finish_non_exhaustive()
    }
}
