//! Refusals, deadlines, cancellation and closing, and what the caller gets back.

use std::io::Write;
use std::net::TcpListener;
use std::time::Instant;

use dp_uring::testing::{Action, Mode, TestServer};
use dp_uring::{Actor, Cause, Code, Config, Format, Refusal, SendError, WaitError};

use crate::rig::*;

on_all!(
    s1_each_record_gets_one_outcome,
    s4_close_does_not_wait_out_the_linger,
    s4_close_returns_by_its_deadline_with_what_is_left,
    a_failure_hands_its_records_back,
    a_failure_that_nobody_awaited_surfaces_once,
    a_deadline_tells_what_the_server_last_said,
    a_deadline_tells_why_no_node_could_be_reached,
    a_deadline_tells_that_the_port_speaks_http,
    a_deadline_comes_before_a_longer_linger,
    a_batch_can_be_cancelled,
    a_frame_that_the_server_closes_on_is_too_large,
    a_half_written_frame_is_abandoned_with_its_connection,
    dropping_the_sender_delivers_first,
);

fn refusal(code: Code) -> Refusal {
    Refusal { code, text: format!("because of {}", code.0) }
}

fn s1_each_record_gets_one_outcome(driver: Driver) {
    for format in [Format::Binary, Format::Text] {
        let server = TestServer::start();
        server.script([refuse(Code::NO_GROUP), refuse(Code::FULL), Action::Ack, Action::Ignore]);
        let sender = driver.start(Config { format, ..config_to(&server) });
        let producer = sender.stream("s");

        let refused = producer.send_batch(&batch(0..2)).unwrap().wait().unwrap_err();
        assert_eq!(refused.cause, Cause::Refused(refusal(Code::NO_GROUP)));
        assert_eq!((refused.actor(), refused.java_code()), (Actor::Caller, Some(152)));
        assert!(!refused.maybe_stored);
        producer.send_batch(&batch(2..4)).unwrap().wait().unwrap();
        let unknown =
            producer.send_batch(batch(4..6).timeout(ms(1000))).unwrap().wait().unwrap_err();
        assert_eq!((&unknown.cause, unknown.maybe_stored), (&Cause::TimedOut(None), true));
        assert_eq!((unknown.actor(), unknown.java_code()), (Actor::Operator, Some(121)));
        assert_says(&unknown.to_string(), "may have been stored");

        // Neither a new connection nor closing sends it again.
        server.script([Action::Cut]);
        producer.send_batch(&batch(6..8)).unwrap();
        sender.close(PATIENCE).unwrap();
        let firsts: Vec<_> = server.arrivals().iter().map(|f| f.records[0].clone()).collect();
        assert_eq!(firsts, [0, 2, 2, 4, 6, 6].map(record));
    }
}

fn s4_close_does_not_wait_out_the_linger(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(lingering(&server));
    sender.stream("s").send_all(records(0..1000)).unwrap();
    sender.close(PATIENCE).unwrap();
    assert_eq!(server.stored(), records(0..1000));
}

fn s4_close_returns_by_its_deadline_with_what_is_left(driver: Driver) {
    for mode in [Mode::Down, Mode::NeverRead] {
        let server = server_in(mode);
        let sender = driver.start(Config { batch_records: 300, ..lingering(&server) });
        sender.stream("s").send_all(records(0..1000)).unwrap();
        wait_until(|| mode == Mode::Down || sender.stats().in_flight > 0);
        let started = Instant::now();
        let left = sender.close(ms(200)).unwrap_err();
        assert!((ms(199)..PATIENCE / 2).contains(&started.elapsed()));
        assert_says(&left.to_string(), "1000 records were not delivered");
        let mut back: Vec<_> = left.failures.iter().flat_map(|failure| failure.records()).collect();
        back.sort();
        assert_eq!(back, records(0..1000));
        assert!(left.failures.iter().all(|failure| failure.cause == Cause::Closed));
        let maybe_stored = left.failures.iter().any(|failure| failure.maybe_stored);
        assert_eq!(maybe_stored, mode == Mode::NeverRead);
    }
}

fn a_failure_hands_its_records_back(driver: Driver) {
    let server = TestServer::start();
    server.on_frame(|_| refuse(Code::BAD_RECORDS));
    for format in [Format::Binary, Format::BinaryLines, Format::Text, Format::TextLines] {
        let sender = driver.start(Config { format, ..config_to(&server) });
        for count in [1, 500] {
            let failure =
                sender.stream("s").send_batch(&batch(0..count)).unwrap().wait().unwrap_err();
            assert_eq!((failure.count(), failure.records()), (count, records(0..count)));
            assert_eq!(failure.route().unwrap().stream(), "s");
            assert!(!format!("{failure:?}").contains("record 0"), "records stay out of logs");
        }
    }
}

fn a_failure_that_nobody_awaited_surfaces_once(driver: Driver) {
    let server = TestServer::start();
    server.on_frame(|_| refuse(Code::BAD_RECORDS));
    let sender = driver.start(lingering(&server));
    let producer = sender.stream("s");
    producer.send_wait(b"awaited").unwrap_err();
    drop(producer.send_batch(&batch(0..2)).unwrap());
    // One of a batch's two senders hearing of it does not tell the other.
    producer.send(b"untracked").unwrap();
    producer.send_wait(b"awaited too").unwrap_err();
    let left = sender.flush().unwrap_err();
    assert_eq!((left.records, left.failures.len()), (4, 2));
    sender.flush().unwrap();
}

