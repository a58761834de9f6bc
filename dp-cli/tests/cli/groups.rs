//! Consumer groups, with a collector and workers in processes of their own.
//! Where a test needs its own callback, the test's process is the worker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use dp_collector::admin::Endpoint;
use dp_collector::group::{
    Batch, ChannelState, Checkpoints, Config, GroupInfo, Groups, Kind, Phase, Source, Worker,
};
use dp_uring::testing::{PATIENCE, wait_until};
use rustix::process::Signal;

use crate::harness::{Process, Scratch, Server};
use crate::wire::Connection;

/// Stores `STREAM NUMBER` for each number, in one frame.
pub(crate) fn put(server: &Server, stream: &str, numbers: impl Iterator<Item = u64>) {
    let records: Vec<_> = numbers.map(|number| format!("{stream} {number}")).collect();
    let attrs = format!("groupId=g&streamId={stream}");
    assert_eq!(Connection::to(&server.listen).ask(&attrs, &records), None);
}

pub(crate) fn groups(server: &Server) -> Groups {
    Groups::new(&Endpoint { address: server.admin.clone(), ..Endpoint::default() }).unwrap()
}

/// Waits until the group `n` exists and is as `ready` wants it.
#[track_caller]
pub(crate) fn wait_for(
    server: &Server,
    what: &str,
    ready: impl Fn(&GroupInfo) -> bool,
) -> GroupInfo {
    let (groups, mut found) = (groups(server), None);
    println!("waiting until {what}");
    wait_until(|| {
        found = groups.show("n").ok().filter(&ready);
        found.is_some()
    });
    found.unwrap()
}

pub(crate) fn has_no_lag(group: &GroupInfo) -> bool {
    group.channels.iter().all(|channel| channel.lag == 0)
}

pub(crate) fn worker(scratch: &Scratch, server: &Server, flags: &str) -> Process {
    let command = format!("consume --from {} --name n {flags}", server.admin);
    scratch.spawn(&command.split_whitespace().collect::<Vec<_>>())
}

pub(crate) fn lines(process: &Process) -> Vec<String> {
    String::from_utf8(process.stdout()).unwrap().lines().map(str::to_owned).collect()
}

/// The streams that are open at the worker with this tag.
fn open_at(group: &GroupInfo, tag: &str) -> BTreeSet<String> {
    let client = group.workers.iter().find(|worker| worker.tag == tag).map(|worker| &worker.client);
    let open = group.channels.iter().filter(|row| row.state == ChannelState::Open);
    open.filter(|row| row.owner.as_ref() == client).map(|row| row.channel.stream.clone()).collect()
}

fn by_stream(lines: impl IntoIterator<Item = String>) -> BTreeMap<String, Vec<u64>> {
    let mut numbers = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        let (stream, number) = line.split_once(' ').unwrap();
        numbers.entry(stream.to_owned()).or_default().push(number.parse().unwrap());
    }
    numbers
}

fn first_record(batch: &Batch<'_>) -> String {
    String::from_utf8(batch.records().next().unwrap().data.to_vec()).unwrap()
}

#[test]
fn a_second_worker_takes_half_and_a_clean_stop_hands_over_the_rest() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    // With this timeout, and no checkpoint but a handover's, nothing else can explain a pass.
    let start = |tag| {
        let flags = format!("--tag {tag} --heartbeat-timeout 10m --checkpoint-interval 1h");
        worker(&scratch, &server, &flags)
    };
    let mut first = start("first");
    wait_for(&server, "the group exists", |_| true);
    let (rounds, loading) = (AtomicUsize::new(0), AtomicBool::new(true));
    let (mut second, moved) = thread::scope(|scope| {
        scope.spawn(|| {
            let started = Instant::now();
            while loading.load(SeqCst) && started.elapsed() < PATIENCE {
                let from = 20 * rounds.load(SeqCst) as u64;
                (0..8).for_each(|stream| put(&server, &format!("s{stream}"), from..from + 20));
                rounds.fetch_add(1, SeqCst);
                thread::sleep(Duration::from_millis(5));
            }
        });
        let before = wait_for(&server, "one has all", |group| open_at(group, "first").len() == 8);
        wait_until(|| lines(&first).len() > 1000);
        let second = start("second");
        let after = wait_for(&server, "the split is even", |group| {
            open_at(group, "first").len() == 4 && open_at(group, "second").len() == 4
        });
        let rows = before.channels.iter().zip(&after.channels);
        let moved = rows.filter(|(before, after)| before.epoch != after.epoch).count();
        wait_until(|| lines(&second).len() > 200);
        first.terminate().success();
        wait_for(&server, "the other has all", |group| open_at(group, "second").len() == 8);
        loading.store(false, SeqCst);
        (second, moved)
    });
    assert_eq!(moved, 4);

    let each = 20 * rounds.into_inner();
    wait_until(|| lines(&first).len() + lines(&second).len() >= 8 * each);
    second.terminate().success();
    let numbers = by_stream([lines(&first), lines(&second)].concat());
    assert_eq!(numbers.len(), 8);
    for (stream, numbers) in numbers {
        assert!(numbers.into_iter().eq(0..each as u64), "{stream} is not once each and in order");
    }
    let group = groups(&server).show("n").unwrap();
    assert!(has_no_lag(&group) && group.workers.is_empty());
}

