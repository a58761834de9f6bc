//! One I/O thread's work, whatever moves its bytes: mail into the core, and the core's actions out.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dp_core::sender::{self as core, Action, Answer, CloseReason, Conn, Lane, Node, Slot, Tables};
use dp_proto::{Reply, key};

use super::batches::Batches;
use super::lingering::Lingering;
use super::link::Link;
use super::mailbox::{Command, Mailbox};
use super::peers::Peers;
use super::shared::Shared;
use super::wait::IoThread;
use super::{Refusal, keys};

/// Streams and keys beyond so many share lanes.
const LANES: usize = 4096;

/// What an engine needs of a driver. The driver reports back through the engine's `handle_*`.
pub(super) trait Net {
    fn connect(&mut self, conn: Conn, to: SocketAddr) -> io::Result<()>;
    /// One at a time for each connection.
    fn send(&mut self, conn: Conn, bytes: Vec<u8>);
    fn close(&mut self, conn: Conn);
}

/// The memory that an engine borrows.
pub(super) struct Memory {
    config: core::Config,
    slots: Vec<Slot>,
    lanes: Vec<Lane>,
    nodes: Vec<Node>,
    producer: Option<u128>,
    seed: u32,
}

impl Memory {
    pub(super) fn new(shared: &Shared) -> io::Result<Self> {
        let producer = u128::from_ne_bytes(keys::random()?);
        Ok(Self {
            config: shared.config.for_core(),
            slots: vec![Slot::EMPTY; shared.pool.most_leases()],
            lanes: vec![Lane::EMPTY; LANES],
            nodes: vec![Node::EMPTY; 2 * Peers::most(&shared.config)],
            producer: shared.config.idempotent.then_some(producer),
            seed: u32::from_ne_bytes(keys::random()?),
        })
    }
}

pub(super) struct Engine<'a> {
    core: core::Sender<'a>,
    shared: &'a Shared,
    mailbox: &'a Arc<Mailbox>,
    mail: Vec<Command>,
    batches: Batches<'a>,
    lingering: Lingering,
    peers: Peers,
    switch: Option<i64>,
    now: dp_core::Instant,
    close_at: Option<dp_core::Instant>,
    /// This engine's part of the sender's gauges: active nodes, and frames in flight.
    shown: [i64; 2],
    _thread: IoThread,
}

/// What a driver does after a turn.
pub(super) enum Next {
    /// Waits for the network or the mailbox's waker, at most this long.
    Wait(Option<Duration>),
    Stop,
}

impl<'a> Engine<'a> {
    pub(super) fn new(shared: &'a Shared, index: usize, memory: &'a mut Memory) -> Self {
        let Memory { config, slots, lanes, nodes, producer, seed } = memory;
        Self {
            core: core::Sender::new(config, Tables { slots, lanes, nodes }, *producer, *seed),
            shared,
            mailbox: &shared.mailboxes[index],
            mail: Vec::new(),
            batches: Batches::new(shared),
            lingering: Lingering::default(),
            peers: Peers::default(),
            switch: None,
            now: shared.now(),
            close_at: None,
            shown: [0; 2],
            _thread: IoThread::enter(),
        }
    }

    /// Whether a caller is waiting awake, so that a driver with a thread of its own should too.
    pub(super) fn is_awaited(&self) -> bool {
        self.mailbox.spin.is_on(Instant::now())
    }

    /// Reads the clock. Call it after each wait, before reporting what happened.
    pub(super) fn wake(&mut self) {
        self.now = self.shared.now();
    }

    pub(super) fn handle_connected(&mut self, conn: Conn) {
        self.handle_sent(conn, Vec::new());
        if self.peers.link(conn).is_some_and(|link| !link.is_handshaking()) {
            self.core.handle_connected(self.now, conn);
        }
    }

    pub(super) fn handle_sent(&mut self, conn: Conn, buffer: Vec<u8>) {
        self.shared.counters.wire_bytes.inc_by(buffer.len() as u64);
        if let Some(link) = self.peers.link(conn) {
            link.written(buffer).for_each(|batch| self.core.handle_sent(self.now, conn, batch));
        }
    }

    pub(super) fn handle_received(&mut self, net: &mut impl Net, conn: Conn, bytes: &[u8]) {
        let Some(link) = self.peers.link(conn) else { return };
        let (was_handshaking, mut answered) = (link.is_handshaking(), false);
        let read = link.read(bytes, |reply| {
            let answer = Answer::of(&reply);
            answered = true;
            if let Some(batch) = self.core.handle_answer(self.now, conn, answer) {
                let refusal = answer.error.map(|code| Refusal { code, text: error_text(&reply) });
                self.batches.answered(batch, refusal, answer.mark);
            }
        });
        match read {
            Err(error) => self.handle_failed(net, conn, &error),
            Ok(()) if was_handshaking && !link.is_handshaking() => {
                self.core.handle_connected(self.now, conn);
            }
            Ok(()) if answered => self.peers.note_answer(conn),
            Ok(()) => {}
        }
    }

    pub(super) fn handle_ended(&mut self, net: &mut impl Net, conn: Conn) {
        self.handle_failed(net, conn, &"the server closed the connection");
    }

    pub(super) fn handle_failed(
        &mut self,
        net: &mut impl Net,
        conn: Conn,
        why: &dyn std::fmt::Display,
    ) {
        if self.peers.link(conn).is_some() {
            self.core.handle_closed(self.now, conn);
            self.hang_up(net, conn, Some(why));
        }
    }

