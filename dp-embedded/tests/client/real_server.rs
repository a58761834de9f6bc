//! The polled client against dp's server, over the host's TCP.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use dp_embedded::{Config, ConfigError, Encryption, Poller, Storage};
use dp_uring::testing::TestServer;
use rsa::pkcs8::DecodePrivateKey;
use rsa::traits::PublicKeyParts;

use crate::rig::{BOOT, leak, readings};

fn uptime() -> u32 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u32
}

#[test]
fn compressed_and_encrypted_readings_arrive_with_the_servers_time() {
    let keys = concat!(env!("CARGO_MANIFEST_DIR"), "/../dp-proto/tests/vectors/test-keys.jsonl");
    for line in std::fs::read_to_string(keys).unwrap().lines() {
        let key: serde_json::Value = serde_json::from_str(line).unwrap();
        let text = key["private_pkcs8_base64"].as_str().unwrap();
        let pem = tempfile::NamedTempFile::new().unwrap();
        let (begin, end) = ("-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----");
        let lines = text.as_bytes().chunks(64).map(|line| str::from_utf8(line).unwrap());
        std::fs::write(&pem, format!("{begin}\n{}\n{end}\n", Vec::from_iter(lines).join("\n")))
            .unwrap();
        let server = TestServer::start_with(|config| config.decrypt_keys = vec![pem.path().into()]);
        server.keep_marks();

        let key = rsa::PrivateKey::from_pkcs8_der(&BASE64_STANDARD.decode(text).unwrap());
        let (modulus, mut rng) = (key.unwrap().n_bytes(), fastrand::Rng::with_seed(1));
        let encryption = Encryption::new("user", "1", &modulus, |bytes| rng.fill(bytes)).unwrap();
        let config =
            Config::new(leak([server.address()]), "g", "s", uptime).encrypt(leak(encryption));
        let storage = leak(Storage::<1, 4, 65_536, 1024, 256>::new());
        let (client, driver) = storage.start(leak(config), BOOT).unwrap();

        let mut records = readings(0..2000);
        records.push((0..client.max_record_len()).map(|_| rng.u8(..)).collect());
        records.iter().for_each(|record| client.try_send(record).unwrap());
        let (mut poller, mut stack) = (Poller::new(driver), std_embedded_nal::Stack);
        let deadline = Instant::now() + Duration::from_secs(60);
        while client.try_flush().is_pending() {
            std::thread::sleep(Duration::from_millis(poller.poll(&mut stack).min(1).into()));
            assert!(Instant::now() < deadline, "{:?}", client.stats());
        }
        assert_eq!(server.stored(), records);
        let first = server.arrivals().remove(0);
        assert!(first.compressed && first.attrs.contains("_userName=user"));
        let now_s = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        assert!((first.time_ms / 1000).abs_diff(now_s) < 120);
    }
}

#[test]
fn an_unusable_key_or_random_source_is_refused() {
    let error =
        |modulus: &[u8], byte| Encryption::new("u", "1", modulus, |out| out.fill(byte)).err();
    assert_eq!(error(&[0xFF; 128], 1), None);
    for (modulus, byte) in [(&[0xFF; 64][..], 1), (&[0xFE; 128], 1), (&[0xFF; 128], 0)] {
        assert_eq!(error(modulus, byte), Some(ConfigError::Key));
    }
}
