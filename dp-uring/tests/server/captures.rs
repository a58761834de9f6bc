//! What the stock SDKs really sent, and what a stock DataProxy did with constructed requests.

use std::fs;
use std::net::Shutdown;

use dp_proto::{Attrs, Code, Reply, Request, key};
use dp_uring::Io;
use dp_uring::server::{NumericId, Secret};
use serde_json::Value;
use tempfile::TempDir;

use crate::client::{Answer, Client, GO, frame};
use crate::rig::Rig;
use crate::vectors::{as_sent, bytes, list, load, text};

/// The test keys, as PEM files.
pub(crate) fn key_files(folder: &TempDir) -> Vec<std::path::PathBuf> {
    let write = |key: &Value| {
        let lines = text(&key["private_pkcs8_base64"]).as_bytes().chunks(64);
        let lines: Vec<_> = lines.map(String::from_utf8_lossy).collect();
        let (path, label) = (folder.path().join(text(&key["name"])), "PRIVATE KEY-----");
        let pem = format!("-----BEGIN {label}\n{}\n-----END {label}\n", lines.join("\n"));
        fs::write(&path, pem).unwrap();
        path
    };
    load("test-keys", 2).iter().map(write).collect()
}

pub(crate) fn java_frame(name: &str) -> Vec<u8> {
    let vectors = load("java-sdk-frames", 38);
    bytes(&vectors.iter().find(|vector| vector["name"] == name).unwrap()["frame_hex"])
}

/// Set up as the server of the captures was, and able to decrypt and verify.
fn like_upstream(io: Io) -> Rig {
    let folder = TempDir::new().unwrap();
    Rig::start_with(io, |config| {
        config.limits.frame = 524_288;
        config.decrypt_keys = key_files(&folder);
        config.secrets = vec![Secret { user: "test_user".into(), secret: "test_secret".into() }];
        for (group_num, group) in [(11, "num_group"), (12, "num_group_named")] {
            let (group, stream) = (group.into(), "num_stream".into());
            config.ids.push(NumericId { group_num, stream_num: 21, group, stream });
        }
    })
}

/// All that a client reads of a reply: its type, the request's id, the body and the error.
fn essence(answer: &Answer) -> impl PartialEq + std::fmt::Debug {
    let (id, body) = match answer.decode() {
        Reply::Ping => (0, &[][..]),
        Reply::Text(reply) => (0, reply.body),
        Reply::Binary(reply) => (reply.uniq, &[][..]),
        Reply::Heartbeat(reply) => (reply.version.into(), reply.body),
    };
    let ids = [key::MESSAGE_ID, key::MID, key::WID].map(|id| answer.attrs().get(id));
    (answer.0[4], id, body, ids, answer.error())
}

fn check_stored(rig: &Rig, vector: &Value, given: Vec<Vec<u8>>) {
    let [kept] = &rig.take()[..] else { panic!("not one batch") };
    assert_eq!(kept.records, as_sent(vector, given));
    assert_eq!(kept.names, (text(&vector["group"]).into(), text(&vector["stream"]).into()));
    let attrs = Attrs(kept.attrs.as_bytes());
    assert_eq!(attrs.visit(|_, _| ()), Ok(()));
    assert_eq!(attrs.get(key::GROUP), Some(kept.names.0.as_bytes()));
    assert_eq!(attrs.get(key::WRAPPED_KEY), None);
    let own_attrs = vector["options"]["extend_field"] == 1 || vector["options"]["msg_type"] == 6;
    assert!(kept.record_attrs.iter().all(|attrs| attrs.starts_with(b"__addcol1") == own_attrs));
}

