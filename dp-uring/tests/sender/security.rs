//! The Java SDK's body encryption and signed heartbeats.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::path::PathBuf;

use dp_proto::Request;
use dp_uring::server::Secret;
use dp_uring::testing::{Action, TestServer};
use dp_uring::{Cause, Code, Config, Discovery, Encryption, Format, Http, Login, PublicKey};
use dp_uring::{StartError, WaitError};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;
use crate::vectors::{load, text};
use crate::web::Web;

on_all!(
    encrypted_frames_open_with_the_private_key,
    an_encrypted_body_is_not_in_the_clear,
    a_fetched_key_is_fetched_again,
    a_server_without_the_key_refuses_and_the_records_come_back,
    every_connection_starts_with_a_signed_heartbeat,
);

struct Keys {
    vector: Value,
    folder: TempDir,
}

impl Keys {
    /// 0 has 1024 bits, and 1 has 2048.
    fn new(index: usize) -> Self {
        Self { vector: load("test-keys", 2).remove(index), folder: TempDir::new().unwrap() }
    }

    fn file(&self, label: &str, field: &str) -> PathBuf {
        let lines = text(&self.vector[field]).as_bytes().chunks(64).map(String::from_utf8_lossy);
        let (lines, path) = (Vec::from_iter(lines).join("\n"), self.folder.path().join(field));
        let pem = format!("-----BEGIN {label} KEY-----\n{lines}\n-----END {label} KEY-----\n");
        fs::write(&path, pem).unwrap();
        path
    }

    fn server(&self) -> TestServer {
        let private = self.file("PRIVATE", "private_pkcs8_base64");
        TestServer::start_with(|config| config.decrypt_keys = vec![private])
    }

    fn public(&self) -> Option<Encryption> {
        encryption(PublicKey::File {
            path: self.file("PUBLIC", "public_spki_base64"),
            version: "7".into(),
        })
    }

    fn served(&self) -> Value {
        let key = &self.vector["public_spki_base64"];
        json!({"resultCode": 0, "resultData": {"publicKey": key, "username": "u", "version": "7"}})
    }
}

fn encryption(key: PublicKey) -> Option<Encryption> {
    Some(Encryption { user: "test_user".into(), key })
}

fn encrypted_frames_open_with_the_private_key(driver: Driver) {
    let keys = Keys::new(0);
    let server = keys.server();
    let mut sent = Vec::new();
    for format in [Format::Binary, Format::BinaryLines, Format::Text, Format::TextLines] {
        let sender =
            driver.start(Config { format, encryption: keys.public(), ..config_to(&server) });
        // Too small to compress, a whole number of blocks, and compressed.
        for records in [records(0..1), vec![b"twelve bytes".to_vec()], records(0..500)] {
            sender.stream("s").send_all(&records).unwrap();
            sender.flush().unwrap();
            sent.extend(records);
        }
    }
    assert!(server.stored() == sent);
}

fn an_encrypted_body_is_not_in_the_clear(driver: Driver) {
    let (keys, listener) = (Keys::new(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = config_for(Discovery::Static(vec![listener.local_addr().unwrap().to_string()]));
    let sender = driver.start(Config { encryption: keys.public(), ..config });
    sender.send("g", "s", b"confidential").unwrap();
    let (mut socket, mut frame) = (listener.accept().unwrap().0, vec![0; 4]);
    socket.read_exact(&mut frame).unwrap();
    frame.resize(dp_proto::frame_len(&frame, 4096).unwrap().unwrap(), 0);
    socket.read_exact(&mut frame[4..]).unwrap();
    assert!(!String::from_utf8_lossy(&frame).contains("confidential"));
    let Ok(Request::Binary(frame)) = Request::decode(&frame) else { panic!("type 7") };
    assert!(frame.flags.encrypted && frame.attrs.get("_encyAesKey").is_some());
    assert_eq!(frame.attrs.get("_userName"), Some(&b"test_user"[..]));
    assert_eq!(frame.attrs.number("_encyVersion"), Some(7));
}

fn a_fetched_key_is_fetched_again(driver: Driver) {
    let (old, new) = (Keys::new(1), Keys::new(0));
    let (server, web) = (new.server(), Web::start(json!({"resultCode": 3})));
    let encryption = encryption(PublicKey::Fetch(Http::new(web.url() + "/pubkey")));
    let config = Config { encryption, refresh_interval: Some(ms(200)), ..config_to(&server) };
    assert!(matches!(driver.try_start(config.clone()), Err(StartError::Key(_))));
    let request = &web.requests()[0];
    assert!(
        request.starts_with("POST /pubkey ")
            && request.ends_with("operation=query&username=test_user")
    );

    web.reply(200, old.served());
    let sender = driver.start(config);
    sender.stream("s").send_wait(b"for another key").unwrap_err();
    web.reply(200, new.served());
    wait_until(|| sender.stream("s").send_wait(b"x").is_ok());
    // A service that fails leaves the last key in use.
    web.reply(500, "");
    let enough = web.requests().len() + 2;
    wait_until(|| web.requests().len() >= enough);
    sender.stream("s").send_wait(b"x").unwrap();
}

fn a_server_without_the_key_refuses_and_the_records_come_back(driver: Driver) {
    let (keys, server) = (Keys::new(0), TestServer::start());
    let sender = driver.start(Config { encryption: keys.public(), ..config_to(&server) });
    let failure = sender.stream("s").send_batch(&batch(0..500)).unwrap().wait().unwrap_err();
    assert!(matches!(&failure.cause, Cause::Refused(refusal) if refusal.code == Code::UNSUPPORTED));
    assert_eq!(failure.records(), records(0..500));

    let path = keys.file("PRIVATE", "private_pkcs8_base64");
    let wrong = encryption(PublicKey::File { path, version: "7".into() });
    assert_says(&driver.refusal(Config { encryption: wrong, ..config_to(&server) }), "PUBLIC KEY");
}

fn every_connection_starts_with_a_signed_heartbeat(driver: Driver) {
    let server = TestServer::start_with(|config| {
        config.secrets = vec![Secret { user: "u".into(), secret: "right".into() }];
        config.require_signature = true;
    });
    let signing = |secret: &str| Some(Login { user: "u".into(), secret: secret.into() });
    server.script([Action::Cut]);
    let sender = driver.start(Config { signing: signing("right"), ..config_to(&server) });
    sender.stream("s").send_wait(b"x").unwrap();
    assert_eq!(server.accepted(), 2);

    let unsigned = driver.start(config_to(&server)).stream("s").send_wait(b"y");
    let Err(WaitError::Failed(failure)) = unsigned else { panic!("{unsigned:?}") };
    assert!(matches!(failure.cause, Cause::Refused(refusal) if refusal.code == Code::NOT_ALLOWED));
    let sender = driver.start(Config { signing: signing("wrong"), ..config_to(&server) });
    sender.send("g", "s", b"z").unwrap();
    wait_until(|| sender.stats().connection_failures >= 2);
    assert_eq!(server.stored(), [b"x"]);
}
