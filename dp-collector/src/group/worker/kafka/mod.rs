//! A worker whose source is Kafka. The broker's consumer group does the coordinator's work.

mod client;
mod feed;
mod settings;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dp_core::group::{CloseReason, Kind, Status};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use self::client::{Change, Client, News};
use self::feed::{Start, TopicFeed};
pub use self::settings::Kafka;
use super::processor::Event;
use super::shared::Lease;
use super::{Channel, Place, Shared, pipeline};
use crate::config::invalid;

/// The wait before a query or a commit is tried again.
const PAUSE: Duration = Duration::from_millis(250);
const COMMIT_ATTEMPTS: usize = 8;

pub(super) fn prepare(
    shared: &Arc<Shared>,
    kafka: &Kafka,
) -> io::Result<impl Future<Output = io::Result<()>> + use<>> {
    let ((sender, news), (events, inbox)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let client = Client::subscribe(shared, kafka, sender)?;
    shared.lease.send_replace(Lease::Untimed);
    let (shared, held, changed) = (shared.clone(), BTreeMap::new(), Instant::now());
    Ok(Driver { shared, client, held, changed, events, inbox }.run(news))
}

struct Driver {
    shared: Arc<Shared>,
    client: Client,
    held: BTreeMap<(String, i32), Held>,
    /// When the assignment last changed.
    changed: Instant,
    events: UnboundedSender<Event>,
    inbox: UnboundedReceiver<Event>,
}

/// An assigned partition.
struct Held {
    channel: Channel,
    /// Whether its pipeline has yet to close.
    running: bool,
    committed: Option<u64>,
}

impl Driver {
    async fn run(mut self, mut news: UnboundedReceiver<News>) -> io::Result<()> {
        let client = self.client.clone();
        let serving = tokio::task::spawn_blocking(move || client.serve());
        let result = self.work(&mut news).await;
        self.close(|_| true, CloseReason::Shutdown).await;
        self.client.leave();
        serving.await?;
        while let Ok(news) = news.try_recv() {
            if let News::Change(change) = news {
                self.client.apply(&change);
            }
        }
        // Dropping the consumer leaves the group, and waits for the broker.
        tokio::task::spawn_blocking(move || drop(self)).await?;
        result
    }

    async fn work(&mut self, news: &mut UnboundedReceiver<News>) -> io::Result<()> {
        let shared = self.shared.clone();
        let (config, mut saved) = (&shared.config, Instant::now());
        let mut ticks =
            tokio::time::interval(config.checkpoint_interval().min(config.beat_interval()));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        while !self.has_read_history() {
            tokio::select! {
                biased;
                () = shared.until_stopped() => break,
                Some(news) = news.recv() => match news {
                    News::Change(change) => self.follow(change).await?,
                    News::Refused(why) => return Err(invalid(why)),
                },
                Some(event) = self.inbox.recv() => self.handle_event(event).await,
                tick = ticks.tick() => {
                    if tick.into_std() >= saved + config.checkpoint_interval() {
                        saved = tick.into_std();
                        self.commit().await;
                    }
                    let joined = shared.status() == Status::Started;
                    if joined && shared.has_trouble() && self.client.is_in_reach().await {
                        shared.clear_trouble();
                    }
                }
            }
        }
        Ok(())
    }

    /// A newcomer's partitions come a heartbeat or two after its first, empty assignment.
    fn has_read_history(&self) -> bool {
        self.shared.config.kind == Some(Kind::History)
            && self.shared.status() == Status::Started
            && self.held.values().all(|held| !held.running)
            && self.changed.elapsed() >= 3 * self.shared.config.beat_interval()
    }

    async fn follow(&mut self, mut change: Change) -> io::Result<()> {
        let _busy = self.shared.busy();
        let result = match &mut change {
            Change::Assign(list) => self.open(list).await,
            Change::Revoke(list) => {
                let lost = self.client.consumer.assignment_lost();
                if lost {
                    tracing::warn!("the Kafka group gave this worker up; it joins again");
                    self.shared.set_status(Status::Ended);
                }
                let named = list.to_topic_map();
                let reason = if lost { CloseReason::Lost } else { CloseReason::Handover };
                self.close(|key| named.contains_key(key), reason).await;
                Ok(())
            }
        };
        self.client.apply(&change);
        self.changed = Instant::now();
        result
    }

    /// Starts a pipeline for each partition, and writes into `list` where it starts.
    async fn open(&mut self, list: &mut TopicPartitionList) -> io::Result<()> {
        let starts = loop {
            match self.find_starts(list).await {
                Ok(starts) => break starts,
                Err(_) if *self.shared.stop.borrow() => return Ok(()),
                Err(error) => self.client.report(&error),
            }
            tokio::time::sleep(PAUSE).await;
        };
        for (mut item, (start, committed)) in list.elements().into_iter().zip(starts) {
            let (topic, partition) = (item.topic().to_owned(), item.partition());
            let place = Place::Kafka { topic: topic.clone(), partition };
            tracing::debug!("opening {place} at offset {}", start.from);
            let channel =
                Channel::new(place, partition.cast_unsigned(), start.from, self.events.clone());
            let feed = TopicFeed::new(&self.client, channel.clone(), (&topic, partition), start)
                .ok_or_else(|| io::Error::other(format!("Kafka has no queue for {channel:?}")))?;
            item.set_offset(offset(start.from.max(start.oldest))).map_err(io::Error::other)?;
            pipeline::spawn(&self.shared, &channel, feed);
            self.held.insert((topic, partition), Held { channel, running: true, committed });
        }
        self.shared.set_status(Status::Started);
        self.shared.clear_trouble();
        // This fixes where a new group starts, whatever becomes of this worker.
        self.commit().await;
        Ok(())
    }

    async fn find_starts(
        &self,
        list: &TopicPartitionList,
    ) -> KafkaResult<Vec<(Start, Option<u64>)>> {
        if list.count() == 0 {
            return Ok(Vec::new());
        }
        let committed = self.client.committed(list).await?;
        let oldest = self.client.bounds(list, Offset::Beginning).await?;
        let ends = self.client.bounds(list, Offset::End).await?;
        let kind = self.shared.config.kind.unwrap_or_default();
        let starts =
            committed.into_iter().zip(oldest).zip(ends).map(|((committed, oldest), end)| {
                let from = committed.unwrap_or(if kind == Kind::Live { end } else { oldest });
                (Start { from, oldest, until: (kind == Kind::History).then_some(end) }, committed)
            });
        Ok(starts.collect())
    }

    /// Waits for these partitions' pipelines to stop, commits, and forgets them.
    async fn close(&mut self, picks: impl Fn(&(String, i32)) -> bool, reason: CloseReason) {
        let picked = self.held.iter().filter(|(key, _)| picks(key));
        picked.for_each(|(_, held)| held.channel.close(reason));
        while self.held.iter().any(|(key, held)| held.running && picks(key))
            && let Some(event) = self.inbox.recv().await
        {
            self.handle_event(event).await;
        }
        self.commit().await;
        self.held.retain(|key, _| !picks(key));
    }

    async fn handle_event(&mut self, event: Event) {
        match event {
            Event::Checkpoint(channel, offset, done) => {
                self.commit().await;
                if self.find(&channel).is_some_and(|held| held.committed >= Some(offset)) {
                    let _ = done.send(());
                }
            }
            Event::Closed(channel) => {
                self.find(&channel).into_iter().for_each(|held| held.running = false);
            }
        }
    }

    fn find(&mut self, channel: &Channel) -> Option<&mut Held> {
        self.held.values_mut().find(|held| held.channel.is(channel))
    }

    /// Stores all progress. The broker refuses it from a member of an earlier generation.
    async fn commit(&mut self) {
        let (mut list, mut moved) = (TopicPartitionList::new(), Vec::new());
        for ((topic, partition), Held { channel, committed, .. }) in &mut self.held {
            let finished = channel.finished();
            if *committed != Some(finished)
                && channel.closing() != Some(CloseReason::Lost)
                && list.add_partition_offset(topic, *partition, offset(finished)).is_ok()
            {
                moved.push((committed, finished));
            }
        }
        for attempt in (1..=COMMIT_ATTEMPTS).take_while(|_| list.count() > 0) {
            match self.client.commit(list.clone()).await {
                Ok(()) => return moved.into_iter().for_each(|(old, new)| *old = Some(new)),
                Err(KafkaError::ConsumerCommit(Code::RebalanceInProgress))
                    if attempt < COMMIT_ATTEMPTS =>
                {
                    tokio::time::sleep(PAUSE).await;
                }
                Err(error) => return tracing::warn!("Kafka did not store a checkpoint: {error}"),
            }
        }
    }
}

fn offset(offset: u64) -> Offset {
    Offset::Offset(offset.cast_signed())
}
