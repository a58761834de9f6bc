//! The application: it numbers each stream's records, and goes back where a source must.

use std::ops::Range;

use dp_core::sender::{Envelope, Filling, Order, Outcome, Position, Transmit};
use dp_core::{Instant, sender};
use dp_proto::key;

use crate::dice::{Case, Dice};
use crate::scenario::{Scenario, Stream, TIMEOUT};

/// The attribute by which a server tells the ledger which sending it has read.
pub(crate) const SENDING: &str = "sending";

#[derive(Clone, Debug)]
pub(crate) struct Batch {
    pub(crate) stream: usize,
    pub(crate) kind: Stream,
    /// Each record is its own number, in decimal.
    pub(crate) records: Range<u32>,
    /// What the sender and the servers take its size to be. The real frame stays small.
    pub(crate) size: u32,
    pub(crate) deadline: Option<u64>,
    position: Option<Position>,
}

impl Batch {
    pub(crate) fn frame(&self, transmit: &Transmit, sending: usize) -> Vec<u8> {
        let Stream { format, ack, .. } = self.kind;
        let (mut frame, mut body) = (vec![0; 400], Filling::new(format.layout(), Instant(0)));
        for record in self.records.clone() {
            body.push(&mut frame[format.body_offset()..], record.to_string().as_bytes()).unwrap();
        }
        let (count, position) = (body.count(), self.position);
        let envelope = Envelope { format, ack, count, position, ..Envelope::default() };
        let len = envelope.wrap(transmit, &mut frame, body.body().len(), |attrs| {
            attrs.pair(key::GROUP, b"g").number(SENDING, sending);
        });
        frame.truncate(len.unwrap());
        frame
    }

    pub(crate) fn submission(&self, epoch: u32) -> sender::Submission {
        sender::Submission {
            lane: self.stream as u32,
            size: self.size,
            ack: self.kind.ack,
            order: self.kind.order,
            deadline: self.deadline.map(|at| Instant(epoch.wrapping_add(at as u32))),
        }
    }
}

pub(crate) struct App<'a> {
    scenario: &'a Scenario,
    /// Batches of new records still to be made.
    budget: u32,
    sources: Vec<Source>,
}

/// For a positioned stream this follows the rule on [`Position`]. Others use only `next` and `end`.
#[derive(Clone, Default)]
struct Source {
    next: u32,
    end: u32,
    /// Everything below this is known to be stored.
    confirmed: u32,
    /// Acknowledged ranges beyond `confirmed`.
    ahead: Vec<Range<u32>>,
    highest_mark: u32,
    unsettled: u32,
    failed: bool,
}

impl<'a> App<'a> {
    pub(crate) fn new(scenario: &'a Scenario) -> Self {
        let sources = vec![Source::default(); scenario.streams.len()];
        Self { scenario, budget: scenario.batches, sources }
    }

    /// Whether all that is left to make are the few batches kept for the calm.
    pub(crate) fn is_nearly_done(&self) -> bool {
        self.budget <= 3
    }

    pub(crate) fn is_done(&self) -> bool {
        self.budget == 0 && self.sources.iter().all(|s| s.next == s.end && s.unsettled == 0)
    }

    /// How many records a positioned stream has been told are stored.
    pub(crate) fn confirmed(&self, stream: usize) -> u32 {
        self.sources[stream].confirmed
    }

    /// The next batch, unless every stream is finished or waiting to go back.
    pub(crate) fn produce(&mut self, now: u64, dice: &mut Dice<'_>) -> Option<Batch> {
        let (first, count) = (dice.rng.usize(..self.sources.len()), self.sources.len());
        let ready =
            |source: &Source| !source.failed && (self.budget > 0 || source.next < source.end);
        let stream = (first..count).chain(0..first).find(|&s| ready(&self.sources[s]))?;
        let (kind, source) = (self.scenario.streams[stream], &mut self.sources[stream]);
        let mut to = source.next + dice.rng.u32(1..=3);
        if source.next == source.end {
            (source.end, self.budget) = (to, self.budget - 1);
        }
        to = to.min(source.end);
        let from = std::mem::replace(&mut source.next, to);
        source.unsettled += 1;

        let position = (kind.order == Order::Positioned).then_some(Position {
            source: stream as u128,
            from: from.into(),
            to: to.into(),
            follows: source.confirmed < from,
        });
        let large = self.scenario.large_frames && position.is_none() && dice.one_in(8);
        let expires = kind.has_deadlines && now < self.scenario.storm;
        Some(Batch {
            stream,
            kind,
            records: from..to,
            size: if large { dice.rng.u32(60_000..200_000) } else { dice.rng.u32(100..400) },
            deadline: expires.then(|| now + u64::from(dice.rng.u32(..2 * TIMEOUT))),
            position,
        })
    }

    pub(crate) fn settle(
        &mut self,
        batch: &Batch,
        outcome: Outcome,
        mark: Option<u64>,
        dice: &mut Dice<'_>,
    ) {
        let source = &mut self.sources[batch.stream];
        source.unsettled -= 1;
        if batch.position.is_none() {
            return;
        }
        source.highest_mark = source.highest_mark.max(mark.unwrap_or(0) as u32);
        match outcome {
            Outcome::Stored => source.ahead.push(batch.records.clone()),
            _ => source.failed = true,
        }
        while let Some(at) = source.ahead.iter().position(|range| range.start == source.confirmed) {
            source.confirmed = source.ahead.swap_remove(at).end;
        }
        if source.failed && source.unsettled == 0 {
            dice.note(Case::Rewind);
            source.confirmed = source.confirmed.max(source.highest_mark);
            (source.next, source.failed) = (source.confirmed, false);
            source.ahead.clear();
        }
    }
}
