//! The Java SDK's encryption and signed heartbeats.
//!
//! **The scheme is weak.** AES in ECB mode shows which blocks are equal, nothing checks
//! integrity, attributes travel in the clear, and a signature covers no data and can be replayed.
//! A stock DataProxy neither decrypts nor verifies. It is here for compatibility; prefer TLS.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::common::InnerInit;
use aes::cipher::{BlockCipherEncrypt, BlockModeDecrypt, BlockModeEncrypt, KeyInit};
use aes::{Aes128Dec, Aes128Enc};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crypto_bigint::modular::{FixedMontyForm, FixedMontyParams};
use crypto_bigint::{Odd, U2048};
use hmac::{Hmac, Mac};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use sha1::Sha1;

use crate::{AttrWriter, Attrs, TooLong, key};

/// An AES-128 key.
pub type AesKey = [u8; 16];

/// The most bytes that encryption adds to a body.
pub const MAX_PADDING: usize = 16;

/// The largest wrapped key handled, that of a 4096-bit RSA key.
pub const MAX_WRAPPED_LEN: usize = 512;

/// Encrypts the first `len` bytes of `body` in place (AES-128-ECB, PKCS#7) and gives the new length.
pub fn encrypt(key: &AesKey, body: &mut [u8], len: usize) -> Result<usize, TooLong> {
    let cipher = ecb::Encryptor::inner_init(Aes128Enc::new(key.into()));
    cipher.encrypt_padded::<Pkcs7>(body, len).map(<[u8]>::len).map_err(|_| TooLong)
}

/// An expanded key, for firmware that cannot spare the stack to expand it for each body.
#[derive(Debug)]
pub struct Encryptor(Aes128Enc);

impl Encryptor {
    /// Expands `key`.
    pub fn new(key: &AesKey) -> Self {
        Self(Aes128Enc::new(key.into()))
    }

    /// Does what [`encrypt`] does, a block at a time: several at once would put two copies of the
    /// key on the stack.
    pub fn encrypt(&self, body: &mut [u8], len: usize) -> Result<usize, TooLong> {
        let padding = MAX_PADDING - len % MAX_PADDING;
        let body = body.get_mut(..len.saturating_add(padding)).ok_or(TooLong)?;
        body[len..].fill(padding as u8);
        for block in body.as_chunks_mut::<16>().0 {
            self.0.encrypt_block(block.into());
        }
        Ok(body.len())
    }
}

/// Decrypts `body` in place. `None` means a wrong key or a damaged body; `Some` does not prove
/// the opposite.
pub fn decrypt<'a>(key: &AesKey, body: &'a mut [u8]) -> Option<&'a [u8]> {
    ecb::Decryptor::inner_init(Aes128Dec::new(key.into())).decrypt_padded::<Pkcs7>(body).ok()
}

/// Wraps `key` for an RSA key of 1024 to 2048 bits with exponent 65537 (PKCS#1 v1.5), without an
/// allocator.
///
/// `modulus` is big-endian with no leading zero, and `random` fills a slice from a secure source.
/// Gives `None` for any other modulus, or when `random` keeps giving zeros.
pub fn wrap_key<'a>(
    key: &AesKey,
    modulus: &[u8],
    mut random: impl FnMut(&mut [u8]),
    out: &'a mut [u8; 256],
) -> Option<&'a [u8]> {
    if !(128..=256).contains(&modulus.len()) || modulus[0] == 0 {
        return None;
    }
    let start = out.len() - modulus.len();
    out[..start].fill(0);
    out[start..].copy_from_slice(modulus);
    let params = FixedMontyParams::new_vartime(Odd::new(U2048::from_be_slice(out)).into_option()?);

    // 00 02, non-zero padding, 00, the key.
    out[start..start + 2].copy_from_slice(&[0, 2]);
    for byte in out[start + 2..239].chunks_mut(1) {
        (0..16).find(|_| {
            random(byte);
            byte[0] != 0
        })?;
    }
    out[239] = 0;
    out[240..].copy_from_slice(key);

    let message = FixedMontyForm::new(&U2048::from_be_slice(out), &params);
    let wrapped = message.square_repeat_vartime(16).mul(&message).retrieve();
    out.copy_from_slice(&wrapped.to_be_bytes());
    Some(&out[start..])
}

