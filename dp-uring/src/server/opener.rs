//! Decrypting and decompressing bodies.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use dp_core::session::Damage;
use dp_proto::crypto::{self, AesKey, MAX_WRAPPED_LEN, WrappedKey};
use dp_proto::{Attrs, key, snappy};
use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::DecodePrivateKey;
use rsa::{Pkcs1v15Encrypt, PrivateKey};

use super::config::invalid;

/// Unwrapped keys kept by one thread. A sender changes its key every few minutes.
const CACHED_KEYS: usize = 8192;

pub(super) fn load_key(path: &Path) -> io::Result<PrivateKey> {
    let bad =
        |why: &str| invalid(format!("cannot use the decryption key {}: {why}", path.display()));
    let pem = crate::pem::read(path).map_err(|error| bad(&error.to_string()))?;
    (PrivateKey::from_pkcs8_pem(&pem).ok())
        .or_else(|| PrivateKey::from_pkcs1_pem(&pem).ok())
        .ok_or_else(|| bad("it is not an unencrypted RSA private key in PEM (PKCS#8 or PKCS#1)"))
}

/// Decrypts bodies. An RSA operation costs as much as a thousand frames, so results are kept.
#[derive(Default)]
pub(super) struct Decrypter {
    /// By the attribute's text. A wrong private key gives junk and no error, so there may be several.
    unwrapped: HashMap<Box<[u8]>, Box<[AesKey]>>,
}

impl Decrypter {
    pub(super) fn decrypt<'a>(
        &mut self,
        keys: &[PrivateKey],
        attrs: Attrs<'_>,
        body: &[u8],
        out: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Damage> {
        if keys.is_empty() {
            return Err(Damage::NoKey);
        }
        let text = attrs.get(key::WRAPPED_KEY).ok_or(Damage::WrongKey)?;
        if !self.unwrapped.contains_key(text) {
            let mut buffer = [0; MAX_WRAPPED_LEN];
            let wrapped = WrappedKey::parse(attrs, &mut buffer).ok_or(Damage::WrongKey)?.wrapped;
            let open =
                |key: &PrivateKey| key.decrypt(Pkcs1v15Encrypt, wrapped).ok()?.try_into().ok();
            if self.unwrapped.len() >= CACHED_KEYS {
                self.unwrapped.clear();
            }
            self.unwrapped.insert(text.into(), keys.iter().filter_map(open).collect());
        }
        let len = self.unwrapped[text].iter().find_map(|key| {
            body.clone_into(out);
            crypto::decrypt(key, out).map(<[u8]>::len)
        });
        Ok(&out[..len.ok_or(Damage::WrongKey)?])
    }
}

/// Decompresses into the front of `out`, which only ever grows, and returns the length.
#[inline]
pub(super) fn expand(body: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<usize, Damage> {
    let len = snappy::decompressed_len(body).ok_or(Damage::NotSnappy)?;
    if len > limit {
        return Err(Damage::TooLarge);
    } else if len > out.len() {
        // A little over, or bodies of about one size would each need a new buffer.
        *out = vec![0; len + len / 8];
    }
    snappy::decompress(body, out).ok_or(Damage::NotSnappy)
}
