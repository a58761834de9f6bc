//! The ways to send and to wait: blocking, callbacks, futures, threads, and the figures they leave.

use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use dp_uring::testing::{Action, Mode, TestServer};
use dp_uring::{Cause, Code, Config, Discovery, Route, SendError, Sender, StartError, WaitError};
use prometheus_client::registry::Registry;

use crate::rig::*;

on_all!(
    each_callback_is_called_once,
    a_callback_that_panics_or_blocks_harms_nobody,
    a_receipt_is_a_future_for_any_executor,
    a_receipt_outlives_the_reuse_of_its_slot,
    threads_share_a_sender_and_each_keeps_its_order,
    a_closed_sender_refuses_records,
    records_accepted_while_closing_get_an_outcome,
    metrics_are_separate_for_each_sender,
    unusable_settings_are_named,
);

fn each_callback_is_called_once(driver: Driver) {
    let server = TestServer::start();
    server.script([refuse(Code::BAD_RECORDS)]);
    let sender = driver.start(Config { batch_records: 10, ..lingering(&server) });
    let (producer, (report, reports)) = (sender.stream("s"), mpsc::channel());
    for number in 0..100 {
        let (receipt, report) = (producer.send_tracked(&record(number)).unwrap(), report.clone());
        receipt.on_outcome(move |outcome| report.send((number, outcome.is_ok())).unwrap());
    }
    drop(report);
    let mut reports: Vec<_> = reports.iter().collect();
    reports.sort_unstable();
    assert_eq!(reports, Vec::from_iter((0..100).map(|number| (number, number >= 10))));
    sender.flush().expect("the callbacks have heard of the failure");
}

fn a_callback_that_panics_or_blocks_harms_nobody(driver: Driver) {
    let server = TestServer::start();
    server.set_paused(true);
    let sender = driver.start(config_to(&server));
    let (producer, inner, (report, reports)) =
        (sender.stream("s"), sender.stream("s"), mpsc::channel());
    producer.send_tracked(b"a").unwrap().on_outcome(|_| panic!("on purpose"));
    let receipt = producer.send_tracked(b"b").unwrap();
    receipt.on_outcome(move |_| report.send(inner.send_wait(b"c")).unwrap());
    server.set_paused(false);
    let Err(WaitError::Failed(failure)) = reports.recv().unwrap() else { panic!("it waited") };
    assert_eq!(failure.cause, Cause::CannotWait);
    sender.close(PATIENCE).unwrap();
    assert_eq!(server.stored(), [b"a", b"b", b"c"]);
}

fn a_receipt_is_a_future_for_any_executor(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    let producer = sender.stream("s");
    let send = async |number| {
        producer.send_async(&record(number)).await.unwrap().await.unwrap();
        producer.send_batch_async(&batch(number + 1..number + 2)).await.unwrap();
        sender.flush_async().await.unwrap();
    };
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(send(0));
    let (mut by_hand, mut context) = (pin!(send(2)), Context::from_waker(Waker::noop()));
    wait_until(|| by_hand.as_mut().poll(&mut context) == Poll::Ready(()));
    assert_eq!(server.stored(), records(0..4));

    fn assert_send(_: impl Send) {}
    assert_send((producer.send_async(b"x"), producer.send_batch_async(&batch(0..1))));
    assert_send((sender.flush_async(), sender.close_async(PATIENCE)));
}

fn a_receipt_outlives_the_reuse_of_its_slot(driver: Driver) {
    let server = TestServer::start();
    server.script([refuse(Code::BAD_RECORDS)]);
    let sender = driver.start(config_to(&server));
    let producer = sender.stream("s");
    let refused = producer.send_batch(&batch(0..1)).unwrap();
    let stored = producer.send_batch(&batch(1..2)).unwrap();
    (2..50).for_each(|number| _ = producer.send_wait(&record(number)).unwrap());
    drop((producer, sender));
    assert_eq!(refused.wait().unwrap_err().records(), records(0..1));
    assert!(stored.wait().is_ok());
}

fn threads_share_a_sender_and_each_keeps_its_order(driver: Driver) {
    let server = TestServer::start();
    let config =
        Config { io_threads: 3, memory: 128 << 10, batch_records: 50, ..config_to(&server) };
    let sender = driver.start(config);
    let shared = sender.stream("shared");
    thread::scope(|scope| {
        for thread in 0..6 {
            let (own, shared) = (sender.stream(&format!("s{thread}")), &shared);
            scope.spawn(move || {
                let producer = if thread < 3 { &own } else { shared };
                (0..3000).for_each(|step| producer.send(&record(thread * 3000 + step)).unwrap());
            });
        }
    });
    sender.flush().unwrap();
    let stored = server.stored();
    for own in records(0..18_000).chunks(3000) {
        assert!(stored.iter().filter(|record| own.binary_search(record).is_ok()).eq(own));
    }
    let mut peers: Vec<_> = server.arrivals().iter().map(|frame| frame.peer).collect();
    peers.sort();
    peers.dedup();
    assert_eq!(peers.len(), if driver == Driver::TokioUring { 1 } else { 3 });
}

fn a_closed_sender_refuses_records(driver: Driver) {
    let server = TestServer::start();
    let sender = driver.start(config_to(&server));
    let producer = sender.stream("s");
    producer.send(b"in time").unwrap();
    sender.close(PATIENCE).unwrap();
    assert_eq!(producer.send(b"late"), Err(SendError::Closed));
    assert_eq!(producer.send_batch(&batch(0..1)).unwrap_err().java_code(), Some(11));
    assert_eq!(sender.send("g", "s", b"late"), Err(SendError::Closed));
    assert_eq!(sender.producer(Route::new("g", "s")).unwrap_err(), SendError::Closed);
    sender.flush().and(sender.close(PATIENCE)).unwrap();
    assert_eq!(server.stored(), [b"in time"]);
    server.wait_until(|server| server.open() == 0);
}

