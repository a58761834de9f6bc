//! The handle that callers send through.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dp_core::sender::Format;
use dp_proto::AckMode;

use super::biased::{Biased, Guard};
use super::filling::State;
use super::fork::Process;
use super::mailbox::Mailbox;
use super::pool::Share;
use super::route::AttrText;
use super::shared::Shared;
use super::wait::block_on;
use super::{Batch, Delivery, Failure, Receipt, Refusal, Route, SendError};

/// Sends to one [`Route`], through an open batch of its own.
///
/// Threads can share one, but each sends fastest through its own. Records that one thread sends
/// through one producer leave in that order.
pub struct Producer(pub(super) Arc<Handle>);

/// A producer, as the I/O thread sees it too.
pub(super) struct Handle {
    pub(super) state: Biased<State>,
    /// When the latest batch to be opened is due, for a look without the lock.
    pub(super) due: AtomicU32,
    process: Process,
    /// Callers of an ordered route that are waiting for room. Newcomers queue behind them.
    queued: AtomicUsize,
    turn: tokio::sync::Mutex<()>,
    pub(super) shared: Arc<Shared>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) share: Arc<Share>,
    pub(super) route: Arc<Route>,
    pub(super) attrs: AttrText,
    pub(super) lane: u32,
    pub(super) ack: AckMode,
    pub(super) format: Format,
}

