//! SINK_ACK: replies that wait until every forwarder has passed their entry on.

use std::collections::VecDeque;
use std::mem;
use std::time::{Duration, Instant};

use dp_proto::Code;
use parking_lot::Mutex;

use super::Log;
use super::queue::Item;
use super::reply::{Replies, Reply};

/// Shorter than the 10 s after which the Java SDK gives up, so that it hears why.
const PATIENCE: Duration = Duration::from_secs(8);
const MAX_PARKED: usize = 65_536;
const NOT_YET: (Code, &str) =
    (Code::SINK_REFUSED, "stored by the collector, but not forwarded yet");

/// A forwarder's say in SINK_ACK replies. While any gate exists, such a reply waits until every
/// gate has released its entry. After 8 s it is answered with a retryable error instead.
pub struct AckGate {
    log: Log,
    slot: usize,
}

impl AckGate {
    pub(super) fn new(log: Log) -> Self {
        let mut state = log.shared().gate.0.lock();
        state.released.push(Some(0));
        let slot = state.released.len() - 1;
        drop(state);
        Self { log, slot }
    }

    /// Says that everything before `position` has been passed on. Call it once at the start too,
    /// with the checkpoint, so that a repeat of an old frame is answered.
    pub fn release(&self, position: u64) {
        self.with(|state, replies| {
            state.released[self.slot] = state.released[self.slot].max(Some(position));
            state.release(replies);
        });
    }

    /// Refuses the entry that starts at `position`, and tells whether a sender was waiting for it.
    pub fn refuse(&self, position: u64, code: Code, text: &str) -> bool {
        self.with(|state, replies| {
            let index = state.parked.partition_point(|parked| parked.end <= position);
            let found = state.parked.get(index).is_some_and(|parked| parked.start == position);
            if found && let Some(parked) = state.parked.remove(index) {
                replies.push(parked.reply, Err((code, text)), parked.mark);
            }
            found
        })
    }

    fn with<T>(&self, change: impl FnOnce(&mut State, &mut Replies) -> T) -> T {
        self.log.shared().gate.with(change)
    }
}

impl Drop for AckGate {
    fn drop(&mut self) {
        self.with(|state, replies| {
            state.released[self.slot] = None;
            state.give_up(replies, |_| true);
        });
    }
}

#[derive(Default)]
pub(super) struct Gate(Mutex<State>);

#[derive(Default)]
struct State {
    /// How far each forwarder has come; `None` once it has stopped. What it had not passed on by
    /// then never counts as forwarded.
    released: Vec<Option<u64>>,
    /// In order of position, and so of age.
    parked: VecDeque<Parked>,
    /// Whether the janitor is watching the deadlines.
    watched: bool,
}

struct Parked {
    /// Its entry. A repeat has none, and waits for all that was stored before it.
    start: u64,
    end: u64,
    since: Instant,
    mark: Option<u64>,
    reply: Reply,
}

impl Gate {
    /// Takes the replies that must wait out of `items`, whose entries start at `position`. Tells
    /// whether the janitor has to be woken.
    pub(super) fn park(
        &self,
        items: &mut [Item],
        mut position: u64,
        now: Instant,
        replies: &mut Replies,
    ) -> bool {
        let mut state = self.0.lock();
        if state.released.is_empty() {
            return false;
        }
        let stopped = state.released.contains(&None);
        for item in items {
            let start = position;
            position += u64::from(item.len);
            if item.sink_ack && item.refusal.is_none() {
                let (reply, mark) = (mem::take(&mut item.reply), item.mark);
                if stopped || state.parked.len() >= MAX_PARKED {
                    replies.push(reply, Err(NOT_YET), mark);
                } else {
                    state.parked.push_back(Parked {
                        start,
                        end: position,
                        since: now,
                        mark,
                        reply,
                    });
                }
            }
        }
        state.release(replies);
        !state.parked.is_empty() && !mem::replace(&mut state.watched, true)
    }

    /// Answers those that have waited too long, and gives the next deadline.
    pub(super) fn expire(&self, now: Instant) -> Option<Instant> {
        self.with(|state, replies| {
            state.give_up(replies, |parked| now >= parked.since + PATIENCE);
            state.watched = !state.parked.is_empty();
            state.parked.front().map(|parked| parked.since + PATIENCE)
        })
    }

    pub(super) fn close(&self) {
        self.with(|state, replies| state.give_up(replies, |_| true));
    }

    fn with<T>(&self, change: impl FnOnce(&mut State, &mut Replies) -> T) -> T {
        let mut replies = Replies::default();
        let result = change(&mut self.0.lock(), &mut replies);
        replies.send();
        result
    }
}

impl State {
    fn release(&mut self, replies: &mut Replies) {
        let released = self.released.iter().min().copied().flatten();
        while let Some(parked) = self.parked.pop_front_if(|parked| Some(parked.end) <= released) {
            replies.push(parked.reply, Ok(()), parked.mark);
        }
    }

    fn give_up(&mut self, replies: &mut Replies, due: impl Fn(&Parked) -> bool) {
        while let Some(parked) = self.parked.pop_front_if(|parked| due(parked)) {
            replies.push(parked.reply, Err(NOT_YET), parked.mark);
        }
    }
}
