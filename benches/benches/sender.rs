//! What the sender's state machine spends on a batch, from submission to outcome.

use std::collections::VecDeque;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use dp_core::Instant;
use dp_core::sender::{Action, Answer, Config, Lane, Node, Order, Outcome, Sender, Slot};
use dp_core::sender::{Submission, Tables};

/// A name, then nodes, lanes, batches in flight and their order.
const SHAPES: [(&str, usize, usize, usize, Order); 5] = [
    ("1 node, 1 in flight", 1, 1, 1, Order::Loose),
    ("1 node, 64 in flight", 1, 1, 64, Order::Loose),
    ("1 node, 64 in flight, ordered", 1, 1, 64, Order::Strict),
    ("7 nodes, 256 in flight", 7, 1, 256, Order::Loose),
    ("7 nodes, 256 in flight, 1000 streams", 7, 1000, 256, Order::Loose),
];

fn batches(criterion: &mut Criterion) {
    for (name, node_count, lane_count, window, order) in SHAPES {
        let slots = &mut vec![Slot::EMPTY; window];
        let (lanes, nodes) =
            (&mut vec![Lane::EMPTY; lane_count], &mut vec![Node::EMPTY; node_count]);
        let mut sender = Sender::new(&Config::DEFAULT, Tables { slots, lanes, nodes }, Some(1), 1);
        while sender.add_node().is_some() {}
        let (now, mut lane, mut unanswered) = (Instant(0), 0, VecDeque::new());

        // The window stays full, and its oldest frame is answered when nothing else is left to do.
        let mut one_batch = || {
            while sender.has_room() {
                lane = (lane + 1) % lane_count as u32;
                sender.submit(Submission { lane, size: 10_000, order, ..Submission::default() });
            }
            loop {
                match sender.poll(now) {
                    Some(Action::Connect(conn)) => sender.handle_connected(now, conn),
                    Some(Action::Send(frame)) => {
                        sender.handle_sent(now, frame.conn, frame.batch);
                        unanswered.push_back(frame);
                    }
                    Some(Action::Resolved(_, Outcome::Stored)) => return sender.poll_timeout(),
                    Some(other) => panic!("{other:?}"),
                    None => {
                        let frame = unanswered.pop_front().expect("a frame in flight");
                        let mark = frame.origin.map(|origin| origin.seq);
                        let answer = Answer { id: Some(frame.id), error: None, mark };
                        sender.handle_answer(now, frame.conn, answer);
                    }
                }
            }
        };
        criterion.bench_function(&format!("sender/{name}"), |bencher| bencher.iter(&mut one_batch));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500));
    targets = batches
}
criterion_main!(benches);
