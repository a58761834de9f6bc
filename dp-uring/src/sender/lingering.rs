//! The producers that have an open batch, by when it is due.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dp_core::sender::Sender;
use dp_core::{Instant, Millis};

use super::pool::Pool;
use super::producer::Handle;

/// How often to look again at a batch that was left open.
const RECHECK: Millis = 5;

#[derive(Default)]
pub(super) struct Lingering(VecDeque<(Instant, Arc<Handle>)>);

impl Lingering {
    pub(super) fn add(&mut self, due: Instant, handle: Arc<Handle>) {
        let place = self.0.partition_point(|(other, _)| due.has_reached(*other));
        self.0.insert(place, (due, handle));
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.0.front().map(|(due, _)| *due)
    }

    /// Seals the batches that are due, and the oldest while they crowd the pool. Gives whether
    /// there were any.
    pub(super) fn seal_due(&mut self, now: Instant, core: &Sender<'_>, pool: &Pool) -> bool {
        let mut sealed = false;
        for _ in 0..self.0.len() {
            let crowded = pool.is_crowded();
            let Some((_, handle)) =
                self.0.pop_front_if(|(due, _)| crowded || now.has_reached(*due))
            else {
                break;
            };
            // A busy producer has moved on to another batch, and is left alone.
            let due = Instant(handle.due.load(Relaxed));
            if !crowded && !now.has_reached(due) {
                self.add(due, handle);
                continue;
            }
            // Whoever holds the lock may be compressing, which this thread must not wait for.
            let again = handle.state.try_lock().map_or(Some(now + 1), |mut state| {
                let again = match state.due().zip(state.opened()) {
                    Some(_) if crowded => None,
                    Some((due, _)) if !now.has_reached(due) => Some(due),
                    Some((_, opened)) if core.may_linger(now, handle.lane, opened) => {
                        Some(now + RECHECK)
                    }
                    _ => None,
                };
                if again.is_none() {
                    sealed |= state.due().is_some();
                    state.watched = false;
                    state.seal(&handle);
                }
                again
            });
            if let Some(due) = again {
                self.add(due, handle);
            }
        }
        sealed
    }
}
