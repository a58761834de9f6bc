//! Admitting connections and dealing them out to the threads.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering;

use dp_core::{Instant, Millis};

use super::{Shared, Stats};
use crate::reactor::Reactor;
use crate::throttle::{Throttle, warn_throttled};

/// How long accepting rests after an error. Clients wait in the kernel's backlog meanwhile.
const REST: Millis = 100;

#[derive(Default)]
pub(super) struct Door {
    next_thread: usize,
    pub(super) reopens_at: Option<Instant>,
    denials: Throttle,
    shortages: Throttle,
}

impl Door {
    pub(super) fn handle_accepted(
        &mut self,
        stream: TcpStream,
        shared: &Shared,
        stats: &mut Stats,
    ) {
        // An error means that the peer has gone again.
        let Ok(peer) = stream.peer_addr() else { return };
        let limit = shared.limits.connections;
        if !shared.access.permits(peer.ip()) {
            stats.denied += 1;
            warn_throttled!(self.denials, "turned {peer} away: the address lists exclude it");
        } else if shared.connections.load(Ordering::Relaxed) >= limit {
            stats.over_limit += 1;
            warn_throttled!(
                self.shortages,
                "turned {peer} away: {limit} connections are open; \
                 raise the connection limit or `ulimit -n`"
            );
        } else {
            stats.accepted += 1;
            shared.connections.fetch_add(1, Ordering::Relaxed);
            let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
            shared.mailboxes[self.next_thread].post(|mail| mail.arrivals.push((stream, peer)));
            self.next_thread = (self.next_thread + 1) % shared.mailboxes.len();
        }
    }

    pub(super) fn handle_error(&mut self, error: &io::Error, now: Instant, stats: &mut Stats) {
        stats.accept_errors += 1;
        self.reopens_at = Some(now + REST);
        warn_throttled!(self.shortages, "cannot accept connections for now: {error}");
    }

    pub(super) fn handle_time(&mut self, now: Instant, reactor: &mut Reactor) {
        if self.reopens_at.take_if(|due| now.has_reached(*due)).is_some() {
            reactor.accept();
        }
    }
}
