//! Kafka as a target.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use dp_proto::{Layout, inlong_msg, key};
use foldhash::HashMap;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer, ProducerContext, PurgeConfig, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message as _};

use super::config::{KafkaConfig, KafkaFormat};
use super::pack::{self, Packer};
use super::target::{Boxed, Job, Reports, Target};
use super::topics;
use super::window::Fault;
use crate::kafka::unusable;
use crate::log::Message;

/// Our settings, each under all its names. The user's come first.
const DEFAULTS: [(&[&str], &str); 3] = [
    (&["client.id"], "dp"),
    (&["enable.idempotence"], "true"),
    // The log holds a message for as long as it takes, and giving up on one could repeat it.
    (&["message.timeout.ms", "delivery.timeout.ms"], "0"),
];
/// About what librdkafka keeps beside a message's value.
const OVERHEAD: usize = 512;

struct Kafka {
    config: KafkaConfig,
    link: Link,
    /// By group, then stream.
    topics: HashMap<String, HashMap<String, Result<String, String>>>,
    scratch: Vec<u8>,
    value: Vec<u8>,
    packer: Packer,
}

struct Link {
    producer: ThreadedProducer<Listener>,
    reports: Arc<Reports>,
    own_address: String,
    /// The latest sender's address, and its text.
    peer: (IpAddr, String),
}

pub(super) fn check(config: &KafkaConfig) -> io::Result<()> {
    settings(config).create_native_config().map(drop).map_err(unusable)
}

/// `own` is this collector's address, for the `dpIp` header.
pub(super) fn start(config: &KafkaConfig, own: IpAddr, reports: Arc<Reports>) -> io::Result<Boxed> {
    let (producer, peer) = (connect(config, &reports)?, (own, own.to_string()));
    let link = Link { producer, reports, own_address: own.to_string(), peer };
    let (topics, scratch, value, packer) = Default::default();
    Ok(Box::new(Kafka { config: config.clone(), link, topics, scratch, value, packer }))
}

impl Target for Kafka {
    fn send(&mut self, job: &mut Job<'_>) -> Result<(), Fault> {
        let Self { config, link, topics, scratch, value, packer, .. } = self;
        let (entry, names) = (job.entry, (job.entry.group, job.entry.stream));
        let topic = match topics.get(names.0).and_then(|streams| streams.get(names.1)) {
            Some(topic) => topic,
            None => (topics.entry(names.0.to_owned()).or_default().entry(names.1.to_owned()))
                .or_insert(topics::topic(&config.topics, &config.topic, names)),
        };
        let topic = topic.as_deref().map_err(|reason| Fault::Refused(reason.clone()))?;
        let key = entry.attrs.get(key::PARTITION_KEY).filter(|key| !key.is_empty());

        if config.format == KafkaFormat::Records {
            let shared = link.record_headers(entry);
            for record in pack::records(entry, &job.records, scratch)? {
                let headers = match record.attrs.0 {
                    [] => shared.clone(),
                    attrs => with(shared.clone(), "recordAttrs", attrs),
                };
                let size = record.data.len() + entry.attrs.0.len() + OVERHEAD;
                job.launch(1, size, |id| link.produce(id, topic, key, record.data, headers))?;
            }
            return Ok(());
        }

        let mut launch = |job: &mut Job<'_>, part: &Message<'_>| {
            let (value, headers) = (encode(part, value)?, link.headers(part, "2"));
            let size = value.len() + OVERHEAD;
            job.launch(part.count, size, |id| link.produce(id, topic, key, value, headers))
        };
        let may_mislead = matches!(entry.layout, Layout::Lines | Layout::WithAttrs);
        if job.is_whole_entry()
            && (!may_mislead
                || inlong_msg::Batch::is_readable(entry.layout, entry.expand(scratch)?))
        {
            return launch(job, entry);
        }
        let mut records = pack::records(entry, &job.records, scratch)?;
        while let Some(part) = packer.next(entry, &mut records)? {
            launch(job, &part)?;
        }
        Ok(())
    }

    /// An idempotent producer that cannot tell what the broker has stops for good.
    fn end_round(&mut self) {
        let Link { producer, reports, .. } = &mut self.link;
        if let Some((_, reason)) = producer.client().fatal_error() {
            tracing::warn!("starting a new Kafka producer, which may repeat messages: {reason}");
            match connect(&self.config, reports) {
                Ok(new) => *producer = new,
                Err(error) => tracing::error!("{error}"),
            }
        }
    }

