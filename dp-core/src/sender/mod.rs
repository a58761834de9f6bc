//! The sender: which batch goes to which node, when to try again, and how each batch ends.
//!
//! The bytes stay with the driver. It fills a body with a [`Filling`], hands the core a
//! [`Submission`] that describes it, and wraps it in an [`Envelope`] each time the core says to
//! send it.

mod batch;
mod config;
mod envelope;
mod events;
mod lanes;
mod nodes;
mod tables;
mod tracker;

pub use batch::{Filling, Limits, compress};
pub use config::Config;
pub use envelope::{Envelope, Format, Position};
pub use events::{Action, Answer, BatchId, Cause, CloseReason, Conn, NodeId, Outcome};
pub use events::{Order, Submission, Transmit};
pub use tables::{Lane, Node, Slot};

use crate::time::Alarm;
use crate::{Instant, Jitter};
use tables::{Index, NONE, Seq};

/// The size of frame that every DataProxy configuration accepts.
pub const SAFE_FRAME_LEN: usize = 64 * 1024;

/// Bare metal has no flash to spare for shuffling a fleet of nodes or for short cuts through long
/// lanes, nor RAM for a frame over [`SAFE_FRAME_LEN`], so the code for these is left out there.
const HOSTED: bool = cfg!(not(target_os = "none"));

/// The sender's state machine.
///
/// Feed it with [`submit`](Self::submit) and the `handle_*` methods. After any of them, and when
/// the time given by [`poll_timeout`](Self::poll_timeout) comes, call [`poll`](Self::poll) until it
/// gives `None`. Each submitted batch comes out in exactly one [`Action::Resolved`]. Calls about a
/// connection that has been closed since are ignored.
#[derive(Debug)]
pub struct Sender<'a> {
    config: &'a Config,
    /// As bytes, which need no padding.
    producer: Option<[u8; 16]>,
    slots: &'a mut [Slot],
    lanes: &'a mut [Lane],
    nodes: &'a mut [Node],
    jitter: Jitter,
    /// The last sequence number given out.
    seq: Seq,
    /// No deadline of a slot or lane comes before this.
    sweep_at: Alarm,
    repick_at: Alarm,
    /// Slots and nodes past these have never been used, and scans stop there.
    slots_used: Index,
    nodes_used: Index,
    free: Index,
    /// Resolved slots, linked through `Slot::next`.
    done: Queue,
    /// Lanes that may have something to send, linked through `Lane::next`.
    ready: Queue,
    pending: Index,
    /// Where round robin looks first.
    turn: Index,
    /// Whether `Node::wanted` is out of date.
    reranked: bool,
    /// Whether a batch may be under suspicion of being too large, and waiting for a connection that
    /// has answered.
    probing: bool,
}

#[derive(Clone, Copy, Debug)]
struct Queue {
    head: Index,
    tail: Index,
}

impl Queue {
    const EMPTY: Self = Self { head: NONE, tail: NONE };
}

/// The memory that a [`Sender`] works in. Entries past the first 65,535 of each, or 255 on
/// bare metal, are left unused.
#[derive(Debug)]
pub struct Tables<'a> {
    /// One for each batch between submission and outcome.
    pub slots: &'a mut [Slot],
    /// One for each stream or key that should not wait on the others.
    pub lanes: &'a mut [Lane],
    /// One for each known server.
    pub nodes: &'a mut [Node],
}

impl<'a> Sender<'a> {
    /// Starts with no nodes and no batches, whatever the tables held.
    ///
    /// With a `producer` id, frames are numbered so that a dp collector drops repeats. The id must
    /// never have been used before, by any process on any boot. `seed` drives jitter, node choice
    /// and the first request ids.
    pub fn new(config: &'a Config, tables: Tables<'a>, producer: Option<u128>, seed: u32) -> Self {
        fn lend<T: Copy>(table: &mut [T], empty: T) -> &mut [T] {
            let len = table.len().min(NONE.into());
            table.fill(empty);
            &mut table[..len]
        }
        Self {
            config,
            producer: producer.map(u128::to_ne_bytes),
            slots: lend(tables.slots, Slot::EMPTY),
            lanes: lend(tables.lanes, Lane::EMPTY),
            nodes: lend(tables.nodes, Node::EMPTY),
            jitter: Jitter::new(seed),
            seq: Seq::NONE,
            sweep_at: Alarm::OFF,
            repick_at: Alarm::OFF,
            slots_used: 0,
            nodes_used: 0,
            free: NONE,
            done: Queue::EMPTY,
            ready: Queue::EMPTY,
            pending: 0,
            turn: 0,
            reranked: false,
            probing: false,
        }
    }

    /// The next thing for the driver to do.
    #[cfg_attr(target_os = "none", inline(never))]
    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.sweep_at.ring(now) {
            self.sweep(now);
        }
        // A connection closes before the batch that it was half way through is given back.
        self.poll_nodes(now).or_else(|| self.poll_outcome()).or_else(|| self.poll_transmit(now))
    }

    /// When to call [`poll`](Self::poll) if nothing else happens. `None` means never.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let mut next = if self.pending > 0 { self.sweep_at } else { Alarm::OFF };
        let mut wake = |at: Option<Instant>| at.map(|at| next.advance(at));
        wake(self.repick_at.get().filter(|_| HOSTED));
        for node in self.known() {
            wake(node.rest.get());
            wake(node.deadline(self.config));
        }
        next.get()
    }

    /// Batches submitted and not yet given back.
    pub fn pending(&self) -> usize {
        self.pending.into()
    }

    /// Whether [`submit`](Self::submit) would take a batch.
    pub fn has_room(&self) -> bool {
        self.pending() < self.slots.len()
    }

    /// Frames sent and not yet answered.
    pub fn in_flight(&self) -> usize {
        self.known().iter().map(|node| usize::from(node.in_flight)).sum()
    }

    /// Connections that take new frames.
    pub fn active_nodes(&self) -> usize {
        self.known().iter().filter(|node| node.is_open()).count()
    }

    // Out of line on firmware, so that each bounds check is there once.
    #[cfg_attr(target_os = "none", inline(never))]
    fn known(&self) -> &[Node] {
        &self.nodes[..self.nodes_used.into()]
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn slot(&mut self, index: Index) -> &mut Slot {
        &mut self.slots[usize::from(index)]
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn lane(&mut self, index: Index) -> &mut Lane {
        &mut self.lanes[usize::from(index)]
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn node(&mut self, index: Index) -> &mut Node {
        &mut self.nodes[usize::from(index)]
    }
}
