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
    unwrapped: HashMap<Box<[u8]>, Vec<AesKey>>,
}

impl Decrypter {
    /// `admit` is asked before a key that is not known yet is unwrapped.
    pub(super) fn decrypt<'a>(
        &mut self,
        keys: &[PrivateKey],
        attrs: Attrs<'_>,
        body: &[u8],
        admit: impl FnOnce() -> Result<(), Damage>,
        out: &'a mut Vec<u8>,
    ) -> Result<&'a [u8], Damage> {
        if keys.is_empty() {
            return Err(Damage::NoKey);
        }
        let text = attrs.get(key::WRAPPED_KEY).ok_or(Damage::WrongKey)?;
        if !self.unwrapped.contains_key(text) {
            admit()?;
            let mut buffer = [0; MAX_WRAPPED_LEN];
            let wrapped = WrappedKey::parse(attrs, &mut buffer).ok_or(Damage::WrongKey)?.wrapped;
            let unwrap =
                |key: &PrivateKey| key.decrypt(Pkcs1v15Encrypt, wrapped).ok()?.try_into().ok();
            if self.unwrapped.len() >= CACHED_KEYS {
                self.unwrapped.clear();
            }
            self.unwrapped.insert(text.into(), keys.iter().filter_map(unwrap).collect());
        }
        let candidates = self.unwrapped.get_mut(text).ok_or(Damage::WrongKey)?;
        open(candidates, body, out).ok_or(Damage::WrongKey)
    }
}

/// A junk key gives good padding once in 256 bodies, so the first that does may not be the right
/// one. The first body that only one key opens settles it.
fn open<'a>(candidates: &mut Vec<AesKey>, body: &[u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if candidates.len() > 1 {
        let last: [u8; 16] = *body.last_chunk()?;
        let mut fitting = candidates.clone();
        fitting.retain(|key| crypto::decrypt(key, &mut { last }).is_some());
        // The same private key may be configured twice.
        fitting.dedup();
        *candidates = vec![<[AesKey; 1]>::try_from(fitting).ok()?[0]];
    }
    body.clone_into(out);
    crypto::decrypt(candidates.first()?, out)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_junk_key_never_gets_to_open_a_body() {
        let (junk, right) = ([1; 16], [2; 16]);
        let bodies = (0..2000u16).map(|number| {
            let mut body = [0; 16];
            body[..2].copy_from_slice(&number.to_be_bytes());
            crypto::encrypt(&right, &mut body, 2).unwrap();
            (number.to_be_bytes(), body)
        });
        let (mut candidates, mut out) = (vec![junk, right, right], Vec::new());
        let fits_junk =
            |(_, body): &(_, [u8; 16])| crypto::decrypt(&junk, &mut { *body }).is_some();
        let (_, ambiguous) = bodies.clone().find(fits_junk).unwrap();
        assert_eq!(open(&mut candidates, &ambiguous, &mut out), None);
        for (plain, body) in bodies {
            assert_eq!(open(&mut candidates, &body, &mut out), Some(&plain[..]));
        }
    }
}
