//! Counters, for metrics.

use std::sync::Arc;

use super::mailbox::Mailbox;

macro_rules! stats {
    ($($(#[doc = $doc:literal])+ $name:ident,)*) => {
        /// A server's counters since it started, and its gauges.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Stats {
            $($(#[doc = $doc])+ pub $name: u64,)*
        }

        impl Stats {
            fn plus(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

stats! {
    /// Gauge: open connections.
    connections,
    /// Gauge: connections that wait for room in the sink.
    stalled,
    /// Gauge: frames that the sink has and has not finished.
    pending,
    /// Gauge: bytes that count against [`Limits::memory`](super::Limits::memory).
    memory,
    /// Gauge: threads that are serving. It falls to 0 when the server stops or fails.
    threads,
    /// Connections let in.
    accepted,
    /// Connections turned away by the address lists.
    denied,
    /// Connections turned away by the connection limit.
    over_limit,
    /// Times that accepting failed, mostly for lack of descriptors.
    accept_errors,
    /// Connections closed for being idle, for a half-sent frame or for unread replies.
    timed_out,
    /// Connections closed to stay within the memory limit.
    evicted,
    /// Connections closed for bytes that are no frame, a TLS failure or a bad signature.
    malformed,
    /// Bytes read from the network.
    bytes,
    /// Heartbeats answered.
    heartbeats,
    /// Frames given to the sink.
    frames,
    /// Records in those frames.
    records,
    /// Frames refused, by the server or by the sink.
    refused,
}

/// Reads a server's counters, from any thread and also after it has stopped.
#[derive(Clone, Debug)]
pub struct Monitor(pub(super) Vec<Arc<Mailbox>>);

impl Monitor {
    /// The figures as each thread last published them, which it does before it sleeps.
    pub fn stats(&self) -> Stats {
        self.0.iter().map(|mailbox| *mailbox.stats.lock()).fold(Stats::default(), Stats::plus)
    }
}
