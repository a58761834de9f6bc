//! Splitting the stream, opening bodies, and answering each client in its own way.

use std::net::Shutdown;
use std::thread;

use dp_proto::{Attrs, BinaryFrame, Code, Ext, TextType};
use dp_uring::Io;
use dp_uring::server::{Finisher, Outcome};

use crate::client::{CPP, DP, GO, JAVA, compressed, encode, frame, prefixed, snappy, text};
use crate::rig::Rig;

const RECORDS: [&[u8]; 3] = ["数据已收到".as_bytes(), b"\0\x01\0\xFF\0", b"plain text"];

/// The records in each layout that has boundaries.
fn every_layout(records: [&[u8]; 3]) -> Vec<Vec<u8>> {
    let attrs = "groupId=g&messageId=1";
    let binary = |ext, body: &[u8]| {
        let (ext, attrs) = (Ext::NAMED | ext, Attrs(attrs.as_bytes()));
        encode(BinaryFrame { ext, body, attrs, ..BinaryFrame::default() })
    };
    let lines = records.join(&b'\n');
    let with_attrs = prefixed(records.map(|record| [record, b"k=v"]).as_flattened());
    vec![
        text(TextType::LegacyLines, attrs, &lines),
        text(TextType::Lines, attrs, &lines),
        text(TextType::Records, attrs, &prefixed(&records)),
        text(TextType::Records, "groupId=g&cp=snappy", &snappy(&prefixed(&records))),
        text(TextType::RecordsWithAttrs, attrs, &with_attrs),
        binary(Ext::NAMED, &prefixed(&records)),
        binary(Ext::RECORD_ATTRS, &with_attrs),
        binary(Ext::LINES, &prefixed(&[&lines])),
        compressed(&snappy(&prefixed(&records))),
    ]
}

on_both!(
    records_survive_any_split_of_the_stream,
    an_empty_record_does_not_cost_its_neighbours,
    many_clients_pipeline_frames_of_every_size,
    the_reply_waits_for_the_sink,
    a_client_that_has_finished_sending_is_still_answered,
    a_late_outcome_does_not_reach_the_next_connection,
    cpp_is_closed_on_where_the_others_get_a_code,
    a_full_sink_pauses_only_the_connections_that_feed_it,
    a_damaged_body_is_refused_and_the_connection_goes_on,
);

fn records_survive_any_split_of_the_stream(io: Io) {
    let rig = Rig::start(io);
    let (mut client, frames) = (rig.connect(), every_layout(RECORDS));
    let mut sent = 0;
    for frame in &frames {
        for byte in frame {
            client.send(&[*byte]);
            sent += 1;
            while rig.stats().bytes < sent {
                thread::yield_now();
            }
        }
        assert_eq!(client.reply().error(), None);
        assert_eq!(rig.take_records(), RECORDS);
    }
    client.send(&frames.concat());
    assert!(frames.iter().all(|_| client.reply().error().is_none()));
    assert_eq!(rig.take_records(), RECORDS.repeat(frames.len()));
}

fn an_empty_record_does_not_cost_its_neighbours(io: Io) {
    let rig = Rig::start(io);
    for frame in every_layout([b"before", b"", b"after"]) {
        assert_eq!(rig.connect().ask(&frame), None);
        assert_eq!(rig.take_records(), [&b"before"[..], b"after"]);
    }
}

fn many_clients_pipeline_frames_of_every_size(io: Io) {
    let rig = Rig::start(io);
    let record = |client: u32, uniq: u32| {
        let mut rng = fastrand::Rng::with_seed((client << 16 | uniq).into());
        let most = 1 << rng.u32(..19);
        vec![rng.u8(..); rng.usize(1..=most)]
    };
    thread::scope(|scope| {
        for number in 0..8 {
            let mut client = rig.connect();
            let mut writer = client.split();
            scope.spawn(move || {
                for uniq in 0..200 {
                    writer.send(&frame(JAVA, &number.to_string(), uniq, &record(number, uniq)));
                }
            });
            scope.spawn(move || {
                (0..200).for_each(|uniq| {
                    assert_eq!(client.reply().outcome(), (uniq, None));
                })
            });
        }
    });
    let mut next = [0; 8];
    for kept in rig.take() {
        let number: usize = kept.names.1.parse().unwrap();
        assert!(kept.records == [record(number as u32, next[number])]);
        next[number] += 1;
    }
    assert_eq!(next, [200; 8]);
    rig.wait_for(|stats| (stats.frames, stats.connections, stats.memory) == (1600, 0, 0));
}

