//! The sender's decisions, one at a time. The simulator tries them together.

use dp_core::Instant;
use dp_core::sender::{Action, Answer, BatchId, Cause, CloseReason, Config, Conn, Lane, Node};
use dp_core::sender::{Order, Outcome, Sender, Slot, Submission, Tables, Transmit};
use dp_proto::{AckMode, Code};

/// A driver whose connections come up and take bytes at once, unless told otherwise.
struct Driver {
    core: Sender<'static>,
    now: Instant,
    stalled: Option<usize>,
    conns: Vec<Conn>,
    closes: Vec<CloseReason>,
    heartbeats: usize,
    outcomes: Vec<(BatchId, Outcome)>,
}

impl Driver {
    fn new(nodes: usize, config: Config) -> Self {
        let tables = Tables {
            slots: vec![Slot::EMPTY; 16].leak(),
            lanes: vec![Lane::EMPTY; 4].leak(),
            nodes: vec![Node::EMPTY; 8].leak(),
        };
        let mut core = Sender::new(Box::leak(config.into()), tables, Some(1), 7);
        (0..nodes).for_each(|_| _ = core.add_node().unwrap());
        let (conns, closes, outcomes) = Default::default();
        let now = Instant(u32::MAX - 100);
        let mut driver = Self { core, now, stalled: None, conns, closes, heartbeats: 0, outcomes };
        driver.run(0);
        driver
    }

    fn submit(&mut self, count: usize, batch: Submission) -> Vec<BatchId> {
        (0..count).map(|_| self.core.submit(batch).unwrap()).collect()
    }

    /// Lets `span` milliseconds pass, and gives what was sent.
    fn run(&mut self, span: u32) -> Vec<Transmit> {
        let (end, mut sent) = (self.now + span, Vec::new());
        loop {
            match self.core.poll(self.now) {
                Some(Action::Connect(conn)) => {
                    self.core.handle_connected(self.now, conn);
                    self.conns.push(conn);
                }
                Some(Action::Send(frame)) => {
                    if self.stalled != Some(frame.conn.node.index()) {
                        self.core.handle_sent(self.now, frame.conn, frame.batch);
                    }
                    sent.push(frame);
                }
                Some(Action::Heartbeat(conn)) => {
                    self.heartbeats += 1;
                    self.core.handle_answer(self.now, conn, Answer::default());
                }
                Some(Action::Close(_, reason)) => self.closes.push(reason),
                Some(Action::Resolved(batch, outcome)) => self.outcomes.push((batch, outcome)),
                None if self.now == end => return sent,
                None => self.now = self.core.poll_timeout().map_or(end, |at| at.earliest(end)),
            }
        }
    }

    fn answer(
        &mut self,
        frame: Transmit,
        error: Option<Code>,
        mark: Option<u64>,
    ) -> Option<BatchId> {
        self.core.handle_answer(self.now, frame.conn, Answer { id: Some(frame.id), error, mark })
    }
}

const PLAIN: Submission =
    Submission { lane: 0, size: 100, ack: AckMode::Source, order: Order::Loose, deadline: None };

fn nodes_of(frames: &[Transmit]) -> Vec<usize> {
    frames.iter().map(|frame| frame.conn.node.index()).collect()
}

#[test]
fn round_robin_skips_unwritable_and_saturated_nodes() {
    let mut d = Driver::new(3, Config { max_in_flight: 2, write_window: 1, ..Config::DEFAULT });
    d.stalled = Some(1);
    d.submit(7, PLAIN);
    let sent = d.run(0);
    assert_eq!(nodes_of(&sent), [0, 1, 2, 0, 2]);
    d.answer(sent[2], None, None);
    assert_eq!(nodes_of(&d.run(0)), [2]);
    assert_eq!((d.core.in_flight(), d.core.pending(), d.core.active_nodes()), (5, 6, 3));
}

