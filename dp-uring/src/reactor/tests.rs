//! One suite, run against both backends.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use super::{Buffers, Event, Io, Reactor, SocketOptions, Token, Waker, bind};

const PATIENCE: Duration = Duration::from_secs(60);
const TINY: Buffers = Buffers { count: 4, size: 1024 };

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        mod uring { $(#[test] fn $case() { super::$case(super::Io::Uring) })* }
        mod epoll { $(#[test] fn $case() { super::$case(super::Io::Epoll) })* }
    };
}

on_both!(
    accepts_and_answers_after_the_peer_finished,
    a_large_send_arrives_whole,
    a_refused_connect_fails,
    many_connections_share_few_buffers,
    a_paused_connection_loses_nothing,
    a_pause_takes_hold_within_a_share,
    close_abandons_a_stuck_send_and_reports_nothing_more,
    reset_is_seen_as_an_error,
    drop_closes_everything,
    an_idle_wait_sleeps_until_woken,
);

fn open(io: Io) -> Reactor {
    Reactor::new(io, TINY, &Waker::new().unwrap()).unwrap()
}

fn next(reactor: &mut Reactor) -> Event {
    let started = Instant::now();
    loop {
        if let Some(event) = reactor.next_event() {
            return event;
        }
        assert!(started.elapsed() < PATIENCE, "no event");
        reactor.wait(Some(PATIENCE)).unwrap();
    }
}

fn assert_quiet(reactor: &mut Reactor) {
    for _ in 0..3 {
        reactor.wait(Some(Duration::from_millis(5))).unwrap();
        let event = reactor.next_event();
        assert!(event.is_none(), "{event:?}");
    }
}

fn connected(reactor: &mut Reactor) -> (Token, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let token = reactor.connect(listener.local_addr().unwrap(), &SocketOptions::default()).unwrap();
    assert!(matches!(next(reactor), Event::Connected(up) if up == token));
    let (peer, _) = listener.accept().unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    (token, peer)
}

fn listening(reactor: &mut Reactor) -> std::net::SocketAddr {
    let listener = bind(([127, 0, 0, 1], 0).into(), &SocketOptions::default()).unwrap();
    let address = listener.local_addr().unwrap();
    reactor.listen(listener).unwrap();
    address
}

fn pattern(len: usize) -> Vec<u8> {
    (0..251).collect::<Vec<u8>>().repeat(len / 251)
}

fn accepts_and_answers_after_the_peer_finished(io: Io) {
    let mut reactor = open(io);
    let mut peer = TcpStream::connect(listening(&mut reactor)).unwrap();
    peer.write_all(b"ping").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    let Event::Accepted(stream) = next(&mut reactor) else { panic!("not accepted") };
    assert!(stream.nodelay().unwrap());
    let token = reactor.adopt(stream).unwrap();
    assert!(matches!(next(&mut reactor), Event::Received(_, chunk) if *chunk == *b"ping"));
    assert!(matches!(next(&mut reactor), Event::Ended(ended) if ended == token));
    reactor.send(token, b"pong".to_vec());
    assert!(matches!(next(&mut reactor), Event::Sent(_, bytes) if bytes == b"pong"));
    reactor.close(token);
    assert_eq!(std::io::read_to_string(peer).unwrap(), "pong");
}

fn a_large_send_arrives_whole(io: Io) {
    let mut reactor = open(io);
    let (token, mut peer) = connected(&mut reactor);
    let bytes = pattern(16 << 20);
    let mut arrived = vec![0; bytes.len()];
    let reader = thread::spawn(move || peer.read_exact(&mut arrived).map(|()| (arrived, peer)));
    reactor.send(token, bytes);
    let Event::Sent(_, bytes) = next(&mut reactor) else { panic!("not sent") };
    assert!(reader.join().unwrap().unwrap().0 == bytes);
}

fn a_refused_connect_fails(io: Io) {
    let mut reactor = open(io);
    // The local end of a connection is a port that is ours and does not listen.
    let (_, peer) = connected(&mut reactor);
    let token = reactor.connect(peer.peer_addr().unwrap(), &SocketOptions::default()).unwrap();
    let Event::Failed(failed, error) = next(&mut reactor) else { panic!("no failure") };
    assert_eq!((failed, error.kind()), (token, ErrorKind::ConnectionRefused));
}

fn many_connections_share_few_buffers(io: Io) {
    let mut reactor = open(io);
    let bytes = pattern(10_000);
    let peers: Vec<_> = (0..50).map(|_| connected(&mut reactor).1).collect();
    peers.into_iter().for_each(|mut peer| peer.write_all(&bytes).unwrap());
    let mut arrived = vec![Vec::new(); 50];
    let mut ended = 0;
    while ended < 50 {
        match next(&mut reactor) {
            Event::Received(token, chunk) => arrived[token.index()].extend_from_slice(&chunk),
            Event::Ended(_) => ended += 1,
            event => panic!("{event:?}"),
        }
    }
    assert!(arrived.iter().all(|arrived| *arrived == bytes));
}

fn a_paused_connection_loses_nothing(io: Io) {
    let mut reactor = open(io);
    let (token, mut peer) = connected(&mut reactor);
    assert_quiet(&mut reactor);
    reactor.pause(token);
    assert_quiet(&mut reactor);
    let bytes = pattern(20_000);
    peer.write_all(&bytes).unwrap();
    drop(peer);
    assert_quiet(&mut reactor);
    reactor.resume(token);
    let mut arrived = Vec::new();
    while let Event::Received(_, chunk) = next(&mut reactor) {
        arrived.extend_from_slice(&chunk);
        reactor.pause(token);
        reactor.resume(token);
    }
    assert_eq!(arrived, bytes);
}

fn a_pause_takes_hold_within_a_share(io: Io) {
    pause_after_each_read(Reactor::new(io, Buffers::REQUESTS, &Waker::new().unwrap()).unwrap());
}

#[test]
fn a_ring_that_cannot_bound_a_multishot_reads_a_buffer_at_a_time() {
    let waker = Waker::new().unwrap();
    let mut ring = super::uring::Uring::new(Buffers::REQUESTS, &waker).unwrap();
    ring.reach = super::provided::Reach::Buffer;
    pause_after_each_read(Reactor { backend: Box::new(ring), io: Io::Uring, waker });
}

fn pause_after_each_read(mut reactor: Reactor) {
    let (token, mut peer) = connected(&mut reactor);
    let writer = thread::spawn(move || peer.write_all(&pattern(8 << 20)));
    let (mut received, mut ended) = (Vec::new(), false);
    while !ended {
        let before = received.len();
        let mut event = Some(next(&mut reactor));
        reactor.pause(token);
        for _ in 0..2 {
            while let Some(event) = event.take().or_else(|| reactor.next_event()) {
                match event {
                    Event::Received(_, chunk) => received.extend_from_slice(&chunk),
                    other => ended = matches!(other, Event::Ended(_)),
                }
            }
            reactor.wait(Some(Duration::from_millis(1))).unwrap();
        }
        assert!(received.len() - before <= 320 << 10, "{} bytes", received.len() - before);
        reactor.resume(token);
    }
    writer.join().unwrap().unwrap();
    assert!(received == pattern(8 << 20));
}

fn close_abandons_a_stuck_send_and_reports_nothing_more(io: Io) {
    let mut reactor = open(io);
    let (token, mut peer) = connected(&mut reactor);
    reactor.send(token, vec![0; 64 << 20]);
    assert_quiet(&mut reactor);
    peer.write_all(b"late").unwrap();
    reactor.close(token);
    assert_quiet(&mut reactor);

    let (successor, _peer) = connected(&mut reactor);
    assert_eq!(successor.index(), token.index());
    reactor.send(token, b"stale".to_vec());
    reactor.close(token);
    assert_quiet(&mut reactor);
    reactor.send(successor, b"fresh".to_vec());
    assert!(matches!(next(&mut reactor), Event::Sent(sent, _) if sent == successor));
}

fn reset_is_seen_as_an_error(io: Io) {
    let mut reactor = open(io);
    let (token, mut peer) = connected(&mut reactor);
    assert_quiet(&mut reactor);
    reactor.reset(token);
    assert_quiet(&mut reactor);
    assert_eq!(peer.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

fn drop_closes_everything(io: Io) {
    let mut reactor = open(io);
    let address = listening(&mut reactor);
    let (token, mut peer) = connected(&mut reactor);
    reactor.send(token, vec![0; 64 << 20]);
    assert_quiet(&mut reactor);
    drop(reactor);
    assert!(std::io::copy(&mut peer, &mut std::io::sink()).unwrap() < 64 << 20);
    bind(address, &SocketOptions::default()).unwrap();
}

fn an_idle_wait_sleeps_until_woken(io: Io) {
    let waker = Waker::new().unwrap();
    let mut reactor = Reactor::new(io, TINY, &waker).unwrap();
    let _peer = connected(&mut reactor);
    for _ in 0..3 {
        waker.wake();
        reactor.wait(None).unwrap();
        assert_quiet(&mut reactor);
        let started = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(50));
                waker.wake();
            });
            reactor.wait(None).unwrap();
            assert!(started.elapsed() >= Duration::from_millis(50));
        });
    }
}
