//! A worker's settings.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use dp_core::group::Kind;
use dp_core::millis;

use super::{Batch, BoxError};
use crate::admin::Endpoint;
use crate::config::invalid;
use crate::group::check_name;
use crate::group::wire::HEARTBEAT_TIMEOUTS;
use crate::log::Filter;

/// What a [`Worker`](super::Worker) reads, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// Where the records and the group are kept.
    pub source: Source,
    /// The group's name. Workers with the same name share the work.
    pub name: String,
    /// What this worker is called in `dp group show`. By default, its host and process id.
    pub tag: String,
    /// The streams to read. With none, a new group reads all and an existing one keeps its own.
    /// A collector refuses a worker that names others than its group has.
    pub streams: Vec<Filter>,
    /// What a new group reads; history and then live data by default. A collector refuses a worker
    /// that names another kind than its group has.
    pub kind: Option<Kind>,
    /// The time between heartbeats: 1 s, and never more than a third of the timeout.
    pub heartbeat_interval: Duration,
    /// How long this worker may be silent before its channels move: 10 s, from 100 ms to 10 min.
    pub heartbeat_timeout: Duration,
    /// When checkpoints are stored: every second by default.
    pub checkpoints: Checkpoints,
    /// How many channels may be in a callback at once, each on a thread: 16.
    pub max_parallel: usize,
    /// How many bytes may be fetched ahead, over all channels: 64 MiB.
    pub max_bytes: usize,
    /// A batch ends with the frame that takes it to this size, once expanded: 256 KiB.
    pub batch_bytes: usize,
    /// The longest wait before a failed callback is tried again: 10 s. The first is 100 ms.
    pub max_backoff: Duration,
    /// Where a batch goes that keeps failing. By default nowhere: it is tried for ever.
    pub dead_letter: Option<DeadLetter>,
    /// What to do about records that cannot be delivered.
    pub on_gap: OnGap,
    /// Makes the worker stop once it has had nothing to do for this long. It then also stops, with
    /// an error, when the source is out of reach for this long and a heartbeat timeout.
    pub until_idle: Option<Duration>,
}

impl Config {
    /// The defaults.
    pub fn new(source: Source, name: impl Into<String>) -> Self {
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Self {
            source,
            name: name.into(),
            tag: format!("{}:{}", host.trim(), std::process::id()),
            streams: Vec::new(),
            kind: None,
            heartbeat_interval: Duration::from_secs(1),
            heartbeat_timeout: Duration::from_secs(10),
            checkpoints: Checkpoints::Every(Duration::from_secs(1)),
            max_parallel: 16,
            max_bytes: 64 << 20,
            batch_bytes: 256 << 10,
            max_backoff: Duration::from_secs(10),
            dead_letter: None,
            on_gap: OnGap::Wait,
            until_idle: None,
        }
    }

    pub(super) fn check(&self) -> io::Result<()> {
        check_name("a group's name", &self.name)?;
        check_name("a worker's tag", &self.tag)?;
        let wrong = if !HEARTBEAT_TIMEOUTS.contains(&millis(self.heartbeat_timeout)) {
            "the heartbeat timeout must be from 100ms to 10m"
        } else if self.heartbeat_interval.min(self.checkpoint_interval()).as_millis() == 0 {
            "the heartbeat and checkpoint intervals must be 1ms or more"
        } else if !(1..=4096).contains(&self.max_parallel) {
            "the number of parallel channels must be from 1 to 4096"
        } else if self.max_bytes == 0 {
            "the bytes to fetch ahead must be 1 or more"
        } else if !(1..=256 << 20).contains(&self.batch_bytes) {
            "a batch's size must be from 1 byte to 256MiB"
        } else {
            return Ok(());
        };
        Err(invalid(wrong))
    }

    pub(super) fn beat_interval(&self) -> Duration {
        self.heartbeat_interval.min(self.heartbeat_timeout / 3)
    }

    pub(super) fn checkpoint_interval(&self) -> Duration {
        match self.checkpoints {
            Checkpoints::Every(interval) => interval,
            // Only the end of a channel's history and retries are left to store.
            Checkpoints::ByHand => self.heartbeat_interval,
        }
    }
}

/// Where a worker's records and its group are kept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Source {
    /// A collector's log, through its admin port.
    Collector(Endpoint),
    /// Topics that a collector or a stock DataProxy writes, under a Kafka consumer group.
    #[cfg(feature = "kafka")]
    Kafka(super::Kafka),
}

impl Source {
    /// The collector whose admin port is at `HOST:PORT`, with no token and no TLS.
    pub fn collector(address: impl Into<String>) -> Self {
        Self::Collector(Endpoint { address: address.into(), token: None, tls: None })
    }
}

/// When a channel's checkpoint moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    /// A batch is finished when its callback returns `Ok`. That is stored at this interval, on
    /// handover and on shutdown.
    Every(Duration),
    /// Only [`Channel::checkpoint`](super::Channel::checkpoint) moves it, for a processor that
    /// keeps records back. The one exception is the end of a channel's history, which is stored
    /// when [`Processor::shutdown`](super::Processor::shutdown) returns `Ok`.
    ByHand,
}

/// What a worker does at a [`Gap`](super::Gap), after it has reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnGap {
    /// The channel stays before the gap until the group is moved past it. Others go on.
    #[default]
    Wait,
    /// The channel goes on after the gap.
    Skip,
}

/// Takes the batches that a processor keeps failing on, so that their channel can go on.
#[derive(Clone)]
pub struct DeadLetter {
    pub(super) attempts: u32,
    pub(super) take: Arc<Take>,
}

type Take = dyn Fn(&Batch<'_>, &BoxError) -> Result<(), BoxError> + Send + Sync;

impl DeadLetter {
    /// After `attempts` failures in a row, `take` gets the whole batch and the last error. The
    /// batch is finished only if it returns `Ok`; if not, the processor is tried again.
    pub fn after(
        attempts: u32,
        take: impl Fn(&Batch<'_>, &BoxError) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self { attempts, take: Arc::new(take) }
    }
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter").field("attempts", &self.attempts).finish_non_exhaustive()
    }
}
