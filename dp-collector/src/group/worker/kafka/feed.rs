//! One partition's messages. Each has a queue of its own, so a slow one holds up no other.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaError;
use rdkafka::message::{Message, OwnedMessage};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::Notify;

use super::client::{Client, Listener};
use super::values::Values;
use crate::group::Channel;
use crate::group::wire::MAX_FETCH;
use crate::group::worker::pipeline::{Delivery, Feed};

/// A message takes about this much beside its value.
const OVERHEAD: usize = 256;
/// The queue wakes the feed only when it was empty, and one of the library's own events can keep it
/// from being that. A failed query is also repeated after this long.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct TopicFeed {
    client: Client,
    channel: Channel,
    partition: TopicPartitionList,
    queue: PartitionQueue<Listener>,
    filled: Arc<Notify>,
    /// The offset that should come next.
    position: u64,
    /// The partition's oldest offset, as last seen.
    oldest: u64,
    until: Option<u64>,
    /// A message that was taken from the queue and does not follow the one before it.
    held: Option<OwnedMessage>,
    at_end: bool,
}

/// Where reading a partition starts.
#[derive(Clone, Copy)]
pub(super) struct Start {
    pub(super) from: u64,
    pub(super) oldest: u64,
    pub(super) until: Option<u64>,
}

impl TopicFeed {
    /// Must come before the partition is assigned, or its first messages go to the shared queue.
    pub(super) fn new(
        client: &Client,
        channel: Channel,
        (topic, number): (&str, i32),
        Start { from: position, oldest, until }: Start,
    ) -> Option<Self> {
        let mut queue = client.consumer.split_partition_queue(topic, number)?;
        let filled = Arc::new(Notify::new());
        let notify = filled.clone();
        queue.set_nonempty_callback(move || notify.notify_one());
        let mut partition = TopicPartitionList::new();
        partition.add_partition(topic, number);
        let (client, held, at_end) = (client.clone(), None, false);
        Some(Self {
            client,
            channel,
            partition,
            queue,
            filled,
            position,
            oldest,
            until,
            held,
            at_end,
        })
    }

    /// The messages that have arrived, up to the first that leaves out an offset.
    fn drain(&mut self) -> Vec<OwnedMessage> {
        let (mut messages, mut size) = (Vec::new(), 0);
        while size < MAX_FETCH && self.until.is_none_or(|until| self.position < until) {
            let Some(message) = self.held.take().or_else(|| self.poll()) else { break };
            if message.offset().cast_unsigned() != self.position {
                self.held = Some(message);
                break;
            }
            self.position += 1;
            size += OVERHEAD + message.payload().map_or(0, <[u8]>::len);
            messages.push(message);
        }
        messages
    }

    fn poll(&mut self) -> Option<OwnedMessage> {
        loop {
            match self.queue.poll(Duration::ZERO)? {
                Ok(message) => {
                    self.at_end = false;
                    return Some(message.detach());
                }
                Err(KafkaError::PartitionEOF(_)) => self.at_end = true,
                Err(error) => self.client.report(&error),
            }
        }
    }

    /// Transactions and compaction leave offsets out too, so only the broker can tell a loss.
    async fn jump(&mut self, to: u64) {
        if to < self.position {
            let place = self.channel.place();
            tracing::warn!("{place} was cut back on the broker; reading again from offset {to}");
            self.channel.rewind(to);
            (self.position, self.oldest) = (to, 0);
            return;
        }
        match self.client.bounds(&self.partition, Offset::Beginning).await.as_deref() {
            Ok(&[oldest]) if oldest > self.position => self.oldest = oldest.min(to),
            Ok(_) => self.position = to,
            Err(error) => {
                self.client.report(error);
                tokio::time::sleep(RECHECK).await;
            }
        }
    }
}

impl Feed for TopicFeed {
    type Chunk = Values;

    async fn next(&mut self) -> Delivery<Values> {
        loop {
            if self.position < self.oldest {
                let lost = std::mem::replace(&mut self.position, self.oldest)..self.oldest;
                return Delivery::Gap(lost, "the broker deleted them before they were read".into());
            } else if let Some(until) = self.until.filter(|&until| self.position >= until) {
                return Delivery::Finished(until);
            }
            let messages = self.drain();
            if !messages.is_empty() {
                return Delivery::Chunk(Values { messages, shared: self.client.shared().clone() });
            } else if let Some(offset) = self.held.as_ref().map(Message::offset) {
                self.jump(offset.cast_unsigned()).await;
            } else if !std::mem::take(&mut self.at_end) {
                let _ = tokio::time::timeout(RECHECK, self.filled.notified()).await;
            } else if let Some(until) = self.until {
                self.at_end = true;
                self.jump(until).await;
            } else {
                return Delivery::CaughtUp;
            }
        }
    }
}
