//! Value parsers that several commands share: `#[arg(value_parser = args::size::<usize>)]`.

use std::time::Duration;

use bytesize::ByteSize;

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
