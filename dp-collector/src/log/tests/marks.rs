//! Repeats, order, and what a failed sync does to both.

use dp_proto::Origin;

use super::*;

fn numbered(producer: u128, seq: u64, after: Option<u64>, text: &str) -> Message<'_> {
    let origin = Some(Origin { producer, lane: 0, seq, after, from: None });
    Message { origin, ..message("s", text) }
}

fn answer(log: &Log, message: Message<'_>) -> (Option<Code>, Option<u64>) {
    let outcome = submit(log, &message);
    (code(&outcome), outcome.mark)
}

#[test]
fn marks_outlive_a_crash_a_stop_and_their_segment() {
    let dir = scratch();
    let retention = Retention { size: Some(0), ..Retention::default() };
    let log = Log::open(&dir, Options { retention, ..small_segments() }).unwrap();
    assert_eq!(answer(&log, numbered(1, 5, None, "deleted by now")), (None, Some(5)));
    put(&log, "other", &"x".repeat(2000));
    assert_eq!(answer(&log, numbered(2, 7, None, "kept")), (None, Some(7)));
    wait_until(|| segment::list(dir.path()).unwrap().len() == 1);
    let crashed = copy(&dir);
    drop(log);

    for dir in [dir, crashed] {
        let log = Log::open(&dir, options()).unwrap();
        assert_eq!(answer(&log, numbered(1, 5, None, "repeat")), (None, Some(5)));
        assert_eq!(answer(&log, numbered(2, 6, None, "repeat")), (None, Some(7)));
        assert_eq!(answer(&log, numbered(2, 9, Some(8), "early")), (Some(Code::EARLY), Some(7)));
        assert_eq!(answer(&log, numbered(3, 9, Some(8), "early")), (Some(Code::EARLY), Some(0)));
        let origin = Some(Origin { producer: 2, lane: 0, seq: 9, after: None, from: Some(3) });
        let overlap = Message { origin, ..message("s", "overlap") };
        assert_eq!(answer(&log, overlap), (Some(Code::OVERLAP), Some(7)));
        assert_eq!(answer(&log, numbered(2, 8, Some(7), "next")), (None, Some(8)));
        assert_eq!(read_dir(&dir).texts(), ["kept", "next"]);
    }
}

#[test]
fn a_failed_sync_acknowledges_nothing_and_takes_marks_and_offsets_back() {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    assert_eq!(answer(&log, numbered(1, 1, None, "one")), (None, Some(1)));
    let (faults, end) = (&log.0.faults, log.end());

    let stall = faults.stall_sync.lock();
    let original = enqueue(&log, &numbered(1, 2, Some(1), "two"), false);
    wait_until(|| segment::file_end(dir.path(), 0).unwrap() > end);
    let behind =
        [numbered(1, 2, Some(1), "two"), numbered(1, 3, Some(2), "three"), message("t", "x")];
    let behind = behind.map(|message| enqueue(&log, &message, false));
    faults.fail_sync.store(true, Ordering::SeqCst);
    drop(stall);
    for outcome in [original].into_iter().chain(behind).map(|wait| wait.blocking_recv().unwrap()) {
        assert_eq!(code(&outcome), Some(Code::FULL));
        assert!(outcome.mark.is_none_or(|mark| mark <= 1));
    }
    assert_eq!(code(&submit(&log, &message("s", "still failing"))), Some(Code::FULL));
    assert!(log.trouble().is_some());
    assert_eq!(read_dir(copy(&dir).path()).texts(), ["one"]);

    faults.fail_sync.store(false, Ordering::SeqCst);
    assert_eq!(answer(&log, numbered(1, 3, Some(2), "three")), (Some(Code::EARLY), Some(1)));
    assert_eq!(answer(&log, numbered(1, 2, Some(1), "two")), (None, Some(2)));
    put(&log, "t", "new stream");
    let expected = [(0, "one".into()), (1, "two".into()), (0, "new stream".into())];
    assert_eq!(read_dir(&dir).records, expected);
    assert_eq!((log.trouble(), check(&dir).unwrap().damage), (None, Vec::new()));
}

#[test]
fn the_table_is_bounded_and_forgets_the_longest_silent() {
    let dir = scratch();
    let log = Log::open(&dir, Options { max_marks: 16, ..options() }).unwrap();
    for n in 1..100 {
        assert_eq!(answer(&log, numbered(0, n, Some(n - 1), "busy")), (None, Some(n)));
        assert_eq!(answer(&log, numbered(n.into(), 1, None, "once")), (None, Some(1)));
        assert!(log.stats().marks <= 16);
    }
    let before = log.end();
    answer(&log, numbered(99, 1, None, "remembered"));
    answer(&log, numbered(1, 1, None, "forgotten, so stored"));
    assert_eq!(drain(&mut log.reader(before)).texts(), ["forgotten, so stored"]);
}

#[test]
fn a_hole_in_an_unfinished_write_never_makes_a_new_frame_a_repeat() {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    answer(&log, numbered(1, 1, None, "one"));
    let (head, hole) = (fs::read(dir.path().join("head")).unwrap(), log.end() + segment::HEADER);
    answer(&log, numbered(1, 2, Some(1), "two"));
    answer(&log, numbered(1, 3, Some(2), "three"));

    // The power failed while both were being written, and only the later page reached the disk.
    let crashed = copy(&dir);
    fs::write(crashed.path().join("head"), head).unwrap();
    edit(segment::path(crashed.path(), 0), |bytes| bytes[hole as usize..][..50].fill(0));
    assert_eq!(read_dir(&crashed), Seen { records: vec![(0, "one".into())], gaps: vec![] });
    let log = Log::open(&crashed, options()).unwrap();
    assert_eq!(answer(&log, numbered(1, 2, Some(1), "two")), (None, Some(2)));
    assert_eq!(read_dir(&crashed).texts(), ["one", "two"]);
}
