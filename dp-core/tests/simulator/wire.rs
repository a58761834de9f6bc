//! One connection, from the driver's write queue to the server's session and back.

use std::collections::VecDeque;

use dp_core::origin::Verdict;
use dp_core::sender::{self, BatchId, Conn};
use dp_core::session::{Answer, Context, Data, Echo, Input, Outcome, Refusal, Response, Rules};
use dp_core::session::{Session, Step};
use dp_proto::{Code, Reply, next_frame};

use crate::app::SENDING;
use crate::dice::Case;
use crate::scenario::{Address, Health, TIMEOUT};
use crate::server::{Entry, Held};
use crate::world::{Event, World};

const RULES: Rules =
    Rules { idle: dp_core::MAX_MILLIS, frame_time: 2 * TIMEOUT, require_signature: false };
const SERVER_IP: &str = "10.0.0.1";
const FRAME_LIMIT: usize = 4096;

pub(crate) struct Wire {
    pub(crate) conn: Conn,
    pub(crate) address: Address,
    /// Whether the sender still counts it as its own. Events go on reaching it afterwards.
    pub(crate) held: bool,
    pub(crate) connected: bool,
    /// No byte enters or leaves any more. The server may still read what it has.
    pub(crate) severed: bool,
    /// Frames to write, each with its batch unless it is a heartbeat.
    pub(crate) outbox: VecDeque<(Vec<u8>, Option<BatchId>)>,
    /// Batches whose buffers the driver holds, with their sizes.
    pub(crate) writing: VecDeque<(BatchId, u32)>,
    upstream: Vec<u8>,
    /// `None` before the server accepts and after it closes.
    pub(crate) session: Option<Session>,
    downstream: Vec<u8>,
    inbox: Vec<u8>,
    write_from: u64,
    read_from: u64,
}

impl Wire {
    pub(crate) fn new(conn: Conn, address: Address) -> Self {
        let (outbox, writing, upstream, downstream, inbox) = Default::default();
        let (held, connected, severed, session) = (true, false, false, None);
        let (write_from, read_from) = (0, 0);
        #[rustfmt::skip]
        return Self {
            conn, address, held, connected, severed, outbox, writing, upstream, session, downstream,
            inbox, write_from, read_from,
        };
    }

    /// The sender lets go.
    pub(crate) fn release(&mut self) {
        self.held = false;
        self.outbox.clear();
        self.writing.clear();
    }
}

