//! Value parsers that several commands share: `#[arg(value_parser = args::size::<usize>)]`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};

/// A number of bytes, such as `4096`, `64KiB` or `10MB`.
pub(crate) fn size<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let size: ByteSize = text.parse().map_err(|_| "expected a size such as 64KiB or 10MB")?;
    T::try_from(size.as_u64()).map_err(|_| "too large".to_owned())
}

/// A length of time, such as `250ms` or `2m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|error| format!("{error}; expected a time such as 250ms, 30s or 2h"))
}

/// `KEY=VALUE`, split at the first `=`.
pub(crate) fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// An address to listen on.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let expected = "expected IP:PORT, such as 127.0.0.1:9000, or 0.0.0.0:9000 for every interface";
    text.parse().map_err(|_| expected)
}

/// A directory, which need not exist yet. A flag whose value was left out takes the file after it.
pub(crate) fn directory() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.is_file() {
        true => Err("expected a directory, and this is a file"),
        false => Ok(path),
    })
}

/// One of two values of a library's enum.
pub(crate) fn choice<T: Copy + Send + Sync + 'static>(
    [first, second]: [(&'static str, T); 2],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new([first.0, second.0])
        .map(move |name| if name.eq_ignore_ascii_case(first.0) { first.1 } else { second.1 })
}