fn records_accepted_while_closing_get_an_outcome(driver: Driver) {
    for mode in [Mode::Serve, Mode::Down].repeat(10) {
        let server = server_in(mode);
        let sender =
            driver.start(Config { memory: 64 << 10, batch_records: 7, ..config_to(&server) });
        let accepted = |producer: dp_uring::Producer| {
            (0..1_000_000).take_while(|&number| producer.send(&record(number)).is_ok()).count()
        };
        let (accepted, report) = thread::scope(|scope| {
            let threads = ["a", "b"].map(|stream| sender.stream(stream));
            let threads = threads.map(|producer| scope.spawn(move || accepted(producer)));
            wait_until(|| sender.stats().pending_records > 0);
            let report = sender.close(if mode == Mode::Serve { PATIENCE } else { ms(0) });
            (threads.map(|thread| thread.join().unwrap()).iter().sum::<usize>(), report)
        });
        let reported = report.err().map_or(0, |left| left.records as usize);
        assert_eq!(server.stored().len() + reported, accepted, "{mode:?}");
    }
}

fn metrics_are_separate_for_each_sender(driver: Driver) {
    let server = TestServer::start();
    let senders = [(); 2].map(|()| driver.start(config_to(&server)));
    let mut registry = Registry::default();
    for (sender, name) in senders.iter().zip(["a", "b"]) {
        sender.register_metrics(registry.sub_registry_with_prefix(name));
    }
    server.script([refuse(Code::FULL), refuse(Code::BAD_RECORDS)]);
    let producer = senders[0].stream("s");
    producer.send_batch(&batch(0..2)).unwrap().wait().unwrap_err();
    producer.send_batch(&batch(0..3)).unwrap().wait().unwrap();
    server.set_paused(true);
    senders[1].stream("s").send_batch(&batch(0..5)).unwrap();
    wait_until(|| senders[1].stats().in_flight == 1 && senders[0].stats().in_flight == 0);

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    for (name, values) in [
        ("delivered_records_total", [3, 0]),
        ("failed_records_total", [2, 0]),
        ("frames_total", [3, 1]),
        ("retries_total", [1, 0]),
        ("refusals_total", [2, 0]),
        ("pending_records", [0, 5]),
        ("in_flight", [0, 1]),
        ("active_nodes", [1, 1]),
        ("delivery_seconds_count", [1, 0]),
    ] {
        assert_says(&text, &format!("a_dp_sender_{name} {}\n", values[0]));
        assert_says(&text, &format!("b_dp_sender_{name} {}\n", values[1]));
    }
}

fn unusable_settings_are_named(driver: Driver) {
    let server = TestServer::start();
    let good = || config_to(&server);
    for (config, words) in [
        (Config { memory: 1000, ..good() }, "memory"),
        (Config { reply_timeout: ms(0), ..good() }, "reply_timeout"),
        (Config::to("127.0.0.1"), "127.0.0.1:46801"),
        (Config::new(Discovery::Static(Vec::new())), "empty"),
    ] {
        let Err(error @ StartError::Config(_)) = driver.try_start(config) else {
            panic!("{words}")
        };
        assert_says(&error.to_string(), words);
    }
}

/// The example in docs/testing.md.
#[test]
fn a_refusal_and_a_lost_ack_store_a_record_once() {
    let server = TestServer::start();
    server.keep_marks();
    server.script([Action::Refuse(Code::FULL, "busy".into()), Action::StoreAndCut]);
    let sender = Sender::start(Config::to(server.address())).unwrap();
    sender.send("shop", "orders", b"one").unwrap();
    sender.flush().unwrap();
    assert_eq!((server.arrivals().len(), server.stored()), (3, vec![b"one".to_vec()]));
}

#[test]
fn busy_polling_delivers() {
    for driver in [Driver::Uring, Driver::Epoll] {
        let server = TestServer::start();
        let sender = driver.start(Config { busy_poll: true, ..config_to(&server) });
        sender.stream("s").send_all(records(0..100)).unwrap();
        sender.close(PATIENCE).unwrap();
        assert_eq!(server.stored(), records(0..100));
    }
}

#[test]
fn a_program_on_tokio_uring_needs_no_other_thread_and_cannot_block_itself() {
    let server = TestServer::start();
    ::tokio_uring::start(async {
        let config = Config { memory: 64 << 10, ..config_to(&server) };
        let sender = Arc::new(Sender::start_on_tokio_uring(config).await.unwrap());
        let producer = sender.producer(Route::new("g", "s")).unwrap();
        for number in 0..20_000 {
            producer.send_async(&record(number)).await.unwrap();
        }
        assert_eq!(sender.flush().unwrap_err().failures[0].cause, Cause::CannotWait);
        sender.close_async(PATIENCE).await.unwrap();
    });
    assert!(server.stored() == records(0..20_000));
}

#[test]
fn a_runtime_that_ends_first_still_gives_every_batch_its_outcome() {
    let server = server_in(Mode::NeverRead);
    let (sender, receipt) = ::tokio_uring::start(async {
        let sender = Sender::start_on_tokio_uring(config_to(&server)).await.unwrap();
        let receipt = sender.producer(Route::new("g", "s")).unwrap().send_tracked(b"x").unwrap();
        (sender, receipt)
    });
    assert_eq!(receipt.wait().unwrap_err().cause, Cause::Closed);
    assert_eq!(sender.send("g", "s", b"late"), Err(SendError::Closed));
}