#[test]
fn late_duplicate_and_stale_replies_resolve_nothing() {
    let mut d = Driver::new(1, Config::DEFAULT);
    d.submit(1, PLAIN);
    let first = d.run(0)[0];
    d.core.handle_closed(d.now, first.conn);
    let second = d.run(100)[0];
    assert_eq!((second.origin, second.again), (first.origin, true), "a resend keeps its number");
    assert_eq!(d.answer(first, None, None), None);
    assert_eq!(d.answer(Transmit { conn: first.conn, ..second }, None, None), None);
    assert_eq!(d.answer(second, None, None), Some(second.batch));
    d.run(0);
    assert_eq!(d.submit(1, PLAIN), [second.batch], "the slot is reused");
    d.run(0);
    assert_eq!(d.answer(second, None, None), None);
    assert_eq!(d.outcomes, [(second.batch, Outcome::Stored)]);
}

#[test]
fn a_busy_node_is_rested_unless_it_is_the_last() {
    let mut d = Driver::new(2, Config::DEFAULT);
    d.submit(1, PLAIN);
    let first = d.run(0)[0];
    d.answer(first, Some(Code::FULL), None);
    let second = d.run(0);
    assert_eq!(nodes_of(&second), [1]);
    d.answer(second[0], Some(Code::FULL), None);
    assert_eq!((d.run(20).len(), d.run(40).len()), (0, 1));
}

#[test]
fn an_unknown_stream_pauses_only_its_own_lane() {
    let mut d = Driver::new(1, Config::DEFAULT);
    let deadline = Some(d.now + 100);
    let refused = d.submit(1, Submission { deadline, ..PLAIN })[0];
    let frame = d.run(0)[0];
    d.answer(frame, Some(Code::NO_TOPIC), None);
    let other = d.submit(1, Submission { lane: 1, ..PLAIN });
    assert_eq!(d.run(100).iter().map(|frame| frame.batch).collect::<Vec<_>>(), other);
    let never_stored = Outcome::Failed { cause: Cause::TimedOut, maybe_stored: false };
    assert_eq!(d.outcomes, [(refused, never_stored)]);
}

#[test]
fn strict_order_pipelines_only_to_a_node_that_shows_marks() {
    for (mark, pipelined) in [(None, 1), (Some(1), 3)] {
        let mut d = Driver::new(2, Config::DEFAULT);
        d.submit(4, Submission { order: Order::Strict, ..PLAIN });
        let [first] = d.run(0)[..] else { panic!("one frame until the node is known") };
        d.answer(first, None, mark);
        let rest = d.run(0);
        assert_eq!(nodes_of(&rest), vec![first.conn.node.index(); pipelined]);
        let origins: Vec<_> = rest.iter().map(|frame| frame.origin.unwrap()).collect();
        assert_eq!(origins[0].after, None);
        assert!(origins.windows(2).all(|pair| pair[1].after == Some(pair[0].seq)));
    }
}

#[test]
fn a_retry_does_not_keep_a_number_below_that_of_an_earlier_batch() {
    let mut d = Driver::new(2, Config::DEFAULT);
    d.submit(2, PLAIN);
    let [first, second] = d.run(0)[..] else { panic!("one frame to each node") };
    d.core.handle_closed(d.now, first.conn);
    let moved = d.run(0)[0];
    d.answer(second, Some(Code::NO_TOPIC), None);
    let again = d.run(500)[0];
    assert_eq!((moved.conn, again.conn), (second.conn, second.conn));
    assert_eq!(again.origin.unwrap().after, Some(moved.origin.unwrap().seq));
}

#[test]
fn a_new_frame_follows_the_highest_number_on_its_node_wherever_that_stands_in_the_lane() {
    let mut d = Driver::new(2, Config::DEFAULT);
    d.submit(4, PLAIN);
    let sent = d.run(0);
    assert_eq!(nodes_of(&sent), [0, 1, 0, 1]);
    assert_eq!(sent[3].origin.unwrap().after, Some(sent[1].origin.unwrap().seq));
    d.answer(sent[2], None, None);
    d.core.handle_closed(d.now, sent[0].conn);
    let moved = d.run(100)[0];
    assert_eq!((moved.batch, moved.conn), (sent[0].batch, sent[1].conn));
    d.submit(2, PLAIN);
    let new = d.run(0);
    assert_eq!(nodes_of(&new), [0, 1]);
    assert_eq!(new[1].origin.unwrap().after, Some(moved.origin.unwrap().seq));
}

