//! Where on Kafka a worker reads, and how its settings map to librdkafka's.

use std::collections::BTreeMap;
use std::fmt;
use std::io;

use dp_core::millis;
use rdkafka::ClientConfig;

use crate::config::invalid;
use crate::group::Config;

/// Another value for any of these would lose records or hide a gap.
const FIXED: [(&str, &str); 4] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("enable.partition.eof", "true"),
    ("auto.offset.reset", "earliest"),
];

/// Topics on a Kafka cluster. The worker's group name is the Kafka consumer group's.
#[derive(Clone)]
#[non_exhaustive]
pub struct Kafka {
    /// `HOST:PORT`, or several joined by commas.
    pub brokers: String,
    /// Names, or regular expressions that start with `^`.
    pub topics: Vec<String>,
    /// librdkafka's own settings, such as those for TLS and SASL.
    pub options: BTreeMap<String, String>,
}

impl Kafka {
    /// These topics, with no options.
    pub fn new(brokers: impl Into<String>, topics: impl IntoIterator<Item: Into<String>>) -> Self {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { brokers: brokers.into(), topics, options: BTreeMap::new() }
    }

    pub(super) fn client_config(&self, config: &Config) -> io::Result<ClientConfig> {
        if self.brokers.trim().is_empty() || self.topics.is_empty() {
            return Err(invalid("reading from Kafka takes at least one broker and one topic"));
        } else if self.topics.iter().any(|topic| topic.is_empty() || topic.contains('\0')) {
            return Err(invalid("a Kafka topic's name cannot be empty or hold NUL"));
        }
        let mut client = ClientConfig::new();
        let queue_kib = (config.max_bytes / config.max_parallel / 1024).clamp(1, 1 << 20);
        client
            .set("client.id", &config.tag)
            .set("queued.max.messages.kbytes", queue_kib.to_string())
            // The defaults rest for a second when a queue is full, hold other requests up for half
            // of one, and take five minutes to see a new partition.
            .set("fetch.queue.backoff.ms", "5")
            .set("fetch.wait.max.ms", "100")
            .set("topic.metadata.refresh.interval.ms", "5000");
        // Under the newer protocol these are the broker's to set.
        if self.options.get("group.protocol").is_none_or(|protocol| protocol == "classic") {
            let timeout = millis(config.heartbeat_timeout);
            client
                .set("partition.assignment.strategy", "cooperative-sticky")
                .set("session.timeout.ms", timeout.to_string())
                .set("max.poll.interval.ms", timeout.max(300_000).to_string())
                .set("heartbeat.interval.ms", millis(config.beat_interval()).to_string());
        }
        client.extend(self.options.clone());
        let own = [("bootstrap.servers", &*self.brokers), ("group.id", &*config.name)];
        for (key, value) in FIXED.into_iter().chain(own) {
            if self.options.get(key).is_some_and(|set| set != value) {
                return Err(invalid(format!("the Kafka option {key} is the worker's to choose")));
            }
            client.set(key, value);
        }
        Ok(client)
    }
}

/// Shows no option's value, since some are passwords.
impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka")
            .field("brokers", &self.brokers)
            .field("topics", &self.topics)
            .field("options", &self.options.keys())
            .finish()
    }
}
