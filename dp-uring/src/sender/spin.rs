//! Staying awake for an answer that is about to come.
//!
//! A blocking send passes from its caller to the I/O thread and back. Toward a nearby server, waking
//! those two takes longer than the round trip, and as much CPU as waiting awake. So both poll for a
//! moment, and all but stop doing so while answers do not come within it.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_micros(80);
/// After so many misses in a row, only so many of each 256 waits try again.
const TRIES: u8 = 4;

pub(super) struct Spin {
    epoch: Instant,
    /// Until when the I/O thread polls, in microseconds from `epoch`.
    until: AtomicU64,
    misses: AtomicU8,
}

impl Spin {
    pub(super) fn new() -> Self {
        Self { epoch: Instant::now(), until: AtomicU64::new(0), misses: AtomicU8::new(0) }
    }

    /// Waits a moment for `is_done`, if that has been paying.
    pub(super) fn wait(&self, is_done: impl Fn() -> bool) {
        if is_done() || self.misses.fetch_add(1, Relaxed) >= TRIES {
            return;
        }
        let end = self.epoch.elapsed() + PATIENCE;
        self.until.store(end.as_micros() as u64, Relaxed);
        while self.epoch.elapsed() < end {
            if is_done() {
                return self.misses.store(0, Relaxed);
            }
            thread::yield_now();
        }
    }

    /// Whether the I/O thread should poll instead of sleeping.
    pub(super) fn is_on(&self, now: Instant) -> bool {
        now - self.epoch < Duration::from_micros(self.until.load(Relaxed))
    }
}
