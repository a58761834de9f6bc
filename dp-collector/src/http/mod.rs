//! The HTTP port: DataProxy's report API, and the Manager's list of nodes.

mod form;
mod nodes;
mod report;

use std::io;
use std::net::SocketAddr;

use serde::Deserialize;

pub use self::nodes::Node;
use crate::config::{loopback, value};
use crate::parts::Context;
use crate::web::Port;

/// The HTTP port's settings, and the `[http]` table of a file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Config {
    /// Where to listen, or `None` for no HTTP port. Default `127.0.0.1:46802`.
    #[serde(deserialize_with = "value::address")]
    pub listen: Option<SocketAddr>,
    /// Where clients reach this collector. By default, at the address that it listens on or, if
    /// that is every address, at the host that they asked.
    pub advertise: Option<Node>,
    /// Other collectors for clients to use as well.
    pub siblings: Vec<Node>,
}

impl Default for Config {
    fn default() -> Self {
        Self { listen: Some(loopback(46802)), advertise: None, siblings: Vec::new() }
    }
}

/// Opens the port, if it is on, and gives its address. `tcp` is that of the DataProxy port, whose
/// address lists and limits it follows.
pub(crate) fn start(cx: &mut Context<'_>, tcp: SocketAddr) -> io::Result<Option<SocketAddr>> {
    let (config, limits) = (cx.config, &cx.config.server.limits);
    let Some(address) = config.http.listen else { return Ok(None) };
    let forms = form::Reader::new(limits);
    let (nodes, bound) = nodes::routes(config, tcp, forms.clone());
    let routes = report::routes(cx, forms).merge(nodes);
    let port = Port {
        name: "http",
        address,
        access: config.server.access.clone(),
        tls: None,
        connections: limits.connections,
        patience: limits.frame_time,
    };
    let address = cx.web.serve(port, routes)?;
    bound.get_or_init(|| address);
    Ok(Some(address))
}
