//! The log's tests. They live here because some need to make its syncs fail.

mod damage;
mod fixture;
mod marks;
mod model;
mod retention;

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use dp_proto::{Code, Layout};
use dp_uring::testing::wait_until;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::oneshot;

use super::*;

#[derive(Default)]
pub(super) struct Faults {
    fail_sync: AtomicBool,
    /// A sync waits while a test holds this.
    stall_sync: Mutex<()>,
}

impl Faults {
    pub(super) fn before_sync(&self) -> io::Result<()> {
        drop(self.stall_sync.lock());
        match self.fail_sync.load(Ordering::SeqCst) {
            true => Err(rustix::io::Errno::IO.into()),
            false => Ok(()),
        }
    }
}

/// In memory where there is such a place, since these tests sync many thousands of times.
fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

fn options() -> Options {
    Options { min_free: Some(0), ..Options::default() }
}

fn small_segments() -> Options {
    Options { segment_size: 1024, ..options() }
}

fn channel(stream: &str) -> Channel {
    Channel::new("g", stream, 0)
}

/// One record for each line.
fn message<'a>(stream: &'a str, lines: &'a str) -> Message<'a> {
    let (body, count) = (lines.as_bytes(), lines.lines().count() as u32);
    Message { group: "g", stream, body, count, layout: Layout::Lines, ..Message::default() }
}

fn enqueue(log: &Log, message: &Message<'_>, sink_ack: bool) -> oneshot::Receiver<Outcome> {
    let (sender, receiver) = oneshot::channel();
    log.append(message, None, sink_ack, Reply::Task(sender));
    log.flush();
    receiver
}

fn submit(log: &Log, message: &Message<'_>) -> Outcome {
    enqueue(log, message, false).blocking_recv().unwrap()
}

fn put(log: &Log, stream: &str, lines: &str) {
    submit(log, &message(stream, lines)).result.unwrap();
}

fn code(outcome: &Outcome) -> Option<Code> {
    outcome.result.as_ref().err().map(|refusal| refusal.code)
}

#[derive(Debug, Default, PartialEq)]
struct Seen {
    records: Vec<(u64, String)>,
    gaps: Vec<Gap>,
}

impl Seen {
    fn take(&mut self, item: Option<Item<'_>>) -> bool {
        match item {
            Some(Item::Entry(entry)) => {
                let mut scratch = Vec::new();
                let records = entry.records(&mut scratch).unwrap();
                let texts = records.map(|record| String::from_utf8_lossy(record.data).into());
                self.records.extend(entry.offsets().zip(texts));
            }
            Some(Item::Gap(gap)) => self.gaps.push(gap),
            None => return false,
        }
        true
    }

    fn texts(&self) -> Vec<&str> {
        self.records.iter().map(|(_, text)| text.as_str()).collect()
    }
}

fn drain(reader: &mut Reader) -> Seen {
    let mut seen = Seen::default();
    while seen.take(reader.read().unwrap()) {}
    seen
}

fn read_dir(dir: impl AsRef<Path>) -> Seen {
    drain(&mut Reader::open(dir).unwrap())
}

fn read_channel(log: &Log, channel: &Channel, offset: u64) -> Seen {
    let (mut reader, mut seen) = (log.channel_reader(channel, offset), Seen::default());
    while seen.take(reader.read().unwrap()) {}
    seen
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        match fs::read(entry.path()) {
            Ok(bytes) => _ = found.insert(name, bytes),
            Err(_) => found.extend(files(&entry.path()).into_iter().map(|f| (name.join(f.0), f.1))),
        }
    }
    found
}

