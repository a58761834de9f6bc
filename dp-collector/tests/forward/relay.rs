use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use dp_collector::Collector;
use dp_collector::forward::{Forwarder, Replayed};
use dp_proto::{Attrs, Code};
use dp_uring::testing::{Action, Mode, TestServer, wait_until};
use dp_uring::{AckMode, Batch, Cause, ClientTls, Position, Route, Sender, ServerTls};
use tempfile::tempdir;

use crate::pki::Authority;
use crate::support::*;

const DELIVERED: &str = "dp_relay_delivered_records_total";
const SET_ASIDE: &str = "dp_relay_set_aside_records_total";

fn gateway(dir: impl AsRef<Path>, to: SocketAddr) -> Collector {
    start(dir, |config| config.relay.to = vec![to.to_string()])
}

fn arrived(server: &TestServer) -> Vec<String> {
    server.stored().into_iter().map(|record| String::from_utf8(record).unwrap()).collect()
}

#[test]
fn records_keep_their_names_time_and_attributes() {
    let (near, far) = (tempdir().unwrap(), tempdir().unwrap());
    let upstream = start(&far, |_| {});
    let gateway = gateway(&near, upstream.local_addr());
    let attrs = "groupId=g&streamId=s&partitionKey=p&msgUUID=u&rtms=1&k=frame";
    send_with_attrs(&gateway, attrs, &[("one", "own=1&k=record"), ("two", "")]);
    send_confirmed(&gateway, &numbered(0..50)).unwrap();

    let stored = stored(&far);
    assert_eq!(texts(&far), [&["one".into(), "two".into()][..], &numbered(0..50)].concat());
    let keys = ["groupId", "partitionKey", "msgUUID", "k", "own", "clientIp", "rtms"];
    let values = keys.map(|key| Attrs(stored[0].attrs.as_bytes()).get(key).unwrap_or(b"-"));
    assert_eq!(values.join(&b' '), b"g p u frame 1 127.0.0.1 -");
    assert_eq!((&*stored[1].stream, stored[1].time_ms), ("s", 1_700_000_000_000));
    assert!(!stored[1].attrs.contains("own="));
}

#[test]
fn a_gateway_stores_through_an_outage_and_a_restart() {
    let (dir, mut upstream, records) = (tempdir().unwrap(), TestServer::start(), numbered(0..2000));
    upstream.keep_marks();
    upstream.set_mode(Mode::Down);
    send(&gateway(&dir, upstream.address()), "s", &records[..1000]);
    let gateway = gateway(&dir, upstream.address());
    send(&gateway, "s", &records[1000..]);
    upstream.script([
        Action::Ack,
        Action::StoreAndCut,
        Action::Refuse(Code::FULL, "full".into()),
        Action::Cut,
    ]);
    upstream.set_mode(Mode::Serve);
    wait_for(&gateway, DELIVERED, 2000);
    assert_eq!(arrived(&upstream), records);
}

#[test]
fn a_restored_backup_repeats_nothing_and_what_it_stores_next_is_no_repeat() {
    let (root, records) = (tempdir().unwrap(), numbered(0..400));
    let [live, backup, far] = ["live", "backup", "far"].map(|name| root.path().join(name));
    let mut away = TestServer::start();
    away.set_mode(Mode::Down);
    send(&gateway(&live, away.address()), "s", &records[..100]);
    assert!(Command::new("cp").arg("-a").args([&live, &backup]).status().unwrap().success());

    let upstream = start(&far, |_| {});
    send_confirmed(&gateway(&live, upstream.local_addr()), &records[100..300]).unwrap();
    send_confirmed(&gateway(&backup, upstream.local_addr()), &records[300..]).unwrap();
    assert_eq!(texts(&far), records);
}

