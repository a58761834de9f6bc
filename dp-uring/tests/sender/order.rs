//! Ordered mode, and retries that store nothing twice.

use std::collections::HashSet;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use dp_uring::testing::{Action, Mode, TestServer};
use dp_uring::{Cause, Code, Config, Position, Route, SendError};

use crate::rig::*;

on_all!(
    s6_first_arrivals_are_in_order,
    s6_waiting_callers_keep_their_turn,
    an_ordered_key_stays_with_one_node,
    order_is_pipelined_only_toward_a_collector,
    lost_acks_and_restarts_store_nothing_twice,
    without_numbering_a_lost_ack_is_a_repeat,
    a_source_resumes_from_the_mark,
);

fn ordered(key: &str) -> Route {
    Route::new("g", "s").key(key).ordered()
}

fn s6_first_arrivals_are_in_order(driver: Driver) {
    for collector in [false, true] {
        let server = TestServer::start();
        if collector {
            server.keep_marks();
        }
        let mut script = vec![Action::Ack; 8];
        (script[2], script[7]) = (refuse(Code::FULL), Action::StoreAndCut);
        server.script(script);
        let config = Config { memory: 64 << 10, batch_records: 100, ..config_to(&server) };
        let sender = driver.start(config);
        let producer = sender.producer(ordered("k")).unwrap();
        for number in 0..10_000 {
            producer.send(&record(number)).unwrap();
            assert!(sender.stats().memory_bytes <= 64 << 10);
        }
        sender.close(PATIENCE).unwrap();
        let (mut stored, mut seen) = (server.stored(), HashSet::new());
        assert_eq!(stored.len() == 10_000, collector, "only a collector drops the repeat");
        stored.retain(|record| seen.insert(record.clone()));
        assert!(stored == records(0..10_000));
    }
}

fn s6_waiting_callers_keep_their_turn(driver: Driver) {
    let mut server = server_in(Mode::Down);
    let sender = driver.start(Config { memory: 64 << 10, batch_records: 1, ..config_to(&server) });
    let producer = sender.producer(ordered("k")).unwrap();
    let queued = (0..1000).take_while(|&number| producer.try_send(&record(number)).is_ok()).count();
    let later = records(queued..queued + 3);
    let (mut first, mut second) =
        (pin!(producer.send_async(&later[0])), batch(queued + 1..queued + 2));
    let mut second = pin!(producer.send_batch_async(second.timeout(PATIENCE)));
    let mut third = pin!(producer.send_async(&later[2]));
    let mut callers: [std::pin::Pin<&mut dyn Future<Output = _>>; 3] =
        [first.as_mut(), second.as_mut(), third.as_mut()];
    let context = &mut Context::from_waker(Waker::noop());
    assert!(callers.iter_mut().all(|caller| caller.as_mut().poll(context).is_pending()));

    server.set_mode(Mode::Serve);
    sender.flush().unwrap();
    assert_eq!(producer.try_send(b"newcomer"), Err(SendError::Full), "there is room, and a queue");
    // The last to come asks first, each time.
    let mut waiting: Vec<_> = callers.into_iter().rev().collect();
    wait_until(|| {
        waiting.retain_mut(|caller| !matches!(caller.as_mut().poll(context), Poll::Ready(Ok(_))));
        waiting.is_empty()
    });
    sender.close(PATIENCE).unwrap();
    assert_eq!(server.stored(), records(0..queued + 3));
}

fn an_ordered_key_stays_with_one_node(driver: Driver) {
    let servers = [(); 3].map(|()| TestServer::start());
    let sender = driver.start(Config { batch_records: 10, ..config_to_all(&servers) });
    wait_until(|| sender.stats().active_nodes == 3);
    for key in 0..6 {
        let producer = sender.producer(ordered(&key.to_string())).unwrap();
        producer.send_all(records(key * 100..key * 100 + 100)).unwrap();
    }
    sender.close(PATIENCE).unwrap();
    for own in records(0..600).chunks(100) {
        let has_all =
            |server: &TestServer| server.stored().iter().filter(|r| own.contains(r)).eq(own);
        assert!(servers.iter().any(has_all));
    }
    assert!(servers.iter().filter(|server| !server.stored().is_empty()).count() > 1);
}

