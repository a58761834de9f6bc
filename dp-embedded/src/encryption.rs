//! The Java SDK's encryption of bodies.

use dp_proto::crypto::{self, AesKey, Encryptor, WrappedKey};
use dp_proto::{AttrWriter, TooLong};

use crate::config::{ConfigError, check_names};

/// An AES key, and its wrapping for the collector's RSA key.
///
/// **The scheme is weak**: ECB shows which blocks are equal, and nothing checks integrity. It is
/// here for compatibility; prefer a TLS stream.
pub struct Encryption<'a> {
    cipher: Encryptor,
    user: &'a str,
    version: &'a str,
    wrapped: heapless::Vec<u8, 256>,
}

impl<'a> Encryption<'a> {
    /// Draws a key from `random`, which must be a secure source, and wraps it.
    ///
    /// `modulus` is that of an RSA key of 1024 to 2048 bits with exponent 65537, big-endian and
    /// with no leading zero. `user` and `version` name the key to the receiver. This call needs
    /// 10 KiB of stack.
    #[inline(never)]
    pub fn new(
        user: &'a str,
        version: &'a str,
        modulus: &[u8],
        mut random: impl FnMut(&mut [u8]),
    ) -> Result<Self, ConfigError> {
        check_names([user, version])?;
        let mut key = AesKey::default();
        random(&mut key);
        let wrapped = crypto::wrap_key(&key, modulus, random, &mut [0; 256])
            .and_then(|wrapped| wrapped.try_into().ok())
            .ok_or(ConfigError::Key)?;
        Ok(Self { cipher: Encryptor::new(&key), user, version, wrapped })
    }

    pub(crate) fn write_attrs(&self, out: &mut AttrWriter<'_, '_>) {
        let (user, version) = (self.user.as_bytes(), self.version.as_bytes());
        WrappedKey { user, version, wrapped: &self.wrapped }.write(out);
    }

    #[inline(never)]
    pub(crate) fn encrypt(&self, body: &mut [u8], len: usize) -> Result<usize, TooLong> {
        self.cipher.encrypt(body, len)
    }
}