    /// Does all that can be done without waiting.
    pub(super) fn turn(&mut self, net: &mut impl Net) -> Next {
        let time = Instant::now();
        self.now = self.shared.instant(time);
        let mut doze = self.read_mail(time, false);
        if self.lingering.seal_due(self.now, &self.core, &self.shared.pool) {
            doze = self.read_mail(time, true);
        }
        self.act(net);
        let is_over = |at| self.core.is_finished(self.batches.written) || self.now.has_reached(at);
        if self.close_at.is_some_and(is_over) {
            self.core.shut_down();
            self.act(net);
            return Next::Stop;
        }
        self.show([self.core.active_nodes(), self.core.in_flight()].map(|count| count as i64));
        self.batches.answer_flushes();

        let timers = [self.core.poll_timeout(), self.lingering.next_due(), self.close_at];
        let timers = timers.into_iter().flatten().map(|at| at.since(self.now).into());
        Next::Wait(timers.map(Duration::from_millis).chain(doze.map(|until| until - time)).min())
    }

    fn read_mail(&mut self, time: Instant, force: bool) -> Option<Instant> {
        let doze = self.mailbox.take(time, force, &mut self.mail);
        for command in self.mail.drain(..) {
            match command {
                Command::Send(sealed) => match self.core.submit(sealed.submission) {
                    Some(id) => self.batches.insert(id, sealed, time),
                    // There is a slot for every buffer of the pool.
                    None => self.shared.give_up(sealed),
                },
                Command::Watch(due, handle) => self.lingering.add(due, handle),
                Command::Relieve => {}
                Command::Cancel(promise) => {
                    self.batches.find(&promise).into_iter().for_each(|id| self.core.cancel(id));
                }
                Command::Nodes(list, switch) => {
                    self.peers.update(&list, &mut self.core, &self.shared.config);
                    if std::mem::replace(&mut self.switch, switch) != switch {
                        self.core.repick();
                    }
                }
                Command::Flush(done) => self.batches.flush(done),
                Command::Close(at) => at.advance(&mut self.close_at),
            }
        }
        doze
    }

    fn act(&mut self, net: &mut impl Net) {
        loop {
            while let Some(action) = self.core.poll(self.now) {
                if let Err((conn, error)) = self.perform(net, action) {
                    self.core.handle_closed(self.now, conn);
                    self.hang_up(net, conn, Some(&error));
                }
            }
            let written = self.peers.links().try_for_each(|link| {
                let wire = link.next_write().map_err(|error| (link.conn, error))?;
                wire.into_iter().for_each(|wire| net.send(link.conn, wire));
                Ok(())
            });
            let Err::<(), (Conn, io::Error)>((conn, error)) = written else { return };
            self.handle_failed(net, conn, &error);
        }
    }

    fn perform(&mut self, net: &mut impl Net, action: Action) -> Result<(), (Conn, io::Error)> {
        match action {
            Action::Connect(conn) => {
                let dial = self.peers.dial(conn, self.shared.tls.as_ref());
                dial.and_then(|to| net.connect(conn, to)).map_err(|error| (conn, error))?;
            }
            Action::Close(conn, reason) => {
                let why = match reason {
                    CloseReason::ConnectTimeout => Some(&"connecting timed out"),
                    CloseReason::Silent => Some(&"it has stopped answering"),
                    CloseReason::Abandoned => Some(&"it has stopped reading"),
                    CloseReason::Drained => None,
                };
                self.hang_up(net, conn, why.map(|why| why as _));
            }
            Action::Heartbeat(conn) => {
                if let Some(Link { out, .. }) = self.peers.link(conn) {
                    keys::write_heartbeat(self.shared, out).map_err(|error| (conn, error))?;
                }
            }
            Action::Send(transmit) => {
                let conn = transmit.conn;
                if let Some((link, batch)) =
                    self.peers.link(conn).zip(self.batches.get(transmit.batch))
                {
                    batch
                        .write(&transmit, &mut link.out)
                        .map_err(|e| (conn, io::Error::other(e)))?;
                    link.queued.push(transmit.batch);
                    self.shared.counters.frames.inc();
                    self.shared.counters.retries.inc_by(transmit.again.into());
                }
            }
            Action::Resolved(id, outcome) => {
                self.batches.resolve(id, outcome, self.peers.trouble.as_ref())
            }
        }
        Ok(())
    }

    fn hang_up(&mut self, net: &mut impl Net, conn: Conn, why: Option<&dyn std::fmt::Display>) {
        net.close(conn);
        self.shared.counters.connection_failures.inc_by(why.is_some().into());
        self.peers
            .hang_up(conn, why.filter(|_| self.close_at.is_none() || self.core.pending() > 0));
    }

    fn show(&mut self, counts: [i64; 2]) {
        let counters = &self.shared.counters;
        counters.active_nodes.inc_by(counts[0] - self.shown[0]);
        counters.in_flight.inc_by(counts[1] - self.shown[1]);
        counters.memory_bytes.set(self.shared.pool.used() as i64);
        self.shown = counts;
    }
}

/// However the thread or task ends, every batch gets its outcome.
impl Drop for Engine<'_> {
    fn drop(&mut self) {
        if self.close_at.is_none() {
            self.shared.bar();
            self.shared.seal_all();
        }
        self.batches.abandon();
        for command in self.mail.drain(..).chain(self.mailbox.shut()) {
            if let Command::Send(sealed) = command {
                self.shared.give_up(sealed);
            }
        }
        self.show([0; 2]);
    }
}

fn error_text(reply: &Reply<'_>) -> String {
    let attrs = match reply {
        Reply::Binary(reply) => reply.attrs,
        Reply::Text(reply) => reply.attrs,
        Reply::Ping | Reply::Heartbeat(_) => Default::default(),
    };
    String::from_utf8_lossy(attrs.get(key::ERROR_TEXT).unwrap_or_default()).into()
}
