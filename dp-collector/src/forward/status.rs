//! What a forwarder shows of itself to other threads.

use std::ops::Range;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::refusals::Refusals;

#[derive(Default)]
pub(super) struct Status {
    pub(super) delivered: Counter,
    pub(super) set_aside: Counter,
    pub(super) lost_bytes: Counter,
    pub(super) refusals: Mutex<Refusals>,
    stalled: Gauge,
    aside_bytes: Gauge,
    stall: Mutex<Option<String>>,
    /// The positions in the log of set-aside records that have not been replayed.
    waiting: Mutex<Range<u64>>,
}

impl Status {
    pub(super) fn register(&self, registry: &mut Registry) {
        let counters = [
            ("delivered_records", "Records that the target has confirmed", &self.delivered),
            ("set_aside_records", "Records that the target refused", &self.set_aside),
            ("lost_bytes", "Bytes that damage or the hard cap took first", &self.lost_bytes),
        ];
        for (name, help, counter) in counters {
            registry.register(name, help, counter.clone());
        }
        registry.register("stalled", "1 while nothing gets through", self.stalled.clone());
        registry.register("aside_bytes", "Bytes that wait for a replay", self.aside_bytes.clone());
    }

    /// Logs only the start and the end of a stall.
    pub(super) fn set_stall(&self, name: &str, reason: Option<String>) {
        let mut stall = self.stall.lock();
        match (&*stall, &reason) {
            (None, Some(reason)) => {
                tracing::warn!("{name} is held up, and records wait in the log: {reason}");
            }
            (Some(_), None) => tracing::info!("{name} is forwarding again"),
            _ => {}
        }
        self.stalled.set(reason.is_some().into());
        *stall = reason;
    }

    pub(super) fn set_waiting(&self, positions: Range<u64>) {
        self.aside_bytes.set(positions.end.saturating_sub(positions.start).cast_signed());
        *self.waiting.lock() = positions;
    }

    pub(super) fn waiting(&self) -> Range<u64> {
        self.waiting.lock().clone()
    }

    pub(super) fn trouble(&self) -> Option<String> {
        let aside = || "refused records are set aside; see `dp forward list`".to_owned();
        self.stall.lock().clone().or_else(|| (!self.waiting().is_empty()).then(aside))
    }
}
