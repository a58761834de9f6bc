//! The protocol as its bytes stand, and the admin port's token and TLS.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use dp_collector::group::Status;
use dp_collector::log::Entry;
use dp_uring::{ClientTls, ServerTls};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::pki::Authority;
use crate::{DEADLINE, Rig, listener, next, wait_until};

struct Peer(BufReader<TcpStream>);

impl Peer {
    fn upgrade(rig: &Rig, path: &str, protocol: &str) -> (Self, String) {
        let mut stream = TcpStream::connect(&rig.endpoint.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let headers = format!("host: localhost\r\nconnection: upgrade\r\nupgrade: {protocol}\r\n");
        write!(stream, "GET /v1/groups/{path} HTTP/1.1\r\n{headers}\r\n").unwrap();
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while stream.read_line(&mut head).unwrap() > 2 {}
        (Self(stream), head)
    }

    fn ask(&mut self, head: Value) -> (Value, Vec<u8>) {
        let head = head.to_string();
        let frame = [&(head.len() as u32).to_be_bytes(), &[0; 4], head.as_bytes()].concat();
        self.0.get_mut().write_all(&frame).unwrap();
        let mut take = |len| {
            let mut bytes = vec![0; len];
            self.0.read_exact(&mut bytes).unwrap();
            bytes
        };
        let lengths = [(); 2].map(|()| u32::from_be_bytes(take(4).try_into().unwrap()) as usize);
        let [head, body] = lengths.map(take);
        (serde_json::from_slice(&head).unwrap(), body)
    }
}

#[test]
fn version_1_is_spoken_as_documented() {
    let rig = Rig::new();
    rig.put("s", "one");
    let channel = json!({"group": "g", "stream": "s", "partition": 0});
    let (mut member, head) = Peer::upgrade(&rig, "member", "dp-groups/1");
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    let join = json!({"name": "n", "beat": 1, "tag": "t", "timeout_ms": 600_000, "streams": []});
    let client = member.ask(json!({"join": join})).0["joined"]["client"].clone();
    let mut beat = |client: &Value, reports: Value| {
        let heartbeat = json!({"client": client, "beat": 2, "leaving": false});
        let ask = json!({"name": "n", "heartbeat": heartbeat, "reports": reports, "known": 0});
        member.ask(json!({"heartbeat": ask})).0
    };
    let version = json!({"epoch": 1, "state": "open"});
    let expected = json!({"reply": {
        "reply": {"beat": 2, "finished": false, "left": false},
        "grants": [{"channel": 0, "version": version, "checkpoint": 0, "until": 1}],
        "first": 0, "names": [channel], "unsettled": true,
    }});
    assert_eq!(beat(&client, json!([])), expected);
    let report = json!([{"channel": 0, "version": version, "checkpoint": 1}]);
    assert_eq!(beat(&json!(7), report.clone()), json!({"expired": {"beat": 2}}));
    assert_eq!(rig.checkpoints(), [0]);
    beat(&client, report);
    assert_eq!(rig.checkpoints(), [1]);

    let fetch = json!({"fetch": {
        "number": 0, "ticket": 9, "channel": channel, "from": 0, "max_bytes": 1, "wait": true,
    }});
    let (head, body) = Peer::upgrade(&rig, "feed", "dp-groups/1").0.ask(fetch);
    let found = json!({"entries": {"next": 1, "more": false}});
    assert_eq!(head, json!({"number": 0, "ticket": 9, "found": found}));
    assert_eq!(Entry::parse(&body).unwrap().0.body, b"one");
}

#[test]
fn another_version_or_a_bad_frame_is_refused_and_harms_nobody() {
    let rig = Rig::new();
    let (_worker, texts) = listener(rig.config());
    let (_, head) = Peer::upgrade(&rig, "member", "dp-groups/2");
    assert!(head.starts_with("HTTP/1.1 426") && head.contains("dp-groups/1"), "{head}");
    for path in ["member", "feed"] {
        for frame in [&[0xFF; 8][..], b"\0\0\0\x02\0\0\0\0{}", b"\0\0\0\0\0\0\0\x01"] {
            let (Peer(mut stream), _) = Peer::upgrade(&rig, path, "dp-groups/1");
            stream.get_mut().write_all(frame).unwrap();
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
    }
    rig.put("s", "still here");
    assert_eq!(next(&texts), "still here");
}

#[test]
fn the_token_and_tls_of_the_admin_port_guard_groups_too() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let mut rig = Rig::with(TempDir::new().unwrap(), |config| {
        let (identity, client_ca) = (authority.issue("127.0.0.1"), Some(authority.certificate()));
        config.admin.tls = Some(ServerTls { identity, client_ca });
        config.admin.token = Some("sesame".parse().unwrap());
    });
    let tls = |trusted: &Authority| {
        let identity = Some(authority.issue("worker"));
        Some(ClientTls { ca: trusted.certificate(), server_name: None, identity })
    };
    rig.put("s", "secret".repeat(100_000));
    for (tls, token, kind) in [
        (None, "sesame", ErrorKind::InvalidInput),
        (tls(&stranger), "sesame", ErrorKind::InvalidInput),
        (tls(&authority), "wrong", ErrorKind::PermissionDenied),
    ] {
        (rig.endpoint.tls, rig.endpoint.token) = (tls, Some(token.parse().unwrap()));
        let (worker, texts) = listener(rig.config());
        wait_until(|| worker.status() == Status::Halted);
        assert_eq!((worker.wait().unwrap_err().kind(), texts.iter().count()), (kind, 0));
    }
    rig.endpoint.token = Some("sesame".parse().unwrap());
    let (worker, texts) = listener(rig.config());
    assert_eq!(next(&texts).len(), 600_000);
    worker.shutdown().unwrap();
    assert_eq!(rig.checkpoints(), [1]);
}