/// Why [`Producer::send_wait`] failed.
#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    /// The record was not accepted.
    #[error(transparent)]
    Rejected(#[from] SendError),
    /// It was accepted and not acknowledged.
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl Producer {
    pub(super) fn new(shared: &Arc<Shared>, route: Route) -> Result<Self, SendError> {
        shared.check_open()?;
        let attrs = route.attrs(shared.columns.clone())?;
        let ack = route.ack.unwrap_or(shared.config.ack);
        let format = route.format(&shared.config, ack, attrs.0.is_ascii())?;
        let (lane, share) = shared.lanes.lock().of(&route, &shared.pool);
        let threads = shared.mailboxes.len() as u32;
        let handle = Arc::new(Handle {
            state: Biased::default(),
            due: AtomicU32::new(0),
            process: shared.process,
            queued: AtomicUsize::new(0),
            turn: tokio::sync::Mutex::new(()),
            shared: shared.clone(),
            mailbox: shared.mailboxes[(lane % threads) as usize].clone(),
            share,
            route: Arc::new(route),
            attrs,
            lane: lane / threads,
            ack,
            format,
        });
        shared.register(&handle);
        Ok(Self(handle))
    }

    /// Queues a record, blocking while the memory is full. If it cannot be delivered, `flush` or
    /// `close` says so.
    #[inline]
    pub fn send(&self, record: &[u8]) -> Result<(), SendError> {
        self.send_within(record, None)
    }

    /// Like [`send`](Self::send), but fails with [`SendError::Full`] instead of blocking.
    #[inline]
    pub fn try_send(&self, record: &[u8]) -> Result<(), SendError> {
        self.send_timeout(record, Duration::ZERO)
    }

    /// Like [`send`](Self::send), but blocks for at most `timeout`.
    #[inline]
    pub fn send_timeout(&self, record: &[u8], timeout: Duration) -> Result<(), SendError> {
        self.send_within(record, Some(timeout))
    }

    /// Like [`send`](Self::send) for each record, taking the producer's lock only once, so the
    /// iterator must not block. It stops at the first record that is not accepted.
    #[inline]
    pub fn send_all<R: AsRef<[u8]>>(
        &self,
        records: impl IntoIterator<Item = R>,
    ) -> Result<(), SendError> {
        let mut records = records.into_iter();
        loop {
            let stuck = match self.0.lock_if_first()? {
                Some(mut state) => records.find(|record| {
                    let record = record.as_ref();
                    !state.push_usual(record) && state.push(&self.0, record, false).is_none()
                }),
                None => records.next(),
            };
            let Some(record) = stuck else { return Ok(()) };
            self.send(record.as_ref())?;
        }
    }

    /// Like [`send`](Self::send), with a receipt to wait on, await or give a callback.
    #[inline]
    pub fn send_tracked(&self, record: &[u8]) -> Result<Receipt, SendError> {
        self.append(record, true, None)?.ok_or(SendError::Closed)
    }

    /// Like [`send_tracked`](Self::send_tracked), but waits for room without blocking. If the
    /// future is dropped before it ends, the record is not sent.
    pub async fn send_async(&self, record: &[u8]) -> Result<Receipt, SendError> {
        let receipt = match self.0.try_append(record, true)? {
            Some(receipt) => receipt,
            None => self.0.append_in_turn(record, true).await?,
        };
        receipt.ok_or(SendError::Closed)
    }

    /// Sends a record without lingering, and blocks until it has an outcome.
    pub fn send_wait(&self, record: &[u8]) -> Result<Delivery, WaitError> {
        // With nothing open, a batch of its own spares the I/O thread a timer.
        let receipt = match self.0.try_alone(record)? {
            Some(receipt) => receipt,
            None => self.send_tracked(record).inspect(|_| self.seal())?,
        };
        Ok(receipt.wait()?)
    }

    /// Queues a caller-built batch after the records sent so far, blocking while the memory is full.
    pub fn send_batch(&self, batch: &Batch) -> Result<Receipt, SendError> {
        block_on(self.send_batch_async(batch), batch.timeout).unwrap_or(Err(SendError::Full))
    }

    /// Like [`send_batch`](Self::send_batch), but fails with [`SendError::Full`] instead of blocking.
    pub fn try_send_batch(&self, batch: &Batch) -> Result<Receipt, SendError> {
        block_on(self.send_batch_async(batch), Some(Duration::ZERO)).unwrap_or(Err(SendError::Full))
    }

    /// Like [`send_batch`](Self::send_batch), but waits for room without blocking. If the future is
    /// dropped before it ends, the batch is not sent.
    pub async fn send_batch_async(&self, batch: &Batch) -> Result<Receipt, SendError> {
        let handle = &self.0;
        let plan = handle.plan(batch)?;
        self.seal();
        let mut _turn = None;
        let lease = match handle.is_first().then(|| handle.share.try_lease(batch.bytes())).flatten()
        {
            Some(lease) => lease,
            None => {
                _turn = Some(handle.take_turn().await);
                handle.share.lease(batch.bytes()).await?
            }
        };
        handle.submit(batch, plan, lease)
    }

    /// The [`Batch::bytes`] at which this producer's own batches are full.
    pub fn batch_bytes(&self) -> usize {
        self.0.batch_bytes(self.0.shared.check_size(0, &self.0.attrs).unwrap_or(0))
    }

    /// Why the server is refusing this stream, while its batches are being retried.
    pub fn refusal(&self) -> Option<Refusal> {
        self.0.share.refusal.borrow().clone()
    }

    /// Lets the open batch leave now, without waiting for it.
    pub fn seal(&self) {
        if !self.0.process.is_forked() {
            self.0.state.lock().seal(&self.0);
        }
    }

    #[inline(always)]
    fn send_within(&self, record: &[u8], timeout: Option<Duration>) -> Result<(), SendError> {
        if self.0.push_usual(record) { Ok(()) } else { self.send_otherwise(record, timeout) }
    }

    /// Out of line, so that the caller's loop keeps its registers.
    #[inline(never)]
    fn send_otherwise(&self, record: &[u8], timeout: Option<Duration>) -> Result<(), SendError> {
        self.append(record, false, timeout).map(drop)
    }

    #[inline(always)]
    fn append(
        &self,
        record: &[u8],
        tracked: bool,
        timeout: Option<Duration>,
    ) -> Result<Option<Receipt>, SendError> {
        match self.0.try_append(record, tracked)? {
            Some(receipt) => Ok(receipt),
            None => self.wait_to_append(record, tracked, timeout),
        }
    }

    #[cold]
    fn wait_to_append(
        &self,
        record: &[u8],
        tracked: bool,
        timeout: Option<Duration>,
    ) -> Result<Option<Receipt>, SendError> {
        block_on(self.0.append_in_turn(record, tracked), timeout).unwrap_or(Err(SendError::Full))
    }
}

impl Handle {
    #[inline]
    fn is_first(&self) -> bool {
        self.queued.load(Relaxed) == 0
    }

    /// The whole of sending, for most records of a thread that has the producer to itself.
    #[inline(always)]
    fn push_usual(&self, record: &[u8]) -> bool {
        !self.process.is_forked()
            && self.is_first()
            && self.state.lock_if_favoured().is_some_and(|mut state| state.push_usual(record))
    }

    /// The state, unless earlier callers are waiting for their turn.
    #[inline(always)]
    fn lock_if_first(&self) -> Result<Option<Guard<'_, State>>, SendError> {
        if self.process.is_forked() {
            return Err(SendError::Forked);
        }
        Ok(if self.is_first() { Some(self.state.lock()) } else { None })
    }

    /// Appends a record, or gives `None` if that needs waiting.
    #[inline(always)]
    pub(super) fn try_append(
        self: &Arc<Self>,
        record: &[u8],
        tracked: bool,
    ) -> Result<Option<Option<Receipt>>, SendError> {
        let Some(mut state) = self.lock_if_first()? else { return Ok(None) };
        match state.push(self, record, tracked) {
            Some(receipt) => Ok(Some(receipt)),
            None => state.reopen(self, record, tracked, None),
        }
    }

    fn try_alone(self: &Arc<Self>, record: &[u8]) -> Result<Option<Receipt>, SendError> {
        self.lock_if_first()?.map_or(Ok(None), |mut state| state.send_alone(self, record))
    }

    async fn append_in_turn(
        self: &Arc<Self>,
        record: &[u8],
        tracked: bool,
    ) -> Result<Option<Receipt>, SendError> {
        let _turn = self.take_turn().await;
        let mut lease = None;
        loop {
            if let Some(receipt) = self.state.lock().reopen(self, record, tracked, lease)? {
                return Ok(receipt);
            }
            self.shared.hurry();
            lease = Some(self.share.lease(record.len() + 4).await?);
        }
    }

    /// Waits for the callers that began waiting earlier.
    async fn take_turn(&self) -> impl Send + '_ {
        struct Queued<'a>(&'a AtomicUsize, usize);

        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(self.1, Relaxed);
            }
        }
        let queued = Queued(&self.queued, self.route.ordered.into());
        self.queued.fetch_add(queued.1, Relaxed);
        self.shared.hurry();
        (self.turn.lock().await, queued)
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Producer").field(&self.0.route).finish()
    }
}