#[test]
fn a_refused_batch_is_set_aside_and_those_behind_it_follow() {
    for keeps_marks in [false, true] {
        let (dir, upstream, records) = (tempdir().unwrap(), TestServer::start(), numbered(0..500));
        if keeps_marks {
            upstream.keep_marks();
        }
        let bad = records[100].clone().into_bytes();
        upstream.on_frame(move |arrival| match arrival.records[0] == bad {
            true => Action::Refuse(Code::BAD_RECORDS, "not these".into()),
            false => Action::Ack,
        });
        upstream.set_paused(true);
        let gateway = gateway(&dir, upstream.address());
        // Frames with different attributes are not joined.
        for (number, frame) in records.chunks(50).enumerate() {
            send_to(&gateway, Route::new("g", "s").attr("n", number.to_string()), frame, 50)
                .unwrap();
        }
        upstream.set_paused(false);
        wait_for(&gateway, DELIVERED, 450);
        wait_for(&gateway, SET_ASIDE, 50);
        assert!(admin(&gateway).set_aside().unwrap()[0].reason.contains("not these"));

        upstream.on_frame(|_| Action::Ack);
        assert_eq!(
            admin(&gateway).replay(Forwarder::Relay).unwrap(),
            Replayed { delivered: 50, refused: 0 }
        );
        assert_eq!(
            arrived(&upstream),
            [&records[..100], &records[150..], &records[100..150]].concat()
        );
    }
}

