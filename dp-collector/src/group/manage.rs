//! Managing a collector's groups: JSON over HTTP on its admin port.

use std::io;
use std::time::Duration;

use dp_core::group::{ChannelState, Kind, Phase};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::admin::{Client, Endpoint};
use crate::log::{Channel, Filter};

/// `GET` lists the groups, and `POST` takes a [`Call`].
pub(super) const PATH: &str = "/v1/groups";
const TIMEOUT: Duration = Duration::from_secs(60);

/// The consumer groups of one collector.
///
/// A name that no group has gives [`io::ErrorKind::NotFound`], and any other request that cannot
/// be met [`io::ErrorKind::InvalidInput`].
#[derive(Clone)]
pub struct Groups(Client);

impl Groups {
    /// Prepares to call the collector's admin port. Nothing is sent yet.
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Client::new(endpoint).map(Self)
    }

    /// Every group, in order of name.
    pub fn list(&self) -> io::Result<Vec<Summary>> {
        self.0.get_json(PATH, TIMEOUT)
    }

    /// One group, with its workers and channels.
    pub fn show(&self, name: &str) -> io::Result<GroupInfo> {
        self.call(&Call::Show { name: name.to_owned() })
    }

    /// Makes a group, which from now on holds back retention. No `streams` means all of them.
    pub fn create(&self, name: &str, kind: Kind, streams: &[Filter]) -> io::Result<GroupInfo> {
        self.call(&Call::Create { name: name.to_owned(), kind, streams: streams.to_vec() })
    }

    /// Moves checkpoints, forward or back. Running workers finish their batch and follow.
    pub fn seek(&self, name: &str, seek: &Seek) -> io::Result<GroupInfo> {
        self.call(&Call::Seek { name: name.to_owned(), seek: seek.clone() })
    }

    /// Deletes a group that has no workers, which frees what it held.
    pub fn delete(&self, name: &str) -> io::Result<()> {
        self.call(&Call::Delete { name: name.to_owned() })
    }

    fn call<T: DeserializeOwned>(&self, call: &Call) -> io::Result<T> {
        self.0.post_json(PATH, &serde_json::to_vec(call)?, TIMEOUT)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(super) enum Call {
    Show { name: String },
    Create { name: String, kind: Kind, streams: Vec<Filter> },
    Seek { name: String, seek: Seek },
    Delete { name: String },
}

/// Which checkpoints to move, and where to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seek {
    /// Where to.
    pub to: Target,
    /// Only the channels of these streams.
    #[serde(default)]
    pub streams: Filter,
    /// Only this partition of each stream.
    pub partition: Option<u16>,
}

impl Seek {
    /// Moves every channel of the group.
    pub fn all(to: Target) -> Self {
        Self { to, streams: Filter::default(), partition: None }
    }
}

/// A place in a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    /// The oldest record that retention has left.
    Start,
    /// After the newest record.
    End,
    /// This offset, which every chosen channel must hold or end at.
    Offset(u64),
    /// The first record that arrived at or after this Unix time, in milliseconds.
    Time(u64),
}

/// A group in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its name.
    pub name: String,
    /// What it was made to read.
    pub kind: Kind,
    /// How far it has got.
    pub phase: Phase,
    /// How many workers it has.
    pub workers: usize,
    /// How many channels it has.
    pub channels: usize,
    /// The sum of its channels' lag.
    pub lag: u64,
}

/// A group in full.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// What it was made to read.
    pub kind: Kind,
    /// How far it has got.
    pub phase: Phase,
    /// The streams it subscribes to.
    pub streams: Vec<Filter>,
    /// Its workers.
    pub workers: Vec<WorkerInfo>,
    /// Its channels, in order of name.
    pub channels: Vec<ChannelInfo>,
}

/// One worker of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// The id that the collector gave it.
    pub client: String,
    /// The name that it gave itself.
    pub tag: String,
    /// A worker that is not connected keeps its channels until its heartbeat timeout.
    pub connected: bool,
}

/// One channel of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChannelInfo {
    /// Which channel.
    #[serde(flatten)]
    pub channel: Channel,
    /// Where its ownership stands.
    pub state: ChannelState,
    /// How many ownerships it has had.
    pub epoch: u64,
    /// The [`client`](WorkerInfo::client) id of its owner.
    pub owner: Option<String>,
    /// Every record before this offset is finished.
    pub checkpoint: u64,
    /// The offset after the last record that the group is to read.
    pub end: u64,
    /// The records from the checkpoint to the end.
    pub lag: u64,
    /// How many of those the hard cap has deleted.
    pub lost: u64,
}