/// Where protocol advice or our own design departs from what upstream did: the error, if there is
/// a reply, and the batches stored.
fn departure(name: &str) -> Option<(Vec<Option<Code>>, usize)> {
    Some(match name {
        // Bodies are validated before they are acknowledged.
        "ok_t7_body_not_checked" => (vec![Some(Code::BAD_SNAPPY)], 0),
        "ok_t5_truncated_second_record" => (vec![Some(Code::BAD_RECORDS)], 0),
        // Every group is taken.
        "no_ack_error_is_silent" => (vec![], 1),
        "err_115_no_topic" | "close_t7_non_ascii_attr" => (vec![None], 1),
        "close_t3_body_is_one_lf" => (vec![None], 0),
        // The protobuf frame is left out.
        "v1_reply_not_flushed" | "v1_reply_flushed_by_heartbeat" => (vec![], 0),
        _ => return None,
    })
}

on_both!(
    sdk_frames_are_stored_and_answered_as_upstream_answers,
    further_go_and_cpp_frames_are_stored,
    constructed_requests_end_as_they_did_upstream,
);

fn sdk_frames_are_stored_and_answered_as_upstream_answers(io: Io) {
    let rig = like_upstream(io);
    for vector in [load("java-sdk-frames", 38), load("go-cpp-exchanges", 15)].concat() {
        println!("{}", vector["name"]);
        let request = bytes(&vector["frame_hex"]);
        let ours = rig.connect().send(&request).reply();
        assert_eq!(ours.error(), None);
        let theirs = Answer(bytes(&vector["response_hex"]));
        if !theirs.0.is_empty() && theirs.error().is_none() {
            assert_eq!(essence(&ours), essence(&theirs));
        }
        // Also where upstream, by one of its quirks, failed the frame or never answered it.
        match Request::decode(&request).unwrap() {
            Request::Text(asked) => assert!(ours.attrs().0.ends_with(asked.attrs.0)),
            Request::Binary(asked) => assert_eq!(ours.outcome().0, asked.uniq),
            _ => continue,
        }
        check_stored(&rig, &vector, list(&vector["records_hex"]));
    }
}

fn further_go_and_cpp_frames_are_stored(io: Io) {
    let rig = like_upstream(io);
    for vector in load("go-cpp-frames", 27).iter().filter(|vector| vector["kind"] != "http") {
        println!("{}", vector["name"]);
        let answer = rig.connect().send(&bytes(&vector["hex"])).next();
        if vector["name"] == "cpp-t8-misconfigured" {
            assert!(answer.is_err() && rig.take().is_empty());
            continue;
        }
        assert_eq!(answer.unwrap().error(), None);
        if let Some(records) = vector["records"].as_array().filter(|_| vector["kind"] == "data") {
            check_stored(&rig, vector, records.iter().map(|r| text(r).into()).collect());
        }
    }
}

fn constructed_requests_end_as_they_did_upstream(io: Io) {
    let (mapped, unmapped) = (like_upstream(io), Rig::start(io));
    let mut vectors = load("server-exchanges", 46);
    // The other states are those of a sink, or of a drain.
    vectors.retain(|vector| vector["state"] == "ok" || vector["state"] == "nomap");
    assert_eq!(vectors.len(), 42);
    for vector in vectors {
        let name = text(&vector["name"]);
        let rig = if vector["state"] == "ok" { &mapped } else { &unmapped };
        let mut client = rig.connect();
        // Shows that this is not C++, which would be closed on instead of refused.
        assert_eq!((client.ask(&frame(GO, "s", 0, b"x")), rig.take().len()), (None, 1));
        client.send(&bytes(&vector["request_hex"]));

        let departure = departure(name);
        if vector["closed"] != true || departure.is_some() {
            // Fails if the server has closed first.
            let _ = client.0.shutdown(Shutdown::Write);
        }
        let ours: Vec<_> = std::iter::from_fn(|| client.next().ok()).collect();
        let expected = departure.unwrap_or_else(|| {
            let mut theirs = Client(std::io::Cursor::new(bytes(&vector["response_hex"])));
            let errors = std::iter::from_fn(|| theirs.next().ok()).map(|answer| answer.error());
            (errors.collect(), vector["stored"].as_u64().unwrap() as usize)
        });
        let errors = ours.iter().map(Answer::error).collect();
        assert_eq!((errors, rig.take().len()), expected, "{name}");
    }
}
