//! An input's way to the sender: batches go out with their positions, and outcomes come back.

use std::time::{Duration, Instant};

use dp_proto::{AckMode, Code};
use dp_uring::{Batch, Cause, Position, Producer, Route, SendError, Sender};
use tracing::{info, warn};

use crate::framer::Parcel;
use crate::identity::Point;
use crate::source::Source;
use crate::table::Id;
use crate::{Error, Handle, Held, Input, sizing};

/// How long a refused input waits before it tries again.
const HOLD: Duration = Duration::from_secs(10);

/// How long to wait for room in the sender, if no outcome says that there is some.
const FULL: Duration = Duration::from_secs(1);

/// Adapts a sender's settings to an [`Agent`](crate::Agent).
///
/// The sender then never gives up, and stays with its first node for as long as that works,
/// because only the collector that has a file's mark can drop its repeats.
pub fn sender_config(config: dp_uring::Config) -> dp_uring::Config {
    dp_uring::Config {
        require_nodes: false,
        delivery_timeout: None,
        drop_timeout: Duration::ZERO,
        connections: 1,
        shuffle: false,
        // A position may move only over acknowledged lines.
        ack: if config.ack == AckMode::None { AckMode::Source } else { config.ack },
        ..config
    }
}

pub(crate) struct Outlet {
    input: usize,
    producer: Producer,
    handle: Handle,
    route: Route,
    /// Batches that have no outcome yet.
    awaited: usize,
    /// The sender has no room until then, or until any outcome.
    full_until: Option<Instant>,
    /// Why the last batch failed for good, and when to try again.
    refusal: Option<(String, Instant)>,
    /// What has been said of it.
    held: Option<Held>,
}

/// How a batch ended.
pub(crate) struct Outcome {
    pub(crate) input: usize,
    pub(crate) source: Id,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    end: Point,
    oversize: Option<usize>,
    /// It was sent to find out whether a refusal still stands.
    probe: bool,
    mark: Option<u64>,
    verdict: Verdict,
}

enum Verdict {
    Delivered,
    /// It did not start at the collector's mark.
    Misplaced,
    /// Its line must be divided at this length.
    Divide(usize),
    Refused(String),
}

impl Outlet {
    pub(crate) fn new(
        index: usize,
        input: &Input,
        sender: &Sender,
        handle: &Handle,
    ) -> Result<Self, Error> {
        let route = Route::new(&input.group, &input.stream);
        let producer = sender.producer(route.clone()).map_err(|error| {
            Error::Config(format!("group {:?}, stream {:?}: {error}", input.group, input.stream))
        })?;
        let (full_until, refusal, held) = Default::default();
        let handle = handle.clone();
        Ok(Self { input: index, producer, handle, route, awaited: 0, full_until, refusal, held })
    }

    /// The size of a full batch.
    pub(crate) fn room(&self) -> usize {
        self.producer.batch_bytes()
    }

    pub(crate) fn held(&self) -> Option<&Held> {
        self.held.as_ref()
    }

    pub(crate) fn is_awaiting(&self) -> bool {
        self.awaited > 0
    }

    /// Whether a batch has been refused for good, and none delivered since.
    pub(crate) fn is_refused(&self) -> bool {
        self.refusal.is_some()
    }

    /// A time before which its files get no turn.
    pub(crate) fn paused_until(&self) -> Option<Instant> {
        self.full_until.max(self.refusal.as_ref().map(|&(_, until)| until))
    }

    /// Notes whether the server is refusing it, for good or for now. Says whether that is news.
    pub(crate) fn review(&mut self) -> bool {
        let for_good = self.refusal.as_ref().map(|(why, _)| why.clone());
        let reason = for_good.or_else(|| self.producer.refusal().map(|why| why.to_string()));
        if reason.as_ref() == self.held.as_ref().map(|held| &held.reason) {
            return false;
        }
        let (group, stream) = (self.route.group().to_owned(), self.route.stream().to_owned());
        match reason {
            Some(reason) => warn!("{}", self.held.insert(Held { group, stream, reason })),
            None => {
                info!("group {group:?}, stream {stream:?} is accepted again");
                self.held = None;
            }
        }
        true
    }

