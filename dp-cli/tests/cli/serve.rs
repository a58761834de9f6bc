//! `dp serve`: what it acknowledges is stored, once, whatever happens to it.

use std::fs;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dp_proto::{Attrs, BinaryFrame, Code, Ext, Flags, Retry, TextFrame, TextType};
use dp_uring::testing::{PATIENCE, wait_until};
use dp_uring::{Config, Route, Sender};
use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::harness::{Scratch, Server};
use crate::wire::{Connection, NAMES, frame, get, prefixed};

const SEGMENT: &str = "data/log/00000000000000000000.log";

/// `DP_KILLS=200` makes it long.
#[test]
fn kills_at_random_moments_lose_nothing_and_repeat_nothing() {
    let kills = std::env::var("DP_KILLS").map_or(6, |kills| kills.parse().unwrap());
    let (scratch, flags) = (Scratch::new(), ["--segment-size", "64KiB"]);
    let mut server = scratch.serve("data", &flags);
    let mut config = Config::to(&server.listen);
    (config.batch_records, config.memory, config.delivery_timeout) = (20, 1 << 20, None);
    config.max_backoff = config.backoff;
    let sender = Sender::start(config).unwrap();
    let producer = sender.producer(Route::new("g", "s")).unwrap();
    let (done, mut random) = (AtomicBool::new(false), fastrand::Rng::with_seed(1));
    let (sent, _server) = thread::scope(|scope| {
        let sending = scope.spawn(|| {
            let numbers = (0..kills * 1_000_000_u64).take_while(|_| !done.load(Ordering::Relaxed));
            let send = |number: &u64| {
                producer.send_timeout(number.to_string().as_bytes(), PATIENCE).unwrap();
                if number.is_multiple_of(100) {
                    thread::sleep(Duration::from_millis(1));
                }
            };
            numbers.inspect(send).count()
        });
        for _ in 0..kills {
            let head = || fs::read(scratch.path("data/head")).unwrap();
            let before = head();
            wait_until(|| head() != before);
            thread::sleep(Duration::from_micros(random.u64(..40_000)));
            server = scratch.restart(server, &flags);
        }
        done.store(true, Ordering::Relaxed);
        (sending.join().unwrap(), server)
    });
    sender.close(PATIENCE).unwrap();
    let stored = scratch.read("data", &[]);
    let wrong = stored.iter().enumerate().find(|(number, line)| **line != number.to_string());
    assert_eq!((wrong, stored.len()), (None, sent));
    scratch.run(&["check", "--data", "data"]).success();
}

#[test]
fn a_frame_and_a_file_range_are_stored_once_across_a_kill_and_a_stop() {
    let scratch = Scratch::new();
    let origin = |place| format!("{NAMES}&dpProducer={:032x}&{place}", 7);
    let (numbered, range) = (origin("dpLane=0&dpSeq=1"), origin("dpLane=1&dpSeq=90&dpFrom=0"));
    let mut server = scratch.serve("data", &[]);
    for stop in [Signal::KILL, Signal::TERM, Signal::KILL] {
        let mut connection = Connection::to(&server.listen);
        assert_eq!(connection.ask(&numbered, &["frame"]), None);
        assert_eq!(connection.ask(&range, &["range"]), None);
        let overlapping = origin("dpLane=1&dpSeq=120&dpFrom=0");
        assert_eq!(connection.ask(&overlapping, &["range", "more"]), Some(Code::OVERLAP));
        let early = origin("dpLane=0&dpSeq=3&dpAfter=2");
        assert_eq!(connection.ask(&early, &["early"]), Some(Code::EARLY));
        drop(connection);
        server.process.signal(stop);
        server.process.wait();
        server = scratch.restart(server, &[]);
    }
    assert_eq!(scratch.read("data", &[]), ["frame", "range"]);
}