impl World<'_> {
    pub(crate) fn connect(&mut self, index: usize) {
        let (now, wire) = (self.instant(), &mut self.wires[index]);
        let down = self.now < self.servers[wire.address.server].down_until;
        if down
            || wire.address.health == Health::Refusing
            || self.dice.strikes(Case::ConnectRefused)
        {
            return self.report_broken(index);
        }
        wire.connected = true;
        wire.session = (wire.address.health != Health::Deaf).then(|| Session::new(now));
        self.sender.handle_connected(now, wire.conn);
    }

    pub(crate) fn report_broken(&mut self, index: usize) {
        self.wires[index].release();
        self.sender.handle_closed(self.instant(), self.wires[index].conn);
    }

    /// Breaks a connection, and lets the sender know a little later.
    pub(crate) fn reset(&mut self, index: usize) {
        self.wires[index].severed = true;
        self.soon(Event::Broken(index));
    }

    pub(crate) fn close_by_server(&mut self, index: usize) {
        self.wires[index].session = None;
        self.reset(index);
    }

    pub(crate) fn write(&mut self, index: usize) {
        if self.dice.strikes(Case::WriteStall) {
            self.wires[index].write_from = self.now + self.stall();
        }
        let wire = &mut self.wires[index];
        let Some((bytes, batch)) = wire.outbox.front_mut() else { return };
        if self.now < wire.write_from {
            let at = wire.write_from;
            return self.schedule(at, Event::Write(index));
        }
        let partial = self.dice.strikes(Case::PartialWrite);
        let len = if partial { self.dice.rng.usize(..bytes.len()) } else { bytes.len() };
        wire.upstream.extend(bytes.drain(..len).filter(|_| !wire.severed));
        if partial {
            self.soon(Event::Write(index));
        } else {
            let batch = *batch;
            wire.outbox.pop_front();
            if let Some(batch) = batch {
                let delay = if self.dice.strikes(Case::LateCompletion) { 30 } else { 0 };
                self.schedule(self.now + delay, Event::Sent(index, batch));
            }
        }
        self.soon(Event::Read(index));
    }

    pub(crate) fn report_sent(&mut self, index: usize, batch: BatchId) {
        let (now, wire) = (self.instant(), &mut self.wires[index]);
        if wire.held {
            wire.writing.retain(|writing| writing.0 != batch);
            self.ledger.written(batch);
        }
        self.sender.handle_sent(now, wire.conn, batch);
    }

    /// The server takes one frame, if a whole one has come.
    pub(crate) fn read(&mut self, index: usize) {
        if self.dice.strikes(Case::ReadStall) {
            self.wires[index].read_from = self.now + self.stall();
        }
        let wire = &mut self.wires[index];
        let Some(mut session) = wire.session.clone() else { return };
        if self.now < wire.read_from {
            let at = wire.read_from;
            return self.schedule(at, Event::Read(index));
        }
        let split = next_frame(&wire.upstream, FRAME_LIMIT).expect("framing: a torn frame");
        if let Some(len) = split.map(|(frame, _)| frame.len()) {
            let frame: Vec<_> = wire.upstream.drain(..len).collect();
            let now = self.instant();
            let context =
                Context { rules: &RULES, directory: &(), address: SERVER_IP, now, unix_ms: 1 };
            match session.handle_frame(&frame, &context, &mut []) {
                Step::Heartbeat(reply) => self.reply(index, |out| reply.encode(out).unwrap()),
                Step::Data(data) => self.take(index, &mut session, data),
                Step::Refused(answer) => {
                    assert_eq!(answer.outcome.refusal, Some(Refusal::of(Code::DRAINING)));
                    self.answer(index, &mut session, &answer);
                }
                Step::Stop => panic!("framing: the server cannot follow the stream"),
            }
        }
        self.keep(index, session);
    }

    fn take(&mut self, index: usize, session: &mut Session, mut data: Data<'_>) {
        let (Address { server, health }, origin) = (self.wires[index].address, data.head.origin);
        let sending = data.head.attrs.number(SENDING).unwrap() as usize;
        let number = self.ledger.sendings[sending].batch;
        let batch = &self.ledger.accounts[number].batch;
        let records = data.head.layout.records(data.body);
        let numbers = records.map(|record| dp_proto::parse_number(record.unwrap().data).unwrap());
        assert!(numbers.eq(batch.records.clone().map(u64::from)), "framing: other records came");
        assert_eq!(data.head.ack, batch.kind.ack, "ack mode: the server was asked for another");
        if batch.size > self.servers[server].kind.frame_limit {
            return self.close_by_server(index);
        }

        let (stream, records) = (batch.stream, batch.records.clone());
        let entry = Entry { batch: number, stream, records, origin, step: self.steps };
        let refusal = if health == Health::Full || self.dice.strikes(Case::Busy) {
            Some(Code::FULL)
        } else if self.dice.strikes(Case::UnknownStream) {
            Some(Code::NO_TOPIC)
        } else if self.dice.strikes(Case::Rejected) {
            Some(Code::BAD_RECORDS)
        } else {
            match self.servers[server].offer(entry) {
                Verdict::Store => {
                    self.dice.strikes(Case::StoredAndRefused).then_some(Code::SINK_REFUSED)
                }
                Verdict::Repeat => {
                    self.dice.note(Case::Repeat);
                    if self.wires[index].held {
                        self.ledger.dropped_as_repeat(sending, server, &self.servers);
                    }
                    None
                }
                Verdict::Refuse(code) => {
                    self.dice.note(if code == Code::EARLY { Case::Early } else { Case::Overlap });
                    Some(code)
                }
            }
        };
        self.trace(format_args!("server {server} takes batch {number} {origin:?}: {refusal:?}"));
        session.handle_deferred(&mut data.ticket);
        let (ticket, echo) = (data.ticket, data.echo.attrs.to_vec());
        let mark = self.servers[server].mark(origin);
        self.servers[server].waiting.push(Held { wire: index, ticket, echo, refusal, mark });
        if self.servers[server].waiting.len() == 1 {
            let delay = self.dice.rng.u64(..10);
            self.schedule(self.now + delay, Event::Sync(server));
        }
    }

    pub(crate) fn sync(&mut self, server: usize) {
        let failed = self.dice.strikes(Case::FailedSync);
        match failed {
            true => self.servers[server].recover(0),
            false => self.servers[server].sync(),
        }
        for held in std::mem::take(&mut self.servers[server].waiting) {
            let Some(mut session) = self.wires[held.wire].session.clone() else { continue };
            let outcome = match failed {
                true => Refusal::of(Code::FULL).into(),
                false => Outcome { refusal: held.refusal.map(Refusal::of), mark: held.mark },
            };
            let echo = Echo { attrs: &held.echo, body: &[] };
            self.answer(held.wire, &mut session, &Answer { ticket: held.ticket, echo, outcome });
            self.keep(held.wire, session);
        }
    }

    /// Puts a session back after it has been used, or closes it if it says so.
    pub(crate) fn keep(&mut self, index: usize, mut session: Session) {
        let (now, wire) = (self.instant(), &mut self.wires[index]);
        let input = if wire.upstream.is_empty() { Input::Empty } else { Input::Partial };
        session.handle_status(input, false, now);
        if session.poll_close(&RULES, now).is_some() {
            self.close_by_server(index);
        } else if let Some(place) = &mut wire.session {
            *place = session;
        }
    }

    fn answer(&mut self, index: usize, session: &mut Session, answer: &Answer<'_>) {
        if session.handle_answer(answer, self.instant()) == Response::Reply {
            self.reply(index, |out| answer.encode(SERVER_IP, out).unwrap());
        }
    }

    fn reply(&mut self, index: usize, encode: impl FnOnce(&mut [u8]) -> usize) {
        let out = &mut [0; 600];
        let len = encode(out);
        if self.dice.strikes(Case::GarbledReply) {
            out[4] = 0x1F;
        }
        let bytes = &out[..len];
        if self.dice.strikes(Case::DuplicateReply) {
            let at = self.now + self.stall();
            self.schedule(at, Event::Reply(index, bytes.to_vec()));
        }
        if self.dice.strikes(Case::LateReply) {
            let at = self.now + self.stall();
            self.schedule(at, Event::Reply(index, bytes.to_vec()));
        } else if self.dice.strikes(Case::ReorderedReply) {
            self.schedule(self.now + 12, Event::Reply(index, bytes.to_vec()));
        } else if !self.dice.strikes(Case::LostReply) {
            self.pass_down(index, bytes);
        }
    }

    pub(crate) fn pass_down(&mut self, index: usize, bytes: &[u8]) {
        if !self.wires[index].severed {
            self.wires[index].downstream.extend(bytes);
            self.soon(Event::Receive(index));
        }
    }

    pub(crate) fn receive(&mut self, index: usize) {
        let mut len = self.wires[index].downstream.len();
        if len > 0 && self.dice.strikes(Case::PartialRead) {
            len = self.dice.rng.usize(..len);
            self.soon(Event::Receive(index));
        }
        let (now, wire) = (self.instant(), &mut self.wires[index]);
        wire.inbox.extend(wire.downstream.drain(..len));
        while let Some((frame, _)) = next_frame(&wire.inbox, FRAME_LIMIT).unwrap() {
            let Ok(reply) = Reply::decode(frame) else { return self.report_broken(index) };
            let answer = sender::Answer::of(&reply);
            if let Some(batch) = self.sender.handle_answer(now, wire.conn, answer) {
                assert!(wire.held, "matching: a reply on a closed connection counted");
                self.ledger.answered(batch, index, answer);
            }
            wire.inbox.drain(..frame.len());
        }
    }

    /// A delay on either side of the reply timeout.
    pub(crate) fn stall(&mut self) -> u64 {
        let longest = self.dice.pick(&[TIMEOUT / 10, TIMEOUT, 3 * TIMEOUT]);
        self.dice.rng.u64(..u64::from(longest))
    }
}