fn the_reply_waits_for_the_sink(io: Io) {
    let rig = Rig::start(io);
    let mut client = rig.connect();
    client.send(&[1, 2, 3].map(|uniq| frame(DP, "held", uniq, b"x")).concat());
    let [first, second, third] = rig.take_acks(3).try_into().unwrap();
    client.ping();

    let mut finisher = Finisher::default();
    finisher.push(third, Outcome::stored().with_mark(7));
    finisher.push(first, Outcome::refused(Code::FULL, "the disk is full"));
    finisher.flush();
    drop(second);
    let [third, first, second] = [(); 3].map(|()| client.reply());
    assert_eq!((third.outcome(), third.attrs().number("dpMark")), ((3, None), Some(7)));
    assert_eq!(first.outcome(), (1, Some(Code::FULL)));
    assert_eq!(first.attrs().get("errMsg"), Some(&b"the disk is full"[..]));
    assert_eq!(second.outcome(), (2, Some(Code::UNKNOWN)));
}

fn a_client_that_has_finished_sending_is_still_answered(io: Io) {
    let rig = Rig::start(io);
    let mut client = rig.connect();
    client.send(&frame(GO, "held", 5, b"x")).0.shutdown(Shutdown::Write).unwrap();
    rig.take_acks(1).remove(0).finish(Outcome::stored());
    assert_eq!(client.reply().outcome(), (5, None));
    client.assert_closed();
}

fn a_late_outcome_does_not_reach_the_next_connection(io: Io) {
    let rig = Rig::start_with(io, |config| config.threads = 1);
    let mut gone = rig.connect();
    gone.send(&frame(DP, "held", 1, b"x"));
    let ack = rig.take_acks(1).remove(0);
    socket2::SockRef::from(&gone.0).set_linger(Some(Default::default())).unwrap();
    drop(gone);
    rig.wait_for(|stats| stats.connections == 0);
    let mut next = rig.connect();
    next.ping();
    ack.finish(Outcome::stored());
    rig.wait_for(|stats| stats.pending == 0);
    next.ping();
}

fn cpp_is_closed_on_where_the_others_get_a_code(io: Io) {
    let rig = Rig::start(io);
    for sdk in [JAVA, GO, DP, CPP] {
        let mut client = rig.connect();
        client.send(&frame(sdk, "held", 1, b"x"));
        rig.take_acks(1).remove(0).finish(Outcome::refused(Code::FULL, "full"));
        if sdk == CPP {
            client.assert_closed();
        } else {
            assert_eq!(client.reply().error(), Some(Code::FULL));
            client.ping();
        }
    }
}

fn a_full_sink_pauses_only_the_connections_that_feed_it(io: Io) {
    let rig = Rig::start_with(io, |config| config.threads = 1);
    let mut waiting = [CPP, JAVA].map(|sdk| {
        let mut client = rig.connect();
        client.send(&[frame(sdk, "blocked", 1, b"1"), frame(sdk, "s", 2, b"2")].concat());
        client
    });
    rig.wait_for(|stats| stats.stalled == 2);
    assert_eq!(rig.connect().ask(&frame(GO, "s", 1, b"other")), None);
    assert_eq!(rig.take_records(), [b"other"]);
    rig.unblock();
    for client in &mut waiting {
        assert_eq!([client.reply().outcome(), client.reply().outcome()], [(1, None), (2, None)]);
    }
    assert_eq!(rig.take_records(), [b"1", b"2", b"1", b"2"]);
}

fn a_damaged_body_is_refused_and_the_connection_goes_on(io: Io) {
    let rig = Rig::start(io);
    let mut client = rig.connect();
    let good = snappy(&prefixed(&[&[b'a'; 500], b"b"]));
    assert_eq!(client.ask(&compressed(&good[..good.len() - 1])), Some(Code::BAD_SNAPPY));
    assert_eq!(client.ask(&compressed(b"\xFF\xFF\xFF\xFF\x0F\0a")), Some(Code::BAD_SNAPPY));
    assert_eq!(client.ask(&compressed(&snappy(b"\0\0\0\x09x"))), Some(Code::BAD_RECORDS));
    assert!(rig.take().is_empty());
    assert_eq!((client.ask(&compressed(&good)), rig.take_records().len()), (None, 2));
}