#[test]
fn damage_is_reported_and_every_intact_record_is_served() {
    type Harm = fn(&mut Vec<u8>);
    const ENTRY: usize = 122;
    let cases: [(Harm, &[&str], usize, usize); 3] = [
        (|log| log.truncate(log.len() - ENTRY / 2), &["first", "other"], 2, ENTRY),
        (|log| log.extend([0; 4096]), &["first", "other", "third"], 3, 4096),
        (|log| log[28 + 2 * ENTRY - 1] ^= 1, &["first", "third"], 1, ENTRY),
    ];
    for (harm, intact, entries_before, len) in cases {
        let scratch = Scratch::new();
        let mut server = scratch.serve("data", &[]);
        for record in ["first", "other", "third"] {
            Connection::to(&server.listen).put(record);
        }
        server.process.terminate().success();
        let mut log = fs::read(scratch.path(SEGMENT)).unwrap();
        assert_eq!(log.len(), 28 + 3 * ENTRY);
        harm(&mut log);
        scratch.write(SEGMENT, &log);

        let place = format!("{SEGMENT}: {len} bytes at byte {}", 28 + entries_before * ENTRY);
        let checked = scratch.run(&["check", "--data", "data"]).failure(1, "damaged in 1 place");
        assert!(checked.text().contains(&place), "{}", checked.text());
        assert_eq!(fs::read(scratch.path(SEGMENT)).unwrap(), log);
        let read = scratch.run(&["read", "--data", "data"]);
        assert_eq!(read.lines(), intact);
        assert_eq!(read.code, Some((intact.len() < 3).into()), "{}", read.stderr);

        let server = scratch.serve("data", &[]);
        server.process.wait_for_stderr(&place);
        Connection::to(&server.listen).put("after");
        assert_eq!(scratch.run(&["read", "--data", "data"]).lines(), [intact, &["after"]].concat());
    }
}

fn limit_file_size(server: &Server, current: Option<u64>) {
    let limit = Rlimit { current, maximum: None };
    prlimit(Some(server.process.pid()), Resource::Fsize, limit).unwrap();
}

/// A limit on file size stands in for the lack of space. The log's own tests fail syncs.
#[test]
fn a_write_that_fails_midway_is_refused_and_writing_resumes_by_itself() {
    let scratch = Scratch::new();
    let mut server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    let (first, second) = ("1".repeat(8000), "2".repeat(8000));
    connection.put(&first);
    limit_file_size(&server, Some(12_000));
    for _ in 0..3 {
        assert_eq!(connection.ask(NAMES, &[&second]).map(Code::retry), Some(Retry::Elsewhere));
    }
    assert_eq!(get(&server.admin, "/health", "").0, 503);
    scratch.run(&["status", "--from", &server.admin, "--format=json"]).failure(1, "cannot write");
    scratch.run(&["check", "--data", "data"]).success();

    // This one could be the C++ SDK, which would take an error for success. It has to wait.
    let mut deaf = Connection::to(&server.listen);
    deaf.write(&frame("groupId=g&streamId=s", &["waited"]));
    wait_until(|| get(&server.admin, "/status", "").1.contains("\"stalled\":1"));

    limit_file_size(&server, None);
    assert_eq!(deaf.reply().unwrap(), None);
    assert_eq!(get(&server.admin, "/health", "").0, 200);
    connection.put(&second);
    server.process.terminate().success();
    assert_eq!(scratch.read("data", &[]), [&first, "waited", &second]);
    scratch.run(&["check", "--data", "data"]).success();
}

#[test]
fn a_nearly_full_disk_refuses_with_a_code_worth_retrying() {
    let scratch = Scratch::new();
    scratch.write("dp.toml", "[log]\nmin_free = \"1000PB\"");
    let server = scratch.serve("data", &["--config", "dp.toml"]);
    assert_eq!(Connection::to(&server.listen).ask(NAMES, &["x"]), Some(Code::FULL));
    server.process.wait_for_stderr("less than min_free");
    assert_eq!(scratch.read("data", &[]), [""; 0]);
}

