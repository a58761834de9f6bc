//! The producers behind [`Sender::send`](super::Sender::send).

use std::sync::Arc;

use foldhash::HashMap;

use super::Producer;

/// Idle producers are kept while there are no more than this.
const KEPT: usize = 4096;

#[derive(Default)]
pub(super) struct ByName {
    groups: HashMap<String, HashMap<String, Producer>>,
    count: usize,
    /// How many were busy at the last clearing.
    busy: usize,
}

impl ByName {
    #[inline]
    pub(super) fn get(&self, group: &str, stream: &str) -> Option<&Producer> {
        self.groups.get(group)?.get(stream)
    }

    /// Keeps `new`, unless its stream has a producer already.
    pub(super) fn add(&mut self, new: Producer) -> &Producer {
        if self.count >= KEPT.max(2 * self.busy) {
            // An open or unanswered batch holds its producer's handle too.
            self.groups.retain(|_, streams| {
                streams.retain(|_, producer| Arc::strong_count(&producer.0) > 1);
                !streams.is_empty()
            });
            self.busy = self.groups.values().map(HashMap::len).sum();
            self.count = self.busy;
        }
        self.count += 1;
        let streams = self.groups.entry(new.0.route.group().into()).or_default();
        streams.entry(new.0.route.stream().into()).or_insert(new)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::TestServer;
    use crate::{Config, Route, Sender};

    #[test]
    fn idle_producers_make_way_and_busy_ones_stay() {
        let server = TestServer::start();
        let config = Config { linger: Duration::from_secs(60), ..Config::to(server.address()) };
        let (sender, mut known) = (Sender::start(config).unwrap(), ByName::default());
        let producer = |stream: &str| sender.producer(Route::new("g", stream)).unwrap();
        known.add(producer("busy")).send(b"lingering").unwrap();
        (0..KEPT).for_each(|number| _ = known.add(producer(&number.to_string())));
        assert_eq!(known.groups["g"].len(), 2);
        assert!(known.get("g", "busy").is_some() && known.get("g", "0").is_none());
    }
}
