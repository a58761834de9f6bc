//! One thread of a server.
//!
//! A turn takes the mail, lets stalled connections go on, reads what has arrived, and only then
//! writes, so that all the replies of a turn to one connection share one write.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{self, Duration};
use std::{io, mem};

use dp_core::session::{Close, Reason};
use dp_core::{Instant, Millis};

use super::ack::Ending;
use super::connection::{Connection, Stall};
use super::door::Door;
use super::intake::Intake;
use super::mailbox::{Mail, Mailbox};
use super::roster::Roster;
use super::{Shared, Sink};
use crate::clock::unix_ms;
use crate::reactor::{Buffers, Event, Reactor, Token};
use crate::throttle::{Throttle, warn_throttled};
use crate::{Io, tls};

/// Deadlines are found by looking at every connection, and so no more often than this.
const SWEEP_GAP: Millis = 100;

pub(super) struct Worker<S: Sink> {
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    mail: Mail,
    reactor: Reactor,
    door: Door,
    roster: Roster,
    intake: Intake<S>,
    /// Connections that wait for room in the sink, longest unserved first.
    stalled: Vec<Token>,
    /// The sink may have room for them.
    room: bool,
    /// Connections whose own backlog has cleared.
    unblocked: Vec<Token>,
    /// Too much waits for the sink, and nothing is being read.
    throttled: bool,
    tls_plain: Vec<u8>,
    started: time::Instant,
    sweep_at: Option<Instant>,
    stop_by: Option<time::Instant>,
    closures: Throttle,
}

impl<S: Sink> Worker<S> {
    pub(super) fn new(
        shared: Arc<Shared>,
        index: usize,
        io: Io,
        listener: Option<TcpListener>,
        sink: S,
    ) -> io::Result<Self> {
        let mailbox = shared.mailboxes[index].clone();
        let mut reactor = Reactor::new(io, Buffers::REQUESTS, &mailbox.waker)?;
        if let Some(listener) = listener {
            reactor.listen(listener)?;
        }
        let mut worker = Self {
            intake: Intake::new(shared.clone(), mailbox.clone(), sink),
            shared,
            mailbox,
            mail: Mail::default(),
            reactor,
            door: Door::default(),
            roster: Roster::default(),
            stalled: Vec::new(),
            room: false,
            unblocked: Vec::new(),
            throttled: false,
            tls_plain: Vec::new(),
            started: time::Instant::now(),
            sweep_at: None,
            stop_by: None,
            closures: Throttle::default(),
        };
        worker.publish(1);
        Ok(worker)
    }

