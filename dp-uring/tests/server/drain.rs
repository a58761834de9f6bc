//! Stopping and starting again.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use dp_proto::Code;
use dp_uring::Io;
use dp_uring::server::{Ack, Incoming, Outcome, Server, Sink};

use crate::client::{CPP, Client, DP, GO, JAVA, frame};
use crate::rig::{PATIENCE, Rig, config, wait_until};

#[derive(Clone)]
struct Broken;

impl Sink for Broken {
    fn store(&mut self, _: Incoming<'_>, _: Ack) {
        panic!("a fault in the sink");
    }
}

on_both!(
    a_drain_answers_what_the_sink_has_and_refuses_the_rest,
    java_never_sees_a_clean_close,
    a_drain_gives_up_on_a_sink_that_never_answers,
    a_restart_waits_briefly_for_its_port,
    a_thread_that_fails_stops_the_whole_server,
);

fn a_drain_answers_what_the_sink_has_and_refuses_the_rest(io: Io) {
    let rig = Rig::start_with(io, |config| config.threads = 1);
    let (mut go, mut cpp, mut stalled) = (rig.connect(), rig.connect(), rig.connect());
    go.send(&frame(GO, "held", 1, b"taken"));
    cpp.send(&frame(CPP, "held", 1, b"taken"));
    stalled.send(&frame(DP, "blocked", 1, b"waiting"));
    let acks = rig.take_acks(2);
    rig.wait_for(|stats| stats.stalled == 1);
    thread::scope(|scope| {
        scope.spawn(|| rig.shutdown(PATIENCE * 2));
        assert_eq!(stalled.reply().error(), Some(Code::DRAINING));
        wait_until(|| TcpStream::connect(rig.address).is_err());
        assert_eq!(go.ask(&frame(GO, "s", 2, b"late")), Some(Code::DRAINING));
        cpp.send(&frame(CPP, "s", 2, b"late"));
        rig.wait_for(|stats| stats.refused == 3);
        acks.into_iter().for_each(|ack| ack.finish(Outcome::stored()));
        for client in [&mut go, &mut cpp] {
            assert_eq!(client.reply().outcome(), (1, None));
            client.assert_closed();
        }
    });
    assert_eq!(rig.take_records(), [b"taken"; 2]);
    assert_eq!(rig.stats().threads, 0);
}

fn java_never_sees_a_clean_close(io: Io) {
    for timeout in [Duration::ZERO, PATIENCE] {
        let rig = Rig::start(io);
        let [mut java, mut dp] = [JAVA, DP].map(|sdk| {
            let mut client = rig.connect();
            assert_eq!(client.ask(&frame(sdk, "s", 1, b"x")), None);
            client
        });
        rig.shutdown(timeout);
        assert_eq!(java.assert_closed(), ErrorKind::ConnectionReset);
        assert_eq!(dp.assert_closed(), ErrorKind::UnexpectedEof);
    }
}

fn a_drain_gives_up_on_a_sink_that_never_answers(io: Io) {
    let rig = Rig::start(io);
    let mut client = rig.connect();
    client.send(&frame(DP, "held", 1, b"x"));
    let ack = rig.take_acks(1).remove(0);
    rig.shutdown(Duration::from_millis(20));
    ack.finish(Outcome::stored());
    client.assert_closed();
}

fn a_restart_waits_briefly_for_its_port(io: Io) {
    let old = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = old.local_addr().unwrap();
    let error = Rig::try_start(io, |config| config.listen = address).err().unwrap();
    assert!(error.starts_with(&format!("cannot listen on {address}")), "{error}");
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(30));
        drop(old);
    });
    Rig::start_with(io, |config| config.listen = address).connect().ping();
}

fn a_thread_that_fails_stops_the_whole_server(io: Io) {
    let server = Server::start(config(io), Broken).unwrap();
    let [mut first, mut second] = [(); 2].map(|()| Client::connect(server.local_addr()));
    second.ping();
    first.send(&frame(DP, "s", 1, b"x")).assert_closed();
    second.assert_closed();
    wait_until(|| server.monitor().stats().threads == 0);
    assert!(server.shutdown(PATIENCE).is_err());
}
