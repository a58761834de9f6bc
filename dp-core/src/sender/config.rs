//! The sender's settings.

use crate::{Backoff, Millis};

/// How a [`Sender`](super::Sender) treats its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Config {
    /// How many nodes to stay connected to, one connection each.
    pub connections: u16,
    /// Whether to pick those nodes at random. If not, they are the first ones added, and the next
    /// takes over only when one has failed several times in a row. Bare metal never shuffles.
    pub shuffle: bool,
    /// How often to pick them afresh, when they are shuffled and some are spare.
    pub repick_interval: Option<Millis>,
    /// The most unanswered frames on one connection.
    pub max_in_flight: u16,
    /// A connection takes no new frame while this many bytes wait to be written. 1 gives a driver
    /// one frame at a time.
    pub write_window: u32,
    /// How long connecting may take.
    pub connect_timeout: Millis,
    /// How long a connection that owes an answer may stay silent before it is closed.
    pub reply_timeout: Millis,
    /// How long a connection may be idle before it is sent a heartbeat.
    pub heartbeat_interval: Option<Millis>,
    /// Whether each connection starts with a heartbeat, which is where a signature travels.
    pub greet: bool,
    /// The pause before reconnecting, and before trying a busy node again.
    pub backoff: Backoff,
    /// The pause before trying a stream again that the server does not know.
    pub slow_backoff: Backoff,
}

impl Config {
    /// Settings for a host on a reliable network.
    pub const DEFAULT: Self = Self {
        connections: 7,
        shuffle: true,
        repick_interval: Some(600_000),
        max_in_flight: 256,
        write_window: 256 * 1024,
        connect_timeout: 5_000,
        reply_timeout: 10_000,
        heartbeat_interval: Some(30_000),
        greet: false,
        backoff: Backoff { first: 50, cap: 2_000 },
        slow_backoff: Backoff { first: 500, cap: 10_000 },
    };

    pub(super) const fn shuffles(&self) -> bool {
        super::HOSTED && self.shuffle
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}
