//! One stream's batches.
//!
//! A large frame goes as it is stored. Small ones are joined while they wait their turn, since a
//! stock DataProxy can be given only one frame of a stream at a time.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use dp_proto::{Attrs, Layout, key};
use dp_uring::{
    Batch, Cause, Code, Failure, Position, Producer, Receipt, Route, SendError, Sender,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::forward::pack;
use crate::forward::target::{Job, Reports};
use crate::forward::window::Fault;
use crate::log::Entry;

/// How long a new stream may take to become known upstream before its records are set aside. It is
/// then tried again as often, briefly.
const PATIENCE: Duration = Duration::from_secs(30);
/// For a body and its attributes, so that every DataProxy takes the frame.
const FRAME: usize = 62 << 10;
/// The compressed size from which a frame is not worth joining: toward a stock DataProxy, and toward
/// an upstream that takes many at a time.
const LARGE: [usize; 2] = [8 << 10, 1 << 10];
/// With this many batches out, one that is not full waits for more.
const AHEAD: usize = 4;
/// Where InLong Sort looks for a record's source.
const CLIENT_IP: &str = "clientIp";

pub(super) struct Stream {
    producer: Producer,
    reports: Arc<Reports>,
    /// Names the stream in the ids of its sources.
    digest: u128,
    open: Option<Open>,
    sent: VecDeque<(Receipt, Vec<Part>)>,
    /// For each source that has had a job in this round, whether anything has gone before the open
    /// batch. That batch must then be refused if its predecessor was: should it move the mark first,
    /// another try of the predecessor would be dropped as a repeat.
    follows: foldhash::HashMap<u128, bool>,
    /// Why nothing more is sent in this round, which keeps the order.
    blocked: Option<Fault>,
    /// Whether the upstream answers with marks.
    is_pipelined: bool,
    refusing_since: Option<Instant>,
    /// When the upstream last would not have this stream, and why.
    unknown: Option<(Instant, String)>,
    /// The attributes of the job at hand.
    attrs: Vec<u8>,
}

/// A flight's ticket, and the offsets of its records.
type Part = (usize, Range<u64>);

struct Open {
    batch: Batch,
    parts: Vec<Part>,
    label: Label,
    attrs: Vec<u8>,
    /// The offset that may join it next.
    end: u64,
}

/// With the attributes, what the records of a batch have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Label {
    source: u128,
    peer: IpAddr,
    seconds: u64,
}

impl Stream {
    pub(super) fn new(
        sender: &Sender,
        group: &str,
        name: &str,
        reports: Arc<Reports>,
    ) -> Result<Self, Fault> {
        Ok(Self {
            producer: sender.producer(Route::new(group, name)).map_err(rejected)?,
            reports,
            digest: xxh3_128(format!("{group}&{name}").as_bytes()),
            open: None,
            sent: VecDeque::new(),
            follows: Default::default(),
            blocked: None,
            is_pipelined: false,
            refusing_since: None,
            unknown: None,
            attrs: Vec::new(),
        })
    }

    pub(super) fn is_untouched(&self) -> bool {
        self.follows.is_empty()
    }

    pub(super) fn send(&mut self, job: &mut Job<'_>, scratch: &mut Vec<u8>) -> Result<(), Fault> {
        let entry = job.entry;
        let source = job.era ^ self.digest ^ u128::from(entry.partition);
        self.follows.entry(source).or_insert(false);
        let result = self.add(
            job,
            Label { source, peer: entry.peer, seconds: entry.time_ms / 1000 },
            scratch,
        );
        if result.is_err() {
            self.flush();
            self.follows.insert(source, true);
        }
        result
    }

