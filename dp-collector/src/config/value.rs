//! Values as a file writes them, for `#[serde(deserialize_with = "...")]`.

use std::cell::RefCell;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use dp_uring::{Identity, ServerTls};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

thread_local! {
    /// The folder of the file being read. Serde has no other way to hand it to [`path`].
    static FOLDER: RefCell<PathBuf> = const { RefCell::new(PathBuf::new()) };
}

pub(super) fn within<T>(folder: &Path, read: impl FnOnce() -> T) -> T {
    FOLDER.set(folder.to_owned());
    let result = read();
    FOLDER.take();
    result
}

/// `4096`, `"64KiB"` or `"10MB"`.
pub(crate) fn size<'de, D: Deserializer<'de>, T: TryFrom<u64>>(from: D) -> Result<T, D::Error> {
    let bytes = match toml::Value::deserialize(from)? {
        toml::Value::Integer(bytes) => u64::try_from(bytes).ok(),
        toml::Value::String(text) => text.trim().parse().ok().map(|ByteSize(bytes)| bytes),
        _ => None,
    };
    let bytes = bytes.and_then(|bytes| T::try_from(bytes).ok());
    bytes.ok_or_else(|| Error::custom("expected a size such as \"64KiB\" or \"10MB\""))
}

pub(crate) fn optional_size<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    size(from).map(Some)
}

/// `"250ms"` or `"7d"`.
pub(crate) fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let time =
        String::deserialize(from).ok().and_then(|text| humantime::parse_duration(&text).ok());
    time.ok_or_else(|| Error::custom("expected a time such as \"250ms\", \"30s\" or \"7d\""))
}

pub(crate) fn optional_duration<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Duration>, D::Error> {
    duration(from).map(Some)
}

/// An address to listen on, or `"off"`.
pub(crate) fn address<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SocketAddr>, D::Error> {
    match String::deserialize(from).unwrap_or_default().trim() {
        text if text.eq_ignore_ascii_case("off") => Ok(None),
        text => text.parse().map(Some).map_err(|_| {
            Error::custom("expected an IP address and port such as \"127.0.0.1:46802\", or \"off\"")
        }),
    }
}

/// A path, relative to the file's folder.
pub(crate) fn path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    match PathBuf::deserialize(from)? {
        path if path.as_os_str().is_empty() => Err(Error::custom("the path is empty")),
        path => Ok(FOLDER.with_borrow(|folder| folder.join(path))),
    }
}

pub(crate) fn optional_path<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<PathBuf>, D::Error> {
    path(from).map(Some)
}

/// Text that no error may quote.
pub(crate) fn secret<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map_err(|_| Error::custom("expected text in quotes"))
}

/// A `tls` table.
pub(crate) fn server_tls<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<ServerTls>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a table with `certificate` and `key`")]
    struct Tls {
        certificate: FilePath,
        key: FilePath,
        client_ca: Option<FilePath>,
    }
    let Tls { certificate, key, client_ca } = Tls::deserialize(from)?;
    let identity = Identity { certificate: certificate.0, key: key.0 };
    Ok(Some(ServerTls { identity, client_ca: client_ca.map(|path| path.0) }))
}

/// [`path`], for use in a list.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct FilePath(#[serde(deserialize_with = "path")] pub(crate) PathBuf);

/// Text that `T` parses.
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.trim().parse().map(Self).map_err(Error::custom)
    }
}
