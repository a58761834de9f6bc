//! The memory budget: who waits, who is refused, and who cannot take it all.

use std::pin::pin;
use std::task::{Context, Waker};
use std::thread;

use dp_uring::testing::{Action, Mode, TestServer};
use dp_uring::{Actor, Code, Config, Producer, SendError};

use crate::rig::*;

const MEMORY: usize = 256 << 10;

on_all!(
    a_full_sender_refuses_or_blocks_and_loses_nothing,
    closing_releases_a_blocked_caller,
    a_stalled_stream_leaves_room_for_others,
    lingering_batches_make_way_under_pressure,
    s7_an_unknown_stream_cannot_use_up_the_memory,
);

/// Sends until the memory is full, and gives what was accepted.
fn fill(producer: &Producer) -> Vec<Vec<u8>> {
    let all = (0..MEMORY / 1000).map(|number| noise(1000, number));
    let accepted: Vec<_> = all.take_while(|record| producer.try_send(record).is_ok()).collect();
    assert!((MEMORY / 4000..MEMORY / 1000).contains(&accepted.len()), "{}", accepted.len());
    accepted
}

fn small(server: &TestServer) -> Config {
    Config { memory: MEMORY, ..lingering(server) }
}

fn a_full_sender_refuses_or_blocks_and_loses_nothing(driver: Driver) {
    let mut server = server_in(Mode::Down);
    let sender = driver.start(small(&server));
    let producer = sender.stream("s");
    let mut sent = fill(&producer);
    let more = noise(30_000, 0);
    let full = producer.try_send(&more).unwrap_err();
    assert_eq!(
        (&full, full.actor(), full.java_code()),
        (&SendError::Full, Actor::Nobody, Some(74))
    );
    assert_eq!(producer.send_timeout(&more, ms(20)), Err(SendError::Full));
    let mut batch = dp_uring::Batch::from_iter([&more]);
    assert_eq!(producer.try_send_batch(&batch).unwrap_err(), SendError::Full);
    assert_eq!(producer.send_batch(batch.timeout(ms(20))).unwrap_err(), SendError::Full);
    let dropped = pin!(producer.send_async(&more)).poll(&mut Context::from_waker(Waker::noop()));
    assert!(dropped.is_pending());
    assert!(sender.stats().memory_bytes <= MEMORY as u64);

    sent.push(noise(30_000, 1));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| producer.send(sent.last().unwrap()).unwrap());
        thread::sleep(ms(50));
        assert!(!blocked.is_finished());
        server.set_mode(Mode::Serve);
    });
    sender.flush().unwrap();
    assert!(server.stored() == sent);
    wait_until(|| sender.stats().memory_bytes == 0);
}

fn closing_releases_a_blocked_caller(driver: Driver) {
    let server = server_in(Mode::Down);
    let sender = driver.start(small(&server));
    let producer = sender.stream("s");
    let accepted = fill(&producer).len();
    thread::scope(|scope| {
        let blocked = scope.spawn(|| producer.send(&noise(30_000, 0)));
        assert_eq!(sender.close(ms(50)).unwrap_err().records, accepted as u64);
        assert_eq!(blocked.join().unwrap(), Err(SendError::Closed));
    });
}

fn a_stalled_stream_leaves_room_for_others(driver: Driver) {
    let server = TestServer::start();
    server.on_frame(|frame| if frame.stream == "stalled" { Action::Ignore } else { Action::Ack });
    let sender = driver.start(small(&server));
    fill(&sender.stream("stalled"));
    let good = sender.stream("good");
    good.send_all(records(0..50_000)).unwrap();
    good.send_wait(&record(50_000)).unwrap();
    assert!(server.stored() == records(0..50_001));
}

fn lingering_batches_make_way_under_pressure(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(small(&server));
    let producers: Vec<_> = (0..500).map(|stream| sender.stream(&format!("s{stream}"))).collect();
    for (number, producer) in producers.iter().enumerate() {
        producer.send_timeout(&record(number), PATIENCE).unwrap();
    }
    sender.flush().unwrap();
    assert_eq!(stored_by([&server]), records(0..500));
}

fn s7_an_unknown_stream_cannot_use_up_the_memory(driver: Driver) {
    let server = TestServer::start();
    server.on_frame(|frame| match &*frame.stream {
        "unknown" => refuse(Code::UNCONFIGURED_ID),
        _ => Action::Ack,
    });
    let sender = driver.start(Config { memory: 4 << 20, ..config_to(&server) });
    let (unknown, good) = (sender.stream("unknown"), sender.stream("good"));
    unknown.send(b"first").unwrap();
    wait_until(|| unknown.refusal().is_some());
    let error = (0..5000).find_map(|number| unknown.send(&noise(1000, number)).err()).unwrap();
    assert!(matches!(&error, SendError::Refused(refusal) if refusal.code == Code::UNCONFIGURED_ID));
    assert_eq!((error.actor(), error.java_code()), (Actor::Operator, Some(155)));
    assert!(sender.stats().memory_bytes < 1 << 20);

    // The good stream has the rest of the memory, and is never paused or made to send twice.
    let sent: Vec<_> = (0..2000).map(|number| noise(1000, number)).collect();
    sent.iter().for_each(|record| good.try_send(record).unwrap());
    server.wait_until(|server| server.stored().len() == sent.len());
    assert!(server.stored() == sent && server.accepted() == 1);

    // A new stream is unknown only for a while.
    server.on_frame(|_| Action::Ack);
    sender.flush().unwrap();
    unknown.send_wait(b"known now").unwrap();
}