    fn add(&mut self, job: &mut Job<'_>, label: Label, scratch: &mut Vec<u8>) -> Result<(), Fault> {
        if let Some((at, reason)) = &self.unknown
            && at.elapsed() < PATIENCE
            && !job.is_replay
        {
            return Err(Fault::Refused(reason.clone()));
        }
        let entry = job.entry;
        let sizes =
            LARGE[usize::from(self.is_pipelined)]..FRAME.saturating_sub(entry.attrs.0.len());
        // Other attributes need a text frame, in which a stock DataProxy stops at an empty record.
        let is_ready =
            entry.compressed && entry.layout == Layout::Prefixed && entry.attrs.0.is_ascii();
        if is_ready && job.is_whole_entry() && sizes.contains(&entry.body.len()) {
            self.flush();
            let open = self.open_for(job, label, Attrs(&[]), 0)?;
            open.batch.set_compressed(entry.body, entry.count as usize);
            open.launch(job, entry.count, entry.body.len())?;
            self.flush();
            return Ok(());
        }
        let mut records = pack::records(entry, &job.records, scratch)?;
        while let Some(first) = records.next() {
            let open = self.open_for(job, label, first.attrs, first.data.len())?;
            let (count, bytes) = (open.batch.len(), open.batch.bytes());
            open.batch.push(first.data);
            while let Some(record) =
                records.next_if(|next| next.attrs == first.attrs && open.has_room(next.data.len()))
            {
                open.batch.push(record.data);
            }
            let (count, bytes) = (open.batch.len() - count, open.batch.bytes() - bytes);
            open.launch(job, count as u32, bytes)?;
        }
        Ok(())
    }

    /// A batch for the job's next record, which has `len` bytes and `own` attributes.
    fn open_for(
        &mut self,
        job: &Job<'_>,
        label: Label,
        own: Attrs<'_>,
        len: usize,
    ) -> Result<&mut Open, Fault> {
        let end = job.entry.offset + u64::from(job.records.start);
        select(job.entry, own, &mut self.attrs);
        let suits = |open: &Open| {
            (open.label, open.end, &open.attrs) == (label, end, &self.attrs) && open.has_room(len)
        };
        if !self.open.as_ref().is_some_and(suits) {
            self.flush();
        }
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let batch = describe(job.entry, Attrs(&self.attrs)).map_err(rejected)?;
                Open { batch, parts: Vec::new(), label, attrs: self.attrs.clone(), end }
            }
        };
        Ok(self.open.insert(open))
    }

    fn flush(&mut self) {
        let Some(Open { mut batch, parts, label: Label { source, .. }, end, .. }) =
            self.open.take()
        else {
            return;
        };
        let follows = self.follows.insert(source, true) == Some(true);
        batch.position(Position { source, from: end - batch.len() as u64, to: end, follows });
        let send = || self.producer.try_send_batch(&batch).map_err(rejected);
        match self.blocked.clone().map_or_else(send, Err) {
            Ok(receipt) => self.sent.push_back((receipt, parts)),
            Err(fault) => {
                parts.iter().for_each(|(ticket, _)| self.reports.post(*ticket, Err(fault.clone())));
                if !matches!(fault, Fault::Refused(_)) {
                    self.blocked
                        .get_or_insert(Fault::Transient("an earlier batch must go first".into()));
                }
            }
        }
    }

    /// Reports the batches that have ended, and lets the open one go if it is its turn.
    pub(super) fn poll(&mut self, context: &mut Context<'_>) {
        loop {
            if self.sent.len() < AHEAD {
                self.flush();
            }
            let Some((receipt, _)) = self.sent.front_mut() else { return };
            let Poll::Ready(outcome) = Pin::new(receipt).poll(context) else { return };
            let Some((_, parts)) = self.sent.pop_front() else { return };
            if let Ok(delivery) = &outcome {
                (self.is_pipelined, self.unknown) = (delivery.mark.is_some(), None);
            }
            for (ticket, offsets) in &parts {
                let failed = |failure| self.judge(failure, offsets, parts.len() > 1);
                self.reports.post(*ticket, outcome.as_ref().map_or_else(failed, |_| Ok(())));
            }
        }
    }

    /// What a batch's failure means for the flight that had these offsets in it.
    fn judge(&self, failure: &Failure, offsets: &Range<u64>, is_shared: bool) -> Result<(), Fault> {
        let reason = failure.cause.to_string();
        let too_large = if is_shared { Fault::BatchTooLarge } else { Fault::TooLarge };
        Err(match (&failure.cause, &self.unknown) {
            (Cause::TooLarge, _) => too_large(reason),
            (Cause::Cancelled, Some((_, reason))) => Fault::Refused(reason.clone()),
            (Cause::Refused(refusal), _) => match (refusal.code, failure.mark) {
                (Code::LENGTH_MISMATCH, _) => too_large(reason),
                // Batches fell otherwise before a crash. Halving this one will meet the mark.
                (Code::OVERLAP, Some(mark)) if offsets.end <= mark => return Ok(()),
                (Code::OVERLAP, Some(mark)) if offsets.start < mark => Fault::TooLarge(reason),
                // These are about this relay, not about the records.
                (Code::OVERLAP | Code::EARLY | Code::NOT_ALLOWED, _) => Fault::Transient(reason),
                _ => Fault::Refused(reason),
            },
            _ => Fault::Transient(reason),
        })
    }

    pub(super) fn end_round(&mut self) {
        self.follows.clear();
        self.blocked = None;
    }

    /// Gives up on a stream that the upstream does not know, or it would hold up all the others.
    pub(super) fn tend(&mut self) {
        let Some(refusal) = self.producer.refusal().filter(|_| !self.sent.is_empty()) else {
            self.refusing_since = None;
            return;
        };
        let patience = if self.unknown.is_some() { PATIENCE / 30 } else { PATIENCE };
        if self.refusing_since.get_or_insert_with(Instant::now).elapsed() >= patience {
            (self.refusing_since, self.unknown) =
                (None, Some((Instant::now(), refusal.to_string())));
            self.flush();
            self.sent.iter().for_each(|(receipt, _)| _ = receipt.cancel());
        }
    }
}

