//! A committed directory in format version 1, which every later release must open.

use dp_proto::{Attrs, Ext, Origin};

use super::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/log-v1");

fn messages() -> [Message<'static>; 3] {
    let full = Message {
        group: "plant",
        stream: "锅炉",
        attrs: Attrs(b"groupId=plant&unit=C"),
        body: b"\x10\x3c\0\0\0\x0421.5\0\0\0\x0421.7",
        compressed: true,
        layout: Layout::Prefixed,
        count: 2,
        msg_type: 7,
        ext: Ext::NAMED,
        uniq: 77,
        time_ms: 1_700_000_000_000,
        received_ms: 1_700_000_000_123,
        peer: "2001:db8::7".parse().unwrap(),
        origin: Some(Origin {
            producer: 0xABCD << 70 | 1,
            lane: 3,
            seq: 9,
            after: None,
            from: None,
        }),
    };
    let long = Message { body: &[b'x'; 1000], received_ms: 1_700_000_001_000, ..message("s", "x") };
    [full, long, Message { received_ms: 1_700_000_002_000, ..message("s", "one\ntwo") }]
}

fn checkpoints() -> [(&'static str, Checkpoint); 2] {
    let streams = vec![Filter { group: Some("g".into()), stream: None }];
    let hold = Hold::Channels { streams, offsets: [(channel("s"), 1)].into() };
    [
        ("by offset", Checkpoint { hold, data: b"mine".to_vec() }),
        ("by position", Checkpoint { hold: Hold::Position(0), data: Vec::new() }),
    ]
}

#[test]
fn version_1_is_opened() {
    let dir = copy(FIXTURE);
    let report = check(&dir).unwrap();
    assert_eq!((report.segments, report.records, report.damage), (2, 5, vec![]));
    let log = Log::open(&dir, options()).unwrap();
    let mut reader = log.reader(0);
    for expected in messages() {
        let Some(Item::Entry(entry)) = reader.read().unwrap() else { panic!("no entry") };
        assert_eq!(entry.message, expected);
        assert_eq!(Entry::parse(entry.bytes()), Some((entry, &[][..])));
    }
    for (name, checkpoint) in checkpoints() {
        assert_eq!(log.checkpoints().load(name), Some(checkpoint));
    }
    // Straight from the file, so that a rebuild cannot hide a change of format.
    let index = index::Index::open(dir.path(), 0).unwrap();
    assert_eq!(index.track(index.find(channel("s").digest()).unwrap()).unwrap().runs.len(), 1);
    assert_eq!(log.offset_at(&channel("s"), 1_700_000_001_001).unwrap(), 1);
    assert_eq!(submit(&log, &messages()[0]).mark, Some(9));
    assert_eq!(log.stats().repeats, 1);
}

#[test]
fn version_1_is_what_is_written() {
    let dir = scratch();
    let log = Log::open(&dir, small_segments()).unwrap();
    messages().iter().for_each(|message| submit(&log, message).result.unwrap());
    checkpoints().iter().for_each(|(name, saved)| log.checkpoints().save(name, saved).unwrap());
    drop(log);
    assert_eq!(files(dir.path()), files(Path::new(FIXTURE)));
}