#[test]
fn a_half_written_frame_that_expires_closes_its_connection() {
    let mut d = Driver::new(1, Config::DEFAULT);
    d.stalled = Some(0);
    let batch = d.submit(1, Submission { deadline: Some(d.now + 500), ..PLAIN })[0];
    d.run(500);
    assert_eq!(d.closes, [CloseReason::Abandoned]);
    assert_eq!(
        d.outcomes,
        [(batch, Outcome::Failed { cause: Cause::TimedOut, maybe_stored: true })]
    );
}

#[test]
fn a_lost_reply_costs_a_resend_and_silence_costs_the_connection() {
    let mut d = Driver::new(1, Config::DEFAULT);
    let lost = d.submit(1, PLAIN)[0];
    d.run(5_000);
    d.submit(1, PLAIN);
    let later = d.run(0)[0];
    d.answer(later, None, None);
    assert_eq!((d.run(5_000)[0].batch, d.closes.len()), (lost, 0));
    assert_eq!(d.run(10_100)[0].batch, lost);
    assert_eq!(d.closes, [CloseReason::Silent]);
}

#[test]
fn silence_costs_the_connection_after_weeks_without_data_too() {
    let mut d = Driver::new(1, Config { heartbeat_interval: None, ..Config::DEFAULT });
    (0..3).for_each(|_| _ = d.run(dp_core::MAX_MILLIS));
    d.submit(1, PLAIN);
    d.run(10_000);
    assert_eq!(d.closes, [CloseReason::Silent]);
}

#[test]
fn only_a_large_frame_is_blamed_for_closes() {
    for (size, blamed) in [(60_000, false), (70_000, true)] {
        let mut d = Driver::new(1, Config::DEFAULT);
        let batch = d.submit(1, Submission { size, ..PLAIN })[0];
        for _ in 0..3 {
            let frame = d.run(1_000)[0];
            d.core.handle_closed(d.now, frame.conn);
        }
        d.run(0);
        let too_large = (batch, Outcome::Failed { cause: Cause::TooLarge, maybe_stored: true });
        assert_eq!(d.outcomes, Vec::from_iter(blamed.then_some(too_large)));
    }
}

#[test]
fn no_ack_ends_when_written_and_carries_no_number() {
    let mut d = Driver::new(1, Config::DEFAULT);
    let batch = d.submit(1, Submission { ack: AckMode::None, ..PLAIN })[0];
    assert_eq!(d.run(0)[0].origin, None);
    assert_eq!(d.outcomes, [(batch, Outcome::Written)]);
}

#[test]
fn idle_connections_get_heartbeats_or_no_timer_at_all() {
    let mut d = Driver::new(1, Config::DEFAULT);
    d.run(95_000);
    assert_eq!(d.heartbeats, 3);
    let d = Driver::new(1, Config { heartbeat_interval: None, ..Config::DEFAULT });
    assert_eq!(d.core.poll_timeout(), None);
}

#[test]
fn a_retired_node_drains_first() {
    let mut d = Driver::new(2, Config::DEFAULT);
    d.submit(1, PLAIN);
    let frame = d.run(0)[0];
    d.core.retire_node(frame.conn.node);
    d.submit(2, PLAIN);
    assert_eq!((nodes_of(&d.run(0)), d.closes.len()), (vec![1, 1], 0));
    d.answer(frame, None, None);
    d.run(0);
    assert_eq!(d.closes, [CloseReason::Drained]);
}

#[test]
fn repicking_visits_every_node_and_keeps_the_count() {
    let mut d =
        Driver::new(8, Config { connections: 2, repick_interval: Some(1_000), ..Config::DEFAULT });
    for _ in 0..60 {
        d.run(1_000);
        assert_eq!(d.core.active_nodes(), 2);
    }
    assert!((0..8).all(|node| d.conns.iter().any(|conn| conn.node.index() == node)));
}

#[test]
fn an_unshuffled_sender_sits_out_a_restart_before_it_moves() {
    let mut d = Driver::new(2, Config { connections: 1, shuffle: false, ..Config::DEFAULT });
    for _ in 0..6 {
        let conn = *d.conns.last().unwrap();
        assert_eq!(conn.node.index(), 0);
        d.core.handle_closed(d.now, conn);
        d.run(2_000);
    }
    assert_eq!(d.conns.last().unwrap().node.index(), 1);
}
