//! Another DataProxy as a target.
//!
//! Each channel is a source of positioned batches, numbered by offset, so a dp collector stores each
//! record once and in order.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dp_proto::{Attrs, Layout, Retry, key};
use dp_uring::{AckMode, Batch, Cause, Code, Discovery, Failure, Position, Producer, Route};
use dp_uring::{SendError, Sender};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_128;

use super::config::RelayConfig;
use super::pack;
use super::target::{Boxed, Job, Reports, Target};
use super::window::Fault;
use crate::config::invalid;
use crate::log::Entry;

/// How long a new stream may take to become known upstream before its records are set aside.
const PATIENCE: Duration = Duration::from_secs(30);
/// After that, the time that one try may hold up the other streams.
const PROBE: Duration = Duration::from_secs(1);
/// For a body and its attributes, so that every DataProxy takes the frame.
const FRAME: usize = 62 << 10;
/// Where InLong Sort looks for a record's source.
const CLIENT_IP: &str = "clientIp";

struct Relay {
    /// By group, then stream.
    streams: HashMap<String, HashMap<String, Stream>>,
    /// The sources that have had a batch in this round.
    touched: HashSet<u128>,
    sender: Sender,
    reports: Arc<Reports>,
    batch: Batch,
    scratch: Vec<u8>,
}

struct Stream {
    producer: Producer,
    /// Names the stream in the ids of its sources.
    digest: u128,
    unknown: Arc<Unknown>,
}

/// When the upstream last would not have a stream, and why.
type Unknown = Mutex<Option<(Instant, String)>>;

pub(super) fn start(config: &RelayConfig, reports: Arc<Reports>) -> io::Result<Boxed> {
    let sender = Sender::start(dp_uring::Config {
        ack: if config.sink_ack { AckMode::Sink } else { AckMode::Source },
        tls: config.tls.clone(),
        // A name that does not resolve is an outage like any other.
        require_nodes: false,
        // Only the collector that has a batch can know it for a repeat.
        connections: 1,
        shuffle: false,
        delivery_timeout: Some(PATIENCE),
        drop_timeout: Duration::ZERO,
        memory: 64 << 20,
        ..dp_uring::Config::new(Discovery::Static(config.to.clone()))
    });
    let sender = sender.map_err(|error| invalid(format!("cannot relay: {error}")))?;
    *reports.hint.lock() = Some(format!("no answer from {}", config.to.join(" or ")));
    let (streams, touched, batch, scratch) = Default::default();
    Ok(Box::new(Relay { sender, streams, touched, reports, batch, scratch }))
}

impl Target for Relay {
    fn send(&mut self, job: &mut Job<'_>) -> Result<(), Fault> {
        let Self { streams, touched, sender, reports, batch, scratch } = self;
        let entry = job.entry;
        let stream = match streams.get(entry.group).and_then(|streams| streams.get(entry.stream)) {
            Some(stream) => stream,
            None => (streams.entry(entry.group.to_owned()).or_default())
                .entry(entry.stream.to_owned())
                .or_insert(Stream::new(sender, entry)?),
        };
        let source = job.era ^ stream.digest ^ u128::from(entry.partition);
        // After a batch that fails, the next must be refused too: if it moved the mark before the
        // first was safe, a second try of that one would be dropped as a repeat.
        let mut follows = !touched.insert(source);
        let timeout = match &*stream.unknown.lock() {
            Some((at, reason)) if at.elapsed() < PATIENCE => {
                return Err(Fault::Refused(reason.clone()));
            }
            Some(_) => PROBE,
            None => PATIENCE,
        };
        let mut launch = |job: &mut Job<'_>, batch: &mut Batch, own: Attrs<'_>| {
            let (from, count) = (entry.offset + u64::from(job.records.start), batch.len() as u32);
            let follows = std::mem::replace(&mut follows, true);
            batch.position(Position { source, from, to: from + u64::from(count), follows });
            describe(batch.timeout(timeout), entry, own).map_err(rejected)?;
            job.launch(count, batch.bytes() + entry.attrs.0.len(), |ticket| {
                let receipt = stream.producer.try_send_batch(batch).map_err(rejected)?;
                let (reports, unknown) = (reports.clone(), stream.unknown.clone());
                receipt.on_outcome(move |outcome| {
                    let result = outcome.as_ref().map(|_| *unknown.lock() = None);
                    reports.post(ticket, result.map_err(|failure| failed(failure, &unknown)));
                });
                Ok(())
            })
        };

        batch.clear();
        let room = FRAME.saturating_sub(entry.attrs.0.len());
        // Other attributes need a text frame, in which a stock DataProxy stops at an empty record.
        let is_ready =
            entry.compressed && entry.layout == Layout::Prefixed && entry.attrs.0.is_ascii();
        if is_ready && job.is_whole_entry() && entry.body.len() <= room {
            return launch(job, batch.set_compressed(entry.body, entry.count as usize), Attrs(&[]));
        }
        let mut records = pack::records(entry, &job.records, scratch)?;
        while let Some(first) = records.next() {
            batch.clear();
            batch.push(first.data);
            while let Some(record) = records.next_if(|next| {
                next.attrs == first.attrs
                    && batch.bytes() + next.data.len() + first.attrs.0.len() <= room
            }) {
                batch.push(record.data);
            }
            launch(job, batch, first.attrs)?;
        }
        Ok(())
    }

