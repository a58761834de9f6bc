//! Address lists, decryption keys, signed heartbeats and numeric ids.

use std::fs;

use dp_proto::{Attrs, BinaryFrame, Code, Flags};
use dp_uring::Io;
use dp_uring::server::{Config, NumericId, Secret};
use tempfile::TempDir;

use crate::captures::{java_frame, key_files};
use crate::client::{Client, JAVA, encode, frame};
use crate::rig::Rig;

fn secret(secret: &str) -> impl FnOnce(&mut Config) {
    move |config| config.secrets = vec![Secret { user: "test_user".into(), secret: secret.into() }]
}

on_both!(
    the_address_lists_decide_who_connects,
    an_encrypted_frame_without_its_key_is_refused_and_says_why,
    a_new_key_in_every_frame_is_refused,
    a_signature_is_checked_once_there_are_secrets,
    data_can_be_made_to_wait_for_a_signature,
);

fn the_address_lists_decide_who_connects(io: Io) {
    let rig = Rig::start_with(io, |config| {
        config.access.allow = vec!["127.0.0.0/30".parse().unwrap()];
        config.access.deny = vec!["127.0.0.2".parse().unwrap()];
    });
    let from = |last| Client::connect_from([127, 0, 0, last], rig.address);
    from(2).assert_closed();
    from(4).assert_closed();
    from(3).ping();
    rig.wait_for(|stats| (stats.denied, stats.accepted) == (2, 1));
}

fn an_encrypted_frame_without_its_key_is_refused_and_says_why(io: Io) {
    let folder = TempDir::new().unwrap();
    let mut keys = key_files(&folder);
    keys.retain(|path| path.ends_with("rsa1024"));
    for (keys, code) in [(Vec::new(), Code::UNSUPPORTED), (keys, Code::BAD_RECORDS)] {
        let rig = Rig::start_with(io, |config| config.decrypt_keys = keys);
        for name in ["t3_aes", "t5_snappy_aes", "t7_aes", "t7_snappy_aes"] {
            let answer = rig.connect().send(&java_frame(name)).reply();
            assert_eq!(answer.error(), Some(code));
            let text = String::from_utf8_lossy(answer.attrs().get("errMsg").unwrap());
            assert!(text.contains("encrypted"), "{text}");
        }
        assert!(rig.take().is_empty());
    }
}

fn a_new_key_in_every_frame_is_refused(io: Io) {
    let folder = TempDir::new().unwrap();
    let rig = Rig::start_with(io, |config| config.decrypt_keys = key_files(&folder));
    let frames = (0..100).flat_map(|key| {
        let attrs = format!("groupId=g{JAVA}&_encyAesKey={key:04}");
        let (attrs, flags) = (Attrs(attrs.as_bytes()), Flags::from_bits(0x40));
        encode(BinaryFrame { flags, body: &[0; 16], attrs, ..BinaryFrame::default() })
    });
    let mut client = rig.connect();
    client.send(&frames.collect::<Vec<_>>());
    let errors: Vec<_> = (0..100).map(|_| client.reply().error().unwrap()).collect();
    assert_eq!((errors[0], errors[99]), (Code::BAD_RECORDS, Code::FULL));
    assert_eq!(rig.connect().ask(&java_frame("t7_lf_aes")), None);
}

fn a_signature_is_checked_once_there_are_secrets(io: Io) {
    let signed = java_frame("heartbeat_auth");
    assert_eq!(Rig::start(io).connect().ask(&signed), None);
    assert_eq!(Rig::start_with(io, secret("test_secret")).connect().ask(&signed), None);
    let rig = Rig::start_with(io, secret("another"));
    rig.connect().send(&java_frame("heartbeat")).reply();
    rig.connect().send(&signed).assert_closed();
}

fn data_can_be_made_to_wait_for_a_signature(io: Io) {
    let rig = Rig::start_with(io, |config| {
        secret("test_secret")(config);
        config.require_signature = true;
    });
    let mut client = rig.connect();
    client.send(&java_frame("heartbeat")).reply();
    assert_eq!(client.ask(&frame(JAVA, "s", 1, b"early")), Some(Code::NOT_ALLOWED));
    client.send(&java_frame("heartbeat_auth")).reply();
    assert_eq!(client.ask(&frame(JAVA, "s", 2, b"signed")), None);
    assert_eq!(rig.take_records(), [b"signed"]);
}

#[test]
fn a_key_file_loads_as_editors_save_it() {
    let folder = TempDir::new().unwrap();
    let path = key_files(&folder).into_iter().find(|path| path.ends_with("rsa1024")).unwrap();
    let start = || Rig::try_start(Io::Auto, |config| config.decrypt_keys = vec![path.clone()]);
    let pem = fs::read_to_string(&path).unwrap();
    fs::write(&path, format!("\u{feff}\r\n{}", pem.trim_end().replace('\n', " \r\n"))).unwrap();
    assert_eq!(start().unwrap().connect().ask(&java_frame("t7_lf_aes")), None);

    fs::write(&path, &pem[..200]).unwrap();
    let error = start().err().unwrap();
    assert!(error.contains("rsa1024") && !error.contains(&pem[30..60]), "{error}");
}

#[test]
fn an_id_map_that_contradicts_itself_is_refused() {
    let id = |stream_num, group: &str| NumericId {
        group_num: 1,
        stream_num,
        group: group.into(),
        stream: "s".into(),
    };
    let error = |ids| Rig::try_start(Io::Auto, |config| config.ids = ids).err().unwrap();
    assert!(error(vec![id(1, "a"), id(2, "b")]).contains("numeric id 1.2"));
    assert!(error(vec![id(0, "a")]).contains("start at 1"));
    assert!(error(vec![id(1, "a&b")]).contains("ampersand"));
}
