//! What a group stores, and what it holds back from retention.

use std::io::ErrorKind;

use dp_collector::Collector;
use dp_collector::group::{ChannelState, Kind, Phase};
use dp_collector::log::{Checkpoint, Filter, Hold};
use tempfile::TempDir;

use crate::{Rig, listener, next, settings, wait_until};

/// Every later release must open this.
const VERSION_1: &str = include_str!("../fixtures/group-v1.json");

/// A stopped collector's directory, whose log has three records in each of two streams.
fn with_group(data: &str) -> TempDir {
    let rig = Rig::new();
    (0..6).for_each(|number| rig.put(["a", "b"][number / 3], number.to_string()));
    let hold = Hold::Channels { streams: Vec::new(), offsets: Default::default() };
    let checkpoint = Checkpoint { hold, data: data.into() };
    rig.collector.log().checkpoints().save("group:n", &checkpoint).unwrap();
    rig.dir
}

#[test]
fn a_group_of_version_1_opens_and_goes_on() {
    let rig = Rig::with(with_group(VERSION_1), |_| {});
    let group = rig.show();
    assert_eq!((group.kind, group.phase), (Kind::HistoryThenLive, Phase::History));
    assert_eq!(group.streams, [Filter { group: Some("g".into()), stream: None }]);
    assert_eq!((group.workers[0].tag.as_str(), group.workers[0].connected), ("host:42", false));
    let rows = group.channels.iter().map(|row| (row.state, row.epoch, row.checkpoint, row.lag));
    assert!(rows.eq([(ChannelState::Wait, 4, 2, 1), (ChannelState::Open, 7, 1, 2)]));
    assert_eq!(group.channels[1].owner.as_deref(), Some("fedcba9876543210"));

    let (_worker, texts) = listener(rig.config());
    assert_eq!([(); 3].map(|()| next(&texts))[..2], ["4", "5"]);
}

#[test]
fn a_group_of_a_later_version_stops_the_collector_from_starting() {
    let dir = with_group(r#"{"version": 2}"#);
    let error = Collector::start(settings(dir.path())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
}

#[test]
fn retention_waits_for_the_slowest_group_and_not_for_one_that_is_finished_or_deleted() {
    let rig = Rig::with(TempDir::new().unwrap(), |config| {
        (config.log.segment_size, config.log.retention.size) = (1024, Some(1));
    });
    let (log, groups, big) = (rig.collector.log(), rig.groups(), "x".repeat(2000));
    let only = |stream: &str| [Filter { group: None, stream: Some(stream.into()) }];
    groups.create("idle", Kind::Live, &only("s")).unwrap();
    groups.create("elsewhere", Kind::Live, &only("t")).unwrap();
    rig.put("s", &big);
    let history = log.end();
    groups.create("n", Kind::History, &[]).unwrap();
    rig.put("s", &big);
    rig.put("s", "starts a third segment");
    assert_eq!(groups.show("idle").unwrap().channels[0].lost, 0);
    assert_eq!(log.start(), 0);

    groups.delete("idle").unwrap();
    let (worker, texts) = listener(rig.config());
    worker.wait().unwrap();
    assert_eq!(Vec::from_iter(texts), [big]);
    wait_until(|| log.start() > history);
}
