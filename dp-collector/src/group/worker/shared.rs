//! What a worker's pipelines and the task that talks to its source have in common.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dp_core::group::Status;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use super::{BoxError, Channel, Config, Processor};

pub(super) type Factory = dyn Fn(&Channel) -> Result<Box<dyn Processor>, BoxError> + Send + Sync;

pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) factory: Box<Factory>,
    /// One permit for each callback that may run.
    pub(super) threads: Arc<Semaphore>,
    pub(super) stop: watch::Sender<bool>,
    pub(super) lease: watch::Sender<Lease>,
    activity: Mutex<Activity>,
}

/// For how long the worker's channels are surely its own.
#[derive(Clone, Copy)]
pub(super) enum Lease {
    Until(Instant),
    /// Kafka's client keeps the time, and closes the channels when it has run out.
    #[cfg(feature = "kafka")]
    Untimed,
}

impl Lease {
    fn holds(&self) -> bool {
        match *self {
            Self::Until(end) => Instant::now() < end,
            #[cfg(feature = "kafka")]
            Self::Untimed => true,
        }
    }
}

struct Activity {
    status: Status,
    /// How many reasons there are not to call the worker idle, and when the last one ended.
    busy: usize,
    last_busy: Instant,
    /// Since when the source has been out of reach, and the latest reason.
    trouble: Option<(Instant, String)>,
}

impl Shared {
    pub(super) fn new(config: Config, factory: Box<Factory>) -> Self {
        let now = Instant::now();
        let activity = Activity { status: Status::Ready, busy: 0, last_busy: now, trouble: None };
        Self {
            threads: Arc::new(Semaphore::new(config.max_parallel)),
            config,
            factory,
            stop: watch::Sender::new(false),
            lease: watch::Sender::new(Lease::Until(now)),
            activity: activity.into(),
        }
    }

    /// Whether a batch may start. A process that was frozen learns here that it must not.
    pub(super) fn may_process(&self) -> bool {
        self.lease.borrow().holds() && !*self.stop.borrow()
    }

    pub(super) async fn until_leased(&self) {
        let _ = self.lease.subscribe().wait_for(Lease::holds).await;
        if *self.stop.borrow() {
            // The channel is about to be closed.
            std::future::pending::<()>().await;
        }
    }

    pub(super) async fn until_stopped(&self) {
        let _ = self.stop.subscribe().wait_for(|&stop| stop).await;
    }

    pub(super) fn status(&self) -> Status {
        self.activity.lock().status
    }

    pub(super) fn set_status(&self, status: Status) {
        self.activity.lock().status = status;
    }

    /// Logs why the source is out of reach, unless that has been said already.
    pub(super) fn set_trouble(&self, why: String) {
        let trouble = &mut self.activity.lock().trouble;
        let (since, said) = trouble.take().unwrap_or_else(|| (Instant::now(), String::new()));
        if said != why {
            tracing::warn!("{why}; trying again");
        }
        *trouble = Some((since, why));
    }

    #[cfg(feature = "kafka")]
    pub(super) fn has_trouble(&self) -> bool {
        self.activity.lock().trouble.is_some()
    }

    pub(super) fn clear_trouble(&self) {
        let mut activity = self.activity.lock();
        if activity.trouble.take().is_some() {
            activity.last_busy = Instant::now();
            tracing::info!("the group {:?} is in reach again", self.config.name);
        }
    }

    /// The worker is not idle until this is dropped.
    pub(super) fn busy(self: &Arc<Self>) -> Busy {
        self.activity.lock().busy += 1;
        Busy(self.clone())
    }

    pub(super) async fn stop_when_idle(self: Arc<Self>) -> io::Result<()> {
        let Some(limit) = self.config.until_idle else { return Ok(()) };
        let period = (limit / 8).clamp(Duration::from_millis(5), Duration::from_millis(100));
        let patience = limit.saturating_add(self.config.heartbeat_timeout);
        let result = loop {
            tokio::time::sleep(period).await;
            match &*self.activity.lock() {
                Activity { trouble: Some((since, why)), .. } if since.elapsed() >= patience => {
                    break Err(io::Error::new(io::ErrorKind::TimedOut, why.clone()));
                }
                Activity { trouble: None, status: Status::Started, busy: 0, last_busy }
                    if last_busy.elapsed() >= limit =>
                {
                    break Ok(());
                }
                _ => {}
            }
        };
        self.stop.send_replace(true);
        result
    }
}

pub(super) struct Busy(Arc<Shared>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        (activity.busy, activity.last_busy) = (activity.busy - 1, Instant::now());
    }
}