    /// Hands over the outbox of `source`. Returns `false` if there was no room for all of it.
    pub(crate) fn send(&mut self, id: Id, source: &mut Source, spare: &mut Vec<Batch>) -> bool {
        self.full_until = None;
        while !source.probing
            && let Some(Parcel { batch, end, oversize }) = source.framer.outbox.front_mut()
        {
            let (from, end, oversize) = (source.ledger.sent(), *end, *oversize);
            batch.position(Position {
                source: source.ledger.id(),
                from: from.position(),
                to: end.position(),
                follows: from != source.ledger.acked(),
            });
            let sent = self.producer.try_send_batch(batch);
            if matches!(sent, Err(SendError::Full | SendError::Refused(_))) {
                self.full_until = Some(Instant::now() + FULL);
                return false;
            }
            let mut outcome = Outcome {
                input: self.input,
                source: id,
                records: batch.len() as u64,
                bytes: end.offset - from.offset,
                end,
                oversize,
                probe: self.is_refused(),
                mark: None,
                verdict: Verdict::Delivered,
            };
            batch.clear();
            spare.extend(source.framer.outbox.pop_front().map(|parcel| parcel.batch));
            source.ledger.handle_sent(end);
            self.awaited += 1;
            // A stock DataProxy would store what follows a refused batch, at every new try.
            source.probing = oversize.is_some() || self.is_refused() || sent.is_err();
            if let Some((_, until)) = &mut self.refusal {
                *until = Instant::now() + HOLD;
            }

            let handle = self.handle.clone();
            match sent {
                Ok(receipt) => receipt.on_outcome(move |result| {
                    outcome.judge(result);
                    handle.post(outcome);
                }),
                Err(error) => {
                    outcome.refuse(matches!(error, SendError::TooLong { .. }), error.to_string());
                    handle.post(outcome);
                }
            }
        }
        true
    }

    /// Some batch has ended, of this input or another.
    pub(crate) fn handle_room(&mut self) {
        self.full_until = None;
    }

    pub(crate) fn handle_outcome(&mut self, outcome: &Outcome) {
        self.awaited -= 1;
        match &outcome.verdict {
            Verdict::Refused(why) => self.refusal = Some((why.clone(), Instant::now() + HOLD)),
            // Batches that were sent before a refusal say nothing about it.
            _ if outcome.probe => self.refusal = None,
            _ => {}
        }
    }
}

impl Outcome {
    /// Tells the source, and says whether its records were new to the server and are stored.
    pub(crate) fn apply(&self, source: &mut Source) -> bool {
        if let Verdict::Divide(limit) = self.verdict {
            let path = source.matched.display();
            warn!("{path} has a line that is too large for one frame; dividing at {limit} bytes");
            source.framer.splitter.narrow(limit);
        }
        let delivered = matches!(self.verdict, Verdict::Delivered);
        let stored = source.ledger.handle_outcome(self.end, delivered, self.mark);
        source.probing &= source.ledger.is_awaiting();
        stored
    }

    fn judge(&mut self, result: &dp_uring::Outcome) {
        let failure = match result {
            Ok(delivery) => return self.mark = delivery.mark,
            Err(failure) => failure,
        };
        self.mark = failure.mark;
        match &failure.cause {
            Cause::Refused(refusal) if [Code::EARLY, Code::OVERLAP].contains(&refusal.code) => {
                self.verdict = Verdict::Misplaced;
            }
            cause => self.refuse(sizing::is_too_large(failure), cause.to_string()),
        }
    }

    fn refuse(&mut self, too_large: bool, why: String) {
        let limit = self.oversize.filter(|_| too_large).and_then(sizing::smaller);
        self.verdict = limit.map_or(Verdict::Refused(why), Verdict::Divide);
    }
}