/// What an encrypted frame's attributes say about its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct WrappedKey<'a> {
    /// Whose RSA key it is.
    pub user: &'a [u8],
    /// The version of that key.
    pub version: &'a [u8],
    /// The AES key, encrypted with it.
    pub wrapped: &'a [u8],
}

impl<'a> WrappedKey<'a> {
    /// Reads the attributes, decoding the key into `buffer`.
    pub fn parse(attrs: Attrs<'a>, buffer: &'a mut [u8; MAX_WRAPPED_LEN]) -> Option<Self> {
        Some(Self {
            user: attrs.get(key::USER).unwrap_or_default(),
            version: attrs.get(key::KEY_VERSION).unwrap_or_default(),
            wrapped: read_base64(attrs.get(key::WRAPPED_KEY)?, buffer)?,
        })
    }

    /// Appends the attributes.
    pub fn write(&self, attrs: &mut AttrWriter<'_, '_>) {
        attrs.pair(key::USER, self.user).pair(key::KEY_VERSION, self.version);
        write_base64(attrs, key::WRAPPED_KEY, self.wrapped);
    }
}

/// What a signed heartbeat claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Credentials<'a> {
    /// Whose secret signs.
    pub user: &'a [u8],
    /// Unix milliseconds.
    pub timestamp_ms: u64,
    /// A random number below 2^31.
    pub nonce: u32,
}

impl<'a> Credentials<'a> {
    /// Appends the attributes, signed with `secret`.
    pub fn write(&self, secret: &[u8], client_ip: &[u8], attrs: &mut AttrWriter<'_, '_>) {
        attrs.pair(key::USER, self.user).pair(key::CLIENT_IP, client_ip);
        attrs.number(key::TIMESTAMP, self.timestamp_ms).number(key::NONCE, self.nonce);
        if let Some(mac) = self.mac(secret) {
            write_base64(attrs, key::SIGNATURE, &mac.finalize().into_bytes());
        }
    }

    /// The credentials in `attrs`, if they are signed with the secret that `secret_of` gives for
    /// their user.
    pub fn verify<'s>(
        attrs: Attrs<'a>,
        secret_of: impl FnOnce(&[u8]) -> Option<&'s [u8]>,
    ) -> Option<Self> {
        let claim = Self {
            user: attrs.get(key::USER)?,
            timestamp_ms: attrs.number(key::TIMESTAMP)?,
            nonce: attrs.number(key::NONCE)?.try_into().ok()?,
        };
        let mut buffer = [0; 20];
        let signature = read_base64(attrs.get(key::SIGNATURE)?, &mut buffer)?;
        claim.mac(secret_of(claim.user)?)?.verify_slice(signature).ok().map(|()| claim)
    }

    fn mac(&self, secret: &[u8]) -> Option<Hmac<Sha1>> {
        let mac = Hmac::<Sha1>::new_from_slice(secret).ok()?;
        Some(
            mac.chain_update(self.user)
                .chain_update(itoa::Buffer::new().format(self.timestamp_ms))
                .chain_update(itoa::Buffer::new().format(self.nonce)),
        )
    }
}

/// Binary values travel as base64, percent-encoded because base64 has `=` in it.
fn write_base64(attrs: &mut AttrWriter<'_, '_>, key: &str, bytes: &[u8]) {
    let out = attrs.key(key);
    for chunk in bytes.chunks(48) {
        let mut text = [0; 64];
        let len = STANDARD.encode_slice(chunk, &mut text).unwrap_or(0);
        for piece in percent_encode(&text[..len], NON_ALPHANUMERIC) {
            out.bytes(piece.as_bytes());
        }
    }
}

fn read_base64<'a>(value: &[u8], out: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut text = heapless::Vec::<u8, { MAX_WRAPPED_LEN.div_ceil(3) * 4 }>::new();
    percent_decode(value).try_for_each(|byte| text.push(byte)).ok()?;
    let len = STANDARD.decode_slice(&text, out).ok()?;
    out.get(..len)
}
