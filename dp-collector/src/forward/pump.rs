//! The loop that moves entries from a log to a target.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dp_proto::Code;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{self, Instant, MissedTickBehavior};

use super::progress::Progress;
use super::source::Source;
use super::status::Status;
use super::target::{Boxed, Job, Reports};
use super::window::{Piece, Window};
use super::{aside, refusals};
use crate::log::{Entry, Item, Log};

/// Between checkpoints, and so about how much is sent again after a crash.
const TICK: Duration = Duration::from_secs(1);
/// Without a delivery for this long, a forwarder counts as held up.
const STALL: Duration = Duration::from_secs(5);
const PAUSES: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(2));
/// A replay lets live records through after each slice of this size.
const SLICE: u64 = 16 << 20;

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replayed {
    /// Records that the target took.
    pub delivered: u64,
    /// Records that it refused again. They are set aside once more.
    pub refused: u64,
}

pub(super) enum Command {
    Replay(oneshot::Sender<Replayed>),
    /// Forward what is in the log, then end.
    Finish,
}

pub(super) struct Pump {
    live: Source,
    engine: Engine,
}

/// All but the log that is being read.
struct Engine {
    name: &'static str,
    target: Boxed,
    reports: Arc<Reports>,
    status: Arc<Status>,
    window: Window,
    /// Opened when first needed.
    aside: Option<Source>,
    /// The log of `aside`, also while that is lent out to be read.
    aside_log: Option<Log>,
    /// How much of that log is in [`Status::refusals`].
    indexed: u64,
    commands: mpsc::Receiver<Command>,
    received: VecDeque<Command>,
    pause: Duration,
    /// When something last moved, or nothing had to.
    moved: Instant,
    saved: Instant,
    warned: Option<Instant>,
}

impl Pump {
    pub(super) fn new(
        name: &'static str,
        log: &Log,
        target: Boxed,
        reports: Arc<Reports>,
        status: Arc<Status>,
        commands: mpsc::Receiver<Command>,
    ) -> io::Result<Self> {
        let live = Source::open(log, name, Some(log.ack_gate()))?;
        let mut engine = Engine {
            name,
            target,
            reports,
            status,
            window: Window::default(),
            aside: None,
            aside_log: None,
            indexed: 0,
            commands,
            received: VecDeque::new(),
            pause: PAUSES.0,
            moved: Instant::now(),
            saved: Instant::now(),
            warned: None,
        };
        if aside::folder(log.dir(), name).exists() {
            engine.open_aside(log)?;
        }
        Ok(Self { live, engine })
    }

    /// Ends on [`Command::Finish`]. It may be dropped at any wait.
    pub(super) async fn run(&mut self) {
        loop {
            match self.engine.received.pop_front() {
                None => self.engine.forward(&mut self.live, u64::MAX).await,
                Some(Command::Replay(reply)) => _ = reply.send(self.replay().await),
                Some(Command::Finish) => return self.catch_up().await,
            }
        }
    }

    pub(super) fn save(&mut self) -> io::Result<()> {
        self.live.progress.save()
    }

    async fn catch_up(&mut self) {
        let end = self.live.log.end();
        self.engine.forward(&mut self.live, end).await;
    }

    async fn replay(&mut self) -> Replayed {
        let status = self.engine.status.clone();
        let (end, mut replayed) = (status.waiting().end, Replayed::default());
        while let Some(mut aside) = self.engine.aside.take_if(|aside| aside.progress.position < end)
        {
            let before = (status.delivered.get(), status.set_aside.get());
            let slice_end = end.min(aside.progress.position + SLICE);
            self.engine.forward(&mut aside, slice_end).await;
            replayed.delivered += status.delivered.get() - before.0;
            replayed.refused += status.set_aside.get() - before.1;
            self.engine.save(&mut aside);
            status.set_waiting(aside.progress.position..aside.log.end());
            self.engine.aside = Some(aside);
            self.catch_up().await;
        }
        replayed
    }
}

