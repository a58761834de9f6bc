//! What forwarding to Kafka and reading from it have in common.

use std::io;

use rdkafka::error::KafkaError;

use crate::config::invalid;

/// Explains why librdkafka would not make a client.
pub(crate) fn unusable(error: KafkaError) -> io::Error {
    let (what, why) = match error {
        // The error's own text quotes the value, which may be a password.
        KafkaError::ClientConfig(_, why, key, _) => (format!("the Kafka option {key}"), why),
        error => ("the Kafka options".to_owned(), error.to_string()),
    };
    let lacks_tls = !cfg!(feature = "kafka-tls") && why.to_ascii_lowercase().contains("ssl");
    let advice = if lacks_tls { "; build dp with --features kafka-tls" } else { "" };
    invalid(format!("cannot use {what}: {why}{advice}"))
}
