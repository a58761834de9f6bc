//! Forwarding the log to Kafka or to another DataProxy.
//!
//! A forwarder is a thread that reads the log from its checkpoint, which passes an entry only when
//! all before it is delivered too. What a target refuses for good is set aside in a second log, from
//! which it can be replayed.

mod aside;
mod config;
#[cfg_attr(not(feature = "kafka"), path = "no_kafka.rs")]
mod kafka;
mod pack;
mod progress;
mod pump;
mod refusals;
mod relay;
mod routes;
mod source;
mod status;
mod target;
mod topics;
mod window;

use std::str::FromStr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

pub use self::aside::SetAside;
pub use self::config::{KafkaConfig, KafkaFormat, RelayConfig};
pub use self::pump::Replayed;
use self::pump::{Command, Pump};
pub(crate) use self::refusals::RetryCheck;
use self::status::Status;
use self::target::{Boxed, Reports};
use crate::config::invalid;
use crate::parts::{Context, Part};

/// At shutdown, a forwarder that delivers nothing for this long is not waited for.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// One of a collector's forwarders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Forwarder {
    /// To Kafka.
    Kafka,
    /// To another DataProxy.
    Relay,
}

impl Forwarder {
    const ALL: [Self; 2] = [Self::Kafka, Self::Relay];

    /// Also that of its checkpoint, its metrics and its folder.
    const fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Relay => "relay",
        }
    }
}

impl FromStr for Forwarder {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let found = Self::ALL.into_iter().find(|one| one.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| invalid("expected kafka or relay"))
    }
}

impl fmt::Display for Forwarder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A running forwarder, as the admin port reaches it.
#[derive(Clone)]
struct Handle {
    forwarder: Forwarder,
    status: Arc<Status>,
    commands: mpsc::Sender<Command>,
}

struct Running {
    handle: Handle,
    thread: Mutex<Option<Thread>>,
}

/// With the way to tell it by when to stop.
type Thread = (oneshot::Sender<Instant>, JoinHandle<io::Result<()>>);

/// Starts the forwarders that are on. If there are any, SINK_ACK replies need the check.
pub(crate) fn start(cx: &mut Context<'_>) -> io::Result<Option<RetryCheck>> {
    let (config, mut handles) = (cx.config, Vec::new());
    for forwarder in Forwarder::ALL {
        let reports = Arc::<Reports>::default();
        let target = match forwarder {
            Forwarder::Kafka if !config.kafka.brokers.is_empty() => {
                let advertised = config.http.advertise.as_ref().and_then(|node| node.ip());
                let own = advertised.unwrap_or(config.server.listen.ip());
                kafka::start(&config.kafka, own, reports.clone())?
            }
            Forwarder::Relay if !config.relay.to.is_empty() => {
                relay::start(&config.relay, reports.clone())?
            }
            _ if cx.log.checkpoints().load(forwarder.name()).is_none() => continue,
            _ => {
                tracing::warn!(
                    "--{forwarder} is off, but the log keeps all that it has not forwarded; if it \
                     is not coming back, run `dp forward forget {forwarder}`"
                );
                continue;
            }
        };
        let running = Running::start(cx, forwarder, target, reports)?;
        handles.push(running.handle.clone());
        cx.add(running);
    }
    let forwarders: Arc<[_]> = handles.iter().map(|handle| handle.status.clone()).collect();
    cx.admin_routes(routes::routes(cx.log.clone(), handles));
    if forwarders.is_empty() {
        return Ok(None);
    }
    Ok(Some(RetryCheck { forwarders, runtime: cx.web.runtime()? }))
}

impl Running {
    fn start(
        cx: &mut Context<'_>,
        forwarder: Forwarder,
        target: Boxed,
        reports: Arc<Reports>,
    ) -> io::Result<Self> {
        let (name, status) = (forwarder.name(), Arc::<Status>::default());
        status.register(cx.metrics.sub_registry_with_prefix(name));
        let ((commands, inbox), (stop, stopped)) = (mpsc::channel(4), oneshot::channel());
        let mut pump = Pump::new(name, cx.log, target, reports, status.clone(), inbox)?;
        let handle = Handle { forwarder, status, commands };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let own = handle.clone();
        let thread = thread::Builder::new().name(format!("dp-{name}")).spawn(move || {
            runtime.block_on(async {
                tokio::select! {
                    () = pump.run() => {}
                    () = own.wind_down(stopped) => {}
                }
            });
            pump.save()
        })?;
        Ok(Self { handle, thread: Mutex::new(Some((stop, thread))) })
    }
}

impl Handle {
    /// Once told to stop, asks the pump to finish, and ends when that is not worth waiting for.
    async fn wind_down(&self, stopped: oneshot::Receiver<Instant>) {
        let Ok(by) = stopped.await else { return };
        let _ = self.commands.try_send(Command::Finish);
        let mut delivered = None;
        while Instant::now() < by && delivered.replace(self.status.delivered.get()) != delivered {
            tokio::time::sleep_until(by.min(Instant::now() + LAST_WAIT).into()).await;
        }
        tracing::warn!("{} has not caught up; the rest waits in the log", self.forwarder);
    }
}

impl Part for Running {
    fn name(&self) -> &str {
        self.handle.forwarder.name()
    }

    fn trouble(&self) -> Option<String> {
        match self.handle.commands.is_closed() {
            true => Some("it has stopped; restart the collector".to_owned()),
            false => self.handle.status.trouble(),
        }
    }

    fn stop(&self, by: Instant) -> io::Result<()> {
        let Some((stop, thread)) = self.thread.lock().take() else { return Ok(()) };
        // If the thread has ended, joining it says why.
        let _ = stop.send(by);
        thread.join().unwrap_or_else(|_| Err(io::Error::other("a forwarder panicked")))
    }
}
