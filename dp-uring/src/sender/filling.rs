//! What happens under a producer's lock: filling its open batch, and passing batches on in order.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dp_core::sender::{Envelope, Filling, Format, Limits, Order, Submission};
use dp_core::{Instant, millis};
use dp_proto::{AckMode, BinaryFrame, Layout, RecordWriter};

use super::mailbox::Command;
use super::pool::Lease;
use super::producer::Handle;
use super::receipt::Promise;
use super::route::AttrText;
use super::seal::Sealed;
use super::{Batch, Receipt, SendError, prefetch};
use crate::clock::unix_ms;

#[derive(Default)]
pub(super) struct State {
    open: Option<Open>,
    /// The size of the last body, which the next will probably reach.
    last_len: usize,
    /// Whether the I/O thread has this producer on its list of lingering ones.
    pub(super) watched: bool,
}

struct Open {
    filling: Filling,
    limits: Limits,
    lease: Lease,
    time_ms: u64,
    promise: Option<Arc<Promise>>,
    receipts: usize,
}

/// A caller-built batch that has passed its checks.
pub(super) struct Plan {
    format: Format,
    ack: AckMode,
    attrs: Option<AttrText>,
    started: Instant,
}

impl State {
    /// [`Self::push`] for the usual layout and a record that does not end its batch, which compiles
    /// to little more than the copy. Gives `false`, and changes nothing, for any other.
    #[inline(always)]
    pub(super) fn push_usual(&mut self, record: &[u8]) -> bool {
        let Some(Open { filling, limits, lease, .. }) = &mut self.open else { return false };
        filling.body().layout() == Layout::Prefixed
            && filling.stays_open(limits, record.len())
            && filling.push(lease.body_room(), record).is_ok()
    }

    /// Appends a record to the open batch, and seals that if it is full. `None` calls for
    /// [`Self::reopen`].
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        handle: &Arc<Handle>,
        record: &[u8],
        tracked: bool,
    ) -> Option<Option<Receipt>> {
        let open =
            self.open.as_mut().filter(|open| open.filling.takes(&open.limits, record.len()))?;
        open.filling.push(open.lease.body_room(), record).ok()?;
        prefetch::for_writing(&open.lease[open.filling.body().len()..], record.len());
        let receipt = tracked.then(|| open.receipt(handle));
        if open.filling.is_full(&open.limits) {
            self.seal(handle);
        }
        Some(receipt)
    }

    /// Makes room for a record, in a larger buffer or a new batch, and appends it. Gives `None` if
    /// it needs a `lease` and there is none to be had now.
    #[inline(never)]
    pub(super) fn reopen(
        &mut self,
        handle: &Arc<Handle>,
        record: &[u8],
        tracked: bool,
        lease: Option<Lease>,
    ) -> Result<Option<Option<Receipt>>, SendError> {
        let (limits, needed) = handle.admit(record)?;
        self.grow(handle, record.len());
        if let Some(receipt) = self.push(handle, record, tracked) {
            return Ok(Some(receipt));
        }
        self.seal(handle);
        let (pool, share) = (&handle.shared.pool, &handle.share);
        share.check_welcome()?;
        let expected = self.last_len.min(limits.bytes);
        let ample = || (expected > needed && pool.is_roomy()).then(|| share.try_lease(expected))?;
        let Some(lease) = lease.or_else(ample).or_else(|| share.try_lease(needed)) else {
            return Ok(None);
        };
        self.open = Some(Open::new(handle, limits, lease));
        let receipt = self.push(handle, record, tracked);
        if let Some(due) = self.due() {
            handle.due.store(due.0, Relaxed);
            let unwatched = !std::mem::replace(&mut self.watched, true);
            if unwatched && !handle.mailbox.post(Command::Watch(due, handle.clone())) {
                self.seal(handle);
            }
        }
        if pool.is_crowded() {
            handle.shared.mailboxes.iter().for_each(|mailbox| _ = mailbox.post(Command::Relieve));
        }
        Ok(receipt)
    }

    /// Sends a record in a batch of its own, if none is open and there is room.
    pub(super) fn send_alone(
        &mut self,
        handle: &Arc<Handle>,
        record: &[u8],
    ) -> Result<Option<Receipt>, SendError> {
        let (limits, needed) = handle.admit(record)?;
        handle.share.check_welcome()?;
        let Some(lease) = self.open.is_none().then(|| handle.share.try_lease(needed)).flatten()
        else {
            return Ok(None);
        };
        self.open = Some(Open::new(handle, Limits { records: 1, ..limits }, lease));
        Ok(self.push(handle, record, true).flatten())
    }

    /// When the open batch was opened.
    pub(super) fn opened(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.filling.opened())
    }

    /// When the open batch should leave.
    pub(super) fn due(&self) -> Option<Instant> {
        self.open.as_ref().map(|open| open.filling.due(&open.limits))
    }

    /// Passes the open batch, if there is one, to the I/O thread.
    #[inline(never)]
    pub(super) fn seal(&mut self, handle: &Arc<Handle>) {
        let Some(Open { filling, lease, time_ms, promise, receipts, .. }) = self.open.take() else {
            return;
        };
        handle.shared.pool.note_sealed(&lease);
        self.last_len = filling.body().len();
        let plan =
            Plan { format: handle.format, ack: handle.ack, attrs: None, started: filling.opened() };
        let mut sealed = handle.sealed(plan, lease, self.last_len, filling.count(), time_ms);
        // A record without a receipt has a sender who can only learn from `flush`.
        sealed.audience = receipts + usize::from(receipts < sealed.count());
        sealed.promise = promise;
        sealed.pack(None);
        handle.post(sealed);
    }

    /// Moves the open batch to a buffer with room for a record that belongs in it.
    fn grow(&mut self, handle: &Handle, record_len: usize) {
        let Some(open) = &mut self.open else { return };
        let (pool, body) = (&handle.shared.pool, open.filling.body());
        let (len, needed) = (body.len(), body.len_with(record_len));
        if open.filling.takes(&open.limits, record_len)
            && needed > open.lease.body_room().len()
            && pool.is_roomy()
            && let Some(mut larger) = handle.share.try_lease(needed)
        {
            larger[..len].copy_from_slice(&open.lease[..len]);
            pool.note_sealed(&open.lease);
            pool.note_open(&larger);
            open.lease = larger;
        }
    }
}

