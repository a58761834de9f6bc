//! What a member and its coordinator tell each other.

use core::fmt;

/// Names one session of one member. The coordinator's host never gives one out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ClientId(pub u64);

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Where one ownership of a channel stands. It only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "kebab-case"))]
pub enum ChannelState {
    /// Not to be read yet: the last owner is still closing, or history is unfinished.
    Wait,
    /// The owner reads it.
    Open,
    /// The owner is to finish its batch and let go.
    Closing,
    /// The owner has let go.
    Closed,
    /// A history-only group has read all of it.
    Terminated,
}

/// A channel's version, ordered by epoch and then by state.
///
/// Either side may advance the state, and since the order is total their changes never conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Version {
    /// Counts ownerships. A checkpoint from any epoch but the current one is refused.
    pub epoch: u64,
    /// How far this ownership has got.
    pub state: ChannelState,
}

/// What a member asks of the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Asks for a client id.
    Join {
        /// Echoed in the answer.
        beat: u32,
    },
    /// Renews the lease. It travels with [`Member::reports`](super::Member::reports).
    Heartbeat(Heartbeat),
}

/// The fixed part of a heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Heartbeat {
    /// Who sends it.
    pub client: ClientId,
    /// Echoed in the answer.
    pub beat: u32,
    /// The member wants no more channels, and goes once it has closed those it has.
    pub leaving: bool,
}

/// A member's word on one channel that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Report {
    /// The channel's index in the coordinator's table.
    pub channel: u32,
    /// The highest version that the member knows.
    pub version: Version,
    /// Every record before this offset is finished.
    pub checkpoint: u64,
}

/// The fixed part of the answer to a heartbeat. It travels with
/// [`Coordinator::grants`](super::Coordinator::grants).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Reply {
    /// The heartbeat that it answers.
    pub beat: u32,
    /// A history-only group has nothing left to read.
    pub finished: bool,
    /// The member was leaving and is now gone.
    pub left: bool,
}

/// The coordinator's word on one of a member's channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Grant {
    /// The channel's index in the coordinator's table.
    pub channel: u32,
    /// Its version.
    pub version: Version,
    /// Its stored checkpoint, where reading starts.
    pub checkpoint: u64,
    /// While history is read, the offset at which it ends.
    pub until: Option<u64>,
}

/// The coordinator does not know this client id, so it took nothing from the heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the member's heartbeat timeout has passed")]
pub struct Expired;

/// A lent table has no room for another row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a consumer group's table is full")]
pub struct TableFull;
