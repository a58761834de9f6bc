//! A group's stored form: JSON, as the data of the checkpoint `group:NAME`.
//!
//! Its types are its own, so that no change elsewhere can alter the format by accident.

use std::io;

use dp_core::group::{self as core, ChannelState, ClientId, Kind, Version};
use serde::{Deserialize, Serialize};

use crate::log::{Channel, Filter};

pub(super) const PREFIX: &str = "group:";
pub(super) const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub(super) version: u32,
    pub(super) kind: Kind,
    pub(super) streams: Vec<Filter>,
    pub(super) workers: Vec<SavedWorker>,
    /// In order of number.
    pub(super) channels: Vec<SavedChannel>,
}

impl Saved {
    pub(super) fn decode(name: &str, data: &[u8]) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error| io::Error::other(format!("cannot read the group {name:?}: {error}"));
        match serde_json::from_slice(data).map_err(damaged)? {
            Versioned { version: VERSION } => serde_json::from_slice(data).map_err(damaged),
            Versioned { version } => {
                let message = format!(
                    "the group {name:?} has format version {version} and this dp reads {VERSION}; \
                     upgrade dp"
                );
                Err(io::Error::new(io::ErrorKind::Unsupported, message))
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedWorker {
    pub(super) client: u64,
    pub(super) tag: String,
    pub(super) timeout_ms: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedChannel {
    group: String,
    stream: String,
    partition: u16,
    epoch: u64,
    state: ChannelState,
    owner: Option<u64>,
    checkpoint: u64,
    history_end: u64,
    until: Option<u64>,
}

impl SavedChannel {
    pub(super) fn new(name: &Channel, row: &core::Channel) -> Self {
        let Channel { group, stream, partition } = name.clone();
        let core::Channel { version, owner, checkpoint, history_end, until } = *row;
        let (Version { epoch, state }, owner) = (version, owner.map(|client| client.0));
        Self { group, stream, partition, epoch, state, owner, checkpoint, history_end, until }
    }

    pub(super) fn split(self) -> (Channel, core::Channel) {
        let Self { group, stream, partition, epoch, state, checkpoint, history_end, until, .. } =
            self;
        let (version, owner) = (Version { epoch, state }, self.owner.map(ClientId));
        let row = core::Channel { version, owner, checkpoint, history_end, until };
        (Channel { group, stream, partition }, row)
    }
}
