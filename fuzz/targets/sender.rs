//! Any sequence of calls on the sender's state machine, stale and senseless ones included.
//!
//! It must not panic or spin, must end each batch once, and must claim no success that it was not
//! told of.

#![no_main]

use dp_core::sender::{Action, Answer, BatchId, Config, Conn, Lane, Node, NodeId, Order, Outcome};
use dp_core::sender::{Sender, Slot, Submission, Tables, Transmit};
use dp_core::{Backoff, Instant};
use dp_proto::{AckMode, Code};
use libfuzzer_sys::arbitrary::{self, Arbitrary};

#[derive(Arbitrary, Debug)]
struct Input {
    tables: [u8; 3],
    limits: [u8; 3],
    spans: [u8; 4],
    intervals: [Option<u8>; 2],
    switches: [bool; 3],
    start: u32,
    calls: Vec<Call>,
}

/// A `u8` that names a connection, frame, batch or node counts back from the newest.
#[derive(Arbitrary, Debug)]
enum Call {
    Submit { lane: u8, kilobytes: u8, ack: u8, order: u8, deadline: Option<u8> },
    Cancel(u8),
    PollOnce,
    PollAll,
    Wait(u8),
    WaitLong(u32),
    WaitForTimer,
    AddNode,
    RetireNode(u8),
    Repick,
    Connected(u8),
    Closed(u8),
    Sent(u8),
    Answer { frame: u8, error: Option<u8>, mark: bool },
    Stray { conn: u8, id: Option<u32> },
    ShutDown,
}

const CODES: [Code; 5] = [Code::FULL, Code::NO_TOPIC, Code::EARLY, Code::UNKNOWN, Code::BAD_ATTRS];

libfuzzer_sys::fuzz_target!(|input: Input| {
    let [connections, max_in_flight, window] = input.limits.map(u16::from);
    let [connect_timeout, reply_timeout, first, cap] = input.spans.map(u32::from);
    let [repick_interval, heartbeat_interval] = input.intervals.map(|span| span.map(u32::from));
    let [shuffle, greet, numbered] = input.switches;
    let config = Config {
        connections: connections % 4,
        shuffle,
        repick_interval,
        max_in_flight: max_in_flight % 8,
        write_window: u32::from(window) << 10,
        connect_timeout,
        reply_timeout,
        heartbeat_interval,
        greet,
        backoff: Backoff { first, cap },
        slow_backoff: Backoff { first: cap, cap: first },
    };
    let [slots, lanes, nodes] = input.tables.map(usize::from);
    let tables = Tables {
        slots: &mut [Slot::EMPTY; 8][..slots % 9],
        lanes: &mut [Lane::EMPTY; 3][..lanes % 4],
        nodes: &mut [Node::EMPTY; 4][..nodes % 5],
    };
    let sender = Sender::new(&config, tables, numbered.then_some(1), input.start);
    let mut run = Run { sender, now: Instant(input.start), seen: Seen::default() };
    for call in input.calls {
        run.call(call);
        let Run { sender, seen, .. } = &run;
        assert_eq!(sender.pending(), seen.live.iter().flatten().count());
        assert!(sender.in_flight() <= sender.pending());
    }
    run.call(Call::ShutDown);
    run.call(Call::PollAll);
    assert_eq!((run.sender.pending(), run.sender.poll_timeout()), (0, None));
});

struct Run<'a> {
    sender: Sender<'a>,
    now: Instant,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    nodes: Vec<NodeId>,
    conns: Vec<Conn>,
    frames: Vec<Transmit>,
    batches: Vec<BatchId>,
    live: [Option<Live>; 8],
}

/// A batch that has not ended.
#[derive(Default)]
struct Live {
    latest: Option<Transmit>,
    acknowledged: bool,
    written: bool,
}

fn recent<T: Copy>(all: &[T], back: u8) -> Option<T> {
    all.iter().rev().nth(usize::from(back).checked_rem(all.len())?).copied()
}

impl Run<'_> {
    fn call(&mut self, call: Call) -> Option<()> {
        let Self { sender, seen, .. } = self;
        let now = self.now;
        match call {
            Call::Submit { lane, kilobytes, ack, order, deadline } => {
                let batch = sender.submit(Submission {
                    lane: lane.into(),
                    size: u32::from(kilobytes) << 10,
                    ack: recent(&[AckMode::None, AckMode::Sink, AckMode::Source], ack)?,
                    order: recent(&[Order::Positioned, Order::Strict, Order::Loose], order)?,
                    deadline: deadline.map(|span| now + span.into()),
                })?;
                assert!(seen.live[batch.index()].replace(Live::default()).is_none());
                seen.batches.push(batch);
            }
            Call::Cancel(batch) => sender.cancel(recent(&seen.batches, batch)?),
            Call::PollOnce => self.poll()?,
            Call::PollAll => {
                assert!((0..1000).any(|_| self.poll().is_none()), "poll never runs dry");
                let timer = self.sender.poll_timeout()?;
                assert!(!now.has_reached(timer), "a timer is due, with nothing to do");
            }
            Call::Wait(span) => self.now = now + span.into(),
            Call::WaitLong(span) => self.now = now + span,
            Call::WaitForTimer => self.now = now + sender.poll_timeout()?.since(now),
            Call::AddNode => seen.nodes.push(sender.add_node()?),
            Call::RetireNode(node) => sender.retire_node(recent(&seen.nodes, node)?),
            Call::Repick => sender.repick(),
            Call::Connected(conn) => sender.handle_connected(now, recent(&seen.conns, conn)?),
            Call::Closed(conn) => sender.handle_closed(now, recent(&seen.conns, conn)?),
            Call::Sent(frame) => {
                let Transmit { conn, batch, .. } = recent(&seen.frames, frame)?;
                sender.handle_sent(now, conn, batch);
                seen.live[batch.index()].as_mut()?.written = true;
            }
            Call::Answer { frame, error, mark } => {
                let Transmit { conn, id, .. } = recent(&seen.frames, frame)?;
                let error = error.and_then(|code| recent(&CODES, code));
                self.answer(conn, Answer { id: Some(id), error, mark: mark.then_some(0) });
            }
            Call::Stray { conn, id } => {
                let conn = recent(&seen.conns, conn)?;
                self.answer(conn, Answer { id, ..Answer::default() });
            }
            Call::ShutDown => sender.shut_down(),
        }
        None
    }

    fn answer(&mut self, conn: Conn, answer: Answer) {
        let Some(batch) = self.sender.handle_answer(self.now, conn, answer) else { return };
        let live = self.seen.live[batch.index()].as_mut().expect("an answer for a live batch");
        assert_eq!(live.latest.map(|frame| frame.id), answer.id, "it answers another frame");
        live.acknowledged |= answer.error.is_none();
    }

    fn poll(&mut self) -> Option<()> {
        match self.sender.poll(self.now)? {
            Action::Connect(conn) => self.seen.conns.push(conn),
            Action::Close(..) | Action::Heartbeat(_) => {}
            Action::Send(frame) => {
                let live = self.seen.live[frame.batch.index()].as_mut().expect("a live batch");
                assert_eq!(frame.again, live.latest.replace(frame).is_some());
                self.seen.frames.push(frame);
            }
            Action::Resolved(batch, outcome) => {
                let live = self.seen.live[batch.index()].take().expect("one outcome");
                assert_eq!(outcome == Outcome::Stored, live.acknowledged);
                assert!(outcome != Outcome::Written || live.written);
            }
        }
        Some(())
    }
}