#[test]
fn a_frozen_worker_cannot_move_a_checkpoint_and_rejoins() {
    freeze(false);
}

#[test]
fn a_freeze_during_a_handover_leaves_no_channel_closing() {
    freeze(true);
}

fn freeze(during_handover: bool) {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let fill = |numbers: std::ops::Range<u64>| {
        (0..4).for_each(|stream| put(&server, &format!("s{stream}"), numbers.clone()));
    };
    let flags = "--tag frozen --heartbeat-timeout 4s --checkpoint-interval 1h";
    let mut frozen = worker(&scratch, &server, flags);
    wait_for(&server, "the group exists", |_| true);
    fill(0..10);
    wait_until(|| lines(&frozen).len() >= 40);
    frozen.signal(Signal::STOP);
    if !during_handover {
        wait_for(&server, "it times out", |group| group.workers.is_empty());
    }
    let mut other = worker(&scratch, &server, "--tag other --checkpoint-interval 50ms");
    if during_handover {
        wait_for(&server, "two channels are asked back", |group| {
            group.channels.iter().filter(|row| row.state == ChannelState::Closing).count() == 2
        });
    }
    // The frozen worker's fetches are answered with these, and it must not print them.
    fill(10..30);
    wait_for(&server, "the other has read all", |group| {
        open_at(group, "other").len() == 4 && has_no_lag(group)
    });
    assert_eq!(lines(&other).len(), 120);

    frozen.signal(Signal::CONT);
    wait_for(&server, "it has rejoined", |group| {
        assert!(group.channels.iter().all(|row| row.checkpoint == 30), "{group:?}");
        open_at(group, "frozen").len() == 2 && open_at(group, "other").len() == 2
    });
    frozen.wait_for_stderr("after its heartbeat timeout, and refused the late checkpoints of 4");
    assert_eq!(lines(&frozen).len(), 40);
    fill(30..35);
    wait_until(|| (lines(&frozen).len(), lines(&other).len()) == (50, 130));
    frozen.terminate().success();
    other.terminate().success();
    assert!(has_no_lag(&groups(&server).show("n").unwrap()));
}

#[test]
fn failing_panicking_and_slow_batches_are_never_passed() {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    groups(&server).create("n", Kind::Live, &[]).unwrap();
    (0..15).for_each(|number| put(&server, "hard", number..number + 1));

    let mut config = Config::new(Source::collector(&server.admin), "n");
    (config.batch_bytes, config.heartbeat_timeout) = (1, TIMEOUT);
    config.checkpoints = Checkpoints::Every(Duration::from_millis(20));
    let calls = Arc::new(Mutex::new(Vec::<(String, Instant)>::new()));
    // The batch that the test is looking at, which fails or stalls until the test moves on.
    let stuck_at = Arc::new(AtomicUsize::new(5));
    let (record, stuck) = (calls.clone(), stuck_at.clone());
    let worker = Worker::start(config, move |batch| {
        let text = first_record(batch);
        record.lock().unwrap().push((text.clone(), Instant::now()));
        match (text.as_str(), stuck.load(SeqCst)) {
            ("hard 5", 5) => return Err("not yet".into()),
            ("hard 9", 9) => panic!("on purpose"),
            ("hard 12", _) => wait_until(|| stuck.load(SeqCst) > 12),
            _ => {}
        }
        Ok(())
    });
    let times = |text: &str| -> Vec<_> {
        calls.lock().unwrap().iter().filter(|call| call.0 == text).map(|call| call.1).collect()
    };
    let stands_at = |number: u64| {
        wait_for(&server, "all before it is stored", |group| {
            let row = group.channels.iter().find(|row| row.channel.stream == "hard").unwrap();
            assert!(row.checkpoint <= number);
            row.checkpoint == number
        })
    };

    for (number, next) in [(5, 9), (9, 12)] {
        let text = format!("hard {number}");
        wait_until(|| times(&text).len() >= 3);
        assert!(times(&text)[2] - times(&text)[0] >= Duration::from_millis(150));
        stands_at(number);
        stuck_at.store(next, SeqCst);
    }
    wait_until(|| times("hard 12").len() == 1);
    let (before, mut sent) = (stands_at(12), 0);
    while times("hard 12")[0].elapsed() < 3 * TIMEOUT {
        put(&server, "easy", sent..sent + 1);
        wait_until(|| !times(&format!("easy {sent}")).is_empty());
        sent += 1;
        thread::sleep(TIMEOUT / 10);
    }
    let after = stands_at(12);
    assert_eq!((&before.workers, before.channels.last()), (&after.workers, after.channels.last()));

    stuck_at.store(usize::MAX, SeqCst);
    wait_for(&server, "all is stored", has_no_lag);
    worker.unwrap().shutdown().unwrap();
    let mut hard = by_stream(calls.lock().unwrap().drain(..).map(|call| call.0)).remove("hard");
    hard.as_mut().unwrap().dedup_by(|a, b| a == b && [5, 9].contains(a));
    assert_eq!(hard, Some((0..15).collect()));
}

