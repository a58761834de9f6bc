//! Records that a target refused: a log of their own, with the reason as a last attribute.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use dp_proto::Attrs;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::Forwarder;
use super::pack::{self, Packer};
use super::source::{Lookup, Source};
use super::window::Refused;
use crate::log::{Item, Log, Message, Options, Reader, Retention};

const REASON: &str = "&dpRefused=";
const MAX_REASON_CHARS: usize = 300;
/// Stored with one sync.
const MAX_BYTES: usize = 4 << 20;

/// Records of one stream that were set aside for one reason, and wait to be replayed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetAside {
    /// Who set them aside.
    pub forwarder: Forwarder,
    /// The InLong group id.
    pub group: String,
    /// The InLong stream id.
    pub stream: String,
    /// How many.
    pub records: u64,
    /// Why the target refused them.
    pub reason: String,
}

pub(super) fn folder(data: &Path, name: &str) -> PathBuf {
    data.join("aside").join(name)
}

pub(super) fn open(data: &Path, name: &'static str) -> io::Result<Source> {
    let options = Options {
        segment_size: 8 << 20,
        // What has been replayed goes.
        retention: Retention { size: Some(0), ..Retention::default() },
        // On a nearly full disk it is forwarding that frees space, so this must not hold it up.
        min_free: Some(0),
        max_streams: usize::MAX,
        ..Options::default()
    };
    Source::open(&Log::open(folder(data, name), options)?, name, None)
}

/// Durably stores the first few of `refused`. Gives how many, and the number of their records.
pub(super) async fn store(
    aside: &Log,
    refused: &[Refused],
    lookup: &mut Lookup,
) -> io::Result<(usize, u64)> {
    let (mut scratch, mut packer) = (Vec::new(), Packer::default());
    let (mut stores, mut pieces, mut records, mut bytes) = (Vec::new(), 0, 0, 0);
    while let Some(Refused { piece, reason, .. }) =
        refused.get(pieces).filter(|_| bytes < MAX_BYTES)
    {
        pieces += 1;
        let Some(entry) = lookup.find(piece.position)? else { continue };
        let reason: String =
            reason.replace(['&', '='], " ").chars().take(MAX_REASON_CHARS).collect();
        let attrs = [entry.attrs.0, REASON.as_bytes(), reason.trim().as_bytes()].concat();
        let mut rest = pack::records(&entry, &piece.records, &mut scratch)?;
        while let Some(part) = packer.next(&entry, &mut rest)? {
            bytes += part.body.len() + attrs.len();
            records += u64::from(part.count);
            stores.push(store_copy(aside, &part, attrs.clone()));
        }
    }
    for outcome in join_all(stores).await {
        let cannot = |refusal| io::Error::other(format!("cannot set records aside: {refusal}"));
        outcome.result.map_err(cannot)?;
    }
    Ok((pieces, records))
}

fn store_copy<'a>(
    aside: &'a Log,
    part: &Message<'_>,
    attrs: Vec<u8>,
) -> impl Future<Output = crate::log::Outcome> + use<'a> {
    let (group, stream, body) = (part.group.to_owned(), part.stream.to_owned(), part.body.to_vec());
    // With its origin, a second part of one entry would be dropped as a repeat.
    let rest =
        Message { group: "", stream: "", attrs: Attrs(&[]), body: &[], origin: None, ..*part };
    async move {
        let (group, stream, attrs, body) = (&*group, &*stream, Attrs(&attrs), &*body);
        aside.store(&Message { group, stream, attrs, body, ..rest }, None).await
    }
}

/// The attributes as they were, and the reason.
pub(super) fn split(attrs: Attrs<'_>) -> (Attrs<'_>, &[u8]) {
    match memchr::memmem::rfind(attrs.0, REASON.as_bytes()) {
        Some(at) => (Attrs(&attrs.0[..at]), &attrs.0[at + REASON.len()..]),
        None => (attrs, &[]),
    }
}

/// Counts what a forwarder has set aside from `position` on.
pub(super) fn list(data: &Path, forwarder: Forwarder, position: u64) -> io::Result<Vec<SetAside>> {
    let (mut reader, mut counts) = (Reader::open(folder(data, forwarder.name()))?, BTreeMap::new());
    while let Some(item) = reader.read()? {
        if let Item::Entry(entry) = item
            && entry.position >= position
        {
            let reason = String::from_utf8_lossy(split(entry.attrs).1).into_owned();
            let key = (entry.group.to_owned(), entry.stream.to_owned(), reason);
            *counts.entry(key).or_default() += u64::from(entry.count);
        }
    }
    let row =
        |((group, stream, reason), records)| SetAside { forwarder, group, stream, records, reason };
    Ok(counts.into_iter().map(row).collect())
}
