//! Sending records to DataProxy nodes.
//!
//! A [`Producer`] appends records to a batch of its own and compresses it when it is full. An I/O
//! thread takes it from there, and does as the state machine of [`dp_core::sender`] says.

mod batch;
mod batches;
mod biased;
mod by_name;
mod config;
mod discovery;
mod engine;
mod error;
mod failure;
mod filling;
mod fork;
mod http;
mod keys;
mod lingering;
mod link;
mod mailbox;
mod manager;
mod peers;
mod pool;
mod prefetch;
mod producer;
mod receipt;
mod route;
mod seal;
mod shared;
mod spin;
mod start;
mod stats;
mod threads;
#[cfg(feature = "tokio-uring")]
mod tokio_driver;
mod wait;

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fmt, mem};

use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::sync::oneshot;

pub use batch::Batch;
pub use config::Config;
pub use discovery::Discovery;
pub use dp_core::sender::{Format, Position};
pub use dp_proto::{AckMode, Code};
pub use error::{Actor, Refusal, SendError, StartError};
pub use failure::{Cause, Failure, Undelivered};
pub use http::Http;
pub use keys::{Encryption, Login, PublicKey};
pub use manager::Manager;
pub use producer::{Producer, WaitError};
pub use receipt::{Delivery, Outcome, Receipt};
pub use route::Route;
pub use stats::Stats;

use crate::reactor::Waker;
use by_name::ByName;
use mailbox::Command;
use shared::Shared;
use start::Prepared;
pub(crate) use wait::block_on;

/// Batches, compresses and delivers records. Any number of threads can use one.
///
/// Every record that a `send` accepts gets exactly one outcome. Dropping the sender closes it,
/// waiting for [`Config::drop_timeout`], and logs an error if anything was left.
pub struct Sender {
    shared: Arc<Shared>,
    producers: RwLock<ByName>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    refresher: Mutex<Option<mpsc::Sender<()>>>,
}

impl Sender {
    /// Finds the nodes and starts connecting. It does not wait for a connection: records queue
    /// until there is one.
    pub fn start(config: Config) -> Result<Self, StartError> {
        let count = config.io_threads.clamp(1, 256);
        let wakers = (0..count).map(|_| Waker::new()).collect::<Result<Vec<_>, _>>()?;
        let prepared = Prepared::new(
            config,
            wakers.iter().map(|waker| Arc::new(waker.clone()).into()).collect(),
        )?;
        let sender = prepared.into_sender()?;
        for (index, waker) in wakers.into_iter().enumerate() {
            match threads::spawn(sender.shared.clone(), index, waker) {
                Ok(thread) => sender.threads.lock().push(thread),
                Err(error) => {
                    sender.shared.mailboxes[index..].iter().for_each(|mailbox| _ = mailbox.shut());
                    return Err(error.into());
                }
            }
        }
        Ok(sender)
    }

    /// A handle for sending to `route`. It is the fastest way, and has every kind of send.
    pub fn producer(&self, route: Route) -> Result<Producer, SendError> {
        Producer::new(&self.shared, route)
    }

    /// Queues a record as [`Producer::send`] does, through a producer that all callers share.
    pub fn send(&self, group: &str, stream: &str, record: &[u8]) -> Result<(), SendError> {
        self.shared.check_open()?;
        let producers = self.producers.read();
        let known = match producers.get(group, stream) {
            Some(producer) if producer.0.try_append(record, false)?.is_some() => return Ok(()),
            known => known.map(|producer| producer.0.clone()),
        };
        // Waiting for room must not keep other callers from adding a stream.
        drop(producers);
        let handle = match known {
            Some(handle) => handle,
            None => {
                let new = self.producer(Route::new(group, stream))?;
                self.producers.write().add(new).0.clone()
            }
        };
        Producer(handle).send(record)
    }

    /// Blocks until every record sent so far has an outcome, and reports the failures that nobody
    /// has learnt of yet.
    pub fn flush(&self) -> Result<(), Undelivered> {
        block_on(self.flush_async(), None).unwrap_or_else(|| self.cannot_wait())
    }

    /// Like [`flush`](Self::flush), without blocking.
    pub async fn flush_async(&self) -> Result<(), Undelivered> {
        self.settle(None).await
    }

    /// Stops accepting records, delivers those it has for at most `timeout`, and reports as
    /// [`flush`](Self::flush) does.
    pub fn close(&self, timeout: Duration) -> Result<(), Undelivered> {
        let Some(result) = block_on(self.close_async(timeout), None) else {
            return self.cannot_wait();
        };
        if !self.shared.process.is_forked() {
            mem::take(&mut *self.threads.lock()).into_iter().for_each(|thread| _ = thread.join());
        }
        result
    }

    /// Like [`close`](Self::close), without blocking.
    pub async fn close_async(&self, timeout: Duration) -> Result<(), Undelivered> {
        self.settle(Some(timeout)).await
    }

    /// Counters and gauges.
    pub fn stats(&self) -> Stats {
        self.shared.counters.snapshot()
    }

    /// Adds this sender's metrics, named `dp_sender_*`. Give each sender a registry of its own, or
    /// a sub-registry with a prefix: labels alone would describe each metric twice on one page.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.shared.counters.register(registry);
    }

    async fn settle(&self, close_within: Option<Duration>) -> Result<(), Undelivered> {
        let shared = &self.shared;
        if shared.process.is_forked() {
            return self.cannot_wait();
        }
        if close_within.is_some() {
            shared.bar();
            self.refresher.lock().take();
        }
        shared.seal_all();
        let mut answers = Vec::new();
        for mailbox in &shared.mailboxes {
            let (done, answer) = oneshot::channel();
            mailbox.post(Command::Flush(done));
            if let Some(timeout) = close_within {
                mailbox.post(Command::Close(shared.now() + dp_core::millis(timeout)));
            }
            answers.push(answer);
        }
        // An engine that has ended drops the request, after ending its batches.
        for answer in answers {
            _ = answer.await;
        }
        shared.ledger.lock().report()
    }

    fn cannot_wait(&self) -> Result<(), Undelivered> {
        Err(Undelivered::cannot_wait(self.stats().pending_records))
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if self.shared.process.is_forked() {
            // They name threads and locks of the parent.
            mem::forget((mem::take(self.threads.get_mut()), self.refresher.get_mut().take()));
            mem::forget((mem::take(self.producers.get_mut()), self.shared.clone()));
        } else if let Err(left) = self.close(self.shared.config.drop_timeout)
            && left.records > 0
        {
            tracing::error!("a sender was dropped, and {left}");
        }
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sender").field(&self.stats()).finish()
    }
}
