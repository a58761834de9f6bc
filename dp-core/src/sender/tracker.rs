//! Matches replies to batches, and sees that every batch ends exactly once.

use dp_proto::{Code, Retry};

use super::tables::{End, Index, Link, NONE, Seq, SlotState};
use super::{Action, Answer, BatchId, CloseReason, Conn, Node, Order};
use super::{HOSTED, SAFE_FRAME_LEN, Sender, Slot};
use crate::Instant;
use crate::time::Alarm;

/// Closes that make a frame too large. All but the first must be on a connection that has answered.
const STRIKES: u8 = 3;

impl Sender<'_> {
    /// The driver has written the whole frame of an [`Action::Send`].
    pub fn handle_sent(&mut self, now: Instant, conn: Conn, batch: BatchId) {
        let slot = self.slots.get(batch.index()).filter(|s| s.writing && s.node == conn.node.0);
        let Some(&Slot { size, wants_reply, state, .. }) = slot else { return };
        let Some(node) = self.current(conn) else { return };
        node.unwritten = node.unwritten.saturating_sub(size);
        // On a slow link writing takes long, and no answer can come before it ends. Later frames
        // must not put off the verdict on an earlier one, though.
        if !node.owes_heartbeat && (node.in_flight == 1 || !wants_reply) {
            node.since = now;
        }
        self.stop_writing(batch.0);
        if state == SlotState::InFlight && !wants_reply {
            self.resolve(batch.0, End::Written);
        }
    }

    /// A reply has come. Gives the batch that it answers, unless it is a heartbeat's, a duplicate,
    /// or too late.
    pub fn handle_answer(&mut self, now: Instant, conn: Conn, answer: Answer) -> Option<BatchId> {
        let node = self.current(conn).filter(|node| node.is_connected())?;
        (node.since, node.proven, node.doubted, node.owes_heartbeat) = (now, true, false, false);
        node.keeps_order |= answer.mark.is_some();
        if answer.error.is_none() && core::mem::take(&mut node.failures) > 0 {
            self.reranked = true;
        }

        let id = answer.id?;
        let index = (id & (self.id_step() - 1)) as Index;
        let slot = *self.slots.get(usize::from(index))?;
        // A success still counts for a frame that has been given up for lost and not yet resent.
        let awaited = slot.state == SlotState::InFlight
            || slot.state == SlotState::Waiting && answer.error.is_none();
        if !awaited || slot.id != id || slot.node != conn.node.0 {
            return None;
        }
        self.node(slot.node).answered = slot.sent_at;
        match answer.error {
            Some(code) => self.refused(now, index, code),
            None => {
                self.lane(slot.lane).failures = 0;
                self.resolve(index, End::Stored);
            }
        }
        Some(BatchId(index))
    }

    /// Gives up on a batch. If it has been sent, it may still be stored.
    pub fn cancel(&mut self, batch: BatchId) {
        if self.slots.get(batch.index()).is_some_and(Slot::is_unresolved) {
            self.resolve(batch.0, End::Cancelled);
        }
    }

    /// Gives up on every batch and retires every node.
    pub fn shut_down(&mut self) {
        for index in 0..self.slots_used {
            if self.slot(index).is_unresolved() {
                self.abandon(index, End::Closed);
            }
        }
        for index in 0..self.nodes_used {
            self.retire_node(super::NodeId(index));
            let node = self.node(index);
            if node.is_connected() {
                node.link = Link::Closing(CloseReason::Drained);
            }
        }
    }

    pub(super) fn poll_outcome(&mut self) -> Option<Action> {
        let index = self.done.head;
        let slot = self.slots.get_mut(usize::from(index))?;
        let outcome = slot.outcome()?;
        slot.state = SlotState::Free;
        self.done.head = core::mem::replace(&mut slot.next, self.free);
        if self.done.head == NONE {
            self.done.tail = NONE;
        }
        self.free = index;
        self.pending -= 1;
        Some(Action::Resolved(BatchId(index), outcome))
    }

    fn refused(&mut self, now: Instant, index: Index, code: Code) {
        let Slot { lane, node, order, prev, .. } = *self.slot(index);
        self.requeue(index, code.may_have_stored());
        match code.retry() {
            Retry::InOrder if order != Order::Positioned || prev != NONE => {
                self.hold_lane(now, lane, self.config.backoff);
            }
            // Out of order here, its range follows one that has failed, and only its source can go
            // back for that.
            Retry::InOrder | Retry::Never => {
                self.slot(index).seq = Seq::new(code.0.into());
                self.resolve(index, End::Refused);
            }
            Retry::Slowly => self.hold_lane(now, lane, self.config.slow_backoff),
            Retry::Elsewhere => {
                self.rest_node(now, node);
                // The last usable node is never rested, so the pause falls to the lane.
                if !self.known().iter().any(Node::is_healthy) {
                    self.hold_lane(now, lane, self.config.backoff);
                }
            }
        }
    }

    /// Acts on the deadlines of slots and lanes that have come, and finds the next.
    pub(super) fn sweep(&mut self, now: Instant) {
        let mut next = Alarm::OFF;
        let mut has_come = |at: Instant| {
            if !now.has_reached(at) {
                next.advance(at);
            }
            now.has_reached(at)
        };
        let mut in_flight = false;
        for index in 0..self.slots_used {
            let slot = *self.slot(index);
            if !slot.is_unresolved() {
                continue;
            }
            if self.lane(slot.lane).hold.get().is_some_and(&mut has_come) {
                self.lane(slot.lane).hold = Alarm::OFF;
                self.wake_lane(slot.lane);
            }
            if slot.deadline.get().is_some_and(&mut has_come) {
                self.abandon(index, End::TimedOut);
            } else if slot.state == SlotState::InFlight {
                // A later frame has been answered, so the answer to this one is lost, not queued.
                let overtaken = self.node(slot.node).answered.since(slot.sent_at) > 0;
                if overtaken && has_come(slot.sent_at + self.config.reply_timeout) {
                    self.requeue(index, true);
                }
                in_flight = true;
            }
        }
        if in_flight {
            next.advance(now + self.config.reply_timeout.max(1));
        }
        self.sweep_at = next;
    }

    /// A server closes the connection, unanswered, on a frame over its limit. If that is what
    /// happened, the largest frame in flight is over the limit too.
    pub(super) fn blame_largest(&mut self, node: Index) {
        let mut largest = (NONE, SAFE_FRAME_LEN as u32);
        for index in 0..self.slots_used {
            let slot = self.slot(index);
            if slot.state == SlotState::InFlight && slot.node == node && slot.size > largest.1 {
                largest = (index, slot.size);
            }
        }
        let Some(slot) = self.slots.get_mut(usize::from(largest.0)) else { return };
        slot.strikes += 1;
        if slot.strikes >= STRIKES {
            self.resolve(largest.0, End::TooLarge);
        }
        self.probing = true;
    }

    /// Takes back everything from a node whose connection has ended.
    pub(super) fn recall(&mut self, node: Index) {
        for index in 0..self.slots_used {
            let slot = *self.slot(index);
            if slot.node == node {
                if slot.writing {
                    self.stop_writing(index);
                }
                if slot.state == SlotState::InFlight {
                    self.requeue(index, true);
                }
            }
        }
    }

    fn requeue(&mut self, index: Index, maybe_stored: bool) {
        self.land(index, SlotState::Waiting);
        let slot = self.slot(index);
        slot.maybe_stored |= maybe_stored;
        let lane = slot.lane;
        if HOSTED {
            slot.requeued = true;
            self.lane(lane).last_sent = NONE;
        }
        self.wake_lane(lane);
    }

    /// Fails a batch without waiting for the rest of its frame, which costs the connection.
    fn abandon(&mut self, index: Index, end: End) {
        let Slot { writing, node, .. } = *self.slot(index);
        if writing {
            self.node(node).link = Link::Closing(CloseReason::Abandoned);
        }
        self.resolve(index, end);
    }

    fn resolve(&mut self, index: Index, end: End) {
        let slot = self.slot(index);
        slot.maybe_stored |= slot.state == SlotState::InFlight;
        self.land(index, SlotState::Done(end));
        self.unlink(index);
        if !self.slot(index).writing {
            self.give_back(index);
        }
    }

    /// Moves a slot to a state in which it is not in flight.
    fn land(&mut self, index: Index, state: SlotState) {
        let slot = self.slot(index);
        let node = slot.node;
        if core::mem::replace(&mut slot.state, state) == SlotState::InFlight {
            self.node(node).in_flight -= 1;
        }
    }

    /// A slot is neither given back nor sent again while the driver is reading its buffer.
    fn stop_writing(&mut self, index: Index) {
        let slot = self.slot(index);
        slot.writing = false;
        match *slot {
            Slot { state: SlotState::Done(_), .. } => self.give_back(index),
            Slot { lane, .. } => self.wake_lane(lane),
        }
    }

    fn give_back(&mut self, index: Index) {
        self.slot(index).next = NONE;
        match core::mem::replace(&mut self.done.tail, index) {
            NONE => self.done.head = index,
            last => self.slot(last).next = index,
        }
    }
}