/// A copy of a directory. Of an open log's, it is what a crash would leave.
fn copy(dir: impl AsRef<Path>) -> TempDir {
    let copy = scratch();
    for (name, bytes) in files(dir.as_ref()) {
        let path = copy.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    copy
}

fn edit(path: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_second_writer_is_told_that_the_directory_is_in_use() {
    let dir = scratch();
    let first = Log::open(&dir, options()).unwrap();
    let error = Log::open(&dir, options()).err().unwrap();
    assert_eq!(error.kind(), io::ErrorKind::ResourceBusy);
    first.close().unwrap();
    assert_eq!(code(&submit(&first, &message("s", "late"))), Some(Code::DRAINING));
    put(&Log::open(&dir, options()).unwrap(), "s", "in time");
    assert_eq!(read_dir(&dir).texts(), ["in time"]);
}

#[test]
fn the_files_of_another_program_are_left_alone() {
    let dir = scratch();
    fs::write(dir.path().join("state"), "precious").unwrap();
    assert_eq!(Log::open(&dir, options()).err().unwrap().kind(), io::ErrorKind::AlreadyExists);
    assert_eq!(files(dir.path()), [("state".into(), b"precious".to_vec())].into());
}

#[test]
fn names_never_become_paths() {
    let outer = scratch();
    let log = Log::open(outer.path().join("data"), options()).unwrap();
    put(&log, "../../escape", "one");
    let checkpoint = Checkpoint { hold: Hold::Position(0), data: Vec::new() };
    log.checkpoints().save("../../escape", &checkpoint).unwrap();
    for name in files(outer.path()).keys() {
        assert!(name.starts_with("data") && !name.to_str().unwrap().contains("escape"));
    }
    assert_eq!(read_channel(&log, &channel("../../escape"), 0).texts(), ["one"]);
}

#[test]
fn nothing_is_answered_or_read_before_its_sync() {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    let (mut inside, mut outside) = (log.reader(0), Reader::open(&dir).unwrap());
    let stall = log.0.faults.stall_sync.lock();
    let mut outcome = enqueue(&log, &message("s", "one"), false);
    wait_until(|| segment::file_end(dir.path(), 0).unwrap() > 0);
    assert!(outcome.try_recv().is_err());
    assert_eq!([drain(&mut inside), drain(&mut outside)], <[Seen; 2]>::default());
    assert_eq!(read_channel(&log, &channel("s"), 0), Seen::default());
    drop(stall);
    outcome.blocking_recv().unwrap().result.unwrap();
    assert_eq!([drain(&mut inside).texts(), drain(&mut outside).texts()], [["one"]; 2]);
}

#[test]
fn all_that_waits_shares_one_sync_and_a_full_queue_pushes_back() {
    let dir = scratch();
    let log = Log::open(&dir, Options { queue_size: 8192, ..options() }).unwrap();
    let stall = log.0.faults.stall_sync.lock();
    let first = enqueue(&log, &message("s", "first"), false);
    wait_until(|| segment::file_end(dir.path(), 0).unwrap() > 0);
    let append = |n: usize| {
        let store = || log.append(&message(&format!("s{n}"), "x"), None, false, Reply::Nobody);
        log.has_room(true, Waker::noop()).then(store).is_some()
    };
    let taken = (0..1000).take_while(|&n| append(n)).count();
    assert!((20..200).contains(&taken), "{taken}");
    drop(stall);
    first.blocking_recv().unwrap().result.unwrap();
    log.close().unwrap();
    assert_eq!((read_dir(&dir).records.len(), log.stats().writes), (taken + 1, 2));
}

#[test]
fn a_stream_past_the_limit_is_refused_and_the_others_go_on() {
    let dir = scratch();
    for _ in 0..2 {
        let log = Log::open(&dir, Options { max_streams: 1, ..options() }).unwrap();
        put(&log, "a", "fine");
        assert_eq!(code(&submit(&log, &message("b", "no"))), Some(Code::NO_TOPIC));
    }
    assert_eq!(read_dir(&dir).texts(), ["fine"; 2]);
}

#[test]
fn a_nearly_full_disk_refuses_with_a_code_worth_retrying() {
    let dir = scratch();
    let log = Log::open(&dir, Options { min_free: Some(u64::MAX), ..options() }).unwrap();
    let refusal = submit(&log, &message("s", "no room")).result.unwrap_err();
    assert_eq!(refusal.code.retry(), dp_proto::Retry::Elsewhere);
    assert!(log.trouble().unwrap().contains("min_free"));
    assert_eq!(read_dir(&dir), Seen::default());
}

#[test]
fn keys_choose_partitions_and_keep_them_over_a_restart() {
    let dir = scratch();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for _ in 0..2 {
        let log = Log::open(&dir, Options { partitions: 4, ..options() }).unwrap();
        for key in (0..40).map(|n| n.to_string()) {
            runtime.block_on(log.store(&message("s", &key), Some(&key))).result.unwrap();
        }
    }
    let log = Log::open(&dir, options()).unwrap();
    assert_eq!(log.channel_count(), 4);
    for info in log.channels().unwrap() {
        let seen = read_channel(&log, &info.channel, 0);
        let texts = seen.texts();
        let (first, second) = texts.split_at(texts.len() / 2);
        assert!(!first.is_empty() && first == second, "{texts:?}");
    }
}

#[test]
fn acknowledging_after_the_write_does_not_wait_for_a_sync() {
    let dir = scratch();
    let log = Log::open(&dir, Options { ack_after: AckAfter::Write, ..options() }).unwrap();
    let _stall = log.0.faults.stall_sync.lock();
    put(&log, "s", "one");
    assert_eq!(read_dir(&dir).texts(), ["one"]);
}

#[test]
fn sink_ack_waits_for_every_forwarder() {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    let sink_ack = |text| enqueue(&log, &message("s", text), true);
    sink_ack("no forwarder").blocking_recv().unwrap().result.unwrap();

    let (kafka, relay) = (log.ack_gate(), log.ack_gate());
    let [refused, mut passed] = ["too large", "fine"].map(sink_ack);
    let position = log.reader(0).read().unwrap().map(|item| match item {
        Item::Entry(first) => first.end(),
        Item::Gap(gap) => panic!("{gap}"),
    });
    put(&log, "s", "plain acknowledgements do not wait");
    assert!(kafka.refuse(position.unwrap(), Code::LENGTH_MISMATCH, "too large"));
    assert_eq!(code(&refused.blocking_recv().unwrap()), Some(Code::LENGTH_MISMATCH));
    kafka.release(log.end());
    assert!(passed.try_recv().is_err());
    relay.release(log.end());
    passed.blocking_recv().unwrap().result.unwrap();

    let late = sink_ack("never forwarded");
    put(&log, "s", "parked by now");
    log.shared().gate.expire(Instant::now() + Duration::from_secs(9));
    assert_eq!(code(&late.blocking_recv().unwrap()), Some(Code::SINK_REFUSED));
}

#[test]
fn a_position_gives_every_channel_its_exact_offset() {
    let dir = scratch();
    let log = Log::open(&dir, Options { segment_size: 16 << 10, ..options() }).unwrap();
    let (mut random, mut offsets) = (fastrand::Rng::with_seed(3), [0; 3]);
    let mut expected = Vec::new();
    for number in 0..200 {
        expected.push((log.end(), offsets));
        let id = if number < 3 { number } else { random.usize(..3) };
        put(&log, &id.to_string(), &format!("a\n{}", "b".repeat(random.usize(1..2000))));
        offsets[id] += 2;
    }
    for (position, offsets) in expected.into_iter().chain([(log.end(), offsets)]) {
        assert_eq!(log.offsets_from(position).unwrap(), offsets, "at {position}");
    }
}
