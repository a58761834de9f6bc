//! Finding the nodes, and keeping the list fresh.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use dp_core::{Jitter, millis};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::keys::{self, Cipher};
use super::mailbox::Command;
use super::manager::Cluster;
use super::shared::Shared;
use super::{Config, Manager};
use crate::throttle::{Throttle, warn_throttled};

/// How soon to ask again when there is no list, or none of its nodes is up.
const WHEN_LOST: Duration = Duration::from_secs(5);

/// Where a sender's list of nodes comes from. An empty or failed answer keeps the last good list.
#[derive(Clone)]
pub enum Discovery {
    /// One node for each `host:port`. Names are resolved again at each refresh.
    Static(Vec<String>),
    /// One node for each address of this `name:port`.
    Dns(String),
    /// InLong's Manager.
    Manager(Manager),
    /// The caller's own registry, which gives a list as for `Static`.
    Custom(Arc<dyn Fn() -> io::Result<Vec<String>> + Send + Sync>),
}

/// One node.
#[derive(Clone)]
pub(super) struct Endpoint {
    /// Tells it from the others, and stands in logs.
    pub(super) name: String,
    /// What its certificate must hold.
    pub(super) host: String,
    /// Ways to reach it, tried in turn. Empty while its name does not resolve.
    pub(super) addresses: Vec<SocketAddr>,
}

#[derive(Default)]
pub(super) struct Found {
    pub(super) nodes: Vec<Endpoint>,
    max_packet: Option<usize>,
    /// The Manager changes this to have senders pick their nodes afresh.
    switch: Option<i64>,
}

impl Discovery {
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self::Static(list) if list.is_empty() => Err("the list of nodes is empty".into()),
            Self::Static(list) => list.iter().try_for_each(|node| split(node).map(drop)),
            Self::Dns(name) => split(name).map(drop),
            Self::Manager(manager) => manager.service.check(),
            Self::Custom(_) => Ok(()),
        }
    }

    fn find(&self) -> io::Result<Found> {
        let listed = |list: &[String]| {
            let nodes: Result<Vec<_>, _> = list.iter().map(|node| split(node)).collect();
            Found::resolve(nodes.map_err(io::Error::other)?)
        };
        match self {
            Self::Static(list) => listed(list),
            Self::Custom(ask) => listed(&ask()?),
            Self::Manager(manager) => Found::of(&manager.ask()?),
            Self::Dns(name) => {
                let mut found = listed(std::slice::from_ref(name))?;
                let Endpoint { host, addresses, .. } = found.nodes.remove(0);
                found.nodes.extend(addresses.into_iter().map(|address| Endpoint {
                    name: address.to_string(),
                    host: host.clone(),
                    addresses: vec![address],
                }));
                Ok(found)
            }
        }
    }

    fn can_change(&self) -> bool {
        let is_address =
            |node: &String| split(node).is_ok_and(|(host, _)| host.parse::<IpAddr>().is_ok());
        !matches!(self, Self::Static(list) if list.iter().all(is_address))
    }
}

impl fmt::Debug for Discovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static(list) => f.debug_tuple("Static").field(list).finish(),
            Self::Dns(name) => f.debug_tuple("Dns").field(name).finish(),
            Self::Manager(manager) => manager.fmt(f),
            Self::Custom(_) => f.write_str("Custom"),
        }
    }
}

impl Found {
    fn of(cluster: &Cluster) -> io::Result<Self> {
        let (max_packet, switch) = (cluster.max_packet(), cluster.is_switch);
        Ok(Self { max_packet, switch, ..Self::resolve(cluster.nodes())? })
    }

