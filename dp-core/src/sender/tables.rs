//! The entries of the tables that a sender borrows.

use dp_proto::Code;

use super::{Cause, CloseReason, Config, Order, Outcome};
use crate::Instant;
use crate::time::Alarm;

#[cfg(not(target_os = "none"))]
pub(super) type Index = u16;
#[cfg(target_os = "none")]
pub(super) type Index = u8;
pub(super) const NONE: Index = Index::MAX;

/// A `u64` in halves, so that a 32-bit target does not pad the tables for it.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) struct Seq(u32, u32);

impl Seq {
    pub(super) const NONE: Self = Self::new(0);

    pub(super) const fn new(seq: u64) -> Self {
        Self(seq as u32, (seq >> 32) as u32)
    }

    pub(super) const fn get(self) -> u64 {
        (self.1 as u64) << 32 | self.0 as u64
    }
}

/// Room for one batch.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Slot {
    /// Its number on `node`, or 0 while it has none. Once it has ended as refused, the code.
    pub(super) seq: Seq,
    pub(super) state: SlotState,
    /// The request id of its latest sending. The low bits are the slot's index.
    pub(super) id: u32,
    pub(super) size: u32,
    pub(super) deadline: Alarm,
    pub(super) sent_at: Instant,
    /// Neighbours in the lane. `next` also links the free list and the resolved queue.
    pub(super) prev: Index,
    pub(super) next: Index,
    pub(super) lane: Index,
    /// Where it was last sent. `NONE` until the first sending.
    pub(super) node: Index,
    pub(super) order: Order,
    /// How often it has been the largest frame on a connection that the server closed.
    pub(super) strikes: u8,
    pub(super) wants_reply: bool,
    /// Whether the driver has yet to write all of it.
    pub(super) writing: bool,
    pub(super) maybe_stored: bool,
    /// Whether a sending of it has been refused or given up for lost. Not kept on bare metal.
    pub(super) requeued: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) enum SlotState {
    Free,
    Waiting,
    InFlight,
    Done(End),
}

/// An [`Outcome`] in one byte, which the rest of its slot completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) enum End {
    Stored,
    Written,
    Refused,
    TooLarge,
    TimedOut,
    Cancelled,
    Closed,
}

impl Slot {
    /// An unused slot.
    pub const EMPTY: Self = Self {
        seq: Seq::NONE,
        state: SlotState::Free,
        id: 0,
        size: 0,
        deadline: Alarm::OFF,
        sent_at: Instant(0),
        prev: NONE,
        next: NONE,
        lane: 0,
        node: NONE,
        order: Order::Loose,
        strikes: 0,
        wants_reply: false,
        writing: false,
        maybe_stored: false,
        requeued: false,
    };

    pub(super) fn outcome(&self) -> Option<Outcome> {
        let SlotState::Done(end) = self.state else { return None };
        let cause = match end {
            End::Stored => return Some(Outcome::Stored),
            End::Written => return Some(Outcome::Written),
            End::Refused => Cause::Refused(Code(self.seq.get() as u32)),
            End::TooLarge => Cause::TooLarge,
            End::TimedOut => Cause::TimedOut,
            End::Cancelled => Cause::Cancelled,
            End::Closed => Cause::Closed,
        };
        Some(Outcome::Failed { cause, maybe_stored: self.maybe_stored })
    }

    pub(super) fn is_unresolved(&self) -> bool {
        matches!(self.state, SlotState::Waiting | SlotState::InFlight)
    }
}

/// Room for one queue of batches.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Lane {
    /// Nothing leaves before this.
    pub(super) hold: Alarm,
    /// Its unresolved slots, oldest first. Those that have ever been sent come before the rest.
    pub(super) head: Index,
    pub(super) tail: Index,
    /// The last of the slots that have been sent, but `NONE` while any of them is `requeued`.
    pub(super) last_sent: Index,
    pub(super) next: Index,
    /// Where it last sent.
    pub(super) node: Index,
    pub(super) failures: u8,
    /// Whether it is in the ready queue.
    pub(super) queued: bool,
}

impl Lane {
    /// An unused lane.
    pub const EMPTY: Self = Self {
        hold: Alarm::OFF,
        head: NONE,
        tail: NONE,
        last_sent: NONE,
        next: NONE,
        node: NONE,
        failures: 0,
        queued: false,
    };
}

/// Room for one server.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Node {
    pub(super) link: Link,
    /// Until then it is frozen if unconnected, and busy if connected.
    pub(super) rest: Alarm,
    /// When connecting began, or the wait for an answer, or the idleness.
    pub(super) since: Instant,
    /// When the latest of the answered frames was sent.
    pub(super) answered: Instant,
    /// Bytes that the driver has yet to write.
    pub(super) unwritten: u32,
    pub(super) in_flight: u16,
    pub(super) generation: u16,
    /// Among nodes with as many failures, the lowest ranks are connected.
    pub(super) rank: u16,
    /// Failures since it last answered well.
    pub(super) failures: u8,
    pub(super) wanted: bool,
    pub(super) retired: bool,
    /// Its last connection went silent, so the next must answer a heartbeat to be trusted.
    pub(super) doubted: bool,
    /// Whether this connection has answered anything.
    pub(super) proven: bool,
    /// Whether this connection has shown a mark, and so refuses frames that arrive out of order.
    pub(super) keeps_order: bool,
    pub(super) owes_heartbeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub(super) enum Link {
    Vacant,
    Down,
    Connecting,
    Open,
    /// Connected, and taking no new frames.
    Draining,
    /// Given up; the driver has yet to be told.
    Closing(CloseReason),
}

impl Node {
    /// An unused node.
    pub const EMPTY: Self = Self {
        link: Link::Vacant,
        rest: Alarm::OFF,
        since: Instant(0),
        answered: Instant(0),
        unwritten: 0,
        in_flight: 0,
        generation: 0,
        rank: 0,
        failures: 0,
        wanted: false,
        retired: false,
        doubted: false,
        proven: false,
        keeps_order: false,
        owes_heartbeat: false,
    };

    pub(super) fn is_listed(&self) -> bool {
        !matches!(self.link, Link::Vacant) && !self.retired
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.link, Link::Open)
    }

    pub(super) fn is_connected(&self) -> bool {
        matches!(self.link, Link::Open | Link::Draining)
    }

    /// Open, and with nothing against it. Other open nodes are used only when none is healthy.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn is_healthy(&self) -> bool {
        self.is_open() && self.rest.is_off() && !self.doubted
    }

    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn takes_frame(&self, config: &Config, any_healthy: bool) -> bool {
        (if any_healthy { self.is_healthy() } else { self.is_open() })
            && self.in_flight < config.max_in_flight.max(1)
            && self.unwritten < config.write_window.max(1)
    }

    pub(super) fn has_frames(&self) -> bool {
        self.in_flight > 0 || self.unwritten > 0
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.has_frames() || self.owes_heartbeat
    }

    /// When connecting or waiting has taken too long, or a heartbeat is due.
    pub(super) fn deadline(&self, config: &Config) -> Option<Instant> {
        let span = match self.link {
            Link::Connecting => config.connect_timeout,
            Link::Open | Link::Draining if self.is_awaited() => config.reply_timeout,
            Link::Open => config.heartbeat_interval?.max(1),
            _ => return None,
        };
        Some(self.since + span)
    }
}
