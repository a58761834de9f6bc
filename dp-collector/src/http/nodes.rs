//! The Manager's `getIpList`, by which a stock SDK finds its nodes.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use axum::extract::{Request, State};
use axum::http::header;
use axum::http::uri::Authority;
use axum::routing::any;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::form;
use crate::config::invalid;

/// A collector as clients reach it, written `HOST[:PORT[/HTTP_PORT]]`. A port that is left out is
/// the one that this collector listens on.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Node {
    host: String,
    port: Option<u16>,
    http_port: Option<u16>,
}

impl Node {
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    fn parse(text: &str) -> Option<Self> {
        let port = |text: &str| text.parse().ok().filter(|&port: &u16| port > 0);
        let (address, http_port) = match text.split_once('/') {
            Some((address, http_port)) => (address, Some(port(http_port)?)),
            None => (text, None),
        };
        let authority: Authority = address.parse().ok()?;
        let port = match address.strip_prefix(authority.host())? {
            "" => None,
            rest => Some(port(rest.strip_prefix(':')?)?),
        };
        let node = Self { host: authority.host().trim_matches(['[', ']']).into(), port, http_port };
        (!node.host.is_empty() && !node.ip().is_some_and(|ip| ip.is_unspecified())).then_some(node)
    }
}

impl FromStr for Node {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        Self::parse(text.trim()).ok_or_else(|| {
            invalid("expected an address that clients can reach: HOST, HOST:PORT or HOST:PORT/HTTP_PORT")
        })
    }
}

impl TryFrom<String> for Node {
    type Error = io::Error;

    fn try_from(text: String) -> io::Result<Self> {
        text.parse()
    }
}

struct Directory {
    config: super::Config,
    forms: form::Reader,
    tcp: SocketAddr,
    http: Arc<OnceLock<SocketAddr>>,
    largest_frame: usize,
    /// Differs from one start to the next, which makes the Java SDK connect afresh.
    run: u32,
}

/// The second is for the HTTP port's address, which is known only once it listens.
pub(super) fn routes(
    config: &crate::Config,
    tcp: SocketAddr,
    forms: form::Reader,
) -> (Router, Arc<OnceLock<SocketAddr>>) {
    let (http, largest_frame) = (Arc::<OnceLock<_>>::default(), config.server.limits.frame);
    let run = crate::unix_ms() as u32 >> 1;
    let directory = Directory {
        config: config.http.clone(),
        forms,
        tcp,
        http: http.clone(),
        largest_frame,
        run,
    };
    let path = "/inlong/manager/openapi/dataproxy/getIpList/{*group}";
    (Router::new().route(path, any(list)).with_state(Arc::new(directory)), http)
}

async fn list(State(directory): State<Arc<Directory>>, request: Request) -> Json<Value> {
    Json(match directory.describe(request).await {
        Ok(data) => json!({ "success": true, "errMsg": null, "data": data }),
        Err(reason) => json!({ "success": false, "errMsg": reason, "data": null }),
    })
}

impl Directory {
    async fn describe(&self, request: Request) -> Result<Value, &'static str> {
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
        let asked = host.and_then(Node::parse).map(|node| node.host);
        let form = self.forms.read(request).await.map_err(|_| "the request is not a form")?;
        let [protocol] = form.get(["protocolType"]);
        let (protocol, listen) = match &*protocol.unwrap_or_default().to_ascii_uppercase() {
            b"" | b"TCP" => ("TCP", self.tcp),
            b"HTTP" => ("HTTP", *self.http.get().ok_or("the collector is starting")?),
            _ => return Err("protocolType must be TCP or HTTP"),
        };
        let own = self.config.advertise.clone().or_else(|| {
            let host = if listen.ip().is_unspecified() { asked? } else { listen.ip().to_string() };
            Some(Node { host, port: None, http_port: None })
        });
        let own = own.ok_or("the request has no Host; start the collector with --advertise")?;

        // One list of siblings can serve every collector, so it may hold this one.
        let (mut seen, mut nodes) = (Vec::new(), Vec::new());
        for Node { host, port, http_port } in [&own].into_iter().chain(&self.config.siblings) {
            let port = if protocol == "TCP" { port } else { http_port }.unwrap_or(listen.port());
            if !seen.contains(&(host, port)) {
                seen.push((host, port));
                nodes.push(
                    json!({ "id": seen.len(), "ip": host, "port": port, "protocolType": protocol }),
                );
            }
        }
        // The C++ SDK needs a cluster above 0. With the limit, Java refuses what would be cut off.
        Ok(json!({
            "clusterId": 1,
            "load": 20,
            "isSwitch": self.run,
            "maxPacketLength": self.largest_frame,
            "nodeList": nodes,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_has_a_host_and_up_to_two_ports() {
        let parts = |text| Node::parse(text).map(|node| (node.host, node.port, node.http_port));
        assert_eq!(parts("dp.example"), Some(("dp.example".into(), None, None)));
        assert_eq!(parts("[::1]:1/2"), Some(("::1".into(), Some(1), Some(2))));
        for bad in ["", ":1", "a:", "a:0", "a:99999", "a/", "0.0.0.0:1", "u@a", "http://a", "a b"] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
