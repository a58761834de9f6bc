//! Cases that need a process to themselves.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use dp_uring::testing::{Mode, TestServer};
use dp_uring::{Cause, Code, Config, Discovery, Io, Route, SendError, Sender};
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags, WaitOptions};
use socket2::Socket;

use crate::alone::{activity, alone, forbid_io_uring};
use crate::rig::*;

on_all!(
    s4_senders_leave_no_thread_or_descriptor_behind,
    s5_reconnects_back_off_apart_and_are_logged_sparingly,
    s5_idle_senders_do_not_wake,
    s8_an_inherited_sender_fails_at_once_and_a_new_one_works,
    s8_loopback_is_enough,
    a_drop_that_loses_records_says_so,
    refusals_are_logged_sparingly,
    connections_get_the_socket_options,
);

fn count(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn s4_senders_leave_no_thread_or_descriptor_behind(driver: Driver) {
    alone(|| {
        let servers = [Mode::Serve, Mode::Down, Mode::NeverRead].map(server_in);
        let cycle = |number: usize| {
            // A name brings the thread that refreshes it.
            let name = format!("localhost:{}", servers[number % 3].address().port());
            let sender = driver.start(config_for(Discovery::Static(vec![name])));
            sender.send("g", "s", b"x").unwrap();
            _ = sender.close(if number.is_multiple_of(6) { PATIENCE } else { ms(0) });
        };
        let held = || ["/proc/self/task", "/proc/self/fd"].map(count);
        let before = held();
        (0..200).for_each(cycle);
        wait_until(|| held() == before);
    });
}

fn s5_reconnects_back_off_apart_and_are_logged_sparingly(driver: Driver) {
    const SENDERS: usize = 100;
    const CAP: Duration = ms(400);
    let started = Instant::now();
    let log = alone(|| {
        // The sender's own count tells its attempts from the others'.
        let server = server_in(Mode::AcceptAndClose);
        let config = Config { backoff: ms(25), max_backoff: CAP, ..config_to(&server) };
        let senders: Vec<_> =
            (0..SENDERS).map(|_| (Instant::now(), driver.start(config.clone()))).collect();
        let mut seen = HashMap::new();
        wait_until(|| {
            for (index, (_, sender)) in senders.iter().enumerate() {
                seen.entry((index, sender.stats().connection_failures))
                    .or_insert_with(Instant::now);
            }
            senders.iter().all(|(_, sender)| sender.stats().connection_failures >= 12)
        });
        // Pauses of 25, 50, 100, 200 and then 400 ms, less up to half. Without the cap, twelve
        // would have taken longer than the wait allows; had an accept reset them, far less.
        for (since, sender) in &senders {
            let failures = sender.stats().connection_failures as u32;
            assert!(since.elapsed() >= CAP / 2 * (failures - 5), "{failures}");
        }
        let gap = |index| Some(*seen.get(&(index, 11))? - *seen.get(&(index, 10))?);
        let gaps: Vec<_> = (0..SENDERS).filter_map(gap).collect();
        let early = gaps.iter().filter(|&&gap| gap < CAP * 3 / 4).count();
        assert!(early >= 5 && gaps.len() - early >= 5, "no jitter: {gaps:?}");
    });
    let allowed = SENDERS * (1 + started.elapsed().as_secs() as usize / 10);
    assert!(
        log.is_none_or(|log| (SENDERS..=allowed).contains(&log.matches("cannot send").count()))
    );
}

fn s5_idle_senders_do_not_wake(driver: Driver) {
    alone(|| {
        let server = TestServer::start();
        let (heartbeat_interval, repick_interval, refresh_interval) = (None, None, None);
        let config =
            Config { heartbeat_interval, repick_interval, refresh_interval, ..config_to(&server) };
        let senders: Vec<_> = (0..100).map(|_| driver.start(config.clone())).collect();
        senders.iter().for_each(|sender| _ = sender.stream("s").send_tracked(b"x").unwrap().wait());
        wait_until(|| {
            let before = activity("dp-send");
            thread::sleep(ms(1200));
            before.len() >= senders.len() && activity("dp-send") == before
        });
    });
}

/// Runs `child` in a forked process, and requires it to end well within a minute.
fn in_fork(child: impl FnOnce()) {
    // SAFETY: the process runs this one test, and the C library's allocator survives a fork.
    match Pid::from_raw(unsafe { libc::fork() }) {
        Some(pid) => {
            let (_, status) = process::waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
            assert_eq!(status.exit_status(), Some(0), "{status:?}");
        }
        // SAFETY: neither call takes a pointer, and the child never returns to the test harness.
        None => unsafe {
            libc::alarm(PATIENCE.as_secs() as u32);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        },
    }
}

fn s8_an_inherited_sender_fails_at_once_and_a_new_one_works(driver: Driver) {
    alone(|| {
        let server = TestServer::start();
        server.keep_marks();
        let config = Config { drop_timeout: PATIENCE * 9, ..lingering(&server) };
        let sender = driver.start(config.clone());
        let producer = sender.stream("s");
        producer.send_wait(b"parent 1").unwrap();
        let mut inherited = Some((producer.send_tracked(b"parent 2").unwrap(), producer, sender));
        in_fork(|| {
            let (receipt, producer, sender) = inherited.take().unwrap();
            assert_eq!(producer.send(b"lost"), Err(SendError::Forked));
            assert_eq!(producer.send_batch(&batch(0..1)).unwrap_err(), SendError::Forked);
            assert_eq!(sender.send("g", "s", b"lost"), Err(SendError::Forked));
            assert_eq!(receipt.wait().unwrap_err().cause, Cause::CannotWait);
            assert!(sender.flush().is_err() && sender.close(PATIENCE * 9).is_err());
            // The thread of a runtime is not there to be joined.
            match driver {
                Driver::TokioUring => std::mem::forget((producer, sender)),
                _ => drop((producer, sender)),
            }
            driver.start(config).stream("s").send_wait(b"child").unwrap();
        });
        let (receipt, _, sender) = inherited.unwrap();
        sender.close(PATIENCE).unwrap();
        receipt.wait().unwrap();
        assert_eq!(server.stored(), [&b"parent 1"[..], b"child", b"parent 2"]);
    });
}

fn s8_loopback_is_enough(driver: Driver) {
    alone(|| {
        in_fork(|| {
            // SAFETY: the request is a zeroed C structure that outlives the call which reads it.
            let failed = unsafe {
                let alone = libc::unshare(libc::CLONE_NEWUSER | libc::CLONE_NEWNET);
                assert_eq!(alone, 0, "no network namespace: {}", io::Error::last_os_error());
                let mut request: libc::ifreq = std::mem::zeroed();
                request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
                request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
                let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
                libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request)
            };
            assert_eq!(failed, 0);
            let server = TestServer::start();
            let columns = vec![("__addcol1__ip".into(), "{{ip}}".into())];
            let sender = driver.start(Config { columns, ..config_to(&server) });
            sender.stream("s").send_wait(b"x").unwrap();
            assert_eq!(attr(&server.arrivals()[0], "__addcol1__ip"), Some("127.0.0.1"));
        });
    });
}