    pub(super) fn io(&self) -> Io {
        self.reactor.io()
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        while !self.stop_by.is_some_and(|by| self.roster.len() == 0 || time::Instant::now() >= by) {
            (self.reactor.wait(self.timeout()))
                .inspect_err(|error| tracing::error!("the server cannot go on: {error}"))?;
            self.turn();
            self.publish(1);
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        if self.room || !self.unblocked.is_empty() {
            return Some(Duration::ZERO);
        }
        let timers = [self.sweep_at, self.door.reopens_at].into_iter().flatten();
        let timers = timers.map(|due| Duration::from_millis(due.since(self.intake.now).into()));
        timers
            .chain(self.stop_by.map(|by| by.saturating_duration_since(time::Instant::now())))
            .min()
    }

    fn turn(&mut self) {
        let now = Instant(self.started.elapsed().as_millis() as u32);
        self.intake.now = now;
        self.intake.unix_ms = unix_ms();
        self.read_mail();
        self.resume_waiting();
        while let Some(event) = self.reactor.next_event() {
            self.handle_event(event);
        }
        self.intake.end_turn();
        // Again, for the batches that the sink finished at once.
        self.read_mail();
        self.settle();
        self.limit_memory();
        self.door.handle_time(now, &mut self.reactor);
        if self.sweep_at.is_some_and(|due| now.has_reached(due)) {
            self.sweep();
        }
    }

    fn read_mail(&mut self) {
        let mut mail = mem::take(&mut self.mail);
        self.mailbox.exchange(&mut mail);
        self.room |= mem::take(&mut mail.room);
        if let Some(by) = mail.stop_by.take() {
            self.stop_by = Some(self.stop_by.map_or(by, |earlier| earlier.min(by)));
            self.reactor.stop_listening();
            self.roster.touch_each(|connection| connection.session.handle_drain(self.intake.now));
            // Frames that wait for the sink are refused like any that come from now on.
            self.room = true;
        }
        for (stream, peer) in mail.arrivals.drain(..) {
            if let Err(error) = self.adopt(stream, peer) {
                self.shared.connections.fetch_sub(1, Ordering::Relaxed);
                warn_throttled!(self.closures, "cannot serve {peer}: {error}");
            }
        }
        for (slot, ending) in mail.endings.drain(..) {
            let frame = self.intake.recall(slot);
            let outcome = match &ending {
                Ending::Answer(outcome) => Some(outcome.borrow()),
                #[cfg(feature = "testing")]
                Ending::Silence => None,
                #[cfg(feature = "testing")]
                Ending::Cut => self.close(frame.token, true).and(None),
            };
            let connection = self.roster.touch(frame.token);
            self.intake.conclude(frame, connection, outcome);
        }
        self.mail = mail;
    }

    fn adopt(&mut self, stream: TcpStream, peer: SocketAddr) -> io::Result<()> {
        let (local, now) = (stream.local_addr()?.ip(), self.intake.now);
        let tls = self.shared.tls.as_ref().map(tls::Acceptor::accept).transpose()?;
        let mut connection = Connection::new(self.reactor.adopt(stream)?, peer, local, tls, now);
        if self.stop_by.is_some() {
            connection.session.handle_drain(now);
        }
        self.roster.insert(connection);
        Ok(())
    }

    /// Comes before new bytes, so that whoever has waited gets the room.
    fn resume_waiting(&mut self) {
        if mem::take(&mut self.room) {
            let mut served = Vec::new();
            self.stalled.retain(|&token| {
                let Some(connection) = self.roster.touch(token) else { return false };
                let advanced = self.intake.resume(connection);
                let stalled = connection.stall == Some(Stall::Sink);
                served.extend((stalled && advanced).then_some(token));
                stalled && !advanced
            });
            self.stalled.append(&mut served);
        }
        for token in self.unblocked.drain(..) {
            if let Some(connection) = self.roster.touch(token)
                && self.intake.can_resume(connection)
            {
                self.intake.resume(connection);
                self.stalled.extend((connection.stall == Some(Stall::Sink)).then_some(token));
            }
        }
    }

    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Received(token, chunk) => self.handle_received(token, &chunk),
            Event::Sent(token, _) => self.roster.touch(token).map_or((), Connection::handle_sent),
            Event::Ended(token) => self.roster.touch(token).map_or((), |open| open.ended = true),
            Event::Failed(token, error) => {
                if let Some(peer) = self.close(token, false) {
                    tracing::debug!("lost the connection from {peer}: {error}");
                }
            }
            Event::Accepted(stream) => {
                self.door.handle_accepted(stream, &self.shared, &mut self.intake.stats);
            }
            Event::AcceptFailed(error) => {
                self.door.handle_error(&error, self.intake.now, &mut self.intake.stats);
            }
            Event::Connected(_) => {}
        }
    }

    fn handle_received(&mut self, token: Token, bytes: &[u8]) {
        let Some(connection) = self.roster.touch(token) else { return };
        self.intake.stats.bytes += bytes.len() as u64;
        let was_stalled = connection.stall.is_some();
        match &mut connection.tls {
            None => self.intake.feed(connection, bytes),
            Some(tls) => {
                self.tls_plain.clear();
                let result = tls.decrypt(bytes, &mut self.tls_plain);
                self.intake.feed(connection, &self.tls_plain);
                if let Err(error) = result {
                    let peer = connection.peer;
                    warn_throttled!(self.closures, "closing the connection from {peer}: {error}");
                    connection.session.handle_stop(Reason::Transport, self.intake.now);
                }
            }
        }
        if !was_stalled && connection.stall == Some(Stall::Sink) {
            self.stalled.push(token);
        }
        connection.regulate(&mut self.reactor, self.throttled);
    }

    /// Writes, pauses, resumes and closes as the events of this turn require.
    fn settle(&mut self) {
        let now = self.intake.now;
        while let Some((token, close)) = self.roster.next_touched(|connection| {
            connection.flush(&mut self.reactor, now);
            connection.regulate(&mut self.reactor, self.throttled);
            connection.report(now);
            if self.intake.can_resume(connection) {
                self.unblocked.push(connection.token);
            }
            let due = connection.session.poll_timeout(&self.shared.rules);
            let overdue = due.is_some_and(|due| now.has_reached(due));
            if let Some(due) = due.filter(|_| !overdue) {
                due.advance(&mut self.sweep_at);
            }
            let close = overdue.then(|| connection.session.poll_close(&self.shared.rules, now));
            (connection.token, close.flatten())
        }) {
            if let Some(close) = close {
                self.dismiss(token, close);
            }
        }
    }

    fn sweep(&mut self) {
        let (now, rules) = (self.intake.now, self.shared.rules);
        let overdue = |open: &Connection| Some((open.token, open.session.poll_close(&rules, now)?));
        for (token, close) in self.roster.iter().filter_map(overdue).collect::<Vec<_>>() {
            self.dismiss(token, close);
        }
        let waits = self.roster.iter().filter_map(|open| open.session.poll_timeout(&rules));
        self.sweep_at = waits.map(|due| due.since(now).max(SWEEP_GAP)).min().map(|wait| now + wait);
        self.limit_memory();
    }

    /// See [`Limits::memory`](super::Limits::memory). Both remedies go well past the line, since
    /// each visits every connection.
    fn limit_memory(&mut self) {
        let allowance = self.shared.allowance();
        if self.roster.usage().peer > allowance.peer {
            let (now, rules) = (self.intake.now, self.shared.rules);
            let mut holders: Vec<_> = (self.roster.iter().filter(|open| open.charged.peer > 0))
                .map(|open| (open.session.poll_timeout(&rules), open.token))
                .collect();
            holders.sort_by_key(|(due, _)| due.map_or(Millis::MAX, |due| due.since(now)));
            for (_, token) in holders {
                if self.roster.usage().peer > allowance.peer / 4 * 3
                    && let Some(peer) = self.close(token, true)
                {
                    self.intake.stats.evicted += 1;
                    warn_throttled!(
                        self.closures,
                        "closed the connection from {peer}: unfinished frames and unread replies \
                         have used up their part of the memory limit"
                    );
                }
            }
        }
        let line = if self.throttled { allowance.sink / 2 } else { allowance.sink };
        if self.throttled != (self.roster.usage().sink > line) {
            self.throttled = !self.throttled;
            self.roster.touch_each(|_| {});
            self.settle();
        }
    }

    fn dismiss(&mut self, token: Token, Close { reason, reset }: Close) {
        let Some(peer) = self.close(token, reset) else { return };
        let stats = &mut self.intake.stats;
        match reason {
            Reason::Idle | Reason::HalfSent | Reason::NotReading => stats.timed_out += 1,
            Reason::Malformed(_) | Reason::Transport | Reason::BadSignature => stats.malformed += 1,
            Reason::Finished | Reason::Draining | Reason::Refused(_) => {}
        }
        if matches!(reason, Reason::Finished | Reason::Draining | Reason::Idle | Reason::Transport)
        {
            tracing::debug!("closed the connection from {peer}: {reason}");
        } else {
            warn_throttled!(self.closures, "closed the connection from {peer}: {reason}");
        }
    }

    fn close(&mut self, token: Token, reset: bool) -> Option<SocketAddr> {
        let connection = self.roster.remove(token)?;
        self.shared.connections.fetch_sub(1, Ordering::Relaxed);
        if connection.stall == Some(Stall::Sink) {
            self.stalled.retain(|&other| other != token);
        }
        if reset {
            self.reactor.reset(token)
        } else {
            self.reactor.close(token)
        }
        Some(connection.peer)
    }

    fn publish(&mut self, threads: u64) {
        let usage = self.roster.usage();
        let mut stats = self.intake.stats;
        stats.connections = self.roster.len() as u64;
        stats.stalled = self.stalled.len() as u64;
        stats.pending = self.intake.pending() as u64;
        stats.memory = (usage.sink + usage.peer) as u64;
        stats.threads = threads;
        *self.mailbox.stats.lock() = stats;
    }
}

impl<S: Sink> Drop for Worker<S> {
    fn drop(&mut self) {
        // A thread that failed takes the others with it, or the server would look well and lose
        // every connection that is dealt to this one.
        if self.stop_by.is_none() {
            self.shared.stop(time::Instant::now());
        }
        self.stalled.clear();
        let open = self.roster.iter().map(|open| (open.token, open.session.needs_reset()));
        for (token, reset) in open.collect::<Vec<_>>() {
            self.close(token, reset);
        }
        self.publish(0);
    }
}
