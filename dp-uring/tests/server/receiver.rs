//! The in-process receiver.

use std::io::Write;
use std::net::IpAddr;
use std::thread;
use std::time::Duration;

use dp_proto::Code;
use dp_uring::receiver::{Batch, Count, Queue, Queues, Receiver, RecvError, Status};
use dp_uring::server::Config;
use dp_uring::{Io, Route, Sender};

use crate::client::{Client, DP, compressed, frame, prefixed, snappy};
use crate::rig::{PATIENCE, config, wait_until};

fn start(io: Io, queues: Queues) -> (Receiver, Client) {
    let receiver = Receiver::start(config(io), queues).unwrap();
    let client = Client::connect(receiver.local_addr());
    (receiver, client)
}

fn queues(count: usize) -> Queues {
    Queues { count, ..Queues::default() }
}

fn next(queue: &Queue) -> Batch {
    queue.recv_timeout(PATIENCE).unwrap()
}

/// Finishes the batch and gives its records.
fn consume(batch: Batch) -> Vec<Vec<u8>> {
    let records = batch.records().map(|record| record.data.to_vec()).collect();
    batch.finish();
    records
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

on_both!(
    the_ack_goes_out_when_the_consumer_has_finished,
    keys_and_streams_get_a_queue_in_turn_and_keep_it,
    a_full_queue_pauses_only_the_connections_that_feed_it,
    floods_into_a_stuck_queue_leave_the_others_running,
    a_reused_buffer_shows_only_its_own_records,
    it_receives_without_blocking_and_from_a_task,
    close_wakes_every_waiter,
    close_lets_consumers_finish_what_is_queued,
    what_is_left_at_the_end_is_never_acknowledged,
    it_counts_by_peer_and_by_queue,
    our_sender_sends_a_dropped_batch_again_and_keeps_its_order,
    each_stream_keeps_its_order_through_tiny_queues,
);

fn the_ack_goes_out_when_the_consumer_has_finished(io: Io) {
    let (receiver, mut client) = start(io, queues(1));
    let queue = &receiver.queues()[0];
    client.send(&[1, 2, 3].map(|uniq| frame(DP, "s&partitionKey=k&a=b", uniq, b"x")).concat());
    let [first, second, third] = [(); 3].map(|()| next(queue));
    assert_eq!((first.group(), first.stream(), first.key()), ("g", "s", Some("k")));
    assert_eq!((first.attrs().get("a"), first.record_count()), (Some(&b"b"[..]), 1));
    assert_eq!(first.peer(), client.0.local_addr().unwrap());
    client.ping();

    second.finish();
    assert_eq!(client.reply().outcome(), (2, None));
    drop(first);
    assert_eq!(client.reply().outcome(), (1, Some(Code::UNKNOWN)));
    third.refuse(Code::BAD_RECORDS, "not JSON");
    assert_eq!(client.reply().outcome(), (3, Some(Code::BAD_RECORDS)));
}

fn keys_and_streams_get_a_queue_in_turn_and_keep_it(io: Io) {
    let (receiver, mut client) = start(io, queues(3));
    let mut other = Client::connect(receiver.local_addr());
    let by_key = ["a&partitionKey=k", "b&partitionKey=k"];
    let turns = [("a", 0), ("b", 1), (by_key[0], 2), ("c", 0), ("b", 1), (by_key[1], 2), ("d", 1)];
    for client in [&mut client, &mut other] {
        for (stream, queue) in turns {
            client.send(&frame(DP, stream, 1, stream.as_bytes()));
            assert_eq!(consume(next(&receiver.queues()[queue])), [stream.as_bytes()]);
        }
    }
}

fn a_full_queue_pauses_only_the_connections_that_feed_it(io: Io) {
    let by_count = Queues { batches: 4, ..queues(2) };
    for bounds in [by_count, Queues { bytes: 40_000, ..queues(2) }] {
        let receiver = Receiver::start(Config { threads: 1, ..config(io) }, bounds).unwrap();
        let [mut busy, mut other] = [(); 2].map(|()| Client::connect(receiver.local_addr()));
        let [full, free] = receiver.queues() else { unreachable!() };
        (0..6).for_each(|uniq| _ = busy.send(&frame(DP, "a", uniq, &[uniq as u8; 10_000])));
        wait_until(|| receiver.stats().server.stalled == 1);

        other.send(&frame(DP, "b", 0, b"passes"));
        assert_eq!(consume(next(free)), [b"passes"]);
        assert_eq!(other.reply().error(), None);
        assert_eq!(receiver.stats().pending[0], Count { batches: 4, records: 4 });
        for uniq in 0..6 {
            assert!(consume(next(full)) == [[uniq as u8; 10_000]]);
            assert_eq!(busy.reply().outcome(), (uniq, None));
        }
    }
}

fn floods_into_a_stuck_queue_leave_the_others_running(io: Io) {
    let mut config = Config { threads: 1, ..config(io) };
    config.limits.memory = 32 << 20;
    let receiver = Receiver::start(config, queues(2)).unwrap();
    let flood = frame(DP, "stuck", 0, &[0; 60_000]).repeat(100);
    thread::scope(|scope| {
        for _ in 0..16 {
            let (mut client, flood) = (Client::connect(receiver.local_addr()), &flood);
            scope.spawn(move || client.0.write_all(flood).map(|()| client.next()));
        }
        wait_until(|| receiver.stats().server.stalled == 16);
        Client::connect(receiver.local_addr()).send(&frame(DP, "free", 0, b"passes"));
        assert_eq!(consume(next(&receiver.queues()[1])), [b"passes"]);
        receiver.close(Duration::ZERO).unwrap();
    });
}

fn a_reused_buffer_shows_only_its_own_records(io: Io) {
    let (receiver, mut client) = start(io, queues(1));
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let most = 1 << rng.u32(..18);
        let record = vec![rng.u8(..); rng.usize(1..=most)];
        client.send(&match rng.bool() {
            true => compressed(&snappy(&prefixed(&[&record]))),
            false => frame(DP, "s", 0, &record),
        });
        assert!(consume(next(&receiver.queues()[0])) == [record]);
    }
}

