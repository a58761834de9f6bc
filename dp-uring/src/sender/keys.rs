//! The Java SDK's encryption keys and signed heartbeats.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use dp_proto::crypto::{AesKey, Credentials, MAX_PADDING, WrappedKey};
use dp_proto::{AttrWriter, Attrs, Heartbeat, Writer};
use rsa::pkcs8::DecodePublicKey;
use serde::Deserialize;

use super::http::Http;
use super::shared::Shared;
use crate::clock::unix_ms;

/// A user name and its secret, which `Debug` leaves out.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    /// The name.
    pub user: String,
    /// The password or secret key.
    pub secret: String,
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Encrypts bodies as the Java SDK does: with AES in ECB mode, under a key that is wrapped with RSA
/// and replaced at every refresh.
///
/// **This is weak**: equal blocks show, nothing detects tampering, and attributes are in the clear.
/// A stock DataProxy cannot decrypt it. Prefer TLS.
#[derive(Clone, Debug)]
pub struct Encryption {
    /// Whose key it is.
    pub user: String,
    /// Where the RSA public key comes from.
    pub key: PublicKey,
}

/// The source of an RSA public key of up to 4096 bits.
#[derive(Clone, Debug)]
pub enum PublicKey {
    /// A `PUBLIC KEY` PEM file.
    File {
        /// The file.
        path: PathBuf,
        /// Sent with each frame, to tell this key from the user's others.
        version: String,
    },
    /// A service that answers `operation=query&username=…` as the Java SDK expects.
    Fetch(Http),
}

/// An AES key, and the attributes that carry it.
pub(super) struct Cipher {
    pub(super) key: AesKey,
    pub(super) attrs: Vec<u8>,
}

impl Cipher {
    /// What encryption may add to a frame.
    pub(super) const MAX_OVERHEAD: usize = 1200 + MAX_PADDING;

    pub(super) fn new(settings: &Encryption) -> io::Result<Arc<Self>> {
        let (public, version) = match &settings.key {
            PublicKey::File { path, version } => {
                let unusable = |why: &dyn fmt::Display| {
                    io::Error::other(format!(
                        "{} is not a PUBLIC KEY PEM file: {why}",
                        path.display()
                    ))
                };
                let pem = crate::pem::read(path).map_err(|error| unusable(&error))?;
                let key =
                    rsa::PublicKey::from_public_key_pem(&pem).map_err(|error| unusable(&error))?;
                (key, version.clone())
            }
            PublicKey::Fetch(service) => fetch(service, &settings.user)?,
        };
        check_name("key version", &version).map_err(io::Error::other)?;
        let key = random()?;
        let wrapped = public.pkcs1v15_encrypt(&key).map_err(io::Error::other)?;
        let (user, version) = (settings.user.as_bytes(), version.as_bytes());
        let mut attrs = vec![0; Self::MAX_OVERHEAD - MAX_PADDING];
        let mut writer = Writer::new(&mut attrs);
        WrappedKey { user, version, wrapped: &wrapped }.write(&mut AttrWriter::new(&mut writer));
        let len = writer.finish().map_err(|_| io::Error::other("the RSA key is over 4096 bits"))?;
        attrs.truncate(len);
        Ok(Arc::new(Self { key, attrs }))
    }
}

fn fetch(service: &Http, user: &str) -> io::Result<(rsa::PublicKey, String)> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        result_code: i64,
        result_data: Option<Data>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Data {
        public_key: String,
        version: serde_json::Value,
    }

    let reply: Reply = service.post("", [("operation", "query"), ("username", user)])?;
    let data = reply.result_data.filter(|_| reply.result_code == 0).ok_or_else(|| {
        io::Error::other(format!(
            "the key service has none for {user:?} (code {})",
            reply.result_code
        ))
    })?;
    let der = BASE64_STANDARD.decode(data.public_key.trim()).map_err(io::Error::other)?;
    let version = data.version.as_str().map_or_else(|| data.version.to_string(), String::from);
    Ok((rsa::PublicKey::from_public_key_der(&der).map_err(io::Error::other)?, version))
}

/// These travel in type 7 and type 8 attributes.
pub(super) fn check_name(what: &str, name: &str) -> Result<(), String> {
    Attrs::check_name(name)
        .map_err(|reason| format!("the {what} {name:?} cannot be sent: {reason}"))?;
    let fits = name.is_ascii() && name.len() <= 128;
    fits.then_some(())
        .ok_or_else(|| format!("the {what} {name:?} must be up to 128 ASCII characters"))
}

/// Appends a heartbeat, signed if the sender has a login.
pub(super) fn write_heartbeat(shared: &Shared, out: &mut Vec<u8>) -> io::Result<()> {
    let (login, timestamp_ms) = (shared.config.signing.as_ref(), unix_ms());
    let nonce = u32::from_ne_bytes(random()?) >> 1;
    let mut heartbeat = Heartbeat::request(timestamp_ms as u32);
    heartbeat.flags.signed = login.is_some();
    let mut frame = [0; 512];
    let len = heartbeat.encode_with(&mut frame, |attrs| {
        if let Some(Login { user, secret }) = login {
            let claim = Credentials { user: user.as_bytes(), timestamp_ms, nonce };
            claim.write(secret.as_bytes(), shared.own_ip.as_bytes(), attrs);
        }
    });
    out.extend_from_slice(&frame[..len.map_err(io::Error::other)?]);
    Ok(())
}

/// Straight from the kernel, so that a forked child never repeats its parent's.
pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(io::Error::other).map(|()| bytes)
}