    /// Fails unless at least one node has an address.
    fn resolve<'a>(nodes: impl IntoIterator<Item = (&'a str, u16)>) -> io::Result<Self> {
        let mut trouble = io::Error::other("the list of nodes is empty");
        let mut endpoint = |(host, port): (&str, u16)| {
            let name = if host.contains(':') {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            };
            let resolved = (host, port).to_socket_addrs().map_err(|error| {
                trouble = io::Error::other(format!("cannot resolve {host:?}: {error}"));
            });
            let mut addresses: Vec<_> = resolved.into_iter().flatten().collect();
            // Servers listen on IPv4 by default.
            addresses.sort_by_key(SocketAddr::is_ipv6);
            Endpoint { name, host: host.into(), addresses }
        };
        let nodes: Vec<_> = nodes.into_iter().map(&mut endpoint).collect();
        let any = nodes.iter().any(|node| !node.addresses.is_empty());
        if any { Ok(Self { nodes, ..Self::default() }) } else { Err(trouble) }
    }

    pub(super) fn publish(mut self, shared: &Shared) {
        // Of a long list only the head is used, and it should differ from sender to sender.
        if shared.config.shuffle {
            let seed = keys::random().map_or(0, u64::from_ne_bytes);
            fastrand::Rng::with_seed(seed).shuffle(&mut self.nodes);
        } else if matches!(shared.config.discovery, Discovery::Dns(_) | Discovery::Manager(_)) {
            // Nobody chose their order, so each host gets one of its own that lasts across runs.
            let seed = xxh3_64(rustix::system::uname().nodename().to_bytes());
            self.nodes.sort_by_key(|node| xxh3_64_with_seed(node.name.as_bytes(), seed));
        }
        shared.max_packet.store(self.max_packet.unwrap_or(usize::MAX), Relaxed);
        let nodes: Arc<[Endpoint]> = self.nodes.into();
        for mailbox in &shared.mailboxes {
            mailbox.post(Command::Nodes(nodes.clone(), self.switch));
        }
    }
}

/// The list to start with.
pub(super) fn first(config: &Config) -> io::Result<Found> {
    config.discovery.find().or_else(|error| match &config.discovery {
        Discovery::Manager(manager) if let Some(cluster) = manager.cached() => {
            tracing::warn!("{error}; using the node list from an earlier run");
            Found::of(&cluster)
        }
        _ => Err(error),
    })
}

/// Starts a thread that refreshes the list and the key, if they can change. Dropping the result
/// ends it, at once or after the call that it is making.
pub(super) fn keep_fresh(shared: &Arc<Shared>, lost: bool) -> io::Result<Option<mpsc::Sender<()>>> {
    let config = &shared.config;
    let changes = config.discovery.can_change() || config.encryption.is_some();
    if !(lost || changes && config.refresh_interval.is_some()) {
        return Ok(None);
    }
    let (shared, (alive, stop)) = (shared.clone(), mpsc::channel());
    let jitter = Jitter::new(u32::from_ne_bytes(keys::random()?));
    thread::Builder::new()
        .name("dp-discover".into())
        .spawn(move || refresh(&shared, &stop, jitter))?;
    Ok(Some(alive))
}

fn refresh(shared: &Shared, stop: &mpsc::Receiver<()>, mut jitter: Jitter) {
    let config = &shared.config;
    let mut spread = |span| Duration::from_millis(jitter.spread(millis(span)).max(1).into());
    let interval = config.refresh_interval.unwrap_or(Duration::MAX);
    let (mut due, mut log) = (Instant::now() + spread(interval), Throttle::default());
    loop {
        let wait = due.saturating_duration_since(Instant::now()).min(spread(WHEN_LOST));
        if stop.recv_timeout(wait) != Err(mpsc::RecvTimeoutError::Timeout) {
            return;
        }
        let is_due = Instant::now() >= due;
        if is_due || shared.counters.active_nodes.get() == 0 {
            match config.discovery.find() {
                Ok(found) => found.publish(shared),
                Err(error) => warn_throttled!(log, "{error}; keeping the last node list"),
            }
        }
        if is_due {
            match config.encryption.as_ref().map(Cipher::new).transpose() {
                Ok(cipher) => *shared.cipher.write() = cipher,
                Err(error) => warn_throttled!(log, "{error}; keeping the last key"),
            }
            due = Instant::now() + spread(interval);
        }
    }
}

fn split(node: &str) -> Result<(&str, u16), String> {
    let parts = node.trim().rsplit_once(':').and_then(|(host, port)| {
        let host = Some(host.trim_matches(['[', ']'])).filter(|host| !host.is_empty())?;
        Some((host, port.parse().ok().filter(|&port| port > 0)?))
    });
    parts.ok_or_else(|| format!("{node:?} is not an address like 127.0.0.1:46801 or host:46801"))
}