#[test]
fn every_type_keeps_its_records_however_the_bytes_arrive() {
    let records: [&[u8]; 3] = ["温度二十一度".as_bytes(), b"\0\xff\0\x01", b"plain"];
    let (lines, plain) = (records.join(&b'\n'), prefixed(&records));
    let with_attrs = prefixed(&records.map(|record| [record, b"k=v"]).concat());
    let attrs = Attrs(b"groupId=g&streamId=s&dt=1700000000000&cnt=3");
    let (mut out, mut wire) = ([0; 256], Vec::new());
    for (kind, body) in [
        (TextType::LegacyLines, &lines),
        (TextType::Lines, &lines),
        (TextType::Records, &plain),
        (TextType::RecordsWithAttrs, &with_attrs),
    ] {
        let len = TextFrame { kind, flags: Flags::default(), body, attrs }.encode(&mut out);
        wire.extend(&out[..len.unwrap()]);
    }
    for (ext, body) in [
        (Ext::NAMED, &plain),
        (Ext::NAMED | Ext::LINES, &prefixed(&[&lines])),
        (Ext::NAMED | Ext::RECORD_ATTRS, &with_attrs),
    ] {
        let len = BinaryFrame { ext, body, attrs, ..BinaryFrame::default() }.encode(&mut out);
        wire.extend(&out[..len.unwrap()]);
    }

    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    for piece in [1, wire.len()] {
        wire.chunks(piece).for_each(|bytes| connection.write(bytes));
        (0..7).for_each(|_| assert_eq!(connection.reply().unwrap(), None));
    }
    let printed = scratch.run(&["read", "--data", "data"]).success().stdout;
    assert_eq!(printed, [&lines[..], b"\n"].concat().repeat(14));
    assert_eq!(scratch.read("data", &["--format", "json"]).len(), 3 * 14);
}

#[test]
fn a_second_collector_is_told_what_is_in_use() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let serve = |data, listen, admin| {
        scratch.run(&["serve", "--data", data, "--listen", listen, "--http=off", "--admin", admin])
    };
    serve("data", "127.0.0.1:0", "off").failure(1, "data is in use by another collector");
    serve("other", &server.listen, "off").failure(1, &server.listen);
    serve("other", "127.0.0.1:0", &server.admin).failure(1, "give --admin another address");
    Connection::to(&server.listen).put("undisturbed");
}

#[test]
fn a_drain_answers_exactly_what_it_stored() {
    let scratch = Scratch::new();
    let mut server = scratch.serve("data", &[]);
    let (mut connection, _idle) = (Connection::to(&server.listen), Connection::to(&server.admin));
    let frames: Vec<_> = (0..1000).flat_map(|n| frame(NAMES, &[n.to_string()])).collect();
    connection.put("first");
    connection.write(&frames);
    server.process.signal(Signal::TERM);
    let replies = std::iter::from_fn(|| connection.reply().ok());
    let acknowledged = replies.filter(Option::is_none).count();
    drop(connection);
    server.process.wait().success();
    assert_eq!(scratch.read("data", &[]).len(), 1 + acknowledged);
    assert!(TcpStream::connect(&server.listen).is_err());
}

#[test]
fn retention_by_size_keeps_the_newest_and_by_age_empties_the_log() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &["--segment-size", "1KiB", "--retention-size", "4KiB"]);
    let mut connection = Connection::to(&server.listen);
    let records: Vec<_> = (0..30).map(|number| format!("{number:1000}")).collect();
    records.iter().for_each(|record| connection.put(record));
    let left = || scratch.run(&["read", "--data", "data"]).lines();
    wait_until(|| left() == records[27..] || left() == records[26..]);
    let _server = scratch.restart(server, &["--retention-age", "100ms"]);
    wait_until(|| left().is_empty());
}

#[test]
fn an_idle_collector_does_not_wake() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let mut connection = Connection::to(&server.listen);
    connection.put("one");
    let (task, pid) =
        (|thread: fs::DirEntry| thread.path().join("schedstat"), server.process.pid());
    let times_run = || -> u64 {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(task(thread)).ok());
        stats.map(|stat| stat.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()).sum()
    };
    wait_until(|| {
        let before = times_run();
        thread::sleep(Duration::from_secs(1));
        before > 0 && times_run() == before
    });
}