fn order_is_pipelined_only_toward_a_collector(driver: Driver) {
    for (collector, pipelined) in [(false, 1), (true, 5)] {
        let server = TestServer::start();
        if collector {
            server.keep_marks();
        }
        let sender = driver.start(Config { batch_records: 1, ..config_to(&server) });
        let producer = sender.producer(ordered("k")).unwrap();
        producer.send_wait(&record(0)).unwrap();
        server.set_paused(true);
        producer.send_all(records(1..6)).unwrap();
        // It follows them through the same I/O thread.
        sender.stream("other").send(&record(6)).unwrap();
        wait_until(|| sender.stats().in_flight > pipelined);
        std::thread::sleep(ms(30));
        assert_eq!(sender.stats().in_flight, pipelined + 1);
        server.set_paused(false);
        sender.close(PATIENCE).unwrap();
    }
}

fn lost_acks_and_restarts_store_nothing_twice(driver: Driver) {
    let mut server = TestServer::start();
    server.keep_marks();
    let mut rng = fastrand::Rng::with_seed(3);
    server.on_frame(move |_| match rng.u8(..100) {
        0 => Action::StoreAndCut,
        1 => Action::Cut,
        2 => refuse(Code::FULL),
        _ => Action::Ack,
    });
    let config = Config { batch_records: 20, max_in_flight: 16, ..config_to(&server) };
    let sender = driver.start(config);
    let producer = sender.stream("s");
    for part in 0..5 {
        producer.send_all(records(part * 2000..part * 2000 + 2000)).unwrap();
        server.wait_until(|server| server.stored().len() > part * 2000);
        server.set_mode(Mode::Serve);
    }
    sender.close(PATIENCE).unwrap();
    assert!(server.stored() == records(0..10_000));
    let frames = server.arrivals();
    assert!(frames.iter().any(|frame| frame.origin.unwrap().after.is_some()), "it pipelined");
    assert!(sender.stats().retries > 0);

    // A second sender's frames have the same numbers, and are no repeats.
    driver.start(config_to(&server)).stream("s").send_wait(&record(10_000)).unwrap();
    assert!(server.stored() == records(0..10_001));
}

fn without_numbering_a_lost_ack_is_a_repeat(driver: Driver) {
    let server = TestServer::start();
    server.keep_marks();
    server.script([Action::StoreAndCut]);
    let sender = driver.start(Config { idempotent: false, ..config_to(&server) });
    sender.stream("s").send_wait(b"x").unwrap();
    assert_eq!(server.stored(), [b"x"; 2]);
}

fn a_source_resumes_from_the_mark(driver: Driver) {
    let server = TestServer::start();
    server.keep_marks();
    let send = |from: usize, to: usize, follows| {
        let position = Position { source: 7, from: from as u64, to: to as u64, follows };
        let sender = driver.start(config_to(&server));
        sender.stream("s").send_batch(batch(from..to).position(position)).unwrap().wait()
    };
    let code = |failure: dp_uring::Failure| match failure.cause {
        Cause::Refused(refusal) => (refusal.code, failure.mark),
        other => panic!("{other}"),
    };
    assert_eq!(send(0, 5, false).unwrap().mark, Some(5));
    assert_eq!(send(0, 3, false).unwrap().mark, Some(5));
    assert_eq!(code(send(3, 8, false).unwrap_err()), (Code::OVERLAP, Some(5)));
    assert_eq!(code(send(8, 9, true).unwrap_err()), (Code::EARLY, Some(5)));
    send(5, 9, true).unwrap();
    assert_eq!(server.stored(), records(0..9));
}
