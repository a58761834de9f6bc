//! A sender's counters, as a snapshot and as Prometheus metrics.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::seal::Sealed;

macro_rules! metrics {
    (counters { $($counter:ident: $counts:literal,)* } gauges { $($gauge:ident: $shows:literal,)* }) => {
        /// What one sender has done since it started, and holds now.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $(#[doc = concat!($counts, ".")] pub $counter: u64,)*
            $(#[doc = concat!($shows, ".")] pub $gauge: u64,)*
        }

        pub(super) struct Counters {
            $(pub(super) $counter: Counter<u64, AtomicU64>,)*
            $(pub(super) $gauge: Gauge<i64, AtomicI64>,)*
            pub(super) delivery_seconds: Histogram,
        }

        impl Counters {
            pub(super) fn new() -> Arc<Self> {
                Arc::new(Self {
                    $($counter: Counter::default(),)*
                    $($gauge: Gauge::default(),)*
                    delivery_seconds: Histogram::new(exponential_buckets(0.001, 4.0, 9)),
                })
            }

            pub(super) fn snapshot(&self) -> Stats {
                Stats {
                    $($counter: self.$counter.inner().load(Relaxed),)*
                    $($gauge: self.$gauge.get().max(0) as u64,)*
                }
            }

            pub(super) fn register(&self, registry: &mut Registry) {
                let registry = registry.sub_registry_with_prefix("dp_sender");
                $(registry.register(stringify!($counter), $counts, self.$counter.clone());)*
                $(registry.register(stringify!($gauge), $shows, self.$gauge.clone());)*
                let help = "Time from the sealing of a batch to its delivery";
                registry.register("delivery_seconds", help, self.delivery_seconds.clone());
            }
        }
    };
}

metrics! {
    counters {
        delivered_records: "Records acknowledged, or for NO_ACK written",
        failed_records: "Records given up on",
        frames: "Data frames sent, retries included",
        wire_bytes: "Bytes written to sockets",
        retries: "Frames sent again",
        refusals: "Error replies",
        connection_failures: "Connections that could not be made, or broke",
    }
    gauges {
        pending_records: "Records in sealed batches that have no outcome yet",
        memory_bytes: "Bytes of the memory budget in use",
        active_nodes: "Connections that take new frames",
        in_flight: "Frames sent and not yet answered",
    }
}

impl Counters {
    pub(super) fn note_accepted(&self, batch: &Sealed) {
        self.pending_records.inc_by(batch.count() as i64);
    }

    pub(super) fn note_outcome(&self, batch: &Sealed, delivered: bool) {
        let total = if delivered { &self.delivered_records } else { &self.failed_records };
        total.inc_by(batch.count() as u64);
        self.pending_records.dec_by(batch.count() as i64);
    }
}
