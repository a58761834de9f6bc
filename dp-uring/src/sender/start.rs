//! All of starting a sender that does not depend on its driver.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::Waker;
use std::time::Instant;

use super::discovery::{self, Endpoint, Found};
use super::fork::Process;
use super::mailbox::Mailbox;
use super::pool::{MIN_MEMORY, Pool};
use super::route::AttrText;
use super::shared::Shared;
use super::stats::Counters;
use super::{Config, Sender, StartError, keys};
use crate::tls::Connector;

/// A sender with its nodes and key, and no I/O thread yet.
pub(super) struct Prepared {
    pub(super) shared: Arc<Shared>,
    /// Whether discovery has failed, and must be tried again soon.
    lost: bool,
}

impl Prepared {
    /// Blocks on discovery. There is one waker for each I/O thread.
    pub(super) fn new(mut config: Config, wakers: Vec<Waker>) -> Result<Self, StartError> {
        check(&config).map_err(StartError::Config)?;
        // The deadline counts from a batch's first record, and must leave time to send it.
        config.linger = config.delivery_timeout.map_or(config.linger, |t| config.linger.min(t / 2));
        let tls = config.tls.as_ref().map(Connector::new).transpose()?;
        let found = match discovery::first(&config) {
            Ok(found) => found,
            Err(error) if config.require_nodes => return Err(StartError::Discovery(error)),
            Err(error) => {
                tracing::warn!("cannot find a node to send to: {error}; retrying");
                Found::default()
            }
        };
        let cipher = config.encryption.as_ref().map(keys::Cipher::new).transpose();
        let cipher = cipher.map_err(StartError::Key)?;
        let own_ip = own_ip(&found.nodes);
        let mut columns = AttrText::default();
        for (key, value) in &config.columns {
            let value = if value == "{{ip}}" { &own_ip } else { value };
            columns.add(key, value).map_err(|error| StartError::Config(error.to_string()))?;
        }
        let shared = Arc::new(Shared {
            columns,
            own_ip,
            tls,
            process: Process::current(),
            started: Instant::now(),
            pool: Pool::new(config.memory),
            mailboxes: wakers.into_iter().map(|waker| Mailbox::new(waker, config.linger)).collect(),
            counters: Counters::new(),
            closed: false.into(),
            max_packet: AtomicUsize::new(usize::MAX),
            cipher: cipher.into(),
            lanes: Default::default(),
            producers: Default::default(),
            ledger: Default::default(),
            config,
        });
        let lost = found.nodes.is_empty();
        found.publish(&shared);
        Ok(Self { shared, lost })
    }

    /// From here on, dropping the sender stops the engines.
    pub(super) fn into_sender(self) -> Result<Sender, StartError> {
        let (producers, threads, refresher) = Default::default();
        let sender = Sender { shared: self.shared, producers, threads, refresher };
        *sender.refresher.lock() = discovery::keep_fresh(&sender.shared, self.lost)?;
        Ok(sender)
    }
}

fn check(config: &Config) -> Result<(), String> {
    if !(MIN_MEMORY..=1 << 40).contains(&config.memory) {
        return Err(format!("memory is {} bytes; give it between 64 KiB and 1 TiB", config.memory));
    }
    let spans =
        [("connect_timeout", config.connect_timeout), ("reply_timeout", config.reply_timeout)];
    if let Some((name, _)) = spans.iter().find(|(_, span)| span.is_zero()) {
        return Err(format!("{name} is zero, so nothing could be sent; give it some time"));
    }
    config.discovery.check()?;
    let users =
        [config.signing.as_ref().map(|s| &s.user), config.encryption.as_ref().map(|e| &e.user)];
    users.into_iter().flatten().try_for_each(|user| keys::check_name("user name", user))
}

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
fn own_ip(nodes: &[Endpoint]) -> String {
    let toward = |node: &SocketAddr| {
        let any = if node.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let socket = UdpSocket::bind(SocketAddr::new(any, 0)).ok()?;
        socket.connect(node).and_then(|()| socket.local_addr()).ok().map(|own| own.ip())
    };
    let found = nodes.iter().flat_map(|node| &node.addresses).find_map(toward);
    found.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string()
}
