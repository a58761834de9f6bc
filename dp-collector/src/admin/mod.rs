//! The admin port: health, metrics, status and consumer groups, and a [`Client`] for it.
//!
//! Whoever reaches this port can read the data, so beyond loopback it needs a [`Token`].

mod client;
mod guard;
mod metrics;
mod status;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router, middleware};
use dp_uring::ServerTls;
use dp_uring::server::{Access, Server};
use prometheus_client::registry::Registry;
use serde::Deserialize;

pub use self::client::{Client, Endpoint};
pub use self::guard::Token;
use self::status::Observer;
pub use self::status::{ReaderStatus, Status, StreamStatus};
use crate::config::{invalid, loopback, value};
use crate::parts::Context;
use crate::web::{Port, Web, blocking};

const CONNECTIONS: usize = 4096;
const PATIENCE: Duration = Duration::from_secs(60);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The admin port's settings, and the `[admin]` table of a file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Config {
    /// Where to listen, or `None` for no admin port. Default `127.0.0.1:46803`.
    #[serde(deserialize_with = "value::address")]
    pub listen: Option<SocketAddr>,
    /// What every request but `/health` must show. It wins over `token_file`.
    pub token: Option<Token>,
    /// A file that holds the token.
    #[serde(deserialize_with = "value::optional_path")]
    pub token_file: Option<PathBuf>,
    /// Makes the port HTTPS.
    #[serde(deserialize_with = "value::server_tls")]
    pub tls: Option<ServerTls>,
}

impl Default for Config {
    fn default() -> Self {
        Self { listen: Some(loopback(46803)), token: None, token_file: None, tls: None }
    }
}

impl Config {
    pub(crate) fn check(&self) -> io::Result<()> {
        match self.exposed() {
            Some(address) if self.token.is_none() && self.token_file.is_none() => {
                Err(invalid(format!(
                    "the admin port can read data, so {address} needs a token; give \
                     --admin-token-file or set DP_ADMIN_TOKEN, or keep the port on loopback"
                )))
            }
            _ => Ok(()),
        }
    }

    fn exposed(&self) -> Option<SocketAddr> {
        self.listen.filter(|address| !address.ip().to_canonical().is_loopback())
    }
}

/// Opens the port, if it is on, and gives its address. It starts last, to serve the other parts.
pub(crate) fn start(cx: Context<'_>, server: &Server) -> io::Result<Option<SocketAddr>> {
    let config = &cx.config.admin;
    let Some(address) = config.listen else { return Ok(None) };
    let token = match &config.token {
        Some(token) => Some(token.clone()),
        None => config.token_file.as_ref().map(Token::read).transpose()?,
    };
    let tls = config.tls.as_ref().map(ServerTls::load).transpose()?;
    if let (Some(address), None) = (config.exposed(), &tls) {
        tracing::warn!("the admin port on {address} has no TLS, so its token travels in clear");
    }

    let observer = Arc::new(Observer {
        log: cx.log.clone(),
        server: server.monitor(),
        threads: cx.config.server.threads as u64,
        io: server.io(),
        parts: cx.parts.clone(),
        started: Instant::now(),
    });
    cx.metrics.register_collector(Box::new(metrics::Metrics(observer.clone())));
    let routes = (cx.admin.merge(metrics_route(std::mem::take(cx.metrics))))
        .route("/status", get(status).with_state(observer.clone()))
        .fallback(async || (StatusCode::NOT_FOUND, "the admin port has no such path"))
        .layer(middleware::from_fn_with_state(token, guard::guard))
        .merge(Router::new().route("/health", get(health)).with_state(observer));
    let port = Port { tls: tls.map(|tls| Arc::new(tls).into()), ..port("admin", address) };
    cx.web.serve(port, routes).map(Some)
}

/// A port that serves `/metrics` and nothing else, for a program that is no collector. It has no
/// token. Dropping it closes the port.
pub struct MetricsServer {
    address: SocketAddr,
    _web: Web,
}

impl MetricsServer {
    /// Listens, on a thread of its own.
    pub fn start(address: SocketAddr, registry: Registry) -> io::Result<Self> {
        let mut web = Web::new(1);
        let address = web.serve(port("metrics", address), metrics_route(registry))?;
        Ok(Self { address, _web: web })
    }

    /// The address that it listens on, with the real port if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

fn port(name: &'static str, address: SocketAddr) -> Port {
    let access = Access::default();
    Port { name, address, access, tls: None, connections: CONNECTIONS, patience: PATIENCE }
}

fn metrics_route(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let encode = move || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .map_err(|_| io::Error::other("cannot gather the metrics; see the log"))?;
        Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    Router::new().route("/metrics", get(move || blocking(encode)))
}

/// Open to all, as probes have no token, and so it gives no reason.
async fn health(State(observer): State<Arc<Observer>>) -> Response {
    blocking(move || match observer.trouble() {
        None => Ok((StatusCode::OK, "ok\n")),
        Some(_) => Ok((StatusCode::SERVICE_UNAVAILABLE, "not storing; run `dp status`\n")),
    })
    .await
}

async fn status(State(observer): State<Arc<Observer>>) -> Response {
    blocking(move || observer.status().map(Json)).await
}
