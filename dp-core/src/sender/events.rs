//! What goes into a sender and what comes out.

use dp_proto::{AckMode, Attrs, BinaryReply, Code, Origin, Reply, key, parse_number};

use super::tables::Index;
use crate::Instant;

/// A submitted batch. The id is free for another once its outcome has been polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct BatchId(pub(super) Index);

impl BatchId {
    /// The batch with this [`index`](Self::index), for a driver that keeps only that.
    pub const fn from_index(index: usize) -> Self {
        Self(index as Index)
    }

    /// Its place in the slot table, for a driver's table of bodies. The lowest places are used first.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// A known server. The id is free for another once it has been retired and has drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct NodeId(pub(super) Index);

impl NodeId {
    /// Its place in the node table. The lowest free place is used first.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// One connection to a node. Its generation tells it from the ones before and after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Conn {
    /// The node at the other end.
    pub node: NodeId,
    pub(super) generation: u16,
}

impl Conn {
    /// All zeros, to fill a driver's static table until its first [`Action::Connect`].
    pub const PLACEHOLDER: Self = Self { node: NodeId(0), generation: 0 };
}

/// What the core needs to know of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Submission {
    /// Any number for the stream or key. Batches of one lane leave in order and pause together.
    /// Numbers beyond the lane table wrap round it.
    pub lane: u32,
    /// The size of its frame, or a little more.
    pub size: u32,
    /// When it counts as delivered.
    pub ack: AckMode,
    /// Whether it may overtake others of its lane.
    pub order: Order,
    /// When to give up. `None` is never.
    pub deadline: Option<Instant>,
}

/// The order promised to a batch within its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Order {
    /// Batches go round the nodes. Each dp collector stores its share in order.
    #[default]
    Loose,
    /// The lane stays on one node, with one frame in flight unless that node keeps order itself.
    Strict,
    /// Strict, with a [`Position`](super::Position) in place of the sender's own numbering.
    Positioned,
}

/// What a driver must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Action {
    /// Connect, then call `handle_connected` or `handle_closed`.
    Connect(Conn),
    /// Close the connection and drop what is unwritten.
    Close(Conn, CloseReason),
    /// Write a heartbeat. Every earlier frame on this connection has been written.
    Heartbeat(Conn),
    /// Write a batch's frame, then call `handle_sent`.
    Send(Transmit),
    /// The batch has ended, and its buffer is free.
    Resolved(BatchId, Outcome),
}

/// One sending of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Transmit {
    /// Where.
    pub conn: Conn,
    /// What.
    pub batch: BatchId,
    /// The request id for the frame, new for each sending.
    pub id: u32,
    /// The numbering for the frame, unless the batch is positioned or asks for no reply.
    pub origin: Option<Origin>,
    /// Whether the batch has been sent before.
    pub again: bool,
}

/// Why the core closes a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum CloseReason {
    /// Connecting took too long.
    ConnectTimeout,
    /// It owed an answer for too long.
    Silent,
    /// A frame reached its deadline before it was wholly written.
    Abandoned,
    /// It is no longer wanted, and nothing is in flight on it.
    Drained,
}

/// How a batch ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Outcome {
    /// The server acknowledged it.
    Stored,
    /// It asked for no reply and has been written.
    Written,
    /// It was not acknowledged.
    Failed {
        /// Why the sender gave up.
        cause: Cause,
        /// Whether some sending of it may have been stored all the same.
        maybe_stored: bool,
    },
}

/// Why a batch failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Cause {
    /// The server refused it for good.
    Refused(Code),
    /// A server that answers other frames keeps closing the connection on this large one. Never
    /// on bare metal.
    TooLarge,
    /// Its deadline passed.
    TimedOut,
    /// The caller cancelled it.
    Cancelled,
    /// The sender was shut down.
    Closed,
}

/// What a reply tells the sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Answer {
    /// The request answered. Heartbeats have none.
    pub id: Option<u32>,
    /// Why it was refused.
    pub error: Option<Code>,
    /// The mark, from a collector that keeps them.
    pub mark: Option<u64>,
}

impl Answer {
    /// Reads a reply leniently: the last copy of a key wins.
    #[inline]
    pub fn of(reply: &Reply<'_>) -> Self {
        match reply {
            Reply::Ping | Reply::Heartbeat(_) => Self::default(),
            Reply::Binary(reply) => Self::of_binary(reply),
            Reply::Text(reply) => Self::read(None, reply.attrs),
        }
    }

    /// The same, for a sender that writes type 7 only.
    #[inline]
    pub fn of_binary(reply: &BinaryReply<'_>) -> Self {
        Self::read(Some(reply.uniq), reply.attrs)
    }

    #[inline(always)]
    fn read(id: Option<u32>, attrs: Attrs<'_>) -> Self {
        let mut answer = Self { id, ..Self::default() };
        for (name, value) in attrs.pairs() {
            if name == key::ERROR_CODE.as_bytes() {
                answer.error = Code::from_attr(value);
            } else if name == key::MARK.as_bytes() {
                answer.mark = parse_number(value);
            } else if id.is_none() && name == key::MESSAGE_ID.as_bytes() {
                answer.id = match value {
                    [b'-', digits @ ..] => parse_number(digits).map(u64::wrapping_neg),
                    digits => parse_number(digits),
                }
                .map(|id| id as u32);
            }
        }
        answer
    }
}
