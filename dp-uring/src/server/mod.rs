//! A multi-threaded DataProxy server that feeds a [`Sink`].
//!
//! It speaks every message type, validates each frame before the sink sees it, and answers each
//! client in the way that client understands.
//!
//! ```
//! use dp_uring::server::{Ack, Config, Incoming, Outcome, Server, Sink};
//!
//! #[derive(Clone)]
//! struct Print;
//!
//! impl Sink for Print {
//!     fn store(&mut self, batch: Incoming<'_>, ack: Ack) {
//!         for record in batch.records() {
//!             println!("{}: {}", batch.head.stream, record.data.escape_ascii());
//!         }
//!         ack.finish(Outcome::stored());
//!     }
//! }
//!
//! let server = Server::start(Config::new("127.0.0.1:0".parse()?), Print)?;
//! println!("listening on {}", server.local_addr());
//! server.shutdown(std::time::Duration::from_secs(10))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod access;
mod ack;
mod config;
mod connection;
mod directory;
mod door;
mod intake;
mod mailbox;
mod marks;
mod opener;
mod roster;
mod sink;
mod stats;
mod worker;

use std::net::SocketAddr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use dp_core::millis;
use dp_core::session::Rules;
use rustix::process::{Resource, getrlimit};

pub use access::{Access, Network};
pub use ack::{Ack, Finisher, Outcome};
pub use config::{Config, Limits, NumericId, Secret};
pub use dp_core::session::Head;
pub use marks::Marks;
pub use sink::{Incoming, Sink};
pub use stats::{Monitor, Stats};

use crate::{Io, reactor, tls};
#[cfg(feature = "testing")]
pub(crate) use ack::Ending;
pub(crate) use config::within;
use connection::Usage;
use directory::Tables;
use mailbox::{Mail, Mailbox};
use worker::Worker;

/// A running server. Dropping it closes every connection at once; [`shutdown`](Self::shutdown)
/// drains them first.
pub struct Server {
    address: SocketAddr,
    io: Io,
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<io::Result<()>>>,
}

/// What the threads of a server have in common.
struct Shared {
    limits: Limits,
    rules: Rules,
    access: Access,
    tables: Tables,
    keys: Vec<rsa::PrivateKey>,
    tls: Option<tls::Acceptor>,
    mailboxes: Vec<Arc<Mailbox>>,
    connections: AtomicUsize,
}

impl Server {
    /// Listens, and starts the threads, each with a clone of `sink`.
    pub fn start(config: Config, sink: impl Sink + Clone) -> io::Result<Self> {
        config.check()?;
        Self::start_unchecked(config, sink)
    }

    /// Without the floors that protect a real server's clients, which a test server may go under.
    pub(crate) fn start_unchecked(config: Config, sink: impl Sink + Clone) -> io::Result<Self> {
        let shared = Arc::new(Shared::new(&config)?);
        let listener = reactor::bind(config.listen, &config.socket)?;
        let address = listener.local_addr()?;
        let mut server = Self { address, io: config.io, shared, threads: Vec::new() };
        let mut listener = Some(listener);
        // The thread that accepts starts last, when all that it hands connections to are running.
        for index in (0..config.threads).rev() {
            let listener = listener.take_if(|_| index == 0);
            let (shared, sink, io) = (server.shared.clone(), sink.clone(), config.io);
            let (report, started) = mpsc::channel();
            let thread =
                thread::Builder::new().name(format!("dp-server-{index}")).spawn(move || {
                    let worker = Worker::new(shared, index, io, listener, sink)?;
                    let _ = report.send(worker.io());
                    worker.run()
                })?;
            server.threads.push(thread);
            match started.recv() {
                Ok(io) => server.io = io,
                Err(error) => return server.stop(Duration::ZERO).and(Err(io::Error::other(error))),
            }
        }
        Ok(server)
    }

    /// The address that it listens on, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// The kernel interface in use.
    pub fn io(&self) -> Io {
        self.io
    }

    /// A handle on the counters.
    pub fn monitor(&self) -> Monitor {
        Monitor(self.shared.mailboxes.clone())
    }

    /// Stops listening, refuses new data, waits for the sink to finish what it has and for the
    /// replies to go out, and closes. Whatever is left after `timeout` is closed unanswered.
    ///
    /// The error is that of a thread that failed, now or earlier.
    pub fn shutdown(mut self, timeout: Duration) -> io::Result<()> {
        self.stop(timeout)
    }

    fn stop(&mut self, timeout: Duration) -> io::Result<()> {
        self.shared.stop(Instant::now() + timeout.min(Duration::from_secs(86_400)));
        let mut result = Ok(());
        for thread in self.threads.drain(..) {
            let panicked = |_| Err(io::Error::other("a server thread panicked"));
            result = result.and(thread.join().unwrap_or_else(panicked));
        }
        // A connection dealt to a thread that had just ended would stay open with any `Monitor`.
        self.shared.mailboxes.iter().for_each(|mailbox| mailbox.exchange(&mut Mail::default()));
        result
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // A thread that fails has logged it.
        let _ = self.stop(Duration::ZERO);
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Shared {
    fn new(config: &Config) -> io::Result<Self> {
        // Connections must leave the rest of the program descriptors for its files.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let room = descriptors - (descriptors / 4).min(512);
        let connections = config.limits.connections.min(room.try_into().unwrap_or(usize::MAX));
        Ok(Self {
            limits: Limits { connections, ..config.limits },
            rules: Rules {
                idle: millis(config.limits.idle),
                frame_time: millis(config.limits.frame_time),
                require_signature: config.require_signature,
            },
            access: config.access.clone(),
            tables: Tables::new(&config.ids, &config.secrets)?,
            keys: config
                .decrypt_keys
                .iter()
                .map(|at| opener::load_key(at))
                .collect::<io::Result<_>>()?,
            tls: config.tls.as_ref().map(tls::Acceptor::new).transpose()?,
            mailboxes: (0..config.threads).map(|_| Mailbox::new()).collect::<io::Result<_>>()?,
            connections: AtomicUsize::new(0),
        })
    }

    /// Each thread's share of [`Limits::memory`], for each of its two purposes.
    fn allowance(&self) -> Usage {
        let quarter = self.limits.memory / self.mailboxes.len() / 4;
        Usage { sink: quarter, peer: 3 * quarter }
    }

    fn stop(&self, by: Instant) {
        for mailbox in &self.mailboxes {
            mailbox.post(|mail| mail.stop_by = Some(by));
        }
    }
}