impl Open {
    /// Records of a byte each do not reach the limit on their number within a frame.
    fn has_room(&self, len: usize) -> bool {
        self.batch.bytes() + self.attrs.len() + len <= FRAME
    }

    /// For the records that have just been added.
    fn launch(&mut self, job: &mut Job<'_>, count: u32, size: usize) -> Result<(), Fault> {
        let offsets = self.end..self.end + u64::from(count);
        self.end = offsets.end;
        job.launch(count, size + self.attrs.len(), |ticket| {
            self.parts.push((ticket, offsets));
            Ok(())
        })
    }
}

/// An entry's attributes, less those that were about the first hop. A record's `own` join them, and
/// yield to them, as in InLong's reader.
fn select(entry: &Entry<'_>, own: Attrs<'_>, out: &mut Vec<u8>) {
    out.clear();
    let own = own.pairs().filter(|(name, _)| entry.attrs.pairs().all(|(other, _)| other != *name));
    for (name, value) in entry.attrs.pairs().chain(own) {
        let is_kept = match str::from_utf8(name).unwrap_or_default().trim() {
            key::MESSAGE_UUID => !value.is_empty(),
            "" | key::MID | key::WID | key::RECEIVED_TIME => false,
            name => !key::is_reserved(name),
        };
        if is_kept {
            [name, b"=", value, b"&"].iter().for_each(|part| out.extend_from_slice(part));
        }
    }
}

/// An empty batch with the entry's time and these attributes.
fn describe(entry: &Entry<'_>, attrs: Attrs<'_>) -> Result<Batch, SendError> {
    let mut batch = Batch::new();
    batch.time_ms(entry.time_ms);
    for (name, value) in attrs.pairs() {
        match (&*String::from_utf8_lossy(name), &*String::from_utf8_lossy(value)) {
            (key::MESSAGE_UUID, value) => batch.message_uuid(value)?,
            (name, value) => batch.attr(name, value)?,
        };
    }
    if attrs.get(CLIENT_IP).is_none() {
        batch.attr(CLIENT_IP, &entry.peer.to_string())?;
    }
    Ok(batch)
}

fn rejected(error: SendError) -> Fault {
    let reason = error.to_string();
    match error {
        // Neither can happen to a batch that joins several flights.
        SendError::TooLong { .. } | SendError::Count(_) => Fault::TooLarge(reason),
        SendError::Record(_) | SendError::Attribute { .. } | SendError::NotAscii => {
            Fault::Refused(reason)
        }
        _ => Fault::Transient(reason),
    }
}
