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
