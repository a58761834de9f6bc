//! Starting and stopping the whole collector.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use axum::Router;
use dp_uring::server::Server;
use prometheus_client::registry::Registry;

use crate::log::Log;
use crate::parts::{Context, Part};
use crate::sink::LogSink;
use crate::web::{self, Web};
use crate::{Config, admin};

/// What the parts get for saving their checkpoints, even if the drain took all of its time.
const LEAST_STOP: Duration = Duration::from_secs(2);

/// A running collector. Dropping it is [`shutdown`](Self::shutdown), with any error logged.
pub struct Collector {
    listen: SocketAddr,
    http: Option<SocketAddr>,
    admin: Option<SocketAddr>,
    drain: Duration,
    server: Option<Server>,
    parts: Vec<Arc<dyn Part>>,
    web: Web,
    log: Log,
}

impl Collector {
    /// Opens the log, recovering it if need be, and returns once every port listens.
    pub fn start(mut config: Config) -> io::Result<Self> {
        config.check()?;
        let web_ports = [config.http.listen, config.admin.listen].iter().flatten().count();
        if web_ports > 0 {
            // One share is left for files.
            let room = web::descriptor_share() * (7 - web_ports);
            config.server.limits.connections = config.server.limits.connections.min(room);
        }
        // Made first, so that dropping it stops whatever has started when a later step fails.
        let mut collector = Self {
            listen: config.server.listen,
            http: None,
            admin: None,
            drain: config.drain,
            server: None,
            parts: Vec::new(),
            web: Web::new(config.server.threads),
            log: Log::open(&config.data, config.log.clone())?,
        };
        let mut metrics = Registry::with_prefix("dp");
        let mut cx = Context {
            config: &config,
            log: &collector.log,
            metrics: &mut metrics,
            web: &mut collector.web,
            parts: &mut collector.parts,
            admin: Router::new(),
        };

        // Whatever takes an `AckGate` or holds retention starts here, before a frame can arrive.
        let retries = crate::forward::start(&mut cx)?;
        crate::group::host::start(&mut cx)?;

        let sink = LogSink { log: collector.log.clone(), retries };
        let server = collector.server.insert(Server::start(config.server.clone(), sink)?);
        collector.listen = server.local_addr();
        collector.http = crate::http::start(&mut cx, collector.listen)?;
        collector.admin = admin::start(cx, server)?;
        Ok(collector)
    }

    /// The DataProxy port's address, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.listen
    }

    /// The HTTP port's address, unless it is off.
    pub fn http_addr(&self) -> Option<SocketAddr> {
        self.http
    }

    /// The admin port's address, unless it is off.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin
    }

    /// The log, to read from.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Whether the DataProxy port is served. It turns false only if its threads fail, and then
    /// [`shutdown`](Self::shutdown) gives the reason.
    pub fn is_serving(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.monitor().stats().threads > 0)
    }

    /// Stops listening, answers what has arrived, saves all state and lets go of the directory.
    /// Senders that are still waiting after [`Config::drain`] are cut off.
    pub fn shutdown(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        let by = Instant::now() + self.drain;
        self.web.begin_drain();
        // Forwarders run on meanwhile, because a SINK_ACK reply waits for them.
        let mut result = self.server.take().map_or(Ok(()), |server| server.shutdown(self.drain));
        self.web.wait_drained(by);
        for part in self.parts.drain(..) {
            result = result.and(part.stop(by.max(Instant::now() + LEAST_STOP)));
        }
        result.and(self.log.close())
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (listen, data) = (self.listen, self.log.dir());
        f.debug_struct("Collector").field("listen", &listen).field("data", &data).finish()
    }
}
