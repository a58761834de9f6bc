//! Calendar time, worked out from uptime. It stamps batches and never drives a timer.

use dp_core::Instant;

/// A server's time is asked for again after at most 2^12 seconds, before a cheap crystal has
/// drifted by one.
const TRUSTED_BITS: u32 = 12;

// Packed, so that the small fields of its owner fit in behind it.
#[repr(Rust, packed)]
pub(crate) struct Calendar {
    /// The Unix time at `at`.
    seconds: u32,
    at: Instant,
    source: Source,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    None,
    Server,
    ServerLongAgo,
    Caller,
}

impl Calendar {
    pub(crate) const UNKNOWN: Self = Self { seconds: 0, at: Instant(0), source: Source::None };

    pub(crate) fn is_known(&self) -> bool {
        self.source != Source::None
    }

    pub(crate) fn set(&mut self, now: Instant, seconds: u32) {
        *self = Self { seconds, at: now, source: Source::Caller };
    }

    /// Takes a server's time, unless the caller has set one.
    pub(crate) fn learn(&mut self, now: Instant, seconds: u32) {
        if self.source != Source::Caller {
            *self = Self { seconds, at: now, source: Source::Server };
        }
    }

    /// Keeps up with the clock, which wraps after 49 days.
    pub(crate) fn advance(&mut self, now: Instant) {
        let passed = now.0.wrapping_sub(self.at.0) / 1000;
        let seconds = self.seconds.wrapping_add(passed);
        if self.source == Source::Server && (seconds ^ self.seconds) >> TRUSTED_BITS != 0 {
            self.source = Source::ServerLongAgo;
        }
        (self.seconds, self.at.0) = (seconds, self.at.0.wrapping_add(passed * 1000));
    }

    /// Whether to ask a server for the time. True once for each time that it is due.
    pub(crate) fn take_due(&mut self) -> bool {
        let due = self.source == Source::ServerLongAgo;
        if due {
            self.source = Source::Server;
        }
        due
    }

    /// The Unix time at `then`, which is before the `now` of the last [`advance`](Self::advance).
    pub(crate) fn seconds_at(&self, now: Instant, then: Instant) -> u32 {
        self.seconds.saturating_sub(now.0.wrapping_sub(then.0) / 1000)
    }
}
