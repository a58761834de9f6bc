//! Batches that were accepted and not delivered.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use dp_proto::{Layout, Retry, crypto, snappy};

use super::{Actor, Refusal, Route};

/// Why the sender gave up on a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The server refused it for good.
    Refused(Refusal),
    /// Its deadline passed. If a server refused it for the time being, this is the latest refusal.
    TimedOut(Option<Refusal>),
    /// The server keeps closing the connection on it, as it does on a frame over its limit.
    TooLarge,
    /// [`Receipt::cancel`](super::Receipt::cancel) was called.
    Cancelled,
    /// The sender was closed first.
    Closed,
    /// The batch has not ended, but this caller cannot wait for it: it is a forked child, or the
    /// sender's own I/O thread.
    CannotWait,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => write!(f, "refused: {refusal}"),
            Self::TimedOut(Some(refusal)) => write!(f, "still refused at the deadline: {refusal}"),
            Self::TimedOut(None) => f.write_str("no server acknowledged in time"),
            Self::TooLarge => f.write_str("too large for the server; send smaller records"),
            Self::Cancelled => f.write_str("cancelled"),
            Self::Closed => f.write_str("the sender was closed before a server acknowledged"),
            Self::CannotWait => f.write_str("cannot wait in a forked child or on the I/O thread"),
        }
    }
}

/// A batch that was not acknowledged, with its records. Cloning it is cheap.
#[derive(Clone)]
pub struct Failure {
    /// Why.
    pub cause: Cause,
    /// Whether a server may have stored it all the same. If not, it is certain that none has.
    pub maybe_stored: bool,
    /// The latest mark that a dp collector gave in answer to it.
    pub mark: Option<u64>,
    /// Why the latest connection failed, if no node has answered since.
    pub(super) trouble: Option<Arc<str>>,
    pub(super) kept: Option<Arc<Kept>>,
}

/// The body of a failed batch, as it travelled.
pub(super) struct Kept {
    pub(super) route: Arc<Route>,
    pub(super) body: Vec<u8>,
    pub(super) layout: Layout,
    pub(super) compressed: bool,
    pub(super) key: Option<crypto::AesKey>,
    pub(super) count: usize,
    /// How many of its senders have yet to learn of the failure.
    pub(super) unaware: AtomicUsize,
}

impl Failure {
    pub(super) const CANNOT_WAIT: Self = Self::new(Cause::CannotWait, true);

    pub(super) const fn new(cause: Cause, maybe_stored: bool) -> Self {
        Self { cause, maybe_stored, mark: None, trouble: None, kept: None }
    }

    /// Where the batch was going.
    pub fn route(&self) -> Option<&Route> {
        self.kept.as_ref().map(|kept| &*kept.route)
    }

    /// The number of records in the batch.
    pub fn count(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.count)
    }

    /// Every record of the batch, in order, for the caller to keep or send again.
    pub fn records(&self) -> Vec<Vec<u8>> {
        self.kept.as_deref().and_then(Kept::records).unwrap_or_default()
    }

    /// Who must act.
    pub fn actor(&self) -> Actor {
        match &self.cause {
            Cause::Refused(refusal) if refusal.code.retry() != Retry::Never => Actor::Nobody,
            Cause::TimedOut(_) => Actor::Operator,
            _ => Actor::Caller,
        }
    }

    /// The Java SDK's `ErrorCode` for the same trouble.
    pub fn java_code(&self) -> Option<u16> {
        match &self.cause {
            Cause::Refused(refusal) | Cause::TimedOut(Some(refusal)) => {
                Some(refusal.code.java_code())
            }
            Cause::TimedOut(None) => Some(if self.maybe_stored { 121 } else { 84 }),
            Cause::TooLarge => Some(91),
            Cause::Cancelled => Some(116),
            Cause::Closed => Some(11),
            Cause::CannotWait => Some(21),
        }
    }

    /// The holder of one receipt has learnt of it.
    pub(super) fn note_seen(&self) {
        if let Some(kept) = &self.kept {
            kept.unaware.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn is_unseen(&self) -> bool {
        self.kept.as_ref().is_some_and(|kept| kept.unaware.load(Relaxed) > 0)
    }

    /// Roughly the memory it holds.
    fn weight(&self) -> usize {
        self.kept.as_ref().map_or(0, |kept| kept.body.len()) + 256
    }
}

impl Kept {
    fn records(&self) -> Option<Vec<Vec<u8>>> {
        let mut body = self.body.clone();
        if let Some(key) = &self.key {
            let len = crypto::decrypt(key, &mut body)?.len();
            body.truncate(len);
        }
        if self.compressed {
            let mut plain = vec![0; snappy::decompressed_len(&body)?];
            snappy::decompress(&body, &mut plain)?;
            body = plain;
        }
        self.layout.records(&body).map(|record| Some(record.ok()?.data.to_vec())).collect()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fate = if self.maybe_stored { "may have been stored" } else { "not stored" };
        write!(f, "{} ({fate})", self.cause)?;
        self.trouble.iter().try_for_each(|trouble| write!(f, "; {trouble}"))
    }
}

/// Leaves the records out.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Failure({} records: {self})", self.count())
    }
}

impl std::error::Error for Failure {}

/// What `flush` and `close` report: the failures since the last report that nobody has learnt of
/// through a receipt.
#[derive(Debug, Default)]
pub struct Undelivered {
    /// How many records were not acknowledged.
    pub records: u64,
    /// Their batches, oldest first. The sender keeps as many bytes of these as its `memory`; older
    /// ones are only counted.
    pub failures: Vec<Failure>,
}

impl Undelivered {
    pub(super) fn cannot_wait(records: u64) -> Self {
        Self { records, failures: vec![Failure::CANNOT_WAIT] }
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.records == 1 { " was" } else { "s were" };
        write!(f, "{} record{plural} not delivered", self.records)?;
        self.failures.first().map_or(Ok(()), |first| write!(f, ": {first}"))
    }
}

impl std::error::Error for Undelivered {}

/// Holds failures until `flush` or `close` reports them.
#[derive(Default)]
pub(super) struct Ledger {
    failures: VecDeque<Failure>,
    weight: usize,
    /// Records of failures that were pushed out unseen.
    forgotten: u64,
}

impl Ledger {
    pub(super) fn add(&mut self, failure: Failure, limit: usize) {
        self.weight += failure.weight();
        self.failures.push_back(failure);
        while let Some(old) = self.failures.pop_front_if(|f| self.weight > limit || !f.is_unseen())
        {
            self.weight -= old.weight();
            self.forgotten += if old.is_unseen() { old.count() as u64 } else { 0 };
        }
    }

    pub(super) fn report(&mut self) -> Result<(), Undelivered> {
        let Self { failures, forgotten, .. } = std::mem::take(self);
        let failures: Vec<_> = failures.into_iter().filter(Failure::is_unseen).collect();
        match forgotten + failures.iter().map(|failure| failure.count() as u64).sum::<u64>() {
            0 => Ok(()),
            records => Err(Undelivered { records, failures }),
        }
    }
}