fn a_deadline_tells_what_the_server_last_said(driver: Driver) {
    let mut server = TestServer::start();
    server.on_frame(|_| refuse(Code::NO_TOPIC));
    let sender = driver.start(Config { delivery_timeout: Some(ms(300)), ..config_to(&server) });
    let fail = || match sender.stream("s").send_wait(b"x") {
        Err(WaitError::Failed(failure)) => failure,
        other => panic!("{other:?}"),
    };
    wait_until(|| fail().cause == Cause::TimedOut(Some(refusal(Code::NO_TOPIC))));
    server.set_mode(Mode::Down);
    wait_until(|| sender.stats().active_nodes == 0);
    let unsent = fail();
    assert_eq!((unsent.maybe_stored, unsent.java_code()), (false, Some(84)));
}

fn a_deadline_tells_why_no_node_could_be_reached(driver: Driver) {
    let server = server_in(Mode::Down);
    let sender = driver.start(config_to(&server));
    wait_until(|| sender.stats().connection_failures > 0);
    let receipt = sender.stream("s").send_batch(batch(0..1).timeout(ms(20))).unwrap();
    let text = receipt.wait().unwrap_err().to_string();
    assert_says(&text, &format!("cannot send to {}: Connection refused", server.address()));
}

fn a_deadline_tells_that_the_port_speaks_http(driver: Driver) {
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = Config::to(web.local_addr().unwrap());
    let sender = driver.start(Config { reply_timeout: PATIENCE, ..config });
    let (mut socket, _) = web.accept().unwrap();
    socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
    wait_until(|| sender.stats().connection_failures > 0);
    let receipt = sender.stream("s").send_batch(batch(0..1).timeout(ms(20))).unwrap();
    assert_says(&receipt.wait().unwrap_err().to_string(), "that port speaks HTTP");
}

fn a_deadline_comes_before_a_longer_linger(driver: Driver) {
    let server = TestServer::start();
    let delivery_timeout = Some(ms(3000));
    let sender = driver.start(Config { linger: PATIENCE, delivery_timeout, ..config_to(&server) });
    sender.stream("s").send_tracked(b"x").unwrap().wait().unwrap();
}

fn a_batch_can_be_cancelled(driver: Driver) {
    let mut server = server_in(Mode::Down);
    let sender = driver.start(config_to(&server));
    let producer = sender.stream("s");
    let mut shared = producer.send_tracked(b"kept").unwrap();
    let unsent = producer.send_batch(&batch(0..1)).unwrap();
    assert!(unsent.cancel() && !shared.cancel());
    let failure = unsent.wait().unwrap_err();
    assert_eq!((failure.cause, failure.maybe_stored), (Cause::Cancelled, false));
    assert!(shared.wait_timeout(ms(20)).is_none());

    server.set_mode(Mode::Serve);
    shared.wait().unwrap();
    server.script([Action::Ignore]);
    let sent = producer.send_batch(&batch(1..2)).unwrap();
    server.wait_until(|server| server.arrivals().len() == 2);
    sent.cancel();
    let failure = sent.wait().unwrap_err();
    assert_eq!((failure.cause, failure.maybe_stored), (Cause::Cancelled, true));
    sender.close(PATIENCE).unwrap();
    assert_eq!(server.stored(), [b"kept"]);
}

fn a_frame_that_the_server_closes_on_is_too_large(driver: Driver) {
    let server = TestServer::start_with(|config| config.limits.frame = 100_000);
    server.keep_marks();
    let sender = driver.start(Config { memory: 1 << 20, ..config_to(&server) });
    let producer = sender.stream("s");
    let [before, large, too_large] = [100, 90_000, 200_000].map(|len| noise(len, 0));
    producer.send_all([&before, &too_large, &large, &before]).unwrap();
    let left = sender.flush().unwrap_err();
    let [failure] = &left.failures[..] else { panic!("{left:?}") };
    assert!(failure.cause == Cause::TooLarge && failure.records() == [too_large]);
    assert!(server.stored() == [before.clone(), large, before]);
    let error = producer.send(&vec![0; 300_000]).unwrap_err();
    assert!(matches!(error, SendError::TooLong { .. }) && error.java_code() == Some(91));
}

fn a_half_written_frame_is_abandoned_with_its_connection(driver: Driver) {
    let server = TestServer::start_with(|config| config.socket.receive_buffer = Some(4096));
    server.set_paused(true);
    let mut config = config_to(&server);
    config.socket.send_buffer = Some(4096);
    let sender = driver.start(config);
    let producer = sender.stream("s");
    producer.send_batch(&batch(0..1)).unwrap();
    wait_until(|| sender.stats().in_flight == 1);
    let mut huge = dp_uring::Batch::from_iter([noise(3 << 20, 0)]);
    let failure = producer.send_batch(huge.timeout(ms(1000))).unwrap().wait().unwrap_err();
    assert_eq!(failure.cause, Cause::TimedOut(None));
    server.set_paused(false);
    producer.send_wait(&record(1)).unwrap();
    let mut stored = stored_by([&server]);
    stored.dedup();
    assert!(stored == records(0..2) && server.accepted() == 2);
    server.wait_until(|server| server.open() == 1);
}

fn dropping_the_sender_delivers_first(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(Config { drop_timeout: PATIENCE, ..lingering(&server) });
    let outlives = sender.stream("a");
    outlives.send_all(records(0..10)).unwrap();
    sender.stream("b").send_all(records(10..20)).unwrap();
    drop(sender);
    assert_eq!(stored_by([&server]), records(0..20));
    assert_eq!(outlives.send(b"late"), Err(SendError::Closed));
}