fn it_receives_without_blocking_and_from_a_task(io: Io) {
    let (receiver, mut client) = start(io, queues(1));
    let queue = receiver.queues()[0].clone();
    let brief = Duration::from_millis(5);
    assert_eq!(queue.try_recv().err(), Some(RecvError::Empty));
    assert_eq!(queue.recv_timeout(brief).err(), Some(RecvError::Empty));
    runtime().block_on(async {
        assert!(tokio::time::timeout(brief, queue.recv_async()).await.is_err());
        let queue = queue.clone();
        let task = tokio::spawn(async move { queue.recv_async().await.map(consume) });
        tokio::task::yield_now().await;
        client.send(&frame(DP, "s", 1, b"async"));
        assert_eq!(task.await.unwrap().unwrap(), [b"async"]);
    });
    client.send(&frame(DP, "s", 2, b"polled"));
    wait_until(|| queue.try_recv().is_ok_and(|batch| consume(batch) == [b"polled"]));
}

fn close_wakes_every_waiter(io: Io) {
    let receiver = Receiver::start(config(io), queues(2)).unwrap();
    assert_eq!(receiver.status(), Status::Connecting);
    let _client = Client::connect(receiver.local_addr());
    wait_until(|| receiver.status() == Status::Ready);
    thread::scope(|scope| {
        for queue in receiver.queues().iter().cycle().take(4) {
            scope.spawn(|| assert_eq!(queue.recv().err(), Some(RecvError::Closed)));
            scope.spawn(|| {
                let result = runtime().block_on(queue.recv_async());
                assert_eq!(result.err(), Some(RecvError::Closed));
            });
        }
        thread::sleep(Duration::from_millis(50));
        receiver.close(PATIENCE).unwrap();
    });
    assert_eq!(receiver.status(), Status::Closed);
    receiver.close(PATIENCE).unwrap();
}

fn close_lets_consumers_finish_what_is_queued(io: Io) {
    let (receiver, mut client) = start(io, queues(1));
    client.send(&frame(DP, "s", 1, b"queued"));
    wait_until(|| receiver.stats().pending[0].batches == 1);
    thread::scope(|scope| {
        scope.spawn(|| receiver.close(PATIENCE).unwrap());
        wait_until(|| receiver.status() == Status::Closed);
        assert_eq!(client.ask(&frame(DP, "s", 2, b"late")), Some(Code::DRAINING));
        assert_eq!(consume(next(&receiver.queues()[0])), [b"queued"]);
        assert_eq!(client.reply().outcome(), (1, None));
    });
}

