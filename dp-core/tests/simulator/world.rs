//! The clock, the queue of events, and the sender's driver.

use std::collections::BTreeMap;
use std::fmt;

use dp_core::Instant;
use dp_core::sender::{Action, BatchId, Cause, CloseReason, Conn, Lane, Node, NodeId, Order};
use dp_core::sender::{Outcome, Sender, Slot, Tables, Transmit};
use dp_proto::{AckMode, Heartbeat};

use crate::app::App;
use crate::dice::{Case, Dice, Tally};
use crate::ledger::{self, Ledger};
use crate::scenario::{Health, LONGEST_PAUSE, Scenario, TIMEOUT};
use crate::server::Server;
use crate::wire::Wire;

/// The longest that the calm may pass without a batch ending. It leaves time to try every address
/// that never recovers, many times over.
const PATIENCE: u64 = 200 * TIMEOUT as u64;
const DAY: u64 = 24 * 3_600_000;

/// A `usize` is a wire, except in `Sync`, where it is a server.
#[derive(Debug)]
pub(crate) enum Event {
    Submit,
    Trouble,
    Connect(usize),
    Broken(usize),
    Write(usize),
    Sent(usize, BatchId),
    Read(usize),
    Sync(usize),
    Reply(usize, Vec<u8>),
    Receive(usize),
}

pub(crate) struct World<'a> {
    scenario: &'a Scenario,
    pub(crate) dice: Dice<'a>,
    pub(crate) sender: Sender<'a>,
    app: App<'a>,
    pub(crate) ledger: Ledger,
    pub(crate) servers: Vec<Server>,
    pub(crate) wires: Vec<Wire>,
    /// Milliseconds from the start. Only the sender's and the sessions' view of it wraps.
    pub(crate) now: u64,
    pub(crate) steps: u64,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    /// The nodes that have not been retired, with their places in the scenario's addresses.
    listed: Vec<(NodeId, usize)>,
    /// Whether the application waits for a batch to end.
    blocked: bool,
    progress_at: u64,
    /// Since when batches have waited although a connection is open and nothing is in flight.
    idle_since: Option<u64>,
    last_id: u32,
    tracing: bool,
}

pub(crate) fn simulate(seed: u64, tracing: bool, tally: &mut Tally) {
    let mut dice = Dice::new(seed, tally);
    let scenario = &Scenario::draw(&mut dice);
    let tables = Tables {
        slots: &mut vec![Slot::EMPTY; scenario.slots],
        lanes: &mut vec![Lane::EMPTY; scenario.lanes],
        nodes: &mut vec![Node::EMPTY; scenario.nodes],
    };
    let mut world = World {
        scenario,
        dice,
        sender: Sender::new(&scenario.config, tables, scenario.producer, scenario.sender_seed),
        app: App::new(scenario),
        ledger: Ledger::default(),
        servers: scenario.servers.iter().copied().map(Server::new).collect(),
        wires: Vec::new(),
        now: 0,
        steps: 0,
        events: BTreeMap::new(),
        scheduled: 0,
        listed: Vec::new(),
        blocked: false,
        progress_at: scenario.storm,
        idle_since: None,
        last_id: 0,
        tracing,
    };
    world.trace(format_args!("{scenario:#?}"));
    world.run();
    world.audit();
}

