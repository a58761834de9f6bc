//! Files cut short or changed at every byte.

use super::*;

const TEXTS: [(&str, &str); 3] = [("a", "one"), ("b", "two"), ("a", "three")];

/// An open log, its head before each entry, and where in the file each entry ends.
fn sample() -> (TempDir, Log, Vec<Vec<u8>>, Vec<usize>) {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    let (heads, ends) = (TEXTS.iter())
        .map(|(stream, text)| {
            let head = fs::read(dir.path().join("head")).unwrap();
            put(&log, stream, text);
            (head, (log.end() + segment::HEADER) as usize)
        })
        .unzip();
    (dir, log, heads, ends)
}

/// Starts on the damaged copy twice, storing more each time. No position or offset of the
/// original may come again.
fn assert_recovers(dir: &TempDir, original: &Log, intact: &[&str]) {
    let before = files(dir.path());
    let report = check(dir).unwrap();
    assert_eq!(report.records as usize, intact.len());
    assert_eq!(read_dir(dir).texts(), intact);
    assert_eq!(files(dir.path()), before, "reading and checking change nothing");
    assert!(!report.damage.is_empty());

    let crashed = {
        let log = Log::open(dir, options()).unwrap();
        assert!(log.end() >= original.end());
        assert_eq!(drain(&mut log.reader(log.start())).texts(), intact);
        copy(dir)
    };
    let log = Log::open(&crashed, options()).unwrap();
    for stream in ["a", "b"] {
        put(&log, stream, "new");
        let seen = read_channel(&log, &channel(stream), 0);
        assert!(seen.records.last().unwrap().0 >= original.end_offset(&channel(stream)));
        let kept = TEXTS.iter().filter(|(name, text)| *name == stream && intact.contains(text));
        assert_eq!(seen.texts(), kept.map(|kept| kept.1).chain(["new"]).collect::<Vec<_>>());
        assert!(seen.gaps.iter().all(|gap| matches!(gap.cause, Cause::Damaged(_))));
    }
    assert_eq!(read_dir(&crashed).texts(), [intact, &["new"; 2]].concat());
}

#[test]
fn acknowledged_data_cut_at_every_offset() {
    let (dir, log, _, ends) = sample();
    let crashed = copy(&dir);
    log.close().unwrap();
    for len in 0..ends[2] {
        let whole = TEXTS.iter().zip(&ends).filter(|(_, end)| **end <= len);
        let intact: Vec<_> = whole.map(|((_, text), _)| *text).collect();
        for dir in [copy(&crashed), copy(&dir)] {
            edit(segment::path(dir.path(), 0), |bytes| bytes.truncate(len));
            assert_recovers(&dir, &log, &intact);
        }
    }
}

#[test]
fn an_unfinished_write_cut_at_every_offset_leaves_no_trace() {
    let (dir, _log, heads, ends) = sample();
    for len in ends[1] + 1..ends[2] {
        let dir = copy(&dir);
        fs::write(dir.path().join("head"), &heads[2]).unwrap();
        edit(segment::path(dir.path(), 0), |bytes| bytes.truncate(len));
        let report = check(&dir).unwrap();
        let unfinished = report.unfinished.map(|damage| (damage.at, damage.len));
        assert_eq!(unfinished, Some((ends[1] as u64, (len - ends[1]) as u64)));
        assert_eq!(report.damage, []);

        let mut follower = Reader::open(&dir).unwrap();
        assert_eq!(drain(&mut follower).texts(), ["one", "two"]);
        put(&Log::open(&dir, options()).unwrap(), "a", "again");
        assert_eq!(drain(&mut follower), Seen { records: vec![(1, "again".into())], gaps: vec![] });
        assert_eq!(check(&dir).unwrap().unfinished, None);
    }
}

#[test]
fn a_flip_of_any_byte_costs_only_its_own_entry() {
    let (dir, log, _, ends) = sample();
    let starts = [segment::HEADER as usize, ends[0], ends[1]];
    for at in 0..ends[2] {
        let dir = copy(&dir);
        let path = segment::path(dir.path(), 0);
        edit(&path, |bytes| bytes[at] ^= 1 << (at % 8));
        let hit = (0..3).find(|&n| (starts[n]..ends[n]).contains(&at));
        let (from, to) = hit.map_or((0, starts[0]), |n| (starts[n], ends[n]));
        let expected = Damage { file: path, at: from as u64, len: (to - from) as u64 };
        assert_eq!(check(&dir).unwrap().damage, [expected]);
        let intact: Vec<_> = (0..3).filter(|&n| Some(n) != hit).map(|n| TEXTS[n].1).collect();
        assert_recovers(&dir, &log, &intact);
    }
}

#[test]
fn a_stored_copy_of_a_log_is_not_taken_for_entries() {
    let (inner, ..) = sample();
    let body = fs::read(segment::path(inner.path(), 0)).unwrap();
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    submit(&log, &Message { group: "g", stream: "a", body: &body, ..Message::default() });
    put(&log, "a", "after");
    edit(segment::path(dir.path(), 0), |bytes| bytes[segment::HEADER as usize] ^= 1);
    assert_eq!(read_dir(&dir).texts(), ["after"]);
}

