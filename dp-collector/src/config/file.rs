//! The TOML file: its keys, and errors that name the key and line.
//!
//! No error quotes a line of the file, because a line may hold a secret.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use dp_uring::server::{self, Network, NumericId, Secret};
use dp_uring::{Io, ServerTls};
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::value::{self, FilePath, Parsed, optional_duration, optional_size};
use super::{Config, invalid};
use crate::forward::{KafkaConfig, RelayConfig};
use crate::log::{self, AckAfter, At};
use crate::{admin, http};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    #[serde(deserialize_with = "value::path")]
    data: PathBuf,
    #[serde(deserialize_with = "optional_duration")]
    drain: Option<Duration>,
    server: Server,
    limits: Limits,
    log: Log,
    retention: Retention,
    http: http::Config,
    admin: admin::Config,
    kafka: KafkaConfig,
    relay: RelayConfig,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Server {
    listen: Option<Parsed<SocketAddr>>,
    threads: Option<usize>,
    io: Option<Parsed<Io>>,
    allow: Vec<Parsed<Network>>,
    deny: Vec<Parsed<Network>>,
    decrypt_keys: Vec<FilePath>,
    require_signature: bool,
    #[serde(deserialize_with = "optional_duration")]
    keepalive: Option<Duration>,
    #[serde(deserialize_with = "optional_size")]
    send_buffer: Option<usize>,
    #[serde(deserialize_with = "optional_size")]
    receive_buffer: Option<usize>,
    #[serde(deserialize_with = "optional_duration")]
    busy_poll: Option<Duration>,
    #[serde(deserialize_with = "value::server_tls")]
    tls: Option<ServerTls>,
    ids: Vec<Id>,
    users: Vec<User>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct Id {
    group_num: u16,
    stream_num: u16,
    group: String,
    stream: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct User {
    name: String,
    #[serde(deserialize_with = "value::secret")]
    secret: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Limits {
    #[serde(deserialize_with = "optional_size")]
    frame: Option<usize>,
    #[serde(deserialize_with = "optional_size")]
    body: Option<usize>,
    connections: Option<usize>,
    #[serde(deserialize_with = "optional_size")]
    memory: Option<usize>,
    #[serde(deserialize_with = "optional_duration")]
    idle: Option<Duration>,
    #[serde(deserialize_with = "optional_duration")]
    frame_time: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Log {
    partitions: Option<u16>,
    #[serde(deserialize_with = "optional_size")]
    segment_size: Option<u64>,
    ack_after: Option<Parsed<AckAfter>>,
    #[serde(deserialize_with = "optional_size")]
    min_free: Option<u64>,
    max_streams: Option<usize>,
    max_marks: Option<usize>,
    #[serde(deserialize_with = "optional_size")]
    queue_size: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct Retention {
    #[serde(deserialize_with = "optional_size")]
    size: Option<u64>,
    #[serde(deserialize_with = "optional_duration")]
    age: Option<Duration>,
    #[serde(deserialize_with = "optional_size")]
    hard_cap: Option<u64>,
}

impl File {
    fn into_config(self) -> Config {
        let default = Config::new(self.data);
        Config {
            server: self.server.over(self.limits, default.server),
            log: self.log.over(self.retention, default.log),
            http: self.http,
            admin: self.admin,
            kafka: self.kafka,
            relay: self.relay,
            drain: self.drain.unwrap_or(default.drain),
            data: default.data,
        }
    }
}

// These name every field, so that a new setting cannot be left out of the file.

impl Server {
    fn over(self, limits: Limits, default: server::Config) -> server::Config {
        let networks = |list: Vec<Parsed<Network>>| list.into_iter().map(|one| one.0).collect();
        let id = |Id { group_num, stream_num, group, stream }| NumericId {
            group_num,
            stream_num,
            group,
            stream,
        };
        let secret = |User { name, secret }| Secret { user: name, secret };
        server::Config {
            listen: self.listen.map_or(default.listen, |listen| listen.0),
            threads: self.threads.unwrap_or(default.threads),
            io: self.io.map_or(default.io, |io| io.0),
            socket: dp_uring::SocketOptions {
                send_buffer: self.send_buffer,
                receive_buffer: self.receive_buffer,
                keepalive: self.keepalive.or(default.socket.keepalive).filter(|t| !t.is_zero()),
                busy_poll: self.busy_poll,
            },
            tls: self.tls,
            access: server::Access { allow: networks(self.allow), deny: networks(self.deny) },
            ids: self.ids.into_iter().map(id).collect(),
            decrypt_keys: self.decrypt_keys.into_iter().map(|path| path.0).collect(),
            secrets: self.users.into_iter().map(secret).collect(),
            require_signature: self.require_signature,
            limits: server::Limits {
                frame: limits.frame.unwrap_or(default.limits.frame),
                body: limits.body.unwrap_or(default.limits.body),
                connections: limits.connections.unwrap_or(default.limits.connections),
                memory: limits.memory.unwrap_or(default.limits.memory),
                idle: limits.idle.unwrap_or(default.limits.idle),
                frame_time: limits.frame_time.unwrap_or(default.limits.frame_time),
            },
        }
    }
}

impl Log {
    fn over(self, retention: Retention, default: log::Options) -> log::Options {
        let Retention { size, age, hard_cap } = retention;
        log::Options {
            partitions: self.partitions.unwrap_or(default.partitions),
            segment_size: self.segment_size.unwrap_or(default.segment_size),
            ack_after: self.ack_after.map_or(default.ack_after, |when| when.0),
            retention: log::Retention { size, age, hard_cap },
            min_free: self.min_free,
            max_streams: self.max_streams.unwrap_or(default.max_streams),
            max_marks: self.max_marks.unwrap_or(default.max_marks),
            queue_size: self.queue_size.unwrap_or(default.queue_size),
        }
    }
}

pub(super) fn load(path: &Path, amend: &dyn Fn(&mut Config)) -> io::Result<Config> {
    let text = fs::read_to_string(path).at("read", path)?;
    let locate = |at: usize, what: String| {
        let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        invalid(format!("{}, line {line}: {what}", path.display()))
    };
    let start = |error: &toml::de::Error| error.span().map_or(0, |span| span.start);
    let build = |table: Spanned<DeTable<'_>>| {
        let read = || serde_path_to_error::deserialize(toml::Deserializer::from(table));
        let file: File = value::within(path.parent().unwrap_or(path), read).map_err(|error| {
            locate(start(error.inner()), format!("`{}`: {}", error.path(), error.inner().message()))
        })?;
        let mut config = file.into_config();
        amend(&mut config);
        io::Result::Ok(config)
    };

    let table = DeTable::parse(&text).map_err(|e| locate(start(&e), e.message().to_owned()))?;
    let config = build(table.clone())?;
    let Err(error) = config.check() else { return Ok(config) };
    // The checks know values, not keys. The key to blame is one without which the error is gone.
    let complaint = error.to_string();
    let is_to_blame = |key: &[&str]| {
        let mut rest = table.clone();
        remove(rest.get_mut(), key);
        build(rest).is_ok_and(|rest| rest.check().err().is_none_or(|e| e.to_string() != complaint))
    };
    match keys(table.get_ref()).into_iter().find(|(key, _)| is_to_blame(key)) {
        Some((key, at)) => Err(locate(at, format!("`{}`: {complaint}", key.join(".")))),
        None => Err(error),
    }
}

/// Every key with its place in the text, each table after the keys in it.
fn keys<'a>(table: &'a DeTable<'_>) -> Vec<(Vec<&'a str>, usize)> {
    let mut found = Vec::new();
    for (key, value) in table {
        let inner = value.get_ref().as_table().map(keys).unwrap_or_default();
        for (mut names, at) in inner.into_iter().chain([(Vec::new(), key.span().start)]) {
            names.insert(0, key.get_ref());
            found.push((names, at));
        }
    }
    found
}

fn remove(table: &mut DeTable<'_>, key: &[&str]) {
    match key {
        [name] => _ = table.remove(*name),
        [name, rest @ ..] => {
            if let Some(DeValue::Table(inner)) = table.get_mut(*name).map(Spanned::get_mut) {
                remove(inner, rest);
            }
        }
        [] => {}
    }
}