    fn tend(&mut self) {
        if self.link.producer.client().fatal_error().is_some() {
            self.link.producer.purge(PurgeConfig::default().queue().inflight());
        }
    }
}

impl Link {
    #[inline]
    fn produce(
        &self,
        ticket: usize,
        topic: &str,
        key: Option<&[u8]>,
        value: &[u8],
        headers: OwnedHeaders,
    ) -> Result<(), Fault> {
        let record = BaseRecord::with_opaque_to(topic, ticket).payload(value).headers(headers);
        self.producer.send(BaseRecord { key, ..record }).map_err(|(error, _)| {
            match fault(&error, topic) {
                // librdkafka has measured this message alone.
                Fault::BatchTooLarge(reason) => Fault::TooLarge(reason),
                fault => fault,
            }
        })
    }

    /// A stock DataProxy's headers. `wrapping` is 2 for an InLongMsg and 0 for a bare record.
    fn headers(&mut self, message: &Message<'_>, wrapping: &str) -> OwnedHeaders {
        if self.peer.0 != message.peer {
            self.peer = (message.peer, message.peer.to_string());
        }
        let (mut received, mut sent) = (itoa::Buffer::new(), itoa::Buffer::new());
        let pairs = [
            ("version", wrapping),
            ("msgEnType", wrapping),
            (key::RECEIVED_TIME, received.format(message.received_ms)),
            ("st", sent.format(crate::unix_ms())),
            ("srcIp", &self.peer.1),
            (key::SERVER_IP, &self.own_address),
        ];
        let add = |headers, (key, value): (&str, &str)| with(headers, key, value.as_bytes());
        pairs.into_iter().fold(OwnedHeaders::new_with_capacity(pairs.len()), add)
    }

    /// Adds what an InLongMsg would have held.
    fn record_headers(&mut self, message: &Message<'_>) -> OwnedHeaders {
        let headers = with(self.headers(message, "0"), key::GROUP, message.group.as_bytes());
        let headers = with(headers, key::STREAM, message.stream.as_bytes());
        let headers = with(headers, key::DATA_TIME, message.time_ms.to_string().as_bytes());
        with(headers, "attrs", message.attrs.0)
    }
}

fn with(headers: OwnedHeaders, key: &str, value: &[u8]) -> OwnedHeaders {
    headers.insert(Header { key, value: Some(value) })
}

fn encode<'a>(message: &Message<'_>, out: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
    let Message { attrs, body, compressed, layout, count, time_ms, received_ms, .. } = *message;
    let binary = (message.msg_type == 7).then_some((message.ext, message.uniq));
    let batch =
        inlong_msg::Batch { attrs, body, compressed, layout, binary, count, time_ms, received_ms };
    if out.len() < batch.max_len() {
        out.resize(batch.max_len(), 0);
    }
    let too_long = |_| Fault::Refused("the attributes are too long for an InLongMsg".to_owned());
    batch.encode(out).map(|len| &out[..len]).map_err(too_long)
}

fn settings(config: &KafkaConfig) -> ClientConfig {
    let mut settings: ClientConfig = config.options.clone().into_iter().collect();
    settings.set("bootstrap.servers", config.brokers.join(","));
    for (names, value) in DEFAULTS {
        if names.iter().all(|name| settings.get(name).is_none()) {
            settings.set(names[0], value);
        }
    }
    settings
}

fn connect(config: &KafkaConfig, reports: &Arc<Reports>) -> io::Result<ThreadedProducer<Listener>> {
    settings(config).create_with_context(Listener(reports.clone())).map_err(unusable)
}

fn fault(error: &KafkaError, topic: &str) -> Fault {
    let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
    let reason = format!("topic {topic}: {code}");
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Fault::BatchTooLarge(reason),
        // Waiting for these would let one stream hold up all the others.
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::InvalidTopic
        | Code::TopicAuthorizationFailed
        | Code::InvalidRecord
        | Code::InvalidTimestamp
        | Code::PolicyViolation
        | Code::UnsupportedForMessageFormat => Fault::Refused(reason),
        _ => Fault::Transient(reason),
    }
}

struct Listener(Arc<Reports>);

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("{error}: {reason}");
        // The error before it says why.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *self.0.hint.lock() = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    #[inline]
    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let fault = |(error, message): &(_, rdkafka::message::BorrowedMessage<'_>)| {
            fault(error, message.topic())
        };
        self.0.post(ticket, result.as_ref().map(drop).map_err(fault));
    }
}
