//! What the Java, Go and C++ SDKs sent, and what they were answered.

use dp_proto::{AckMode, Attrs, Layout, RecordWriter, Reply, Request, crypto, key};
use serde_json::Value;

use crate::vectors::{as_sent, bytes, encoded, list, load, text};

/// The attributes and records of a data frame. Building the records up again must give its body.
fn open<'a>(request: &Request<'a>, aes_key: &Value) -> (Attrs<'a>, Vec<Vec<u8>>) {
    let (attrs, flags, compressed, layout, body) = match request {
        Request::Text(f) => (f.attrs, f.flags, f.is_compressed(), f.kind.layout(), f.body),
        Request::Binary(f) => (f.attrs, f.flags, f.flags.compressed, f.ext.layout(), f.body),
        _ => panic!("not a data frame"),
    };
    let mut body = body.to_vec();
    if flags.encrypted {
        let key = bytes(aes_key).try_into().unwrap();
        let plain = crypto::decrypt(&key, &mut body.clone()).unwrap().to_vec();
        let again = encoded(|out| {
            out[..plain.len()].copy_from_slice(&plain);
            crypto::encrypt(&key, out, plain.len())
        });
        assert_eq!(again, body);
        body = plain;
    }
    if compressed {
        body = snap::raw::Decoder::new().decompress_vec(&body).unwrap();
    }
    let records: Vec<_> = layout.records(&body).map(Result::unwrap).collect();
    let mut writer = RecordWriter::new(layout);
    let mut rebuilt = vec![0; body.len()];
    for record in &records {
        assert_eq!(record.attrs.0.is_empty(), layout != Layout::WithAttrs);
        writer.append_with(&mut rebuilt, *record).unwrap();
    }
    assert_eq!(rebuilt, body);
    assert_eq!(attrs.visit(|_, _| ()), Ok(()));
    (attrs, records.iter().map(|record| record.data.to_vec()).collect())
}

fn check_header(request: &Request<'_>, wire: &Value) {
    match request {
        Request::Binary(f) => {
            let ours = [f.group_num, f.stream_num, f.ext.0, f.count].map(u32::from);
            let ours = ours.into_iter().chain([f.time_s, f.uniq]);
            for (ours, name) in
                ours.zip(["group_num", "stream_num", "ext", "count", "dt_s", "uniq"])
            {
                assert_eq!(wire[name], ours, "{name}");
            }
        }
        Request::Heartbeat(f) => {
            assert_eq!((&wire["time"], &wire["version"]), (&f.time.into(), &f.version.into()));
        }
        Request::Text(f) => assert_eq!(wire["type_byte"], f.kind as u8 | f.flags.bits()),
        Request::Ping => assert_eq!(wire["type_byte"], 1),
    }
}

fn check_reply(request: &Request<'_>, response: &[u8]) {
    let reply = Reply::decode(response).unwrap();
    assert_eq!(encoded(|out| reply.encode(out)), response);
    match (request, reply) {
        (Request::Ping, Reply::Ping) => {}
        (Request::Heartbeat(asked), Reply::Heartbeat(got)) => {
            assert_eq!(asked.reply(got.time), got)
        }
        (Request::Binary(asked), Reply::Binary(got)) => assert_eq!(asked.uniq, got.uniq),
        (Request::Text(asked), Reply::Text(got)) => {
            assert_eq!(dp_proto::TextFrame::reply(asked.kind, asked.body, got.attrs), got);
            for id in [key::MESSAGE_ID, key::MID, key::WID] {
                assert_eq!(asked.attrs.get(id), got.attrs.get(id));
            }
        }
        other => panic!("mismatched {other:?}"),
    }
}

#[test]
fn exchanges_decode_and_encode_to_the_same_bytes() {
    for vector in [load("java-sdk-frames", 38), load("go-cpp-exchanges", 15)].concat() {
        println!("{}", vector["name"]);
        let frame = bytes(&vector["frame_hex"]);
        let request = Request::decode(&frame).unwrap();
        assert_eq!(encoded(|out| request.encode(out)), frame);
        check_header(&request, &vector["wire"]);
        let response = bytes(&vector["response_hex"]);
        if !response.is_empty() {
            check_reply(&request, &response);
        }
        if vector["records_hex"].is_null() {
            continue;
        }
        let (attrs, records) = open(&request, &vector["wire"]["aes_key_hex"]);
        assert_eq!(attrs.0, text(&vector["wire"]["attrs"]).as_bytes());
        assert_eq!(records, as_sent(&vector, list(&vector["records_hex"])));

        // Java's NO_ACK writes `isAck=true`, so it asks for a reply like SOURCE_ACK.
        let value = |key| attrs.get(key).map(|value| str::from_utf8(value).unwrap());
        let mode = AckMode::from_values(value("isAck"), value("proxySend"), value("syncSend"));
        let sink = vector["options"]["qos"] == "SINK_ACK";
        assert_eq!(mode, Ok(if sink { AckMode::Sink } else { AckMode::Source }));
    }
}

#[test]
fn further_go_and_cpp_frames_decode() {
    let mut frames = load("go-cpp-frames", 27);
    frames.retain(|vector| !text(&vector["name"]).contains("manager"));
    assert_eq!(frames.len(), 24);
    for vector in frames {
        println!("{}", vector["name"]);
        let frame = bytes(&vector["hex"]);
        if vector["name"] == "cpp-t8-misconfigured" {
            assert_eq!(Request::decode(&frame), Err(dp_proto::DecodeError::Truncated));
            continue;
        }
        let request = Request::decode(&frame).unwrap();
        assert_eq!(encoded(|out| request.encode(out)), frame);
        if vector["kind"] == "data" {
            let given = vector["records"].as_array().unwrap().iter().map(|r| text(r).into());
            assert_eq!(open(&request, &Value::Null).1, as_sent(&vector, given.collect()));
        } else {
            assert!(matches!(request, Request::Ping | Request::Heartbeat(_)));
        }
    }
}
