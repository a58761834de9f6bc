//! The forwarders' settings.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::str::FromStr;
use std::{fmt, io};

use dp_uring::{ClientTls, Identity};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::topics;
use crate::config::invalid;
use crate::config::value::{self, FilePath};

/// Settings of librdkafka's that forwarding cannot work with, and why.
const BARRED: [(&str, &str); 4] = [
    ("bootstrap.servers", "give the brokers with --kafka, or as `brokers`"),
    ("metadata.broker.list", "give the brokers with --kafka, or as `brokers`"),
    ("delivery.report.only.error", "the checkpoint moves on delivery reports"),
    ("transactional.id", "forwarding uses no transactions"),
];

/// Forwarding to Kafka, and the `[kafka]` table of a file.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct KafkaConfig {
    /// Each is `HOST:PORT`. With none, nothing is forwarded.
    #[serde(deserialize_with = "addresses")]
    pub brokers: Vec<String>,
    /// The topic of a stream that `topics` does not name. It may hold `{group}` and `{stream}`.
    /// Default `{group}`.
    pub topic: String,
    /// Topics, written likewise, by `group.stream` or else by `group`.
    #[serde(deserialize_with = "flat")]
    pub topics: BTreeMap<String, String>,
    /// What a message holds.
    #[serde(deserialize_with = "parsed")]
    pub format: KafkaFormat,
    /// Passed to librdkafka.
    #[serde(deserialize_with = "flat")]
    pub options: BTreeMap<String, String>,
}

/// What a Kafka message holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KafkaFormat {
    /// One frame as an InLongMsg, as a stock DataProxy writes it.
    #[default]
    InLong,
    /// One record as it was sent.
    Records,
}

/// Forwarding to another DataProxy, and the `[relay]` table of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct RelayConfig {
    /// Each is `HOST:PORT`. The first is used, and the next while it is down. With none, nothing
    /// is relayed.
    #[serde(deserialize_with = "addresses")]
    pub to: Vec<String>,
    /// Whether a record counts as relayed only once the upstream has forwarded it too.
    pub sink_ack: bool,
    /// For an upstream dp collector with TLS.
    #[serde(deserialize_with = "client_tls")]
    pub tls: Option<ClientTls>,
}

impl Default for KafkaConfig {
    fn default() -> Self {
        let (brokers, topics, format, options) = Default::default();
        Self { brokers, topic: "{group}".to_owned(), topics, format, options }
    }
}

impl KafkaConfig {
    pub(crate) fn check(&self) -> io::Result<()> {
        self.brokers.iter().try_for_each(|broker| check_address(broker))?;
        for template in self.topics.values().chain([&self.topic]) {
            topics::check(template).map_err(invalid)?;
        }
        if let Some((key, why)) = BARRED.iter().find(|(key, _)| self.options.contains_key(*key)) {
            return Err(invalid(format!("the Kafka option {key} cannot be set: {why}")));
        }
        if !self.brokers.is_empty() || !self.options.is_empty() {
            super::kafka::check(self)?;
        }
        // Last, or a file's other mistakes would be blamed on `brokers`.
        if self.brokers.is_empty() && *self != Self::default() {
            return Err(invalid(
                "there are Kafka settings but no brokers; give --kafka, or `brokers`",
            ));
        }
        Ok(())
    }
}

impl RelayConfig {
    /// `own` is the collector's DataProxy port.
    pub(crate) fn check(&self, own: SocketAddr) -> io::Result<()> {
        if self.to.is_empty() && *self != Self::default() {
            return Err(invalid("there are relay settings but no address; give --relay, or `to`"));
        }
        self.to.iter().try_for_each(|address| check_address(address))?;
        let is_own = |to: &&String| {
            let to = to.to_ascii_lowercase().replace("localhost:", "127.0.0.1:").parse();
            to.is_ok_and(|to: SocketAddr| {
                to == own
                    || to.port() == own.port() && to.ip().is_loopback() && own.ip().is_unspecified()
            })
        };
        match self.to.iter().find(is_own) {
            Some(to) => Err(invalid(format!("the relay's address {to} is this collector's own"))),
            None => Ok(()),
        }
    }
}

/// Leaves out the options' values, which may be passwords.
impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { brokers, topic, topics, format, options } = self;
        let mut out = f.debug_struct("KafkaConfig");
        out.field("brokers", brokers).field("topic", topic).field("topics", topics);
        out.field("format", format).field("options", &options.keys()).finish()
    }
}

impl FromStr for KafkaFormat {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match &*text.to_ascii_lowercase() {
            "inlong" => Ok(Self::InLong),
            "records" => Ok(Self::Records),
            _ => Err(invalid("expected inlong or records")),
        }
    }
}

fn check_address(address: &str) -> io::Result<()> {
    match address.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(()),
        _ => Err(invalid(format!("{address:?} is not HOST:PORT"))),
    }
}

fn parsed<'de, D: Deserializer<'de>>(from: D) -> Result<KafkaFormat, D::Error> {
    value::Parsed::deserialize(from).map(|format| format.0)
}

/// A list, or one text with commas, as Kafka's own tools take it.
fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected \"HOST:PORT\", or a list of them")]
    enum Addresses {
        Text(String),
        List(Vec<String>),
    }
    let text = match Addresses::deserialize(from)? {
        Addresses::Text(text) => text,
        Addresses::List(list) => list.join(","),
    };
    Ok(text.split(',').map(str::trim).filter(|one| !one.is_empty()).map(str::to_owned).collect())
}

/// A table in which `a.b = 1` is the same as `"a.b" = "1"`.
fn flat<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let toml::Value::Table(table) = toml::Value::deserialize(from)? else {
        return Err(Error::custom("expected a table"));
    };
    let (mut rest, mut flat): (Vec<_>, _) = (table.into_iter().collect(), BTreeMap::new());
    while let Some((key, value)) = rest.pop() {
        let text = match value {
            toml::Value::Table(inner) => {
                rest.extend(
                    inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)),
                );
                continue;
            }
            toml::Value::String(text) => text,
            toml::Value::Array(_) => return Err(Error::custom(format!("{key} cannot be a list"))),
            value => value.to_string(),
        };
        if flat.insert(key.clone(), text).is_some() {
            return Err(Error::custom(format!("{key} is given twice")));
        }
    }
    Ok(flat)
}

fn client_tls<'de, D: Deserializer<'de>>(from: D) -> Result<Option<ClientTls>, D::Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "a table with `ca`")]
    struct Tls {
        ca: FilePath,
        server_name: Option<String>,
        certificate: Option<FilePath>,
        key: Option<FilePath>,
    }
    let Tls { ca, server_name, certificate, key } = Tls::deserialize(from)?;
    let identity = match (certificate, key) {
        (Some(certificate), Some(key)) => Some(Identity { certificate: certificate.0, key: key.0 }),
        (None, None) => None,
        _ => return Err(Error::custom("`certificate` and `key` go together")),
    };
    Ok(Some(ClientTls { ca: ca.0, server_name, identity }))
}