#[test]
fn a_large_frame_is_split_to_fit_and_only_a_record_that_cannot_is_set_aside() {
    let (near, far, mut random) =
        (tempdir().unwrap(), tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let upstream = start(&far, |config| config.server.limits.frame = 64 << 10);
    let gateway = gateway(&near, upstream.local_addr());
    let mut noise = |len| (0..len).map(|_| random.alphanumeric()).collect::<String>();
    let mut records: Vec<_> =
        (0..300).map(|n| noise(if n == 200 { 100_000 } else { 1000 })).collect();
    send_to(&gateway, Route::new("g", "s"), &records, 300).unwrap();
    wait_for(&gateway, DELIVERED, 299);
    wait_for(&gateway, SET_ASIDE, 1);
    assert_eq!(texts(near.path().join("aside/relay")), [records.remove(200)]);
    assert_eq!(texts(&far), records);
}

#[test]
fn a_forwarder_that_is_off_holds_the_log_until_it_is_forgotten() {
    let (dir, upstream) = (tempdir().unwrap(), TestServer::start());
    let running = gateway(&dir, upstream.address());
    assert!(admin(&running).forget(Forwarder::Relay).unwrap_err().to_string().contains("running"));
    drop(running);

    let collector = start(&dir, |config| {
        (config.log.segment_size, config.log.retention.size) = (1024, Some(0))
    });
    let first = collector.log().start();
    send(&collector, "s", &numbered(0..2000));
    assert!(
        admin(&collector)
            .replay(Forwarder::Relay)
            .unwrap_err()
            .to_string()
            .contains("without --relay")
    );
    assert_eq!(collector.log().start(), first);
    assert!(admin(&collector).forget(Forwarder::Relay).unwrap());
    wait_until(|| collector.log().start() > first);
}

#[test]
fn small_frames_are_joined_and_a_mark_inside_a_batch_is_met() {
    let (root, records) = (tempdir().unwrap(), numbered(0..1000));
    let [live, backup] = ["live", "backup"].map(|name| root.path().join(name));
    let mut upstream = TestServer::start();
    upstream.keep_marks();
    upstream.set_mode(Mode::Down);
    send_to(&gateway(&live, upstream.address()), Route::new("g", "s"), &records, 7).unwrap();
    assert!(Command::new("cp").arg("-a").args([&live, &backup]).status().unwrap().success());

    // An upstream that takes only small batches, and only the first of them, leaves its mark in the
    // middle of a frame.
    upstream.on_frame(|arrival| match arrival.origin.unwrap() {
        origin if origin.from >= Some(3) => Action::Refuse(Code::NOT_ALLOWED, "not now".into()),
        origin if origin.seq > 3 => Action::Refuse(Code::LENGTH_MISMATCH, "too long".into()),
        _ => Action::Ack,
    });
    upstream.set_mode(Mode::Serve);
    wait_for(&gateway(&live, upstream.address()), DELIVERED, 3);

    upstream.on_frame(|_| Action::Ack);
    wait_for(&gateway(&backup, upstream.address()), DELIVERED, 1000);
    assert_eq!(arrived(&upstream), records);
    assert!(upstream.arrivals().iter().any(|arrival| arrival.stored && arrival.records.len() > 7));
}

#[test]
fn a_stream_that_the_upstream_never_learns_of_is_set_aside() {
    let (dir, upstream, records) = (tempdir().unwrap(), TestServer::start(), numbered(0..200));
    upstream.on_frame(|arrival| match &*arrival.stream {
        "s" => Action::Ack,
        _ => Action::Refuse(Code::NO_TOPIC, "no such stream".into()),
    });
    let gateway = gateway(&dir, upstream.address());
    send(&gateway, "unknown", &records[..100]);
    send(&gateway, "s", &records[100..]);
    wait_for(&gateway, DELIVERED, 100);
    wait_for(&gateway, SET_ASIDE, 100);
    assert!(admin(&gateway).set_aside().unwrap()[0].reason.contains("no such stream"));

    upstream.on_frame(|_| Action::Ack);
    assert_eq!(admin(&gateway).replay(Forwarder::Relay).unwrap().delivered, 100);
    assert_eq!(arrived(&upstream), [&records[100..], &records[..100]].concat());
}

#[test]
fn a_retry_of_a_frame_that_was_set_aside_is_refused_until_it_is_replayed() {
    let (dir, upstream) = (tempdir().unwrap(), TestServer::start());
    upstream.on_frame(|arrival| match &arrival.records[0][..] {
        b"bad" => Action::Refuse(Code::BAD_RECORDS, "not this".into()),
        _ => Action::Ack,
    });
    // With a position, each sending of a record is the same frame to the collector.
    let confirm = |gateway: &Collector, record: &str| {
        let sender = Sender::start(dp_uring::Config::to(gateway.local_addr())).unwrap();
        let mut batch = Batch::from_iter([record]);
        batch.position(Position { source: record.len() as u128, from: 0, to: 1, follows: false });
        let producer = sender.producer(Route::new("g", record).ack(AckMode::Sink)).unwrap();
        producer.send_batch(&batch).unwrap().wait()
    };
    let assert_set_aside = |outcome: dp_uring::Outcome| {
        let cause = outcome.unwrap_err().cause;
        let is_final = matches!(&cause, Cause::Refused(no) if no.code == Code::UNSUPPORTED);
        assert!(is_final && cause.to_string().contains("not this"), "{cause}");
    };

    upstream.set_paused(true);
    let first_run = gateway(&dir, upstream.address());
    std::thread::scope(|scope| {
        let both = [(); 2].map(|()| scope.spawn(|| confirm(&first_run, "bad")));
        wait_until(|| metric(&first_run, "dp_frames_repeated_total") > 0);
        upstream.set_paused(false);
        both.into_iter().for_each(|sending| assert_set_aside(sending.join().unwrap()));
    });
    assert_set_aside(confirm(&first_run, "bad"));
    for _ in 0..2 {
        confirm(&first_run, "good").unwrap();
    }
    drop(first_run);

    let gateway = gateway(&dir, upstream.address());
    assert_set_aside(confirm(&gateway, "bad"));
    assert_eq!(admin(&gateway).replay(Forwarder::Relay).unwrap().refused, 1);
    assert_set_aside(confirm(&gateway, "bad"));
    upstream.on_frame(|_| Action::Ack);
    admin(&gateway).replay(Forwarder::Relay).unwrap();
    confirm(&gateway, "bad").unwrap();
    assert_eq!(arrived(&upstream), ["good", "bad"]);
}

#[test]
fn over_tls_records_wait_until_each_side_trusts_the_other() {
    let (near, far, records) = (tempdir().unwrap(), tempdir().unwrap(), numbered(0..3000));
    let (authority, stranger) = (Authority::new(), Authority::new());
    let upstream = start(&far, |config| {
        let (identity, client_ca) = (authority.issue("central"), Some(authority.certificate()));
        config.server.tls = Some(ServerTls { identity, client_ca });
    });
    let gateway = |trusted: &Authority, issuer: &Authority| {
        start(&near, |config| {
            let (server_name, identity) = (Some("central".into()), Some(issuer.issue("gateway")));
            config.relay.to = vec![upstream.local_addr().to_string()];
            config.relay.tls = Some(ClientTls { ca: trusted.certificate(), server_name, identity });
        })
    };
    let mut parts = records.chunks(1000);
    for (trusted, issuer) in [(&stranger, &authority), (&authority, &stranger)] {
        let tries = || metric(&upstream, "dp_connections_accepted_total");
        let (before, gateway) = (tries(), gateway(trusted, issuer));
        send(&gateway, "s", parts.next().unwrap());
        wait_until(|| tries() >= before + 2);
        assert_eq!([DELIVERED, SET_ASIDE].map(|name| metric(&gateway, name)), [0, 0]);
    }
    assert_eq!(stored(&far), []);
    send_confirmed(&gateway(&authority, &authority), parts.next().unwrap()).unwrap();
    assert_eq!(texts(&far), records);
}
