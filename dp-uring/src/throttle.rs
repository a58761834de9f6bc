//! Rate-limited logging.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);

/// Lets one message through every ten seconds.
#[derive(Debug, Default)]
pub(crate) struct Throttle {
    last: Option<Instant>,
    suppressed: u64,
}

impl Throttle {
    /// If a message may be logged now, how many were held back since the last.
    pub(crate) fn admit(&mut self) -> Option<u64> {
        if self.last.is_some_and(|last| last.elapsed() < INTERVAL) {
            self.suppressed += 1;
            return None;
        }
        self.last = Some(Instant::now());
        Some(std::mem::take(&mut self.suppressed))
    }
}

/// `tracing::warn!`, through a [`Throttle`].
macro_rules! warn_throttled {
    ($throttle:expr, $($message:tt)+) => {
        match $throttle.admit() {
            Some(0) => tracing::warn!($($message)+),
            Some(suppressed) => tracing::warn!(suppressed, $($message)+),
            None => tracing::debug!($($message)+),
        }
    };
}

pub(crate) use warn_throttled;
