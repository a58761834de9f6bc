//! librdkafka's consumer, with its blocking calls moved to other threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::mpsc::UnboundedSender;

use super::Kafka;
use crate::group::worker::Shared;
use crate::kafka::unusable;

const QUERY_TIMEOUT: Duration = Duration::from_secs(3);
/// How soon the thread that serves the group's events notices that it is to stop.
const POLL: Duration = Duration::from_millis(100);

pub(super) enum News {
    /// The group waits until [`Client::apply`] has been called with this.
    Change(Change),
    /// A setting is wrong.
    Refused(String),
}

pub(super) enum Change {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

#[derive(Clone)]
pub(super) struct Client {
    pub(super) consumer: Arc<BaseConsumer<Listener>>,
}

impl Client {
    pub(super) fn subscribe(
        shared: &Arc<Shared>,
        kafka: &Kafka,
        news: UnboundedSender<News>,
    ) -> io::Result<Self> {
        let listener = Listener { shared: shared.clone(), news, leaving: false.into() };
        let settings = kafka.client_config(&shared.config)?;
        let consumer: BaseConsumer<_> = settings.create_with_context(listener).map_err(unusable)?;
        let topics: Vec<_> = kafka.topics.iter().map(String::as_str).collect();
        consumer.subscribe(&topics).map_err(unusable)?;
        Ok(Self { consumer: consumer.into() })
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.consumer.context().shared
    }

    /// Serves the group's events until [`leave`](Self::leave). It blocks.
    pub(super) fn serve(&self) {
        while !self.consumer.context().leaving.load(Ordering::Acquire) {
            // Errors reach the listener too, and every assigned partition has its own queue.
            self.consumer.poll(POLL);
        }
    }

    /// From now on changes are applied at once, as dropping the consumer needs.
    pub(super) fn leave(&self) {
        self.consumer.context().leaving.store(true, Ordering::Release);
    }

    pub(super) fn apply(&self, change: &Change) {
        apply(&self.consumer, change);
    }

    pub(super) fn report(&self, error: &KafkaError) {
        self.consumer.context().error(error.clone(), &error.to_string());
    }

    /// Each partition's stored offset, in the list's order.
    pub(super) async fn committed(
        &self,
        list: &TopicPartitionList,
    ) -> KafkaResult<Vec<Option<u64>>> {
        let list = list.clone();
        offsets(&self.call(|it| it.committed_offsets(list, QUERY_TIMEOUT)).await?)
    }

    /// Where each partition begins or ends, in the list's order.
    pub(super) async fn bounds(
        &self,
        list: &TopicPartitionList,
        which: Offset,
    ) -> KafkaResult<Vec<u64>> {
        let mut list = list.clone();
        list.set_all_offsets(which)?;
        let found = offsets(&self.call(|it| it.offsets_for_times(list, QUERY_TIMEOUT)).await?)?;
        found.into_iter().collect::<Option<_>>().ok_or(KafkaError::OffsetFetch(Code::NoOffset))
    }

    pub(super) async fn commit(&self, list: TopicPartitionList) -> KafkaResult<()> {
        self.call(move |it| it.commit(&list, CommitMode::Sync)).await
    }

    pub(super) async fn is_in_reach(&self) -> bool {
        self.call(|it| it.fetch_metadata(None, QUERY_TIMEOUT)).await.is_ok()
    }

    async fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&BaseConsumer<Listener>) -> KafkaResult<T> + Send + 'static,
    ) -> KafkaResult<T> {
        let consumer = self.consumer.clone();
        let result = tokio::task::spawn_blocking(move || call(&consumer)).await;
        result.unwrap_or(Err(KafkaError::Canceled))
    }
}

fn offsets(list: &TopicPartitionList) -> KafkaResult<Vec<Option<u64>>> {
    let known = |offset: Offset| offset.to_raw()?.try_into().ok();
    list.elements().iter().map(|item| item.error().map(|()| known(item.offset()))).collect()
}

fn apply(consumer: &BaseConsumer<Listener>, change: &Change) {
    let result = match (consumer.rebalance_protocol(), change) {
        (RebalanceProtocol::Cooperative, Change::Assign(list)) => consumer.incremental_assign(list),
        (RebalanceProtocol::Cooperative, Change::Revoke(list)) => {
            consumer.incremental_unassign(list)
        }
        (_, Change::Assign(list)) => consumer.assign(list),
        (_, Change::Revoke(_)) => consumer.unassign(),
    };
    if let Err(error) = result {
        tracing::warn!("cannot follow the Kafka group's assignment: {error}");
    }
}

pub(super) struct Listener {
    shared: Arc<Shared>,
    news: UnboundedSender<News>,
    leaving: AtomicBool,
}

impl ClientContext for Listener {
    /// Whatever matters in these lines comes to `error` as well, which says it once.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!("librdkafka: {facility} {text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let why = format!("cannot read from Kafka: {reason}");
        match error.rdkafka_error_code() {
            // The first is no fault, and the error before the second says why.
            Some(Code::PartitionEOF | Code::AllBrokersDown) => {}
            Some(Code::InvalidSessionTimeout) => {
                let advice = "a broker usually wants a heartbeat timeout of 6s or more";
                let _ = self.news.send(News::Refused(format!("{why}; {advice}")));
            }
            Some(
                Code::Fatal
                | Code::FencedInstanceId
                | Code::InvalidGroupId
                | Code::InvalidTopic
                | Code::InconsistentGroupProtocol
                | Code::GroupAuthorizationFailed
                | Code::TopicAuthorizationFailed
                | Code::SaslAuthenticationFailed
                | Code::Authentication,
            ) => _ = self.news.send(News::Refused(why)),
            _ => self.shared.set_trouble(why),
        }
    }
}

impl ConsumerContext for Listener {
    /// Closing a channel takes as long as the user's batch does, and polling must go on meanwhile.
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        code: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        let change = match code {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Change::Assign(list.clone()),
            _ => Change::Revoke(list.clone()),
        };
        if self.leaving.load(Ordering::Acquire) {
            apply(consumer, &change);
        } else {
            let _ = self.news.send(News::Change(change));
        }
    }
}
