//! Constructed requests, and what a stock server did with them.

use dp_proto::{Code, DecodeError, Heartbeat, Reply, Request, Retry, key, next_frame};

use crate::vectors::{bytes, encoded, load, text};

/// The first fault that the codec alone finds in a byte stream.
fn fault(mut stream: &[u8]) -> Option<Result<Code, DecodeError>> {
    while !stream.is_empty() {
        let decoded = next_frame(stream, 524_288).and_then(|split| {
            let (frame, rest) = split.expect("vectors hold whole frames");
            stream = rest;
            Request::decode(frame)
        });
        let attrs = match decoded {
            Ok(Request::Text(frame)) => frame.attrs,
            Ok(Request::Binary(frame)) => frame.attrs,
            Ok(_) => continue,
            Err(DecodeError::Text { code, .. } | DecodeError::Binary { code, .. }) => {
                return Some(Ok(code));
            }
            Err(fatal) => return Some(Err(fatal)),
        };
        if attrs.visit(|_, _| ()).is_err() {
            return Some(Ok(Code::BAD_ATTRS));
        }
    }
    None
}

#[test]
fn malformed_requests_get_the_stock_servers_code() {
    for vector in load("server-exchanges", 46) {
        let name = text(&vector["name"]);
        let expected = match (name, vector["err_code"].as_u64()) {
            (_, Some(code @ (94 | 104..=107 | 109))) => Some(Ok(Code(code as u32))),
            ("close_unknown_type", _) => Some(Err(DecodeError::UnknownType(9))),
            ("close_zero_length" | "close_t7_body_length_overruns", _) => {
                Some(Err(DecodeError::Truncated))
            }
            ("close_frame_too_long", _) => Some(Err(DecodeError::OverLimit(524_285))),
            ("close_t7_trailing_bytes", _) => Some(Err(DecodeError::TrailingBytes)),
            _ if name.starts_with("v1_") => Some(Err(DecodeError::UnknownType(0))),
            _ => None,
        };
        assert_eq!(fault(&bytes(&vector["request_hex"])), expected, "{name}");
    }
}

#[test]
fn replies_give_their_code_however_mangled() {
    let mut vectors = load("server-exchanges", 46);
    vectors.retain(|vector| vector["err_code"].is_u64());
    assert_eq!(vectors.len(), 31);
    for vector in vectors {
        let response = bytes(&vector["response_hex"]);
        let reply = Reply::decode(&response).unwrap();
        assert_eq!(encoded(|out| reply.encode(out)), response);
        let attrs = match reply {
            Reply::Text(frame) => frame.attrs,
            Reply::Binary(frame) => frame.attrs,
            other => panic!("{other:?}"),
        };
        assert_eq!(attrs.0, text(&vector["response_attrs"]).as_bytes());
        assert_eq!(vector["err_code"], attrs.error().map_or(0, |code| code.0));
        if matches!(attrs.error(), Some(Code::BAD_SNAPPY | Code::BAD_RECORDS)) {
            assert_eq!(attrs.get(key::MESSAGE_ID), Some(&b"77"[..]), "the last copy wins");
        }
    }
}

#[test]
fn only_passing_troubles_are_retried() {
    let with =
        |retry| (0..200).filter(move |&code| Code(code).retry() == retry).collect::<Vec<_>>();
    assert_eq!(with(Retry::Elsewhere), [1, 2, 3, 114, 116, 117, 118, 119]);
    assert_eq!(with(Retry::Slowly), [113, 115, 121]);
    assert_eq!(Code::from_attr(b"0"), None);
    assert_eq!(Code::from_attr(b"-1"), Some(Code::UNKNOWN));
}

#[test]
fn the_start_of_a_reply_gives_its_code_or_nothing() {
    let mut checked = 0;
    for vector in load("server-exchanges", 46) {
        let response = bytes(&vector["response_hex"]);
        let Ok(Reply::Binary(whole)) = Reply::decode(&response) else { continue };
        checked += 1;
        for len in 0..=response.len() {
            match Reply::decode_start(&response[..len]) {
                Ok(Reply::Binary(start)) => {
                    assert_eq!(
                        (start.uniq, start.attrs.error()),
                        (whole.uniq, whole.attrs.error())
                    );
                }
                other => assert!(other.is_err() && len < response.len().min(64), "{other:?}"),
            }
        }
    }
    assert!(checked > 10, "{checked}");
}

#[test]
fn the_plain_heartbeat_and_the_time_in_its_reply() {
    let request = Heartbeat::request(0);
    assert_eq!(encoded(|out| request.encode(out)), Heartbeat::PLAIN);
    let reply = encoded(|out| request.reply(1_800_000_000).encode(out));
    let decoded = Reply::decode_start(&reply);
    assert!(matches!(decoded, Ok(Reply::Heartbeat(Heartbeat { time: 1_800_000_000, .. }))));
}
