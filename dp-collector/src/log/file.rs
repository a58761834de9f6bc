//! What every stored file shares: the envelope, atomic replacement, and errors that name the path.
//!
//! ```text
//! magic (4) | version u32 | payload | CRC-32 of all before it
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use dp_proto::Reader;

const VERSION: u32 = 1;

/// What the envelope adds to a payload.
pub(super) const ENVELOPE: usize = 12;

pub(super) fn seal(magic: [u8; 4], fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::with_capacity(64);
    out.extend(magic);
    out.extend(VERSION.to_be_bytes());
    fill(&mut out);
    out.extend(crc32fast::hash(&out).to_be_bytes());
    out
}

/// The payload, or `None` when it is damaged. An intact file of another version is an error,
/// because repairing it as damage would destroy it.
pub(super) fn unseal(magic: [u8; 4], bytes: &[u8]) -> io::Result<Option<Reader<'_>>> {
    let mut reader = Reader(checked(bytes).unwrap_or_default());
    match (reader.array(), reader.u32()) {
        (Some(found), Some(VERSION)) if found == magic => Ok(Some(reader)),
        (Some(found), Some(version)) if found == magic => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!("it has format version {version} and this dp reads {VERSION}; upgrade dp"),
        )),
        _ => Ok(None),
    }
}

/// What precedes a trailing CRC-32, if that is right.
pub(super) fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (content, crc) = bytes.split_last_chunk()?;
    (crc32fast::hash(content) == u32::from_be_bytes(*crc)).then_some(content)
}

pub(super) fn put_u64s<const N: usize>(out: &mut Vec<u8>, values: [u64; N]) {
    out.extend_from_slice(values.map(u64::to_be_bytes).as_flattened());
}

/// A file's contents, or `None` if there is no such file.
pub(super) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_found(fs::read(path)).at("read", path)
}

pub(super) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Replaces a file so that a crash leaves the old contents or the new. One caller a path at a time.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let temporary = path.with_extension("tmp");
    let result = File::create(&temporary).and_then(|mut file| {
        file.write_all(contents)?;
        file.sync_data()?;
        fs::rename(&temporary, path)
    });
    if result.is_err() {
        // On a full disk the partial file holds space that is needed.
        let _ = fs::remove_file(&temporary);
    }
    result.at("write", path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` durable.
pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
    File::open(parent).and_then(|dir| dir.sync_all()).at("sync", parent)
}

/// Adds the action and the path to an error, and keeps its kind.
pub(crate) trait At<T> {
    fn at(self, action: &str, path: &Path) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, action: &str, path: &Path) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {action} {}: {error}", path.display()))
        })
    }
}
