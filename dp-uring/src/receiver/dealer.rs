//! The sink that chooses each batch's queue.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::task::Waker;

use dp_proto::Code;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use parking_lot::Mutex;

use super::batch::Spares;
use super::{Batch, Count, Queue};
use crate::server::{Ack, Head, Incoming, Sink};

/// Keys and streams that get their queue in turn. Later ones get it by their hash, which takes no
/// memory and is as lasting.
const MAX_ROUTES: usize = 100_000;
const MAX_PEERS: usize = 1 << 16;

#[derive(Clone)]
pub(super) struct Dealer {
    queues: Arc<[Queue]>,
    ledger: Arc<Mutex<Ledger>>,
    spares: Arc<Spares>,
    /// Queues that were empty when this turn gave them a batch. Their consumers are woken once, at
    /// its end.
    filled: Vec<usize>,
    _serving: Arc<Serving>,
}

/// What the server's threads have to agree on.
#[derive(Default)]
pub(super) struct Ledger {
    hasher: RandomState,
    /// By the name's hash. Two names with one hash merely share a queue.
    routes: HashMap<u64, usize>,
    peers: HashMap<IpAddr, Count>,
}

/// Ends with the last server thread, however that ends. No batch can be acknowledged after that.
struct Serving(Arc<[Queue]>);

impl Dealer {
    pub(super) fn new(queues: Arc<[Queue]>, ledger: Arc<Mutex<Ledger>>) -> Self {
        let _serving = Arc::new(Serving(queues.clone()));
        Self { queues, ledger, spares: Arc::default(), filled: Vec::new(), _serving }
    }
}

impl Sink for Dealer {
    fn has_room(&mut self, head: &Head<'_>, _: SocketAddr, waker: &Waker) -> bool {
        let index = self.ledger.lock().route(head.into(), self.queues.len());
        self.queues[index].has_room(waker)
    }

    fn store(&mut self, incoming: Incoming<'_>, ack: Ack) {
        let name = Name::from(incoming.head);
        let batch = Batch::new(incoming, ack, &self.spares);
        let (peer, count) = (batch.peer().ip(), batch.count());
        // Held over the push, so that a batch in a consumer's hands is in the counts.
        let mut ledger = self.ledger.lock();
        let index = ledger.route(name, self.queues.len());
        match self.queues[index].push(batch) {
            Ok(was_empty) => {
                ledger.count(peer, count);
                self.filled.extend(was_empty.then_some(index));
            }
            Err(batch) => batch.refuse(Code::DRAINING, Code::DRAINING.meaning()),
        }
    }

    fn end_turn(&mut self) {
        self.filled.drain(..).for_each(|index| self.queues[index].announce());
    }
}

/// What a batch is routed by.
#[derive(Clone, Copy, Hash)]
enum Name<'a> {
    Key(&'a str),
    Stream(&'a str, &'a str),
}

impl<'a> From<&Head<'a>> for Name<'a> {
    fn from(head: &Head<'a>) -> Self {
        head.key.map_or(Self::Stream(head.group, head.stream), Self::Key)
    }
}

impl Ledger {
    pub(super) fn enqueued(&self) -> BTreeMap<IpAddr, Count> {
        self.peers.iter().map(|(peer, count)| (*peer, *count)).collect()
    }

    fn route(&mut self, name: Name<'_>, queues: usize) -> usize {
        if queues == 1 {
            return 0;
        }
        let (hash, known) = (self.hasher.hash_one(name), self.routes.len());
        match known < MAX_ROUTES {
            true => *self.routes.entry(hash).or_insert(known % queues),
            false => self.routes.get(&hash).copied().unwrap_or(hash as usize % queues),
        }
    }

    fn count(&mut self, peer: IpAddr, count: Count) {
        let fits = self.peers.len() < MAX_PEERS || self.peers.contains_key(&peer);
        let peer = if fits { peer } else { Ipv6Addr::UNSPECIFIED.into() };
        *self.peers.entry(peer).or_default() += count;
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.0.iter().for_each(Queue::abandon);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_past_the_table_keep_their_queue_too() {
        let mut ledger = Ledger::default();
        let mut routes = || -> Vec<_> {
            (0..MAX_ROUTES + 300).map(|key| ledger.route(Name::Key(&key.to_string()), 3)).collect()
        };
        let (first, second) = (routes(), routes());
        assert_eq!(first, second);
        assert!(first[..MAX_ROUTES].iter().enumerate().all(|(key, &queue)| queue == key % 3));
        assert!((0..3).all(|queue| first[MAX_ROUTES..].contains(&queue)));
        assert_eq!(ledger.routes.len(), MAX_ROUTES);
    }

    #[test]
    fn peers_past_the_table_share_one_count() {
        let mut ledger = Ledger::default();
        for peer in (0..MAX_PEERS as u32 + 5).chain([0]) {
            ledger.count(peer.to_be_bytes().into(), Count { batches: 1, records: 2 });
        }
        let counts = ledger.enqueued();
        assert_eq!(counts[&IpAddr::from([0; 4])].batches, 2);
        assert_eq!(counts[&IpAddr::from([0; 16])], Count { batches: 5, records: 10 });
    }
}
