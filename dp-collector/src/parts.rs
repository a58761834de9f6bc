//! What the parts of a collector are started with: forwarders, groups, and the two web ports.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use crate::Config;
use crate::log::Log;
use crate::web::{Port, Web};

/// Something that runs beside the log.
pub(crate) trait Part: Send + Sync {
    /// What `dp status` calls it.
    fn name(&self) -> &str;

    /// What holds it up at the moment.
    fn trouble(&self) -> Option<String> {
        None
    }

    /// Finishes what it can by this time, and ends its threads. No more data arrives, and the log
    /// is still open.
    fn stop(&self, by: Instant) -> io::Result<()>;
}

pub(crate) struct Context<'a> {
    pub(crate) config: &'a Config,
    pub(crate) log: &'a Log,
    /// Every name gets the prefix `dp_`.
    pub(crate) metrics: &'a mut Registry,
    /// The DataProxy port's address, once it listens.
    pub(crate) listen: Option<SocketAddr>,
    /// The HTTP port's address, once it listens.
    pub(super) http: Option<SocketAddr>,
    pub(super) web: &'a mut Web,
    pub(super) parts: &'a mut Vec<Arc<dyn Part>>,
    pub(super) admin: Router,
}

impl Context<'_> {
    pub(crate) fn add(&mut self, part: impl Part + 'static) {
        self.parts.push(Arc::new(part));
    }

    /// Turns true when the drain begins.
    pub(crate) fn stopping(&self) -> watch::Receiver<bool> {
        self.web.stopping()
    }

    /// Serves these on the admin port, behind its token and TLS.
    pub(crate) fn admin_routes(&mut self, routes: Router) {
        self.admin = std::mem::take(&mut self.admin).merge(routes);
    }

    /// Opens the HTTP port, under the address lists and limits of the DataProxy port.
    pub(crate) fn serve_http(
        &mut self,
        address: SocketAddr,
        routes: Router,
    ) -> io::Result<SocketAddr> {
        let server = &self.config.server;
        let port = Port {
            name: "http",
            address,
            access: server.access.clone(),
            tls: None,
            connections: server.limits.connections,
            patience: server.limits.frame_time,
        };
        Ok(*self.http.insert(self.web.serve(port, routes)?))
    }
}
