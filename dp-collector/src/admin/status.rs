//! A collector's condition at one moment: what `/status` answers and `/metrics` is made from.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use dp_uring::Io;
use dp_uring::server::Monitor;
use serde::{Deserialize, Serialize};

use crate::log::{ChannelInfo, Hold, Log};
use crate::parts::Part;

/// A collector's counters since it started, and its condition. Two of these give rates.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Status {
    /// The collector's version.
    pub version: String,
    /// Seconds since it started.
    pub uptime: f64,
    /// `uring` or `epoll`.
    pub io: String,
    /// Why it stores nothing at the moment.
    pub trouble: Option<String>,
    /// Its forwarders and other parts by name, each with what holds it up.
    pub parts: BTreeMap<String, Option<String>>,
    /// Open DataProxy connections.
    pub connections: u64,
    /// Those of them that are made to wait.
    pub stalled: u64,
    /// Frames refused.
    pub refused: u64,
    /// Frames acknowledged but not stored, because they already were.
    pub repeats: u64,
    /// The size of the log.
    pub log_bytes: u64,
    /// Its segment files.
    pub segments: u64,
    /// Bytes found damaged at the start.
    pub damaged_bytes: u64,
    /// Bytes free on its disk.
    pub disk_free: u64,
    /// The size of its disk.
    pub disk_size: u64,
    /// Every stream, sorted by name.
    pub streams: Vec<StreamStatus>,
    /// Every checkpoint, sorted by name.
    pub readers: Vec<ReaderStatus>,
}

/// One stream, all its partitions together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamStatus {
    /// The InLong group id.
    pub group: String,
    /// The InLong stream id.
    pub stream: String,
    /// Frames stored since the start.
    pub frames: u64,
    /// Records in those frames.
    pub records: u64,
    /// Their size as stored.
    pub bytes: u64,
    /// Records that the log holds, whenever they came.
    pub retained: u64,
    /// For each checkpoint that reads this stream, the records that it has still to pass.
    pub lag: BTreeMap<String, u64>,
}

/// A forwarder or consumer group, as far as its last checkpoint tells.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ReaderStatus {
    /// The checkpoint's name.
    pub name: String,
    /// The records that it has still to pass.
    pub lag: u64,
}

pub(super) struct Observer {
    pub(super) log: Log,
    pub(super) server: Monitor,
    pub(super) threads: u64,
    pub(super) io: Io,
    pub(super) parts: Vec<Arc<dyn Part>>,
    pub(super) started: Instant,
}

impl Observer {
    /// A forwarder's trouble is not among these: storing through an outage is the collector's job.
    pub(super) fn trouble(&self) -> Option<String> {
        let stopped = self.server.stats().threads < self.threads;
        self.log.trouble().or_else(|| stopped.then(|| "a server thread has stopped".to_owned()))
    }

    pub(super) fn status(&self) -> io::Result<Status> {
        let (server, log) = (self.server.stats(), self.log.stats());
        let (disk_free, disk_size) = self.log.disk()?;
        let (streams, readers) = self.streams()?;
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            uptime: self.started.elapsed().as_secs_f64(),
            io: format!("{:?}", self.io).to_lowercase(),
            trouble: self.trouble(),
            parts: self.parts.iter().map(|part| (part.name().to_owned(), part.trouble())).collect(),
            connections: server.connections,
            stalled: server.stalled,
            refused: server.refused,
            repeats: log.repeats,
            log_bytes: self.log.end().saturating_sub(self.log.start()),
            segments: self.log.segment_count() as u64,
            damaged_bytes: log.damaged_bytes,
            disk_free,
            disk_size,
            streams,
            readers,
        })
    }

    fn streams(&self) -> io::Result<(Vec<StreamStatus>, Vec<ReaderStatus>)> {
        let channels = self.log.channels()?;
        let mut streams = BTreeMap::new();
        for (info, traffic) in channels.iter().zip(self.log.traffic()) {
            let stream = stream_of(&mut streams, info);
            stream.frames += traffic.frames;
            stream.records += traffic.records;
            stream.bytes += traffic.bytes;
            stream.retained += info.end.saturating_sub(info.start);
        }
        let mut readers = Vec::new();
        for (name, checkpoint) in self.log.checkpoints().all() {
            let offsets: Vec<_> = match &checkpoint.hold {
                Hold::Position(at) => self.log.offsets_from(*at)?.into_iter().map(Some).collect(),
                hold => channels.iter().map(|info| hold.offset(&info.channel)).collect(),
            };
            let mut total = 0;
            for (info, offset) in channels.iter().zip(offsets) {
                let Some(offset) = offset else { continue };
                let lag = info.end.saturating_sub(offset.max(info.start));
                *stream_of(&mut streams, info).lag.entry(name.clone()).or_default() += lag;
                total += lag;
            }
            readers.push(ReaderStatus { name, lag: total });
        }
        Ok((streams.into_values().collect(), readers))
    }
}

fn stream_of<'a, 'b>(
    streams: &'b mut BTreeMap<(&'a str, &'a str), StreamStatus>,
    ChannelInfo { channel, .. }: &'a ChannelInfo,
) -> &'b mut StreamStatus {
    streams.entry((&channel.group, &channel.stream)).or_insert_with(|| StreamStatus {
        group: channel.group.clone(),
        stream: channel.stream.clone(),
        ..StreamStatus::default()
    })
}