/// Twelve records of each of two streams, in several segments, and a checkpoint.
fn segmented() -> TempDir {
    let dir = scratch();
    let log = Log::open(&dir, small_segments()).unwrap();
    for n in 0..24 {
        put(&log, ["a", "b"][n % 2], &format!("{n:0200}"));
    }
    let offsets = [(channel("a"), 3)].into();
    let hold = Hold::Channels { streams: vec![Filter::default()], offsets };
    log.checkpoints().save("reader", &Checkpoint { hold, data: vec![7] }).unwrap();
    dir
}

#[test]
fn no_file_beside_the_segments_is_needed_to_read_them() {
    let dir = segmented();
    let expected = read_channel(&Log::open(&dir, options()).unwrap(), &channel("b"), 0);
    assert_eq!(expected.records.len(), 12);
    let beside =
        files(dir.path()).into_iter().filter(|f| f.0.extension().is_none_or(|e| e != "log"));
    for (name, bytes) in beside {
        for at in (0..bytes.len()).step_by(7) {
            let dir = copy(&dir);
            match at % 3 {
                _ if at == 0 => fs::remove_file(dir.path().join(&name)).unwrap(),
                0 => edit(dir.path().join(&name), |bytes| bytes.truncate(at)),
                _ => edit(dir.path().join(&name), |bytes| bytes[at] ^= 0x10),
            }
            assert_eq!(read_dir(&dir).records.len(), 24, "{name:?} {at}");
            let log = Log::open(&dir, options()).unwrap();
            assert_eq!(read_channel(&log, &channel("b"), 0), expected, "{name:?} {at}");
            assert_eq!(log.end_offset(&channel("a")), 12);
        }
    }
}

#[test]
fn a_sealed_segment_that_is_cut_or_removed_is_reported_by_every_reader() {
    for remove in [false, true] {
        let dir = segmented();
        let second = segment::path(dir.path(), segment::list(dir.path()).unwrap()[1]);
        let log = Log::open(&dir, options()).unwrap();
        match remove {
            true => fs::remove_file(second).unwrap(),
            false => edit(second, |bytes| bytes.truncate(segment::HEADER as usize)),
        }
        for seen in [read_dir(&dir), drain(&mut log.reader(0))] {
            assert_eq!((seen.records.len(), seen.gaps.len()), (20, 1));
        }
        let seen = read_channel(&log, &channel("a"), 0);
        assert_eq!(
            (seen.records.len(), seen.gaps.len(), seen.gaps[0].range.clone()),
            (10, 1, 2..4)
        );
        assert_eq!(check(&dir).unwrap().damage.len(), 1);
    }
}

#[test]
fn start_up_opens_no_sealed_segment() {
    let dir = segmented();
    let bases = segment::list(dir.path()).unwrap();
    // Reading a directory as a file fails, whoever runs the test.
    for &base in &bases[..bases.len() - 1] {
        for path in [segment::path(dir.path(), base), index::path(dir.path(), base)] {
            fs::remove_file(&path).unwrap();
            fs::create_dir(&path).unwrap();
        }
    }
    assert_eq!(Log::open(&dir, options()).unwrap().end_offset(&channel("b")), 12);
}

#[test]
fn a_later_version_is_refused_and_left_alone() {
    let (dir, log, ..) = sample();
    drop(log);
    edit(segment::path(dir.path(), 0), |bytes| {
        bytes[7] = 2;
        let crc = crc32fast::hash(&bytes[..24]);
        bytes[24..28].copy_from_slice(&crc.to_be_bytes());
    });
    let before = files(dir.path());
    let error = Log::open(&dir, options()).err().unwrap();
    assert!(error.to_string().contains("format version 2"), "{error}");
    assert!(check(&dir).is_err());
    assert_eq!(files(dir.path()), before);
}

#[test]
fn offsets_that_only_an_index_remembers_are_not_used_again() {
    let dir = scratch();
    let log = Log::open(&dir, small_segments()).unwrap();
    let filler = "x".repeat(1024);
    for (stream, text) in
        [("a", "kept"), ("a", "lost"), ("b", "lost"), ("c", &filler), ("c", "later")]
    {
        put(&log, stream, text);
    }
    log.close().unwrap();
    drop(log);
    edit(segment::path(dir.path(), 0), |bytes| {
        let kept = bytes.windows(4).position(|text| text == b"lost").unwrap();
        bytes[kept..].fill(0);
    });
    ["head", "state"].iter().for_each(|name| fs::remove_file(dir.path().join(name)).unwrap());

    let log = Log::open(&dir, small_segments()).unwrap();
    for (stream, expected) in [("a", &["kept", "new"][..]), ("b", &["new"])] {
        put(&log, stream, "new");
        assert_eq!(read_channel(&log, &channel(stream), 0).texts(), expected);
    }
}

#[test]
fn a_channel_keeps_its_records_when_the_last_segment_is_deleted() {
    let dir = scratch();
    let log = Log::open(&dir, small_segments()).unwrap();
    let kept = "x".repeat(1024);
    [&kept, "lost"].iter().for_each(|text| put(&log, "a", text));
    log.close().unwrap();
    drop(log);
    let last = *segment::list(dir.path()).unwrap().last().unwrap();
    fs::remove_file(segment::path(dir.path(), last)).unwrap();

    let log = Log::open(&dir, small_segments()).unwrap();
    put(&log, "a", "new");
    assert_eq!(read_channel(&log, &channel("a"), 0).texts(), [&kept, "new"]);
}