impl Open {
    fn new(handle: &Handle, limits: Limits, lease: Lease) -> Self {
        handle.shared.pool.note_open(&lease);
        let filling = Filling::new(handle.format.layout(), handle.shared.now());
        Self { filling, limits, lease, time_ms: unix_ms(), promise: None, receipts: 0 }
    }

    #[inline]
    fn receipt(&mut self, handle: &Handle) -> Receipt {
        self.receipts += 1;
        let promise = self.promise.get_or_insert_with(|| Promise::new(&handle.mailbox, false));
        Receipt::new(promise.clone())
    }
}

impl Handle {
    /// Checks a record that would open a batch. Gives the batch's limits and its size so far.
    fn admit(&self, record: &[u8]) -> Result<(Limits, usize), SendError> {
        self.shared.check_open()?;
        let writer = RecordWriter::new(self.format.layout());
        writer.check(record)?;
        let needed = writer.len_with(record.len());
        let bytes = self.batch_bytes(self.shared.check_size(needed, &self.attrs)?);
        let config = &self.shared.config;
        Ok((Limits { records: config.batch_records, bytes, linger: millis(config.linger) }, needed))
    }

    /// The largest body that records share, where `largest` is the largest of all.
    pub(super) fn batch_bytes(&self, largest: usize) -> usize {
        let overhead = self.shared.overhead(&self.attrs);
        self.shared.config.batch_bytes.saturating_sub(overhead).min(largest)
    }

    pub(super) fn plan(&self, batch: &Batch) -> Result<Plan, SendError> {
        self.shared.check_open()?;
        batch.error.map_or(Ok(()), Err)?;
        if !(1..=BinaryFrame::MAX_RECORDS.into()).contains(&batch.len()) {
            return Err(SendError::Count(batch.len()));
        }
        let mut attrs = None;
        if !batch.attrs.0.is_empty() {
            attrs.insert(self.attrs.clone()).merge(&batch.attrs)?;
        }
        let (all, ack) = (attrs.as_ref().unwrap_or(&self.attrs), batch.ack.unwrap_or(self.ack));
        self.shared.check_size(batch.bytes(), all)?;
        self.share.check_welcome()?;
        let format = self.route.format(&self.shared.config, ack, all.0.is_ascii())?;
        if !batch.suits(format.layout()) {
            return Err(SendError::Compressed);
        }
        Ok(Plan { format, ack, attrs, started: self.shared.now() })
    }

    /// Passes on a caller-built batch. `lease` has room for it in any layout.
    pub(super) fn submit(
        self: &Arc<Self>,
        batch: &Batch,
        plan: Plan,
        mut lease: Lease,
    ) -> Result<Receipt, SendError> {
        let (layout, started) = (plan.format.layout(), plan.started);
        let (mut outside, mut len) = (Some(batch.body()), batch.bytes());
        if layout != Layout::Prefixed {
            let mut writer = RecordWriter::new(layout);
            for record in Layout::Prefixed.records(batch.body()).flatten() {
                writer.append(lease.body_room(), record.data)?;
            }
            (outside, len) = (None, writer.len());
        }
        let time_ms = batch.time_ms.unwrap_or_else(unix_ms);
        let mut sealed = self.sealed(plan, lease, len, batch.len() as u16, time_ms);
        let promise = Promise::new(&self.mailbox, true);
        sealed.promise = Some(promise.clone());
        sealed.envelope.position = batch.position;
        if batch.position.is_some() {
            sealed.submission.order = Order::Positioned;
        }
        if let Some(timeout) = batch.timeout {
            sealed.submission.deadline = Some(started + millis(timeout));
        }
        sealed.envelope.flags.compressed = batch.compressed.is_some();
        sealed.pack(outside);
        // Closing takes this lock after it has barred the door, so it misses no batch.
        let _state = self.state.lock();
        self.shared.check_open()?;
        self.post(sealed);
        Ok(Receipt::new(promise))
    }

    fn sealed(
        self: &Arc<Self>,
        plan: Plan,
        lease: Lease,
        len: usize,
        count: u16,
        time_ms: u64,
    ) -> Sealed {
        let Plan { format, ack, attrs, started } = plan;
        let numeric_ids = self.route.numeric_ids;
        let envelope = Envelope { format, ack, numeric_ids, count, time_ms, ..Envelope::default() };
        let order = if self.route.ordered { Order::Strict } else { Order::Loose };
        let deadline = self.shared.config.delivery_timeout.map(|span| started + millis(span));
        let submission = Submission { lane: self.lane, size: 0, ack, order, deadline };
        let (handle, cipher, promise) = (self.clone(), None, None);
        Sealed { handle, lease, len, envelope, submission, attrs, cipher, promise, audience: 1 }
    }

    fn post(&self, sealed: Sealed) {
        self.shared.counters.note_accepted(&sealed);
        if let Some(Command::Send(sealed)) = self.mailbox.try_post(Command::Send(sealed)) {
            self.shared.give_up(sealed);
        }
    }
}
