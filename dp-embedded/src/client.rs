//! The application's handle.

use core::cell::{RefCell, RefMut};
use core::future::poll_fn;
use core::task::{Context, Poll};

use dp_proto::Code;

use crate::state::{State, register};

/// Takes records. Copies share one queue, and belong to the executor or loop of its
/// [`Driver`](crate::Driver).
///
/// Every future here is safe to drop, so any timeout can be put round it.
#[derive(Clone, Copy)]
pub struct Client<'a>(pub(crate) &'a RefCell<State<'a>>);

impl<'a> Client<'a> {
    /// Queues a record, or fails at once with [`Error::Full`].
    pub fn try_send(self, record: &[u8]) -> Result<(), Error> {
        self.state().push(record)
    }

    /// Queues a record, once there is room. Dropped before it is ready, it has queued nothing.
    pub fn send(self, record: &[u8]) -> impl Future<Output = Result<(), Error>> {
        poll_fn(move |cx| match self.try_send(record) {
            Err(Error::Full) => self.wait(cx),
            result => Poll::Ready(result),
        })
    }

    /// Sends what is queued without lingering, and waits until all of it has ended.
    ///
    /// Fails with [`Error::Refused`] if any batch has been refused since the last flush.
    pub fn flush(self) -> impl Future<Output = Result<(), Error>> {
        self.state().seal();
        let accepted = self.stats().accepted;
        poll_fn(move |cx| match self.poll_flushed(accepted) {
            Poll::Pending => self.wait(cx),
            ready => ready,
        })
    }

    /// [`flush`](Self::flush) for a superloop, to call until it is ready.
    pub fn try_flush(self) -> Poll<Result<(), Error>> {
        self.state().seal();
        self.poll_flushed(self.stats().accepted)
    }

    /// Gives the calendar time, in Unix seconds, for batches that are queued or still to come.
    ///
    /// Until it is called the client uses the server's time. No timer depends on either.
    pub fn set_time(self, unix_seconds: u32) {
        let mut state = self.state();
        let now = state.config.now();
        state.calendar.set(now, unix_seconds);
    }

    /// The size of the largest record, which follows from the storage and the attributes.
    pub fn max_record_len(self) -> usize {
        State::max_record_len(self.state().max_body.into())
    }

    /// What has become of the records so far.
    pub fn stats(self) -> Stats {
        self.state().stats
    }

    /// Whether any node is connected.
    pub fn is_connected(self) -> bool {
        self.state().sender.active_nodes() > 0
    }

    fn poll_flushed(self, accepted: u32) -> Poll<Result<(), Error>> {
        let mut state = self.state();
        // Records are counted out in the order in which they came.
        if state.stats.queued() > state.stats.accepted.wrapping_sub(accepted) {
            return Poll::Pending;
        }
        Poll::Ready(match core::mem::replace(&mut state.refusal, Code(0)) {
            Code(0) => Ok(()),
            code => Err(Error::Refused(code)),
        })
    }

    #[inline(never)]
    fn wait(self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        register(&mut self.state().caller, cx.waker());
        Poll::Pending
    }

    /// Never held across an `await` or a call into the network.
    #[inline(never)]
    pub(crate) fn state(self) -> RefMut<'a, State<'a>> {
        borrow(self.0)
    }
}

/// `RefCell::borrow_mut` without its formatted message.
pub(crate) fn borrow<T>(cell: &RefCell<T>) -> RefMut<'_, T> {
    let Ok(value) = cell.try_borrow_mut() else { panic!("the clock called the client") };
    value
}

/// Counts of records, which wrap at 2^32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Stats {
    /// Taken into the queue.
    pub accepted: u32,
    /// Acknowledged, or written when no acknowledgement was asked for.
    pub delivered: u32,
    /// Refused by a server for good.
    pub refused: u32,
    /// Given up to make room. Those that had been sent may have been stored.
    pub dropped: u32,
}

impl Stats {
    /// Still in the queue.
    pub const fn queued(&self) -> u32 {
        let ended = self.delivered.wrapping_add(self.refused).wrapping_add(self.dropped);
        self.accepted.wrapping_sub(ended)
    }
}

/// Why a record was not queued, or a flush failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Error {
    /// The queue has no room now.
    #[error("the queue is full; try again later")]
    Full,
    /// The record is empty.
    #[error("the protocol cannot carry an empty record; skip it")]
    Empty,
    /// The record is longer than [`Client::max_record_len`].
    #[error("the record is too long; split it, or raise the storage's FRAME and QUEUE")]
    TooLong,
    /// A server refused a batch for good, and its records are gone.
    #[error("the server refused records: {0}")]
    Refused(Code),
}
