//! Which nodes to be connected to, and when to give up on a connection.

use super::tables::{Index, Link};
use super::{Action, CloseReason, Conn, HOSTED, Node, NodeId, Sender};
use crate::Instant;
use crate::time::Alarm;

/// Failures in a row after which an unshuffled node gives way to the next: a few seconds, so that a
/// restart does not move a sender away.
const PATIENCE: u8 = 6;

impl Sender<'_> {
    /// Adds a server, or gives `None` when the node table is full.
    pub fn add_node(&mut self) -> Option<NodeId> {
        let place = self.nodes.iter().position(|node| node.link == Link::Vacant)?;
        let rank = if self.config.shuffles() { self.random_rank() } else { place as u16 };
        let index = place as Index;
        let node = self.node(index);
        *node = Node { link: Link::Down, rank, generation: node.generation, ..Node::EMPTY };
        self.nodes_used = self.nodes_used.max(index + 1);
        self.reranked = true;
        Some(NodeId(index))
    }

    /// Removes a server, once what is in flight to it has been answered.
    pub fn retire_node(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(id.index()) else { return };
        (node.retired, node.rest) = (true, Alarm::OFF);
        node.link = match node.link {
            Link::Down => Link::Vacant,
            Link::Connecting => Link::Closing(CloseReason::Drained),
            Link::Open => Link::Draining,
            other => other,
        };
        self.reranked = true;
    }

    /// Picks the nodes afresh, if they are shuffled. Old connections serve until the new are up.
    pub fn repick(&mut self) {
        if self.config.shuffles() {
            for index in 0..self.nodes_used {
                let rank = self.random_rank();
                let node = self.node(index);
                node.rank = rank;
                if !node.wanted {
                    node.failures = 0;
                }
            }
            self.reranked = true;
        }
    }

    /// Whether [`shut_down`](Self::shut_down) would lose nothing. Once a batch has ended as only
    /// `written`, heartbeats must be answered too: a reply that meets a closed socket resets the
    /// connection, and with it the frames that the server has yet to read.
    pub fn is_finished(&self, written: bool) -> bool {
        self.pending == 0 && !(written && self.known().iter().any(Node::is_awaited))
    }

    /// The connection that [`Action::Connect`] asked for is up.
    pub fn handle_connected(&mut self, now: Instant, conn: Conn) {
        if let Some(node) = self.current(conn).filter(|node| node.link == Link::Connecting) {
            (node.link, node.since, node.answered) = (Link::Open, now, now);
        }
    }

    /// Connecting failed, or the connection broke, or what came on it was not a reply.
    pub fn handle_closed(&mut self, now: Instant, conn: Conn) {
        let Some(node) = self.current(conn) else { return };
        if HOSTED && node.is_connected() {
            self.blame_largest(conn.node.0);
        }
        self.take_down(now, conn.node.0);
    }

    /// The node of `conn`, if that is still its connection.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn current(&mut self, conn: Conn) -> Option<&mut Node> {
        let live = |node: &Node| node.is_connected() || node.link == Link::Connecting;
        self.nodes.get_mut(conn.node.index()).filter(|n| n.generation == conn.generation && live(n))
    }

    pub(super) fn conn(&mut self, index: Index) -> Conn {
        Conn { node: NodeId(index), generation: self.node(index).generation }
    }

    /// Counts a failure against a node, and rests it. Failures during the rest come from frames
    /// sent before it, and do not count again.
    #[cfg_attr(target_os = "none", inline(never))]
    pub(super) fn rest_node(&mut self, now: Instant, index: Index) {
        let node = &mut self.nodes[usize::from(index)];
        if node.rest.is_off() {
            node.rest.advance(now + self.config.backoff.next(&mut node.failures, &mut self.jitter));
            self.reranked = true;
        }
    }

    pub(super) fn poll_nodes(&mut self, now: Instant) -> Option<Action> {
        if HOSTED && self.repick_at.ring(now) {
            self.repick();
        }
        if core::mem::take(&mut self.reranked) {
            self.choose(now);
        }
        let settled = self.known().iter().all(|node| !node.wanted || node.is_open());
        (0..self.nodes_used).find_map(|index| self.poll_node(now, index, settled))
    }

    fn poll_node(&mut self, now: Instant, index: Index, settled: bool) -> Option<Action> {
        let (config, probing, conn) = (self.config, HOSTED && self.probing, self.conn(index));
        let node = self.node(index);
        node.rest.ring(now);
        if node.is_open() && !node.wanted && settled {
            node.link = Link::Draining;
        }
        let due = node.deadline(config).is_some_and(|at| now.has_reached(at));
        let greet = (config.greet || probing || node.doubted) && !node.proven && !node.is_awaited();
        let reason = match node.link {
            Link::Down if node.wanted && node.rest.is_off() => {
                (node.link, node.since) = (Link::Connecting, now);
                return Some(Action::Connect(conn));
            }
            Link::Closing(reason) => reason,
            Link::Connecting if due => CloseReason::ConnectTimeout,
            Link::Draining if !node.is_awaited() => CloseReason::Drained,
            Link::Open | Link::Draining if due && node.is_awaited() => CloseReason::Silent,
            Link::Open if due || greet => {
                (node.owes_heartbeat, node.since) = (true, now);
                return Some(Action::Heartbeat(conn));
            }
            _ => return None,
        };
        node.doubted |= reason == CloseReason::Silent;
        self.take_down(now, index);
        Some(Action::Close(conn, reason))
    }

    /// Ends a node's connection: what was in flight on it waits to be sent again.
    fn take_down(&mut self, now: Instant, index: Index) {
        self.recall(index);
        let node = self.node(index);
        let Node { rank, failures, wanted, retired, doubted, generation, .. } = *node;
        let (link, generation) = (Link::Down, generation.wrapping_add(1));
        *node = Node { generation, ..Node::EMPTY };
        if !retired {
            *node = Node { link, rank, failures, wanted, doubted, ..*node };
            self.rest_node(now, index);
        }
    }

    /// Wants the nodes with the fewest failures, and among those the lowest ranks.
    fn choose(&mut self, now: Instant) {
        let patience = if self.config.shuffles() { 1 } else { PATIENCE };
        let key = |index: usize, node: &Node| {
            (u32::from(node.failures / patience) << 16 | u32::from(node.rank), index)
        };
        let mut spare = false;
        for index in 0..self.nodes_used {
            let node = *self.node(index);
            let own = key(index.into(), &node);
            let others = self.known().iter().enumerate();
            let better = others.filter(|(i, other)| other.is_listed() && key(*i, other) < own);
            let wanted = node.is_listed() && better.count() < self.config.connections.max(1).into();
            self.node(index).wanted = wanted;
            spare |= node.is_listed() && !wanted;
        }
        let interval = self.config.repick_interval.filter(|_| spare && self.config.shuffles());
        match interval {
            None => self.repick_at = Alarm::OFF,
            Some(_) if !self.repick_at.is_off() => {}
            Some(span) => self.repick_at.advance(now + self.jitter.spread(span).max(1)),
        }
    }

    fn random_rank(&mut self) -> u16 {
        self.jitter.below(1 << 16) as u16
    }
}
