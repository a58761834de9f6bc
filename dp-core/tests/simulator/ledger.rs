//! The promises, checked against what an observer outside the sender can see.

use dp_core::sender::{Answer, BatchId, Cause, Config, Order, Outcome, SAFE_FRAME_LEN, Transmit};

use dp_proto::{AckMode, Code, Retry};

use crate::app::Batch;
use crate::server::{Entry, Server};

/// The history of one batch.
pub(crate) struct Account {
    pub(crate) batch: Batch,
    latest: Option<usize>,
    /// The last reply that the sender said was for it.
    pub(crate) answer: Option<Answer>,
    written: bool,
    cancelled: bool,
    outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
pub(crate) struct Sending {
    pub(crate) batch: usize,
    wire: usize,
    id: u32,
    at: u64,
    answered: bool,
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) accounts: Vec<Account>,
    pub(crate) sendings: Vec<Sending>,
    /// The batches that have not ended, with their places in `accounts`.
    pub(crate) live: Vec<(BatchId, usize)>,
    pub(crate) shut_down: bool,
}

impl Ledger {
    pub(crate) fn submitted(&mut self, id: BatchId, batch: Batch) {
        assert!(self.live.iter().all(|live| live.0 != id), "one id for two batches");
        self.live.push((id, self.accounts.len()));
        let (latest, answer, outcome) = (None, None, None);
        let (written, cancelled) = (false, false);
        self.accounts.push(Account { batch, latest, answer, written, cancelled, outcome });
    }

    fn find(&self, id: BatchId) -> usize {
        let live = self.live.iter().find(|live| live.0 == id);
        live.expect("one outcome per record: this batch has ended already").1
    }

    pub(crate) fn account(&mut self, id: BatchId) -> &mut Account {
        let number = self.find(id);
        &mut self.accounts[number]
    }

    pub(crate) fn cancelled(&mut self, id: BatchId) {
        self.account(id).cancelled = true;
    }

    pub(crate) fn written(&mut self, id: BatchId) {
        self.account(id).written = true;
    }

    /// Gives the number of this sending.
    pub(crate) fn sent(
        &mut self,
        now: u64,
        wire: usize,
        frame: &Transmit,
        config: &Config,
    ) -> usize {
        // An older frame may have been given up for lost, which frees its place.
        let awaited = |&&(_, number): &&(BatchId, usize)| {
            let account = &self.accounts[number];
            account.latest.map(|latest| self.sendings[latest]).is_some_and(|sending| {
                let recent = now < sending.at + u64::from(config.reply_timeout);
                sending.wire == wire && recent && !sending.answered && !account.cancelled
            })
        };
        let in_flight = self.live.iter().filter(awaited).count();
        assert!(in_flight < config.max_in_flight.into(), "bounds: too many frames in flight");

        let (batch, sending) = (self.find(frame.batch), self.sendings.len());
        let account = &mut self.accounts[batch];
        assert!(!account.cancelled, "retries: a cancelled batch is sent");
        assert!(
            account.batch.deadline.is_none_or(|at| now < at),
            "retries: sent after its deadline"
        );
        let retry = account.answer.map(|answer| answer.error.map_or(Retry::Never, Code::retry));
        assert_ne!(retry, Some(Retry::Never), "retries: sent again after a final answer");
        let earlier = account.latest.replace(sending);
        assert_eq!(frame.again, earlier.is_some());
        assert!(earlier.is_none_or(|earlier| self.sendings[earlier].id != frame.id));
        self.sendings.push(Sending { batch, wire, id: frame.id, at: now, answered: false });
        sending
    }

    /// The sender has matched a reply to a batch.
    pub(crate) fn answered(&mut self, id: BatchId, wire: usize, answer: Answer) {
        let account = self.account(id);
        assert_ne!(account.batch.kind.ack, AckMode::None, "NO_ACK: a reply was asked for");
        account.answer = Some(answer);
        let latest = account.latest.expect("matching: a reply for a batch that was never sent");
        let sending = &mut self.sendings[latest];
        assert_eq!((sending.wire, Some(sending.id)), (wire, answer.id), "matching: a stale reply");
        sending.answered = true;
    }

    /// A server has dropped a sending as a repeat, and the sender could still hear the reply.
    pub(crate) fn dropped_as_repeat(&self, sending: usize, by: usize, servers: &[Server]) {
        let Account { batch, latest, outcome, .. } = &self.accounts[self.sendings[sending].batch];
        if *latest == Some(sending) && outcome.is_none() {
            // A source's marks also cover what other servers have acknowledged.
            let holders =
                if batch.kind.order == Order::Positioned { servers } else { &servers[by..=by] };
            let stored = covers(batch, || holders.iter().flat_map(|server| &server.log));
            assert!(stored, "repeats: a new frame was dropped as a repeat: {batch:?}");
        }
    }

