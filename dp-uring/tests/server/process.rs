//! Cases that need a process to themselves.

use std::fs::File;
use std::time::Duration;
use std::{iter, thread};

use dp_uring::Io;
use rustix::process::{self, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit};
use socket2::{Domain, Socket, Type};

use crate::alone::{activity, alone, forbid_io_uring};
use crate::client::{Client, DP, PING, frame};
use crate::rig::{Rig, wait_until};

on_both!(
    an_idle_server_does_not_wake,
    running_out_of_descriptors_stops_nobody,
    connections_get_the_socket_options,
);

fn an_idle_server_does_not_wake(io: Io) {
    alone(|| {
        let rig = Rig::start(io);
        let mut clients = [(); 4].map(|()| rig.connect());
        clients[0].ask(&frame(DP, "s", 1, b"answered"));
        clients[1].send(&frame(DP, "blocked", 1, b"stalled"));
        clients[2].send(&PING[..3]);
        rig.wait_for(|stats| (stats.connections, stats.stalled) == (4, 1));
        wait_until(|| {
            let before = activity("dp-server");
            assert!(before.len() == 2 && !before.contains(&String::new()));
            thread::sleep(Duration::from_millis(1200));
            activity("dp-server") == before
        });
    });
}

fn running_out_of_descriptors_stops_nobody(io: Io) {
    let log = alone(|| {
        let limit = Rlimit { current: Some(64), ..process::getrlimit(Resource::Nofile) };
        process::setrlimit(Resource::Nofile, limit).unwrap();
        let rig = Rig::start(io);
        let mut early = rig.connect();
        early.ping();
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).take(64).collect();
        let mut late = Client::connect_socket(socket, rig.address);
        rig.wait_for(|stats| stats.accept_errors >= 3);
        assert_eq!(early.ask(&frame(DP, "s", 1, b"x")), None);
        drop(hoard);
        late.ping();
    });
    assert!(log.is_none_or(|log| log.matches("cannot accept connections").count() == 1));
}

fn connections_get_the_socket_options(io: Io) {
    alone(|| {
        let rig = Rig::start_with(io, |config| {
            config.socket.keepalive = Some(Duration::from_secs(17));
            config.socket.send_buffer = Some(30_000);
            config.socket.receive_buffer = Some(40_000);
        });
        let mut client = rig.connect();
        let peer = client.ping().0.local_addr().unwrap();
        let this = process::pidfd_open(process::getpid(), PidfdFlags::empty()).unwrap();
        let socket = (0..64)
            .filter_map(|fd| process::pidfd_getfd(&this, fd, PidfdGetfdFlags::empty()).ok())
            .map(Socket::from)
            .find(|socket| socket.peer_addr().is_ok_and(|to| to.as_socket() == Some(peer)))
            .unwrap();
        assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
        assert_eq!(socket.tcp_keepalive_time().unwrap().as_secs(), 17);
        // Linux doubles the sizes, for its own bookkeeping.
        assert_eq!(socket.send_buffer_size().unwrap(), 60_000);
        assert_eq!(socket.recv_buffer_size().unwrap(), 80_000);
    });
}

#[test]
fn under_seccomp_the_server_runs_on_epoll_and_says_so_once() {
    let log = alone(|| {
        assert_eq!(Rig::start(Io::Auto).io(), Io::Uring);
        forbid_io_uring();

        let rig = Rig::start(Io::Auto);
        assert_eq!((rig.io(), rig.connect().ask(&frame(DP, "s", 1, b"x"))), (Io::Epoll, None));
        assert!(Rig::try_start(Io::Uring, |_| {}).is_err_and(|error| error.contains("seccomp")));
    });
    assert!(log.is_none_or(|log| log.matches("using epoll").count() == 1));
}
