//! What workers and the collector say to each other, after an HTTP/1.1 upgrade on the admin port.
//!
//! ```text
//! frame: head length u32 | body length u32 | head (JSON) | body (log entries, as stored)
//! ```
//!
//! A worker has two connections, so that a heartbeat never waits behind records.

use std::io;
use std::ops::{Range, RangeInclusive};

use dp_core::Millis;
use dp_core::group::{ClientId, Grant, Heartbeat, Kind, Reply, Report};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::log::{Channel, Filter};

/// The value of the `Upgrade` header. Fields may be added to a head without changing it.
pub(super) const PROTOCOL: &str = "dp-groups/1";
/// Carries [`Ask`] and [`Answer`].
pub(super) const MEMBER_PATH: &str = "/v1/groups/member";
/// Carries [`Want`] and [`Fetched`].
pub(super) const FEED_PATH: &str = "/v1/groups/feed";

pub(super) const HEARTBEAT_TIMEOUTS: RangeInclusive<Millis> = 100..=600_000;
/// A fetch gives at most this much, or else one entry.
pub(super) const MAX_FETCH: usize = 1 << 20;
/// Room for a heartbeat or reply that names a hundred thousand channels.
const MAX_HEAD: usize = 32 << 20;
const MAX_BODY: usize = 256 << 20;
const LENGTHS: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Ask {
    Join(Join),
    Heartbeat {
        name: String,
        heartbeat: Heartbeat,
        reports: Vec<Report>,
        /// How many of the group's channels the worker knows by name.
        known: usize,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Join {
    pub(super) name: String,
    pub(super) beat: u32,
    pub(super) tag: String,
    pub(super) timeout_ms: Millis,
    /// With `streams`, what to create if there is no such group, and to insist on if there is.
    pub(super) kind: Option<Kind>,
    pub(super) streams: Vec<Filter>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Answer {
    Joined {
        beat: u32,
        client: ClientId,
    },
    Reply {
        reply: Reply,
        grants: Vec<Grant>,
        /// The channels from number `first` on.
        first: usize,
        names: Vec<Channel>,
        /// More channels may be about to open for this worker.
        unsettled: bool,
    },
    Expired {
        beat: u32,
    },
    /// A parameter is wrong.
    Refused(String),
    /// The collector cannot answer now.
    Unavailable(String),
    /// There is news: send a heartbeat.
    Nudge,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Want {
    Fetch(Fetch),
    /// Shows that the worker is still there.
    Ping,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Fetch {
    /// A fetch replaces any that waits under the same number.
    pub(super) number: u32,
    /// Echoed in the answer.
    pub(super) ticket: u64,
    pub(super) channel: Channel,
    pub(super) from: u64,
    pub(super) until: Option<u64>,
    pub(super) max_bytes: usize,
    /// Whether to hold the answer back until there is a record.
    pub(super) wait: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Fetched {
    pub(super) number: u32,
    pub(super) ticket: u64,
    pub(super) found: Found,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Found {
    /// The body holds the entries up to offset `next`. The first may begin before `from`.
    Entries {
        next: u64,
        more: bool,
    },
    Gap {
        offsets: Range<u64>,
        cause: String,
    },
    /// The log could not be read.
    Failed(String),
}

/// Appends a frame.
pub(super) fn encode(head: &impl Serialize, body: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let head = serde_json::to_vec(head)?;
    out.reserve(LENGTHS + head.len() + body.len());
    out.extend((head.len() as u32).to_be_bytes());
    out.extend((body.len() as u32).to_be_bytes());
    out.extend_from_slice(&head);
    out.extend_from_slice(body);
    Ok(())
}

/// Sends each head that `heads` yields, as a frame with no body.
pub(super) async fn write_each<T: Serialize>(
    mut out: impl AsyncWrite + Unpin,
    heads: &mut tokio::sync::mpsc::UnboundedReceiver<T>,
) -> io::Result<()> {
    while let Some(head) = heads.recv().await {
        let mut frames = Vec::new();
        encode(&head, &[], &mut frames)?;
        while let Ok(head) = heads.try_recv() {
            encode(&head, &[], &mut frames)?;
        }
        write(&mut out, &frames).await?;
    }
    Ok(())
}

pub(super) async fn write(out: &mut (impl AsyncWrite + Unpin), frames: &[u8]) -> io::Result<()> {
    out.write_all(frames).await?;
    out.flush().await
}

/// Reads a frame that has no body.
pub(super) async fn read_head<T: DeserializeOwned>(
    input: &mut (impl AsyncRead + Unpin),
) -> io::Result<T> {
    Ok(read_within(input, 0).await?.0)
}

pub(super) async fn read<T: DeserializeOwned>(
    input: &mut (impl AsyncRead + Unpin),
) -> io::Result<(T, Vec<u8>)> {
    read_within(input, MAX_BODY).await
}

async fn read_within<T: DeserializeOwned>(
    input: &mut (impl AsyncRead + Unpin),
    max_body: usize,
) -> io::Result<(T, Vec<u8>)> {
    let (head, body) = (input.read_u32().await? as usize, input.read_u32().await? as usize);
    if head > MAX_HEAD || body > max_body {
        return Err(io::Error::other(format!("a frame is too long for {PROTOCOL}")));
    }
    let head = serde_json::from_slice(&take(input, head).await?)
        .map_err(|error| io::Error::other(format!("a frame is not {PROTOCOL}: {error}")))?;
    Ok((head, take(input, body).await?))
}

/// Past the usual size, memory is taken only as the bytes arrive.
async fn take(input: &mut (impl AsyncRead + Unpin), len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len.min(MAX_FETCH));
    if input.take(len as u64).read_to_end(&mut bytes).await? < len {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(bytes)
}
