//! What the parts of a collector are started with: forwarders, groups, and the two web ports.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use prometheus_client::registry::Registry;

use crate::Config;
use crate::log::Log;
use crate::web::Web;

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
    pub(crate) web: &'a mut Web,
    pub(crate) parts: &'a mut Vec<Arc<dyn Part>>,
    pub(crate) admin: Router,
}

impl Context<'_> {
    pub(crate) fn add(&mut self, part: impl Part + 'static) {
        self.parts.push(Arc::new(part));
    }

    /// Serves these on the admin port, behind its token and TLS.
    pub(crate) fn admin_routes(&mut self, routes: Router) {
        self.admin = std::mem::take(&mut self.admin).merge(routes);
    }
}