#[test]
fn no_live_record_comes_before_all_history_even_across_a_restart() {
    const FIRST_SEGMENT: &str = "data/log/00000000000000000000.log";
    let scratch = Scratch::new();
    // Retention empties the first channel, which stays known.
    let small = ["--segment-size", "1KiB", "--retention-size", "1"];
    let server = scratch.serve("data", &small);
    put(&server, "empty", 0..500);
    put(&server, "quick", 0..6);
    wait_until(|| !scratch.path(FIRST_SEGMENT).exists());
    let server = scratch.restart(server, &[]);
    (0..6).for_each(|number| put(&server, "slow", number..number + 1));
    let made = groups(&server).create("n", Kind::HistoryThenLive, &[]).unwrap();
    assert_eq!(made.channels.iter().map(|row| row.lag).collect::<Vec<_>>(), [0, 6, 6]);
    for (stream, numbers) in [("empty", 500..502), ("quick", 6..9), ("slow", 6..9), ("new", 0..2)] {
        put(&server, stream, numbers);
    }

    let (seen, released) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let start = || {
        let mut config = Config::new(Source::collector(&server.admin), "n");
        (config.batch_bytes, config.heartbeat_timeout) = (1, Duration::from_secs(60));
        let (seen, released) = (seen.clone(), released.clone());
        let worker = Worker::start(config, move |batch| {
            if first_record(batch) == "slow 3" {
                wait_until(|| released.load(SeqCst));
            }
            let texts = batch.records().map(|record| String::from_utf8(record.data.to_vec()));
            seen.lock().unwrap().extend(texts.map(Result::unwrap));
            Ok(())
        });
        worker.unwrap()
    };
    let workers = [start(), start()];
    let only_slow_is_left = |group: &GroupInfo| {
        group.channels.iter().map(|row| row.checkpoint).eq([500, 0, 6, 3])
            && group.workers.iter().filter(|worker| worker.connected).count() == 2
    };
    wait_for(&server, "only the slow history is left", only_slow_is_left);
    let server = scratch.restart(server, &[]);
    assert_eq!(wait_for(&server, "both are back", only_slow_is_left).phase, Phase::History);
    assert_eq!(seen.lock().unwrap().len(), 9);

    released.store(true, SeqCst);
    assert_eq!(wait_for(&server, "all is read", has_no_lag).phase, Phase::Live);
    drop(workers);
    let mut history = seen.lock().unwrap().clone();
    let live = by_stream(history.split_off(12));
    let expect = |all: &[(&str, std::ops::Range<u64>)]| -> BTreeMap<_, Vec<_>> {
        all.iter()
            .map(|(stream, numbers)| (stream.to_string(), numbers.clone().collect()))
            .collect()
    };
    assert_eq!(by_stream(history), expect(&[("quick", 0..6), ("slow", 0..6)]));
    assert_eq!(
        live,
        expect(&[("empty", 500..502), ("quick", 6..9), ("slow", 6..9), ("new", 0..2)])
    );
}

#[test]
fn records_that_the_hard_cap_deleted_are_reported_and_skipped_only_by_choice() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &["--segment-size", "1KiB", "--retention-size", "1"]);
    groups(&server).create("n", Kind::HistoryThenLive, &[]).unwrap();
    put(&server, "s", 0..10);
    assert_eq!(worker(&scratch, &server, "--until-idle 1ms").wait().success().lines().len(), 10);
    (0..10).for_each(|frame| put(&server, "s", 10 + 200 * frame..210 + 200 * frame));
    assert_eq!(scratch.read("data", &[]).len(), 2010, "retention respects the checkpoint");

    let server = scratch.restart(server, &["--hard-cap", "5KiB", "--segment-size", "1KiB"]);
    let group = wait_for(&server, "the cap bites", |group| group.channels[0].lost == 1600);
    assert_eq!(group.channels[0].checkpoint, 10);
    let shown = scratch.run(&["group", "show", "n", "--from", &server.admin]).success().text();
    assert!(shown.contains("(1600 deleted unread)"), "{shown}");

    let report = "1600 record(s) of g/s/0 from offset 10 cannot be delivered: retention deleted";
    assert!(worker(&scratch, &server, "").wait().failure(1, report).stdout.is_empty());
    assert_eq!(groups(&server).show("n").unwrap().channels[0].checkpoint, 10);

    let skipped = worker(&scratch, &server, "--skip-gaps --until-idle 1ms").wait().success();
    assert!(skipped.stderr.contains(report), "{}", skipped.stderr);
    assert_eq!(by_stream(skipped.lines())["s"], (1610..2010).collect::<Vec<_>>());
    assert!(has_no_lag(&groups(&server).show("n").unwrap()));
}