fn a_drop_that_loses_records_says_so(driver: Driver) {
    let log = alone(|| {
        let server = server_in(Mode::Down);
        let sender = driver.start(Config { drop_timeout: ms(50), ..config_to(&server) });
        sender.stream("s").send_all(records(0..17)).unwrap();
    });
    log.inspect(|log| assert_says(log, "17 records were not delivered"));
}

fn refusals_are_logged_sparingly(driver: Driver) {
    let started = Instant::now();
    let log = alone(|| {
        let server = TestServer::start();
        server.on_frame(|_| refuse(Code::BAD_RECORDS));
        let sender = driver.start(Config { batch_records: 1, ..config_to(&server) });
        sender.stream("s").send_all(records(0..500)).unwrap();
        assert_eq!(sender.flush().unwrap_err().records, 500);
    });
    let allowed = 1 + started.elapsed().as_secs() as usize / 10;
    assert!(log.is_none_or(|log| (1..=allowed).contains(&log.matches("because of 123").count())));
}

fn connections_get_the_socket_options(driver: Driver) {
    alone(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut config = config_for(Discovery::Static(vec![address.to_string()]));
        (config.socket.send_buffer, config.socket.receive_buffer) = (Some(30_000), Some(40_000));
        let sender = driver.start(config);
        sender.send("g", "s", b"x").unwrap();
        let (mut accepted, _) = listener.accept().unwrap();
        accepted.read_exact(&mut [0]).unwrap();
        let this = process::pidfd_open(process::getpid(), PidfdFlags::empty()).unwrap();
        let socket = (0..64)
            .filter_map(|fd| process::pidfd_getfd(&this, fd, PidfdGetfdFlags::empty()).ok())
            .map(Socket::from)
            .find(|socket| socket.peer_addr().is_ok_and(|to| to.as_socket() == Some(address)))
            .unwrap();
        assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
        // Linux doubles the sizes, for its own bookkeeping.
        let sizes = (socket.send_buffer_size().unwrap(), socket.recv_buffer_size().unwrap());
        assert_eq!(sizes, (60_000, 80_000));
    });
}

#[test]
fn under_seccomp_the_sender_runs_on_epoll_and_says_so_once() {
    let log = alone(|| {
        let server = TestServer::start_with(|config| config.io = Io::Epoll);
        forbid_io_uring();
        for number in 0..2 {
            let sender = Sender::start(Config { io_threads: 2, ..config_to(&server) }).unwrap();
            sender.producer(Route::new("g", "s")).unwrap().send_wait(&record(number)).unwrap();
        }
        assert_eq!(server.stored(), records(0..2));
        assert_says(&Driver::Uring.refusal(config_to(&server)), "seccomp");
    });
    assert!(log.is_none_or(|log| log.matches("using epoll").count() == 1));
}
