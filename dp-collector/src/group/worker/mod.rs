//! The worker: one thread that talks to the source, and a pool that runs the user's code.

mod batch;
mod collector;
mod config;
#[cfg(feature = "kafka")]
mod kafka;
mod pipeline;
mod processor;
mod shared;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use dp_core::group::Status;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio::sync::watch;

pub use self::batch::{Batch, Frame, Record};
pub use self::config::{Checkpoints, Config, DeadLetter, OnGap, Source};
#[cfg(feature = "kafka")]
pub use self::kafka::Kafka;
pub use self::processor::{BoxError, Channel, Gap, Place, Processor};
use self::shared::Shared;

/// One member of a consumer group. It works in the background, and reconnects by itself.
///
/// Dropping it is [`shutdown`](Self::shutdown) with any error logged.
#[must_use = "dropping a worker shuts it down"]
pub struct Worker {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Worker {
    /// Starts a worker that calls `process` for every batch: on several threads at once for
    /// different channels, and in order within one. See [`Processor::process`].
    ///
    /// It fails only for settings that can be judged without the source.
    pub fn start<F>(config: Config, process: F) -> io::Result<Self>
    where
        F: Fn(&Batch<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
    {
        let process = Arc::new(process);
        Self::with_factory(config, move |_| Ok(Function(process.clone())))
    }

    /// Starts a worker that makes a processor each time it opens a channel. A factory that fails
    /// is called again, with a growing delay.
    pub fn with_factory<F, P>(config: Config, factory: F) -> io::Result<Self>
    where
        F: Fn(&Channel) -> Result<P, BoxError> + Send + Sync + 'static,
        P: Processor,
    {
        config.check()?;
        let boxed = move |channel: &Channel| Ok(Box::new(factory(channel)?) as Box<dyn Processor>);
        let shared = Arc::new(Shared::new(config, Box::new(boxed)));
        let thread = match &shared.config.source {
            Source::Collector(endpoint) => spawn(&shared, collector::prepare(&shared, endpoint)?),
            #[cfg(feature = "kafka")]
            Source::Kafka(kafka) => spawn(&shared, kafka::prepare(&shared, kafka)?),
        };
        Ok(Self { thread: Some(thread?), shared })
    }

    /// Where it stands.
    pub fn status(&self) -> Status {
        self.shared.status()
    }

    /// A way to stop it from another thread, or from a callback.
    pub fn stopper(&self) -> Stopper {
        Stopper(self.shared.stop.clone())
    }

    /// Waits until it ends: stopped, idle, at the end of a history-only group, or halted by a wrong
    /// parameter, which is the error.
    pub fn wait(mut self) -> io::Result<()> {
        self.join()
    }

    /// Lets the running batches finish, runs the shutdown hooks, stores the checkpoints and leaves
    /// the group, whose other workers get the channels at once.
    pub fn shutdown(self) -> io::Result<()> {
        self.stopper().stop();
        self.wait()
    }

    /// As [`wait`](Self::wait), but SIGINT or SIGTERM shuts it down. A second signal, or one after
    /// this has returned, ends the process.
    pub fn run(self) -> io::Result<()> {
        let fatal = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, fatal.clone())?;
        }
        let (mut signals, stopper) = (Signals::new([SIGINT, SIGTERM])?, self.stopper());
        let listening = signals.handle();
        thread::scope(|scope| {
            thread::Builder::new().name("dp-signals".into()).spawn_scoped(scope, || {
                signals.forever().next();
                fatal.store(true, Ordering::SeqCst);
                stopper.stop();
            })?;
            let result = self.wait();
            listening.close();
            result
        })
    }

    fn join(&mut self) -> io::Result<()> {
        let joined = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        joined.map_err(|_| io::Error::other("the worker's thread panicked"))?
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stopper().stop();
        if let Err(error) = self.join() {
            tracing::error!("{error}");
        }
    }
}

/// Asks a [`Worker`] to shut down.
#[derive(Clone, Debug)]
pub struct Stopper(watch::Sender<bool>);

impl Stopper {
    /// Returns at once. No batch starts after it.
    pub fn stop(&self) {
        self.0.send_replace(true);
    }
}

fn spawn(
    shared: &Arc<Shared>,
    work: impl Future<Output = io::Result<()>> + Send + 'static,
) -> io::Result<JoinHandle<io::Result<()>>> {
    let shared = shared.clone();
    thread::Builder::new().name("dp-worker".into()).spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            // The user's code never takes the threads that name lookups and Kafka's calls need.
            .max_blocking_threads(shared.config.max_parallel + 64)
            .thread_name("dp-process")
            .build()?;
        let result = runtime.block_on(async {
            let idle = tokio::spawn(shared.clone().stop_when_idle());
            work.await?;
            idle.abort();
            idle.await.unwrap_or(Ok(()))
        });
        // All pipelines have closed. What is left is at most a name lookup that hangs.
        runtime.shutdown_background();
        shared.set_status(if result.is_ok() { Status::Ended } else { Status::Halted });
        result
    })
}

struct Function<F>(Arc<F>);

impl<F> Processor for Function<F>
where
    F: Fn(&Batch<'_>) -> Result<(), BoxError> + Send + Sync + 'static,
{
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        self.0(batch)
    }
}
