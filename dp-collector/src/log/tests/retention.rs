//! What is deleted, and what holds it back.

use super::*;

/// Gives each record a segment of its own.
fn fill(log: &Log, streams: &[&str]) {
    streams.iter().for_each(|stream| put(log, stream, &"x".repeat(1024)));
}

fn open(dir: &TempDir, retention: Retention) -> Log {
    Log::open(dir, Options { retention, ..small_segments() }).unwrap()
}

fn hold(log: &Log, hold: Hold) {
    log.checkpoints().save("reader", &Checkpoint { hold, data: Vec::new() }).unwrap();
}

fn of_stream(stream: &str, offset: Option<u64>) -> Hold {
    let streams = vec![Filter { group: None, stream: Some(stream.into()) }];
    Hold::Channels { streams, offsets: offset.map(|n| (channel(stream), n)).into_iter().collect() }
}

/// The segments left once retention has done all that it will.
fn settled(log: &Log) -> usize {
    crate::log::retention::sweep(log.shared()).unwrap();
    log.segment_count()
}

const KEEP_NOTHING: Retention = Retention { size: Some(0), age: None, hard_cap: None };

#[test]
fn nothing_is_deleted_by_default() {
    let dir = scratch();
    let log = open(&dir, Retention::default());
    fill(&log, &["a"; 5]);
    hold(&log, Hold::Position(log.end()));
    assert_eq!(settled(&log), 5);
}

#[test]
fn a_size_keeps_the_newest_and_offsets_go_on() {
    let dir = scratch();
    let retention = Retention { size: Some(4000), ..Retention::default() };
    let log = open(&dir, retention);
    fill(&log, &["gone", "a", "a", "a", "a", "a"]);
    assert_eq!(settled(&log), 3);
    drop(log);
    assert_eq!(fs::read_dir(segment::folder(dir.path())).unwrap().count(), 3 + 2);
    let log = open(&dir, retention);
    let ranges: Vec<_> = log.channels().unwrap().iter().map(|info| info.start..info.end).collect();
    assert_eq!(ranges, [1..1, 2..5]);
}

#[test]
fn a_position_holds_over_a_restart_until_it_moves() {
    let dir = scratch();
    let log = open(&dir, KEEP_NOTHING);
    fill(&log, &["a"]);
    hold(&log, Hold::Position(log.end()));
    fill(&log, &["a"; 3]);
    drop(log);
    let log = open(&dir, KEEP_NOTHING);
    assert_eq!(settled(&log), 3);
    hold(&log, Hold::Position(log.end()));
    wait_until(|| log.segment_count() == 1);
}

#[test]
fn a_filter_holds_channels_that_its_reader_has_not_seen_yet() {
    let dir = scratch();
    let log = open(&dir, KEEP_NOTHING);
    hold(&log, of_stream("b", None));
    fill(&log, &["a", "b", "a", "b", "a"]);
    assert_eq!(settled(&log), 4);
    hold(&log, of_stream("b", Some(1)));
    assert_eq!(settled(&log), 2);
    assert!(log.checkpoints().remove("reader").unwrap());
    wait_until(|| log.segment_count() == 1);
}

#[test]
fn a_hard_cap_deletes_what_is_held_and_readers_hear_of_the_gap() {
    let dir = scratch();
    let log = open(&dir, Retention { hard_cap: Some(3000), ..Retention::default() });
    hold(&log, of_stream("a", Some(0)));
    let mut outside = Reader::open(&dir).unwrap();
    fill(&log, &["a"; 6]);
    assert_eq!(settled(&log), 2);
    wait_until(|| segment::list(dir.path()).unwrap().len() == 2);
    let seen = read_channel(&log, &channel("a"), 1);
    assert_eq!(
        seen.gaps,
        [Gap { range: 1..4, channel: Some(channel("a")), cause: Cause::Deleted }]
    );
    assert_eq!(seen.records.len(), 2);
    for seen in [drain(&mut log.reader(0)), drain(&mut outside)] {
        assert_eq!(
            seen.gaps,
            [Gap { range: 0..log.start(), channel: None, cause: Cause::Deleted }]
        );
    }
    assert_eq!(log.stats().deleted_unread_bytes, log.start());
}

#[test]
fn an_age_empties_a_quiet_log() {
    let dir = scratch();
    let log =
        open(&dir, Retention { age: Some(Duration::from_millis(100)), ..Retention::default() });
    put(&log, "a", "old");
    wait_until(|| log.start() == log.end());
    assert_eq!(log.channels().unwrap(), [ChannelInfo { channel: channel("a"), start: 1, end: 1 }]);

    let dir = scratch();
    let log =
        open(&dir, Retention { age: Some(Duration::from_secs(3600)), ..Retention::default() });
    fill(&log, &["a"; 3]);
    assert_eq!(settled(&log), 3);
}

#[test]
fn a_nearly_full_disk_gives_up_only_what_was_forwarded() {
    let dir = scratch();
    let log = open(&dir, Retention::default());
    fill(&log, &["a"; 2]);
    let forwarded = log.end();
    fill(&log, &["a"; 2]);
    drop(log);
    let log = Log::open(&dir, Options { min_free: Some(u64::MAX), ..options() }).unwrap();
    assert_eq!(settled(&log), 4);
    hold(&log, Hold::Position(forwarded));
    assert_eq!(settled(&log), 2);
}

#[test]
fn a_damaged_checkpoint_holds_everything_until_it_is_saved_again() {
    let dir = scratch();
    let log = open(&dir, Retention::default());
    fill(&log, &["a"; 3]);
    hold(&log, of_stream("a", Some(3)));
    drop(log);
    let (path, _) = checkpoints::read_all(dir.path()).unwrap().remove(0);
    edit(&path, |bytes| bytes[10] ^= 1);
    assert_eq!(check(&dir).unwrap().damage[0].file, path);
    let log = open(&dir, KEEP_NOTHING);
    assert_eq!((log.checkpoints().load("reader"), settled(&log)), (None, 3));
    hold(&log, of_stream("a", Some(3)));
    assert_eq!(settled(&log), 1);
}

#[test]
fn the_cache_is_given_back_behind_the_newest_bytes_and_every_checkpoint() {
    let dir = scratch();
    let log = open(&dir, Retention::default());
    let mut released = cache::Released::new(log.shared());
    let mut released_after = |streams: &[&str]| {
        fill(&log, streams);
        released.advance(log.shared(), 2000).unwrap();
        log.shared().view.lock().bases.partition_point(|&base| base < released.end)
    };
    assert_eq!(released_after(&["a"; 5]), 2);
    hold(&log, of_stream("a", Some(3)));
    assert_eq!(released_after(&["a"; 5]), 3);
    hold(&log, of_stream("a", Some(10)));
    assert_eq!(released_after(&["b"]), 8);
    assert_eq!(read_dir(&dir).records.len(), 11);
}