impl Engine {
    /// Returns with nothing in flight once `end` is passed. If there is no end, a command makes one.
    async fn forward(&mut self, source: &mut Source, mut end: u64) {
        let (mut grown, mut tick) = (source.log.watch(), time::interval(TICK));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if end == u64::MAX && !self.received.is_empty() {
                end = source.reader.position();
            }
            grown.mark_unchanged();
            let caught_up = match self.turn(source, end).await {
                Ok(caught_up) => caught_up,
                Err(error) => {
                    self.status.set_stall(self.name, Some(error.to_string()));
                    time::sleep(TICK).await;
                    continue;
                }
            };
            let is_idle = self.window.unfinished().is_none();
            if is_idle && source.reader.position() >= end {
                return;
            }
            if !self.window.refused().is_empty() || !(caught_up || self.window.is_flying()) {
                tokio::task::yield_now().await;
                continue;
            }
            let is_busy = !is_idle || !source.progress.is_saved();
            tokio::select! {
                biased;
                Some(command) = self.commands.recv(), if end == u64::MAX => {
                    self.received.push_back(command);
                }
                _ = tick.tick(), if is_busy => self.target.tend(),
                () = self.reports.arrived.notified() => {}
                Ok(()) = grown.changed(), if caught_up => {}
            }
            if is_idle {
                self.moved = Instant::now();
            }
        }
    }

    /// Settles what has landed and sends what there is room for. Tells whether it read all there is.
    async fn turn(&mut self, source: &mut Source, end: u64) -> io::Result<bool> {
        let delivered = self.reports.apply(&mut self.window);
        self.status.delivered.inc_by(delivered);
        let moved = delivered > 0 || !self.window.refused().is_empty();
        self.set_aside(source).await?;
        // Before the gate opens to a retry of what was set aside, in this run or an earlier one.
        if let Some(log) = self.aside_log.as_ref().filter(|log| self.indexed < log.end()) {
            self.indexed = self.status.index_refusals(log, self.indexed)?;
        }
        source.advance(self.window.unfinished());
        if moved || self.window.unfinished().is_none() {
            self.moved = Instant::now();
            self.status.set_stall(self.name, None);
        } else if self.moved.elapsed() >= STALL {
            let hint = self.reports.hint.lock().clone();
            self.status.set_stall(self.name, Some(hint.unwrap_or("there is no answer".into())));
        }
        if self.saved.elapsed() >= TICK {
            self.save(source);
        }
        if let Some(round) = self.window.end_round() {
            self.target.end_round();
            match round.transient {
                Some(reason) if !round.delivered => {
                    *self.reports.hint.lock() = Some(reason);
                    time::sleep(self.pause).await;
                    self.pause = PAUSES.1.min(2 * self.pause);
                }
                _ => self.pause = PAUSES.0,
            }
        }
        let caught_up = self.fill(source, end);
        self.target.poll();
        source.advance(self.window.unfinished());
        caught_up
    }

    fn fill(&mut self, source: &mut Source, end: u64) -> io::Result<bool> {
        // One round holds one era, so that the next cannot overtake it.
        let (_, era_end) = source.progress.era(source.progress.position);
        while let Some(piece) = self.window.next_again() {
            match source.lookup.find(piece.position) {
                Ok(Some(entry)) => self.send(&entry, piece, &source.progress),
                Ok(None) => {}
                Err(error) => self.window.fail(piece, error.into()),
            }
        }
        while self.window.takes_new() && source.reader.position() < end.min(era_end) {
            match source.reader.read()? {
                Some(Item::Entry(entry)) => {
                    let piece = Piece { position: entry.position, records: 0..entry.count };
                    self.send(&source.lookup.as_received(entry), piece, &source.progress);
                }
                Some(Item::Gap(gap)) => {
                    tracing::error!("{} cannot forward everything: {gap}", self.name);
                    self.status.lost_bytes.inc_by(gap.range.end - gap.range.start);
                }
                None => return Ok(true),
            }
        }
        Ok(false)
    }

    #[inline]
    fn send(&mut self, entry: &Entry<'_>, piece: Piece, progress: &Progress) {
        let ((era, _), is_replay) = (progress.era(piece.position), self.is_replaying());
        let mut job =
            Job { entry, records: piece.records, era, is_replay, window: &mut self.window };
        if let Err(fault) = self.target.send(&mut job) {
            let rest = Piece { position: piece.position, records: job.records };
            self.window.fail(rest, fault);
        }
    }

    async fn set_aside(&mut self, source: &mut Source) -> io::Result<()> {
        while let Some(first) = self.window.refused().first() {
            if self.warned.is_none_or(|at| at.elapsed() >= 10 * TICK) {
                self.warned = Some(Instant::now());
                let (name, reason) = (self.name, &first.reason);
                tracing::warn!("{name} sets records aside, for `dp forward replay`: {reason}");
            }
            let log = self.open_aside(&source.log)?;
            let (pieces, records) =
                aside::store(&log, self.window.refused(), &mut source.lookup).await?;
            for refused in &self.window.refused()[..pieces] {
                // Neither code invites a retry.
                let code =
                    if refused.too_large { Code::LENGTH_MISMATCH } else { Code::UNSUPPORTED };
                if let Some(gate) = &source.gate {
                    gate.refuse(refused.piece.position, code, &refusals::explain(&refused.reason));
                }
            }
            self.window.forget_refused(pieces);
            self.status.set_aside.inc_by(records);
            self.status.set_waiting(self.status.waiting().start..log.end());
        }
        Ok(())
    }

    fn is_replaying(&self) -> bool {
        self.aside.is_none() && self.aside_log.is_some()
    }

    fn open_aside(&mut self, live: &Log) -> io::Result<Log> {
        if let Some(log) = &self.aside_log {
            return Ok(log.clone());
        }
        let aside = self.aside.insert(aside::open(live.dir(), self.name)?);
        self.status.set_waiting(aside.progress.position..aside.log.end());
        self.indexed = aside.progress.position;
        Ok(self.aside_log.insert(aside.log.clone()).clone())
    }

    /// A checkpoint that cannot be written costs only repeats, so forwarding goes on.
    fn save(&mut self, source: &mut Source) {
        self.saved = Instant::now();
        if let Err(error) = source.progress.save() {
            tracing::warn!("{} cannot save its checkpoint: {error}", self.name);
        }
    }
}
