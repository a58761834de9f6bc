//! Queues of batches, and the choice of what to send where.

use dp_proto::{AckMode, Origin};

use super::tables::{Index, NONE, Seq, SlotState};
use super::{Action, BatchId, HOSTED, Node, Order, Sender, Slot, Submission, Transmit};
use crate::time::Alarm;
use crate::{Backoff, Instant};

/// What stands between a lane and a node.
enum Choice {
    Go {
        slot: Index,
        node: Index,
    },
    /// Something that is not the lane's own doing: keep it in the ready queue.
    Wait,
    /// Nothing to send until one of its own batches or timers moves.
    Sleep,
}

impl Sender<'_> {
    /// Queues a batch, or gives `None` when no slot is free.
    pub fn submit(&mut self, batch: Submission) -> Option<BatchId> {
        let lane = (batch.lane as usize).checked_rem(self.lanes.len())? as Index;
        let index = self.take_slot()?;
        let prev = core::mem::replace(&mut self.lane(lane).tail, index);
        *self.link_after(lane, prev) = index;
        let slot = self.slot(index);
        *slot = Slot {
            state: SlotState::Waiting,
            id: slot.id,
            size: batch.size.max(1),
            deadline: Alarm::new(batch.deadline),
            prev,
            lane,
            order: batch.order,
            wants_reply: batch.ack != AckMode::None,
            ..Slot::EMPTY
        };
        if let Some(deadline) = batch.deadline {
            self.sweep_at.advance(deadline);
        }
        self.wake_lane(lane);
        Some(BatchId(index))
    }

    /// Whether an open batch may go on filling past its linger, as it does for up to a second
    /// while the newest batch of its lane cannot leave.
    pub fn may_linger(&self, now: Instant, lane: u32, opened: Instant) -> bool {
        let lane = (lane as usize).checked_rem(self.lanes.len()).map(|index| &self.lanes[index]);
        let newest = lane.and_then(|lane| self.slots.get(usize::from(lane.tail)));
        newest.is_some_and(|slot| slot.state == SlotState::Waiting) && now.since(opened) < 1000
    }

    fn take_slot(&mut self) -> Option<Index> {
        let mut index = self.free;
        if index != NONE {
            self.free = self.slot(index).next;
        } else if usize::from(self.slots_used) < self.slots.len() {
            index = self.slots_used;
            self.slots_used += 1;
            let first = self.jitter.below(u32::MAX) & !(self.id_step() - 1);
            self.slot(index).id = first | u32::from(index);
        } else {
            return None;
        }
        // A deadline left from the last busy spell could be so old that it reads as the future.
        if self.pending == 0 {
            (self.sweep_at, self.probing) = (Alarm::OFF, false);
        }
        self.pending += 1;
        Some(index)
    }

    /// Ids of one slot differ by this, so that a reply finds its slot without a search.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn id_step(&self) -> u32 {
        (self.slots.len() as u32).next_power_of_two()
    }

    #[cfg_attr(target_os = "none", inline(never))]
    fn link_after(&mut self, lane: Index, prev: Index) -> &mut Index {
        if prev == NONE { &mut self.lane(lane).head } else { &mut self.slot(prev).next }
    }

    pub(super) fn unlink(&mut self, index: Index) {
        let Slot { prev, next, lane, .. } = *self.slot(index);
        *self.link_after(lane, prev) = next;
        *(if next == NONE { &mut self.lane(lane).tail } else { &mut self.slot(next).prev }) = prev;
        if HOSTED && self.lane(lane).last_sent == index {
            self.lane(lane).last_sent = prev;
        }
        if self.lane(lane).head == NONE {
            self.lane(lane).hold = Alarm::OFF;
        }
        self.wake_lane(lane);
    }

    /// Has the lane looked at again.
    pub(super) fn wake_lane(&mut self, index: Index) {
        let lane = self.lane(index);
        if lane.queued || lane.head == NONE {
            return;
        }
        (lane.queued, lane.next) = (true, NONE);
        match core::mem::replace(&mut self.ready.tail, index) {
            NONE => self.ready.head = index,
            last => self.lane(last).next = index,
        }
    }

    /// Pauses a lane. Refusals during the pause are of frames sent before it, and do not lengthen it.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn hold_lane(&mut self, now: Instant, index: Index, backoff: Backoff) {
        let lane = &mut self.lanes[usize::from(index)];
        if lane.hold.is_off() {
            let until = now + backoff.next(&mut lane.failures, &mut self.jitter);
            lane.hold.advance(until);
            self.sweep_at.advance(until);
        }
    }

    /// Gives each ready lane a turn, until one can send.
    pub(super) fn poll_transmit(&mut self, now: Instant) -> Option<Action> {
        let any_healthy = self.known().iter().any(Node::is_healthy);
        let config = self.config;
        let takes = |node: &Node| node.takes_frame(config, any_healthy);
        let last = self.ready.tail;
        if last == NONE || !self.known().iter().any(takes) {
            return None;
        }
        loop {
            let lane = self.ready.head;
            self.ready.head = self.lane(lane).next;
            if self.ready.head == NONE {
                self.ready.tail = NONE;
            }
            self.lane(lane).queued = false;
            match self.choose_for(lane, takes) {
                Choice::Go { slot, node } => {
                    self.wake_lane(lane);
                    return Some(Action::Send(self.transmit(now, slot, node)));
                }
                Choice::Wait => self.wake_lane(lane),
                Choice::Sleep => {}
            }
            if lane == last {
                return None;
            }
        }
    }

    /// Where to start a walk along a lane, so that its cost does not grow with the frames in flight.
    ///
    /// While none has been requeued, the slots that have been sent are all in flight, and went out
    /// in the lane's order. The last of them that `speaks_for_earlier` ones is then early enough.
    #[inline]
    fn start(&self, lane: Index, speaks_for_earlier: impl Fn(&Slot) -> bool) -> Index {
        let lane = &self.lanes[usize::from(lane)];
        let mut index = lane.last_sent;
        while HOSTED && let Some(slot) = self.slots.get(usize::from(index)) {
            if speaks_for_earlier(slot) {
                return index;
            }
            index = slot.prev;
        }
        lane.head
    }

    /// The slots of a lane that have ever been sent, and the first that has not.
    fn front(&self, lane: Index) -> impl Iterator<Item = (Index, &Slot)> {
        self.front_from(self.lanes[usize::from(lane)].head)
    }

    fn front_from(&self, mut next: Index) -> impl Iterator<Item = (Index, &Slot)> {
        core::iter::from_fn(move || {
            let (index, slot) = (next, self.slots.get(usize::from(next))?);
            next = if slot.node == NONE { NONE } else { slot.next };
            Some((index, slot))
        })
    }

    fn choose_for(&self, lane: Index, takes: impl Fn(&Node) -> bool) -> Choice {
        let state = &self.lanes[usize::from(lane)];
        let start = self.start(lane, |_| true);
        let waiting = self.front_from(start).find(|(_, slot)| slot.state == SlotState::Waiting);
        let Some((index, slot)) = waiting.filter(|(_, s)| !s.writing && state.hold.is_off()) else {
            return Choice::Sleep;
        };
        let go = |node| Choice::Go { slot: index, node };
        let node = |index: Index| self.nodes.get(usize::from(index));
        // A frame under suspicion goes only where a close would say something about it.
        let suspect = HOSTED && slot.strikes > 0;
        let fits = |index| node(index).is_some_and(|n| takes(n) && (n.proven || !suspect));
        let mut home = slot.node;

        if slot.order != Order::Loose {
            // An ordered frame has passed this test against all that are before it.
            let start = self.start(lane, |s| s.order != Order::Loose);
            let mut flying = self.front_from(start).filter(|(_, s)| s.state == SlotState::InFlight);
            if let Some((_, first)) = flying.next() {
                // Only a node that refuses frames out of order can be trusted with a second one,
                // and only with frames that tell it their order.
                let tells = |s: &Slot| {
                    s.wants_reply && (s.order == Order::Positioned || self.producer.is_some())
                };
                let together = |s: &Slot| s.node == first.node && tells(s);
                let guarded = node(first.node).is_some_and(|n| n.keeps_order)
                    && tells(slot)
                    && tells(first)
                    && flying.all(|(_, s)| together(s));
                return match guarded {
                    true if fits(first.node) => go(first.node),
                    true => Choice::Wait,
                    false => Choice::Sleep,
                };
            }
            home = state.node;
            if node(home).is_some_and(Node::is_healthy) && !fits(home) {
                return Choice::Wait;
            }
        }
        // Back where it has been, a repeat can be recognised.
        let round = (self.turn..self.nodes_used).chain(0..self.turn);
        [home].into_iter().chain(round).find(|&node| fits(node)).map_or(Choice::Wait, go)
    }

    fn transmit(&mut self, now: Instant, index: Index, to: Index) -> Transmit {
        let (step, before) = (self.id_step(), *self.slot(index));
        let numbered = before.wants_reply && before.order != Order::Positioned;
        let producer = self.producer.filter(|_| numbered).map(u128::from_ne_bytes);
        let origin = producer.map(|id| self.number(id, index, to));
        let slot = self.slot(index);
        slot.id = slot.id.wrapping_add(step);
        (slot.state, slot.node, slot.sent_at, slot.writing) = (SlotState::InFlight, to, now, true);
        let id = slot.id;

        let node = self.node(to);
        if !node.is_awaited() {
            node.since = now;
        }
        // An answer from weeks ago would read as the future, and every frame as overtaken.
        if node.in_flight == 0 {
            node.answered = now;
        }
        node.in_flight += 1;
        node.unwritten = node.unwritten.saturating_add(before.size);
        self.lane(before.lane).node = to;
        if HOSTED
            && (self.lane(before.lane).last_sent != NONE
                || !self.front(before.lane).any(|(_, slot)| slot.requeued))
        {
            self.lane(before.lane).last_sent = index;
        }
        self.turn = to + 1;
        self.sweep_at.advance(now + self.config.reply_timeout);
        let (conn, again) = (self.conn(to), before.node != NONE);
        Transmit { conn, batch: BatchId(index), id, origin, again }
    }

    /// Numbers a batch for a node, and names the frame that it must not overtake there.
    ///
    /// A batch keeps its number for as long as it stays with one node. Every node has sequences of
    /// its own, because two addresses can lead to one collector.
    fn number(&mut self, producer: u128, index: Index, to: Index) -> Origin {
        let Slot { seq, node, lane, .. } = *self.slot(index);
        let mut seq = seq.get();
        // One that is ahead in the lane may have come to this node since, with a higher number.
        let outranks = |(_, other): (Index, &Slot)| other.node == to && other.seq.get() > seq;
        if node != to || seq == 0 || self.front(lane).take_while(|s| s.0 != index).any(outranks) {
            seq = self.seq.get() + 1;
            self.seq = Seq::new(seq);
            self.slot(index).seq = self.seq;
        }
        let mut after = 0;
        // Numbers rise with each sending, so the last on this node is its highest.
        let mut next = self.start(lane, |s| s.node == to && s.seq.get() > 0);
        while let Some(other) = self.slots.get_mut(usize::from(next)).filter(|s| s.node != NONE) {
            if next != index && other.node == to && other.seq.get() < seq {
                // A waiting one is behind this in the lane, and could not be sent first: it gives
                // up its number.
                if other.state == SlotState::Waiting {
                    other.seq = Seq::NONE;
                }
                after = after.max(other.seq.get());
            }
            next = other.next;
        }
        let lane = u32::from(to) << 16 | u32::from(lane);
        Origin { producer, lane, seq, after: (after > 0).then_some(after), from: None }
    }
}