fn what_is_left_at_the_end_is_never_acknowledged(io: Io) {
    let (receiver, mut client) = start(io, queues(1));
    let queue = receiver.queues()[0].clone();
    client.send(&frame(DP, "s", 1, b"left"));
    wait_until(|| receiver.stats().pending[0].batches == 1);
    drop(receiver);
    assert_eq!(queue.recv().err(), Some(RecvError::Closed));
    client.assert_closed();
}

fn it_counts_by_peer_and_by_queue(io: Io) {
    let (receiver, mut first) = start(io, queues(2));
    let three = compressed(&snappy(&prefixed(&[b"a", b"b", b"c"])));
    first.send(&three.repeat(2)).ping();
    let mut second = Client::connect_from([127, 0, 0, 2], receiver.local_addr());
    second.send(&frame(DP, "other", 1, b"x")).ping();
    next(&receiver.queues()[0]).finish();

    let count = |batches, records| Count { batches, records };
    let peer = |last| IpAddr::from([127, 0, 0, last]);
    let stats = receiver.stats();
    assert_eq!(stats.enqueued, [(peer(1), count(2, 6)), (peer(2), count(1, 1))].into());
    assert_eq!((stats.dequeued, stats.pending), (count(1, 3), vec![count(1, 3), count(1, 1)]));
}

fn our_sender_sends_a_dropped_batch_again_and_keeps_its_order(io: Io) {
    let receiver = Receiver::start(config(io), queues(1)).unwrap();
    let sender = Sender::start(dp_uring::Config::to(receiver.local_addr().to_string())).unwrap();
    let producer = sender.producer(Route::new("g", "s").ordered()).unwrap();
    let sent: Vec<_> = (0..5000).map(|number| format!("{number:0100}").into_bytes()).collect();
    sent.iter().for_each(|record| producer.send(record).unwrap());

    let mut received = consume(next(&receiver.queues()[0]));
    drop(next(&receiver.queues()[0]));
    while received.len() < sent.len() {
        received.extend(consume(next(&receiver.queues()[0])));
    }
    sender.close(PATIENCE).unwrap();
    assert!(received == sent);
}

fn each_stream_keeps_its_order_through_tiny_queues(io: Io) {
    const FRAMES: u32 = 2000;
    let receiver = Receiver::start(config(io), Queues { batches: 3, ..queues(3) }).unwrap();
    let seen: u32 = thread::scope(|scope| {
        let consumers: Vec<_> = receiver
            .queues()
            .iter()
            .map(|queue| {
                scope.spawn(|| {
                    let mut next = [0u32; 8];
                    while let Ok(batch) = queue.recv() {
                        let stream: usize = batch.stream().parse().unwrap();
                        assert_eq!(consume(batch), [next[stream].to_be_bytes()]);
                        next[stream] += 1;
                    }
                    next.iter().sum::<u32>()
                })
            })
            .collect();
        let senders: Vec<_> = (0..4)
            .map(|number| {
                let mut client = Client::connect(receiver.local_addr());
                let mut writer = client.split();
                scope.spawn(move || {
                    (0..FRAMES).for_each(|uniq| {
                        let stream = (number * 2 + uniq % 2).to_string();
                        writer.send(&frame(DP, &stream, uniq, &(uniq / 2).to_be_bytes()));
                    })
                });
                scope.spawn(move || (0..FRAMES).all(|_| client.reply().error().is_none()))
            })
            .collect();
        let answered = senders.into_iter().all(|sender| sender.join().unwrap_or(false));
        receiver.close(PATIENCE).unwrap();
        assert!(answered);
        consumers.into_iter().map(|consumer| consumer.join().unwrap()).sum()
    });
    assert_eq!(seen, 4 * FRAMES);
}

#[test]
fn no_queues_is_an_error() {
    let error = Receiver::start(config(Io::Auto), queues(0)).unwrap_err();
    assert!(error.to_string().contains("number of queues is 0"));
}
