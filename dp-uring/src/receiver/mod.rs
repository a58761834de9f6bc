//! A server for programs that are their own collector: batches go to queues in memory, not to disk.
//!
//! A sender is answered when a consumer has [finished](Batch::finish) its batch, so delivery is at
//! least once, and a slow consumer slows only the connections that feed it.
//!
//! ```
//! use std::thread;
//! use std::time::Duration;
//!
//! use dp_uring::receiver::{Queues, Receiver};
//! use dp_uring::server::Config;
//!
//! let queues = Queues { count: 4, ..Queues::default() };
//! let receiver = Receiver::start(Config::new("127.0.0.1:0".parse()?), queues)?;
//! thread::scope(|scope| {
//!     for queue in receiver.queues() {
//!         scope.spawn(|| {
//!             while let Ok(batch) = queue.recv() {
//!                 for record in batch.records() {
//!                     println!("{}: {}", batch.stream(), record.data.escape_ascii());
//!                 }
//!                 batch.finish();
//!             }
//!         });
//!     }
//!     // Later, on a signal for instance:
//!     receiver.close(Duration::from_secs(10))
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod dealer;
mod queue;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;

pub use batch::Batch;
pub use queue::{Queue, RecvError};

use crate::server::{self, Config, Monitor, Server};
use dealer::{Dealer, Ledger};

/// Listens for senders and deals their batches out to bounded queues.
///
/// A batch goes by its `partitionKey`, or without one by its group and stream. Each of those is
/// given the next queue in turn when it is first seen, and keeps it.
///
/// Dropping it is [`close`](Self::close) with no time to drain.
pub struct Receiver {
    server: Mutex<Option<Server>>,
    address: SocketAddr,
    monitor: Monitor,
    queues: Arc<[Queue]>,
    ledger: Arc<Mutex<Ledger>>,
}

/// How many queues there are, and how much each holds.
///
/// A queue that reaches either bound takes no more until it is half empty. Each server thread can
/// take it one batch past the bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queues {
    /// The number of queues. Default 1; at most 65,536.
    pub count: usize,
    /// Batches waiting in one queue. Default 1,024.
    pub batches: usize,
    /// Memory held by the batches waiting in one queue, which are decompressed. Default 4 MiB.
    pub bytes: usize,
}

/// Whether batches can arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// It listens, and no sender is connected.
    Connecting,
    /// At least one sender is connected.
    Ready,
    /// It was closed, or its server failed.
    Closed,
}

/// An amount of data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    /// Batches.
    pub batches: u64,
    /// Records in those batches.
    pub records: u64,
}

/// A receiver's counters since it started.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Put on a queue, by the sender's address. Past 65,536 addresses, the rest share `::`.
    pub enqueued: BTreeMap<IpAddr, Count>,
    /// Taken by consumers.
    pub dequeued: Count,
    /// Waiting now, by queue.
    pub pending: Vec<Count>,
    /// Connections, refusals and the like.
    pub server: server::Stats,
}

impl Receiver {
    /// Listens, and starts the server's threads.
    pub fn start(config: Config, queues: Queues) -> io::Result<Self> {
        server::within("the number of queues", queues.count, 1, 1 << 16)?;
        server::within("a queue's bound in batches", queues.batches, 1, usize::MAX)?;
        server::within("a queue's bound in bytes", queues.bytes, 1, usize::MAX)?;
        let queues: Arc<[Queue]> = (0..queues.count).map(|_| Queue::new(queues)).collect();
        let ledger = Arc::<Mutex<Ledger>>::default();
        let server = Server::start(config, Dealer::new(queues.clone(), ledger.clone()))?;
        let (address, monitor) = (server.local_addr(), server.monitor());
        Ok(Self { server: Mutex::new(Some(server)), address, monitor, queues, ledger })
    }

    /// The address that it listens on, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The queues. Clone one to move it to a thread or task. Each needs a consumer.
    pub fn queues(&self) -> &[Queue] {
        &self.queues
    }

    /// Whether batches can arrive.
    pub fn status(&self) -> Status {
        if self.queues.iter().any(Queue::is_closed) {
            Status::Closed
        } else if self.monitor.stats().connections == 0 {
            Status::Connecting
        } else {
            Status::Ready
        }
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        let (mut dequeued, mut pending) = (Count::default(), Vec::new());
        for (taken, waiting) in self.queues.iter().map(Queue::counts) {
            dequeued += taken;
            pending.push(waiting);
        }
        let enqueued = self.ledger.lock().enqueued();
        Stats { enqueued, dequeued, pending, server: self.monitor.stats() }
    }

    /// Takes no more batches and wakes every waiting consumer. Then it gives them `timeout` to
    /// finish those that are queued or in their hands. The rest are never acknowledged, so their
    /// senders send them again.
    ///
    /// The error is that of a server thread that failed, now or earlier.
    pub fn close(&self, timeout: Duration) -> io::Result<()> {
        self.queues.iter().for_each(Queue::close);
        // The lock is held throughout, so that a second call also returns only when all is over.
        let mut server = self.server.lock();
        server.take().map_or(Ok(()), |server| server.shutdown(timeout))
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Default for Queues {
    fn default() -> Self {
        Self { count: 1, batches: 1024, bytes: 4 << 20 }
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.batches += other.batches;
        self.records += other.records;
    }
}
