//! The addresses and connections behind the core's node ids.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use dp_core::sender::{Conn, NodeId, Sender};

use super::Config;
use super::discovery::Endpoint;
use super::link::Link;
use crate::throttle::Throttle;
use crate::tls::Connector;

#[derive(Default)]
pub(super) struct Peers {
    /// By [`NodeId::index`].
    peers: Vec<Peer>,
    /// Why the latest connection failed, until a node answers.
    pub(super) trouble: Option<Arc<str>>,
    log: Throttle,
}

struct Peer {
    id: NodeId,
    endpoint: Endpoint,
    listed: bool,
    /// Which of the endpoint's addresses to dial. It moves on after a connection that never answered.
    address: usize,
    link: Option<Link>,
    answered: bool,
    /// Whether a warning about it awaits good news.
    reported: bool,
}

impl Peers {
    /// Of a longer list, so many nodes are kept.
    pub(super) fn most(config: &Config) -> usize {
        (2 * usize::from(config.connections)).clamp(64, 1024)
    }

    /// Retires the nodes that are no longer listed, and adds the new ones.
    pub(super) fn update(&mut self, list: &[Endpoint], core: &mut Sender<'_>, config: &Config) {
        let mut kept = 0;
        for peer in self.peers.iter_mut().filter(|peer| peer.listed) {
            if let Some(endpoint) = list.iter().find(|new| new.name == peer.endpoint.name) {
                // A name that does not resolve just now keeps the addresses it had.
                if !endpoint.addresses.is_empty() {
                    peer.endpoint = endpoint.clone();
                }
                kept += 1;
            } else {
                peer.listed = false;
                core.retire_node(peer.id);
            }
        }
        for endpoint in list {
            let known = self.peers.iter().any(|p| p.listed && p.endpoint.name == endpoint.name);
            let room = !known && kept < Self::most(config);
            let Some(id) = room.then(|| core.add_node()).flatten() else { continue };
            let (endpoint, (address, link, answered, reported)) =
                (endpoint.clone(), Default::default());
            let peer = Peer { id, endpoint, listed: true, address, link, answered, reported };
            match self.peers.get_mut(id.index()) {
                Some(place) => *place = peer,
                None => self.peers.push(peer),
            }
            kept += 1;
        }
    }

    /// Sets up a link, and gives the address to connect it to.
    pub(super) fn dial(&mut self, conn: Conn, tls: Option<&Connector>) -> io::Result<SocketAddr> {
        let peer = &mut self.peers[conn.node.index()];
        let Endpoint { host, addresses, .. } = &peer.endpoint;
        let index = peer.address.checked_rem(addresses.len());
        let address =
            addresses[index.ok_or_else(|| io::Error::other("the name does not resolve"))?];
        peer.link = Some(Link::new(conn, tls.map(|tls| tls.connect(host)).transpose()?));
        Ok(address)
    }

    pub(super) fn link(&mut self, conn: Conn) -> Option<&mut Link> {
        self.peers.get_mut(conn.node.index())?.link.as_mut().filter(|link| link.conn == conn)
    }

    pub(super) fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.peers.iter_mut().filter_map(|peer| peer.link.as_mut())
    }

    pub(super) fn note_answer(&mut self, conn: Conn) {
        let peer = &mut self.peers[conn.node.index()];
        (peer.answered, self.trouble) = (true, None);
        if std::mem::take(&mut peer.reported) {
            tracing::info!("{} is answering again", peer.endpoint.name);
        }
    }

    /// Forgets a connection, and says why it failed if it did.
    pub(super) fn hang_up(&mut self, conn: Conn, why: Option<&dyn Display>) {
        let peer = &mut self.peers[conn.node.index()];
        peer.link = None;
        if !std::mem::take(&mut peer.answered) {
            peer.address = peer.address.wrapping_add(1);
        }
        let Some(why) = why else { return };
        let trouble =
            self.trouble.insert(format!("cannot send to {}: {why}", peer.endpoint.name).into());
        if self.log.admit().is_some() {
            peer.reported = true;
            tracing::warn!("{trouble}; retrying");
        }
    }
}
