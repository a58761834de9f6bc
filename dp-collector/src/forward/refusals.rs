//! Telling a sender that retries a SINK_ACK frame that its records were set aside.
//!
//! The log takes a retry for a repeat, and calls it forwarded once the forwarders have passed the
//! first copy. They also pass what they set aside, so such an answer is checked here.

use std::sync::Arc;
use std::{io, mem};

use dp_proto::{Code, Origin, key};
use dp_uring::server::Ack;
use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::aside;
use super::status::Status;
use crate::log::{Item, Log, Outcome, Refusal, Reply};

/// At least this many of the latest frames are remembered, and at most twice as many.
const REMEMBERED: usize = 1 << 14;

/// A producer, its lane and a frame's number.
type FrameId = (u128, u32, u64);

/// An index of one forwarder's log of set-aside records: the numbered SINK_ACK frames in it.
#[derive(Default)]
pub(super) struct Refusals {
    /// Each frame's last position in that log, and the reason.
    newer: HashMap<FrameId, (u64, String)>,
    older: HashMap<FrameId, (u64, String)>,
}

impl Refusals {
    fn insert(&mut self, origin: &Origin, position: u64, reason: String) {
        if self.newer.len() >= REMEMBERED {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert((origin.producer, origin.lane, origin.seq), (position, reason));
    }

    fn get(&self, origin: &Origin) -> Option<&(u64, String)> {
        let id = (origin.producer, origin.lane, origin.seq);
        self.newer.get(&id).or_else(|| self.older.get(&id))
    }
}

impl Status {
    /// Indexes what `aside` holds from position `from` on, and gives its end.
    pub(super) fn index_refusals(&self, aside: &Log, from: u64) -> io::Result<u64> {
        let mut reader = aside.reader(from);
        while let Some(item) = reader.read()? {
            let Item::Entry(entry) = item else { continue };
            let (attrs, reason) = aside::split(entry.attrs);
            if attrs.get(key::PROXY_SEND).is_some()
                && let Ok(Some(origin)) = Origin::parse(attrs)
            {
                let reason = String::from_utf8_lossy(reason).into_owned();
                self.refusals.lock().insert(&origin, entry.position, reason);
            }
        }
        Ok(reader.position())
    }

    /// Why records of this frame wait for a replay, if any do.
    fn refusal(&self, origin: &Origin) -> Option<String> {
        let (position, reason) = self.refusals.lock().get(origin)?.clone();
        (position >= self.waiting().start).then_some(reason)
    }
}

/// Stands between the log and the senders of numbered SINK_ACK frames.
#[derive(Clone)]
pub(crate) struct RetryCheck {
    pub(super) forwarders: Arc<[Arc<Status>]>,
    pub(super) runtime: Handle,
}

impl RetryCheck {
    /// A reply that finishes `ack`, but not with success while the frame is set aside.
    pub(crate) fn reply(&self, origin: Origin, ack: Ack) -> Reply {
        let (forwarders, (reply, outcome)) = (self.forwarders.clone(), oneshot::channel());
        self.runtime.spawn(async move {
            // Dropping `ack` asks the sender to try again.
            let Ok(mut outcome): Result<Outcome, _> = outcome.await else { return };
            if outcome.result.is_ok()
                && let Some(reason) = forwarders.iter().find_map(|status| status.refusal(&origin))
            {
                outcome.result = Err(Refusal { code: Code::UNSUPPORTED, text: explain(&reason) });
            }
            ack.finish(outcome.into());
        });
        Reply::Task(reply)
    }
}

/// What a sender is told.
pub(super) fn explain(reason: &str) -> String {
    format!("stored by the collector, and set aside: {reason}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_is_bounded_and_keeps_the_latest() {
        let (mut refusals, total) = (Refusals::default(), 3 * REMEMBERED as u64 + 1);
        let frame = |seq| Origin { seq, ..Origin::default() };
        (0..total).for_each(|seq| refusals.insert(&frame(seq), seq, String::new()));
        let known = (0..total).filter(|&seq| refusals.get(&frame(seq)).is_some());
        assert!(known.eq(2 * REMEMBERED as u64..total));
    }
}