    fn end_round(&mut self) {
        self.touched.clear();
    }
}

impl Stream {
    fn new(sender: &Sender, entry: &Entry<'_>) -> Result<Self, Fault> {
        let producer = sender.producer(Route::new(entry.group, entry.stream)).map_err(rejected)?;
        let digest = xxh3_128(format!("{}&{}", entry.group, entry.stream).as_bytes());
        Ok(Self { producer, digest, unknown: Arc::default() })
    }
}

fn rejected(error: SendError) -> Fault {
    let reason = error.to_string();
    match error {
        SendError::TooLong { .. } | SendError::Count(_) => Fault::TooLarge(reason),
        SendError::Record(_) | SendError::Attribute { .. } | SendError::NotAscii => {
            Fault::Refused(reason)
        }
        _ => Fault::Transient(reason),
    }
}

/// Gives a batch its entry's time and attributes, less those that were about the first hop. A
/// record's `own` attributes join them, and yield to them, as in InLong's reader.
fn describe(batch: &mut Batch, entry: &Entry<'_>, own: Attrs<'_>) -> Result<(), SendError> {
    batch.time_ms(entry.time_ms);
    let own = own.pairs().filter(|(name, _)| entry.attrs.pairs().all(|(other, _)| other != *name));
    let mut has_address = false;
    for (name, value) in entry.attrs.pairs().chain(own) {
        let (name, value) = (String::from_utf8_lossy(name), String::from_utf8_lossy(value));
        has_address |= name == CLIENT_IP;
        match &*name {
            key::MESSAGE_UUID if !value.is_empty() => _ = batch.message_uuid(&value)?,
            "" | key::MID | key::WID | key::RECEIVED_TIME => {}
            name if key::is_reserved(name.trim()) => {}
            name => _ = batch.attr(name, &value)?,
        }
    }
    if !has_address {
        batch.attr(CLIENT_IP, &entry.peer.to_string())?;
    }
    Ok(())
}

fn failed(failure: &Failure, unknown: &Unknown) -> Fault {
    let reason = failure.cause.to_string();
    match &failure.cause {
        Cause::TooLarge => Fault::TooLarge(reason),
        Cause::Refused(refusal) => match refusal.code {
            // An overlap is what is left of halving a batch before a crash. Halving again fits it.
            Code::LENGTH_MISMATCH | Code::OVERLAP => Fault::TooLarge(reason),
            // These are about this relay, not about the records.
            Code::EARLY | Code::NOT_ALLOWED => Fault::Transient(reason),
            _ => Fault::Refused(reason),
        },
        Cause::TimedOut(Some(refusal)) if refusal.code.retry() == Retry::Slowly => {
            *unknown.lock() = Some((Instant::now(), reason.clone()));
            Fault::Refused(reason)
        }
        _ => Fault::Transient(reason),
    }
}