    pub(crate) fn ended(
        &mut self,
        now: u64,
        id: BatchId,
        outcome: Outcome,
        servers: &[Server],
    ) -> &Account {
        let number = self.find(id);
        self.live.retain(|live| live.0 != id);
        let account = &mut self.accounts[number];
        account.outcome = Some(outcome);
        let (batch, reply) = (&account.batch, account.answer.map(|answer| answer.error));
        let justified = match outcome {
            Outcome::Stored => {
                let durable = covers(batch, || servers.iter().flat_map(Server::synced));
                assert!(durable, "loss: acknowledged and not stored: {batch:?}");
                reply == Some(None)
            }
            Outcome::Written => batch.kind.ack == AckMode::None && account.written,
            Outcome::Failed { .. } if reply == Some(None) => false,
            Outcome::Failed { cause, .. } => match cause {
                Cause::Refused(code) => {
                    let source_must_act =
                        code == Code::EARLY && batch.kind.order == Order::Positioned;
                    reply == Some(Some(code)) && (code.retry() == Retry::Never || source_must_act)
                }
                Cause::TooLarge => batch.size as usize > SAFE_FRAME_LEN,
                Cause::TimedOut => batch.deadline.is_some_and(|at| now >= at),
                Cause::Cancelled => account.cancelled,
                Cause::Closed => self.shut_down,
            },
        };
        assert!(justified, "outcomes: no cause for {outcome:?} after {reply:?}: {batch:?}");
        account
    }

    /// Once the sender has nothing more to do, nothing is overdue. `is_writing` batches may be
    /// settled, and waiting only for their buffer.
    pub(crate) fn check_deadlines(&self, now: u64, is_writing: impl Fn(BatchId) -> bool) {
        for &(id, number) in &self.live {
            let Account { batch, cancelled, .. } = &self.accounts[number];
            let due = *cancelled || batch.deadline.is_some_and(|at| now >= at);
            assert!(!due || is_writing(id), "deadlines: overdue: {batch:?}");
        }
    }

    /// What was reported as not stored is nowhere, even after the last straggler has arrived.
    pub(crate) fn check_failures(&self, servers: &[Server]) {
        assert!(self.live.is_empty(), "one outcome per record: {:?} never ended", self.live);
        for entry in servers.iter().flat_map(|server| &server.log) {
            let outcome = self.accounts[entry.batch].outcome;
            let denied = matches!(outcome, Some(Outcome::Failed { maybe_stored: false, .. }));
            assert!(!denied, "outcomes: reported as not stored, and stored: {entry:?}");
        }
    }

    /// The acknowledged batches of a stream first arrived in the order of their submission.
    pub(crate) fn check_order(&self, stream: usize, servers: &[Server]) {
        let acknowledged = |(_, account): &(usize, &Account)| {
            account.batch.stream == stream && account.outcome == Some(Outcome::Stored)
        };
        let arrivals = self.accounts.iter().enumerate().filter(acknowledged).map(|(number, _)| {
            let entries = servers.iter().flat_map(|server| &server.log);
            entries.filter(|entry| entry.batch == number).map(|entry| entry.step).min()
        });
        assert!(arrivals.is_sorted(), "order: stream {stream} arrived out of order");
    }
}

/// No record of a stream is in this log twice.
pub(crate) fn check_once(stream: usize, log: &[Entry]) {
    let entries = || log.iter().filter(|entry| entry.stream == stream);
    let mut records: Vec<_> = entries().flat_map(|entry| entry.records.clone()).collect();
    records.sort_unstable();
    let twice = records.windows(2).find(|pair| pair[0] == pair[1]);
    assert_eq!(twice, None, "repeats: stream {stream} has a record twice");
}

/// Every record that a source has moved past is stored somewhere.
pub(crate) fn check_source(stream: usize, confirmed: u32, servers: &[Server]) {
    let stored = |record| servers.iter().flat_map(Server::synced).any(|e| e.holds(stream, record));
    let lost = (0..confirmed).find(|&record| !stored(record));
    assert_eq!(lost, None, "loss: source {stream} has moved past a record that is not stored");
}

fn covers<'a, I: Iterator<Item = &'a Entry>>(batch: &Batch, entries: impl Fn() -> I) -> bool {
    batch.records.clone().all(|record| entries().any(|entry| entry.holds(batch.stream, record)))
}