impl World<'_> {
    fn run(&mut self) {
        // Before any node, so that the first request id comes straight from the sender's seed.
        self.submit();
        (0..self.scenario.addresses.len()).for_each(|address| self.list(address));
        self.soon(Event::Trouble);
        self.drive();
        while !self.ledger.shut_down && !self.app.is_done() {
            assert!(self.step(), "progress: batches are waiting, and no timer is set");
            let stuck = self.now > self.progress_at + PATIENCE;
            assert!(!stuck, "progress: the faults have stopped, and nothing is delivered");
        }
        if !self.ledger.shut_down {
            self.check_connections();
            self.shut_down();
        }
        assert_eq!((self.sender.pending(), self.sender.in_flight()), (0, 0), "shutdown: left over");
        assert_eq!(self.sender.poll_timeout(), None, "shutdown: a timer is left");
        assert!(self.wires.iter().all(|wire| !wire.held), "shutdown: a connection is left");
        while self.step() {}
    }

    /// Moves to the next event or timer, if there is one.
    fn step(&mut self) -> bool {
        let timer = self.sender.poll_timeout().map(|at| at.since(self.instant()));
        let (timer, event) = (timer.map(|span| self.now + u64::from(span)), self.next_event());
        let Some(next) = timer.into_iter().chain(event).min() else { return false };
        let before = self.instant();
        self.now = next;
        let dawdled = self.idle_since.is_some_and(|since| next > since + u64::from(LONGEST_PAUSE));
        assert!(!dawdled, "progress: a pause outlasts the backoff");
        if (before.0 ^ self.instant().0) >> 31 == 1 {
            self.dice.note(Case::ClockWrap);
        }
        if self.now >= self.scenario.storm {
            self.dice.calm();
        }
        // A driver often reports several things before it polls.
        while self.next_event() == Some(next) {
            let (_, event) = self.events.pop_first().unwrap();
            self.handle(event);
            if self.dice.rng.bool() {
                break;
            }
        }
        self.drive();
        true
    }

    fn next_event(&self) -> Option<u64> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    fn handle(&mut self, event: Event) {
        self.steps += 1;
        self.trace(format_args!("{event:?}"));
        match event {
            Event::Submit | Event::Trouble if self.ledger.shut_down => {}
            Event::Submit => self.submit(),
            Event::Trouble => self.trouble(),
            Event::Connect(wire) => self.connect(wire),
            Event::Broken(wire) => self.report_broken(wire),
            Event::Write(wire) => self.write(wire),
            Event::Sent(wire, batch) => self.report_sent(wire, batch),
            Event::Read(wire) => self.read(wire),
            Event::Sync(server) => self.sync(server),
            Event::Reply(wire, bytes) => self.pass_down(wire, &bytes),
            Event::Receive(wire) => self.receive(wire),
        }
    }

    /// Does all that the sender asks.
    fn drive(&mut self) {
        for _ in 0..1000 {
            let Some(action) = self.sender.poll(self.instant()) else { return self.check_rest() };
            self.trace(format_args!("  {action:?}"));
            match action {
                Action::Connect(conn) => self.open(conn),
                Action::Close(conn, reason) => self.close(conn, reason),
                Action::Heartbeat(conn) => self.send_heartbeat(conn),
                Action::Send(transmit) => self.send(transmit),
                Action::Resolved(batch, outcome) => self.resolve(batch, outcome),
            }
        }
        panic!("progress: poll never runs dry");
    }

    fn check_rest(&mut self) {
        let (now, timer) = (self.instant(), self.sender.poll_timeout());
        assert!(timer.is_none_or(|at| !now.has_reached(at)), "progress: the driver would spin");
        assert_eq!(self.sender.pending(), self.ledger.live.len(), "one outcome per record");
        assert!(self.sender.pending() <= self.scenario.slots, "bounds: too many batches");
        self.ledger.check_deadlines(self.now, |batch| self.is_writing(batch));

        // A frame under suspicion of being too large waits for a heartbeat's reply as well.
        let idle = self.sender.in_flight() == 0
            && self.sender.pending() > 0
            && self.sender.active_nodes() > 0
            && !self.scenario.large_frames
            && self.wires.iter().all(|wire| wire.writing.is_empty());
        self.idle_since = idle.then(|| self.idle_since.unwrap_or(self.now));
    }

    fn is_writing(&self, batch: BatchId) -> bool {
        self.wires.iter().flat_map(|wire| &wire.writing).any(|writing| writing.0 == batch)
    }

    fn wire_of(&self, conn: Conn) -> usize {
        let wire = self.wires.iter().rposition(|wire| wire.conn == conn && wire.held);
        wire.expect("connections: an action on one that is closed")
    }

    fn open(&mut self, conn: Conn) {
        let second = self.wires.iter().any(|wire| wire.held && wire.conn.node == conn.node);
        assert!(!second, "bounds: a second connection to one node");
        let listed = self.listed.iter().find(|listed| listed.0 == conn.node);
        let (_, address) = *listed.expect("connections: a retired node is connected to");
        let delay = if self.dice.strikes(Case::ConnectHangs) { self.stall() } else { 1 };
        self.schedule(self.now + delay, Event::Connect(self.wires.len()));
        self.wires.push(Wire::new(conn, self.scenario.addresses[address]));
    }

    fn close(&mut self, conn: Conn, reason: CloseReason) {
        match reason {
            CloseReason::Abandoned => self.dice.note(Case::Abandoned),
            CloseReason::Silent => self.dice.note(Case::Silent),
            CloseReason::ConnectTimeout | CloseReason::Drained => {}
        }
        // The driver may have reported a break that crossed with this.
        if let Some(wire) = self.wires.iter_mut().rfind(|wire| wire.conn == conn) {
            let cut_short = !wire.writing.is_empty() && !self.ledger.shut_down;
            assert!(reason != CloseReason::Drained || !cut_short, "connections: not drained");
            wire.release();
        }
    }

    fn send_heartbeat(&mut self, conn: Conn) {
        let (index, mut bytes) = (self.wire_of(conn), vec![0; Heartbeat::OVERHEAD]);
        assert!(self.wires[index].writing.is_empty(), "framing: a heartbeat amid a frame");
        Heartbeat::request(0).encode(&mut bytes).unwrap();
        self.wires[index].outbox.push_back((bytes, None));
        self.soon(Event::Write(index));
    }

    fn send(&mut self, transmit: Transmit) {
        let (index, config) = (self.wire_of(transmit.conn), &self.scenario.config);
        assert!(self.wires[index].connected, "connections: sending before it is up");
        let listed = self.listed.iter().any(|listed| listed.0 == transmit.conn.node);
        assert!(listed, "connections: a retired node is sent a frame");
        assert!(!self.is_writing(transmit.batch), "buffers: sent while it is being written");
        let unwritten: u32 = self.wires[index].writing.iter().map(|writing| writing.1).sum();
        assert!(unwritten < config.write_window, "bounds: past the write window");
        if transmit.batch.index() == 0 {
            let last = std::mem::replace(&mut self.last_id, transmit.id);
            if last != 0 && last > transmit.id {
                self.dice.note(Case::IdWrap);
            }
        }

        let sending = self.ledger.sent(self.now, index, &transmit, config);
        let (batch, wire) = (&self.ledger.account(transmit.batch).batch, &mut self.wires[index]);
        wire.outbox.push_back((batch.frame(&transmit, sending), Some(transmit.batch)));
        wire.writing.push_back((transmit.batch, batch.size));
        self.soon(Event::Write(index));
    }

    fn resolve(&mut self, id: BatchId, outcome: Outcome) {
        assert!(!self.is_writing(id), "buffers: given back while it is being written");
        let account = self.ledger.ended(self.now, id, outcome, &self.servers);
        let mark = account.answer.and_then(|answer| answer.mark);
        self.app.settle(&account.batch, outcome, mark, &mut self.dice);
        // A source sends a failed batch again, so its failures are no progress.
        if outcome == Outcome::Stored || account.batch.kind.order != Order::Positioned {
            self.progress_at = self.progress_at.max(self.now);
        }
        match outcome {
            Outcome::Stored => self.dice.note(Case::Stored),
            Outcome::Failed { cause: Cause::TimedOut, .. } => self.dice.note(Case::TimedOut),
            Outcome::Failed { cause: Cause::TooLarge, .. } => self.dice.note(Case::TooLarge),
            _ => {}
        }
        if std::mem::take(&mut self.blocked) {
            self.soon(Event::Submit);
        }
    }

    fn submit(&mut self) {
        let room = self.sender.has_room();
        let Some(batch) = room.then(|| self.app.produce(self.now, &mut self.dice)).flatten() else {
            return self.blocked = true;
        };
        self.trace(format_args!("  batch {}: {batch:?}", self.ledger.accounts.len()));
        let id = self.sender.submit(batch.submission(self.scenario.epoch));
        self.ledger.submitted(id.expect("it said that it had room"), batch);

        let config = &self.scenario.config;
        let timeless = config.heartbeat_interval.or(config.repick_interval).is_none();
        let mut next = match self.dice.one_in(5) {
            true => self.now + self.dice.rng.u64(..u64::from(TIMEOUT)),
            false => self.now + self.dice.rng.u64(..3),
        };
        if self.app.is_nearly_done() {
            next = next.max(self.scenario.storm);
            // Long enough for a reading of the clock that was left lying about to mislead.
            if timeless && self.all_work() && self.now > self.scenario.storm && self.dice.one_in(4)
            {
                self.dice.note(Case::WeeksIdle);
                next += self.dice.rng.u64(20 * DAY..60 * DAY);
                self.progress_at = next;
            }
        }
        self.schedule(next, Event::Submit);
    }

    /// The faults that come from outside a connection.
    fn trouble(&mut self) {
        if self.now >= self.scenario.storm {
            return self.restore_first_address();
        }
        let delay = self.dice.rng.u64(1..40);
        self.schedule(self.now + delay, Event::Trouble);
        let wire = self.wires.len().checked_sub(self.dice.rng.usize(1..=3));
        if let Some(wire) = wire.filter(|&wire| self.wires[wire].connected) {
            self.trouble_wire(wire);
        }
        let server = self.dice.rng.usize(..self.servers.len());
        if self.dice.one_in(4) && self.dice.strikes(Case::Crash) {
            self.crash(server);
        }
        if self.dice.one_in(8) && self.dice.strikes(Case::ForgottenMarks) {
            self.servers[server].forget_marks();
        }
        if self.dice.strikes(Case::NodeAdded) {
            let address = self.dice.rng.usize(..self.scenario.addresses.len());
            self.list(address);
        }
        if !self.listed.is_empty() && self.dice.one_in(2) && self.dice.strikes(Case::NodeRetired) {
            self.retire_any();
        }
        if self.dice.strikes(Case::Repick) {
            self.sender.repick();
        }
        if !self.ledger.live.is_empty() && self.dice.strikes(Case::Cancel) {
            let (batch, _) = self.dice.pick(&self.ledger.live);
            self.ledger.cancelled(batch);
            self.sender.cancel(batch);
        }
        if self.dice.one_in(40) && self.dice.strikes(Case::ShutDown) {
            self.shut_down();
        }
    }

    fn trouble_wire(&mut self, wire: usize) {
        if self.dice.strikes(Case::Reset) {
            self.reset(wire);
        } else if self.dice.strikes(Case::BlackHole) {
            self.wires[wire].severed = true;
        } else if let Some(mut session) = self.wires[wire].session.clone()
            && self.dice.strikes(Case::Drain)
        {
            session.handle_drain(self.instant());
            self.keep(wire, session);
        }
    }

    fn crash(&mut self, index: usize) {
        self.trace(format_args!("server {index} crashes"));
        let (kept, down_until) = (self.dice.rng.usize(..3), self.now + self.stall());
        let server = &mut self.servers[index];
        server.recover(kept);
        server.waiting.clear();
        server.down_until = down_until;
        for wire in 0..self.wires.len() {
            if self.wires[wire].address.server == index && self.wires[wire].session.is_some() {
                self.close_by_server(wire);
            }
        }
    }

    fn list(&mut self, address: usize) {
        if self.listed.iter().all(|listed| listed.1 != address) {
            self.listed.extend(self.sender.add_node().map(|node| (node, address)));
        }
    }

    fn retire_any(&mut self) {
        let (node, _) = self.listed.swap_remove(self.dice.rng.usize(..self.listed.len()));
        self.trace(format_args!("{node:?} is retired"));
        self.sender.retire_node(node);
    }

    /// Progress needs one address that works.
    fn restore_first_address(&mut self) {
        self.list(0);
        if self.listed.iter().all(|listed| listed.1 != 0) {
            if self.listed.len() == self.scenario.nodes {
                self.retire_any();
            }
            self.schedule(self.now + 50, Event::Trouble);
        }
    }

    fn all_work(&self) -> bool {
        self.scenario.addresses.iter().all(|address| address.health == Health::Working)
    }

    /// Left alone, the sender ends up with as many connections as it was asked for.
    fn check_connections(&mut self) {
        let config = &self.scenario.config;
        if self.all_work() && config.repick_interval.is_none() {
            let until = self.now + 6 * u64::from(TIMEOUT);
            while self.now < until && self.step() {}
            let wanted = self.listed.len().min(config.connections.into());
            let held = self.wires.iter().filter(|wire| wire.held).count();
            assert_eq!((self.sender.active_nodes(), held), (wanted, wanted), "connections: count");
        }
    }

    fn shut_down(&mut self) {
        self.ledger.shut_down = true;
        self.listed.clear();
        self.sender.shut_down();
        self.drive();
    }

    /// The checks that need the whole history.
    fn audit(&self) {
        let Scenario { streams, addresses, producer, .. } = self.scenario;
        let first = &self.servers[addresses[0].server];
        let one_collector = addresses.len() == 1 && first.kind.keeps_marks;
        let remembers = !self.dice.has_struck(Case::ForgottenMarks);
        // A node that comes back may take another place in the table, and start new sequences.
        let one_sequence =
            one_collector && producer.is_some() && !self.dice.has_struck(Case::NodeRetired);
        self.ledger.check_failures(&self.servers);
        for (index, stream) in streams.iter().enumerate() {
            if stream.order == Order::Positioned {
                ledger::check_source(index, self.app.confirmed(index), &self.servers);
                for server in self.servers.iter().filter(|s| s.kind.keeps_marks && remembers) {
                    ledger::check_once(index, &server.log);
                    let own = server.log.iter().filter(|entry| entry.stream == index);
                    assert!(own.is_sorted_by_key(|entry| entry.records.start), "order: a source");
                }
            } else if stream.ack != AckMode::None {
                if stream.order == Order::Strict || one_sequence {
                    self.ledger.check_order(index, &self.servers);
                }
                if one_sequence && remembers {
                    ledger::check_once(index, &first.log);
                }
            }
        }
    }

    pub(crate) fn instant(&self) -> Instant {
        Instant(self.scenario.epoch.wrapping_add(self.now as u32))
    }

    pub(crate) fn schedule(&mut self, at: u64, event: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), event);
    }

    /// After the ordinary delay of a network.
    pub(crate) fn soon(&mut self, event: Event) {
        let at = self.now + self.dice.rng.u64(..3);
        self.schedule(at, event);
    }

    pub(crate) fn trace(&self, what: fmt::Arguments<'_>) {
        if self.tracing {
            println!("{:>6} {what}", self.now);
        }
    }
}
