//! Keys and signatures, against the Java SDK's and the `rsa` crate's.

use base64::prelude::{BASE64_STANDARD, Engine};
use dp_proto::crypto::{self, Credentials, MAX_WRAPPED_LEN, WrappedKey, wrap_key};
use dp_proto::{AttrWriter, Attrs, Writer, key};
use rsa::pkcs8::DecodePrivateKey;
use rsa::traits::PublicKeyParts;
use rsa::{Pkcs1v15Encrypt, PrivateKey};

use crate::vectors::{bytes, encoded, load, text};

fn private_key(name: &str) -> PrivateKey {
    let key = load("test-keys", 2).into_iter().find(|key| key["name"] == name).unwrap();
    let der = BASE64_STANDARD.decode(text(&key["private_pkcs8_base64"])).unwrap();
    PrivateKey::from_pkcs8_der(&der).unwrap()
}

fn written(write: impl FnOnce(&mut AttrWriter<'_, '_>)) -> Vec<u8> {
    encoded(|out| {
        let mut writer = Writer::new(out);
        write(&mut AttrWriter::new(&mut writer));
        writer.finish()
    })
}

#[test]
fn javas_wrapped_keys_open_and_are_written_back_alike() {
    let mut vectors = load("java-sdk-frames", 38);
    vectors.retain(|vector| vector["options"]["encrypt"] == true);
    assert_eq!(vectors.len(), 9);
    for vector in vectors {
        let attrs = Attrs(text(&vector["wire"]["attrs"]).as_bytes());
        let mut buffer = [0; MAX_WRAPPED_LEN];
        let parsed = WrappedKey::parse(attrs, &mut buffer).unwrap();
        let private = private_key(text(&vector["options"]["key"]));
        let aes_key = private.decrypt(Pkcs1v15Encrypt, parsed.wrapped).unwrap();
        assert_eq!(aes_key, bytes(&vector["wire"]["aes_key_hex"]));
        let ours = written(|out| parsed.write(out));
        for key in [key::USER, key::KEY_VERSION, key::WRAPPED_KEY] {
            assert_eq!(Attrs(&ours).get(key), attrs.get(key));
        }
    }
}

#[test]
fn a_key_wrapped_without_an_allocator_opens() {
    for name in ["rsa1024", "rsa2048"] {
        let private = private_key(name);
        let modulus = private.n_bytes();
        // Counts through zero, which padding must not contain.
        let mut counter = 250u8;
        let random = |out: &mut [u8]| {
            counter = counter.wrapping_add(1);
            out.fill(counter);
        };
        let out = &mut [0; 256];
        let wrapped = wrap_key(&[7; 16], &modulus, random, out).unwrap();
        assert_eq!(private.decrypt(Pkcs1v15Encrypt, wrapped).unwrap(), [7; 16]);
        assert_eq!(wrap_key(&[7; 16], &modulus, |out| out.fill(0), out), None);
        assert_eq!(wrap_key(&[7; 16], &modulus[..64], |out| out.fill(1), out), None);
    }
}

#[test]
fn javas_signature_verifies_and_ours_equals_it() {
    let vectors = load("java-sdk-frames", 38);
    let vector = vectors.iter().find(|vector| vector["name"] == "heartbeat_auth").unwrap();
    let attrs = Attrs(text(&vector["wire"]["attrs"]).as_bytes());
    assert_eq!(Credentials::verify(attrs, |_| Some(b"another")), None);
    let claim = Credentials::verify(attrs, |_| Some(b"test_secret")).unwrap();
    assert_eq!(claim.user, b"test_user");
    let ours = written(|out| claim.write(b"test_secret", b"127.0.0.1", out));
    assert!(attrs.pairs().all(|pair| Attrs(&ours).pairs().any(|our| our == pair)));
}

#[test]
fn an_expanded_key_encrypts_alike() {
    let (key, plain) = ([7; 16], [3; 48]);
    for len in 0..=49 {
        let (mut once, mut expanded) = (plain, plain);
        let result = crypto::Encryptor::new(&key).encrypt(&mut expanded, len);
        assert_eq!((result, expanded), (crypto::encrypt(&key, &mut once, len), once));
        assert_eq!(result.is_ok(), len < 48);
    }
}
