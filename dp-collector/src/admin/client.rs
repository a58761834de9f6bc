//! Asking an admin port.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use dp_uring::ClientTls;
use serde::de::DeserializeOwned;
use ureq::http::uri::Authority;
use ureq::http::{Method, Request, header};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, TlsConfig};
use ureq::{Agent, AsSendBody};

use super::{Status, Token};
use crate::config::invalid;
use crate::log::At;

/// Above any reply that a collector gives.
const MAX_REPLY: u64 = 512 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Where an admin port is, and what it takes to get in.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    /// The port's token, if it has one.
    pub token: Option<Token>,
    /// For a port with TLS. Its certificate must hold the host of `address`.
    pub tls: Option<ClientTls>,
}

impl Endpoint {
    /// Checks the address, and gives its host.
    pub(crate) fn host(&self) -> io::Result<String> {
        let authority = self.address.parse::<Authority>().ok();
        authority
            .filter(|authority| authority.port_u16().is_some() && !self.address.contains('@'))
            .map(|authority| authority.host().trim_matches(['[', ']']).to_owned())
            .ok_or_else(|| invalid("an admin address is HOST:PORT, such as 127.0.0.1:46803"))
    }
}

/// A blocking client that keeps its connections open. Clones share them.
///
/// A refusal's kind is `PermissionDenied`, `InvalidInput` or `NotFound` when asking again would
/// not help.
#[derive(Clone, Debug)]
pub struct Client {
    agent: Agent,
    base: String,
    token: Option<Token>,
}

impl Client {
    /// Reads the TLS files, if any. It connects at the first request.
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        endpoint.host()?;
        let Endpoint { address, token, tls } = endpoint;
        let base = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        // No proxy and no redirect, so that the token goes only where it was sent.
        let mut config = Agent::config_builder().proxy(None).max_redirects(0);
        if let Some(tls) = tls {
            config = config.tls_config(load(tls)?);
        }
        let agent = config.http_status_as_error(false).build().into();
        Ok(Self { agent, base, token: token.clone() })
    }

    /// The collector's condition.
    pub fn status(&self) -> io::Result<Status> {
        let status: Status = self.get_json("/status", TIMEOUT)?;
        // The HTTP port answers every path with some JSON object.
        if status.version.is_empty() {
            return Err(io::Error::other("what answers there is not a collector's admin port"));
        }
        Ok(status)
    }

    /// Its metrics, in the OpenMetrics text format.
    pub fn metrics(&self) -> io::Result<String> {
        String::from_utf8(self.ask(Method::GET, "/metrics", (), TIMEOUT)?).map_err(io::Error::other)
    }

    pub(crate) fn get_json<T: DeserializeOwned>(
        &self,
        path: &str,
        timeout: Duration,
    ) -> io::Result<T> {
        self.parse(&self.ask(Method::GET, path, (), timeout)?)
    }

    pub(crate) fn post_json<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &[u8],
        timeout: Duration,
    ) -> io::Result<T> {
        self.parse(&self.ask(Method::POST, path, body, timeout)?)
    }

    fn parse<T: DeserializeOwned>(&self, reply: &[u8]) -> io::Result<T> {
        serde_json::from_slice(reply)
            .map_err(|error| io::Error::other(format!("{} is no admin port: {error}", self.base)))
    }

    fn ask(
        &self,
        method: Method,
        path: &str,
        body: impl AsSendBody,
        timeout: Duration,
    ) -> io::Result<Vec<u8>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.base));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.header());
        }
        let request = request.body(body).map_err(|error| invalid(error.to_string()))?;
        let request = self.agent.configure_request(request).timeout_global(Some(timeout)).build();
        let failed = |error: ureq::Error| {
            let error = error.into_io();
            io::Error::new(error.kind(), format!("no answer from {}: {error}", self.base))
        };
        let mut reply = self.agent.run(request).map_err(failed)?;
        let body = reply.body_mut().with_config().limit(MAX_REPLY).read_to_vec().map_err(failed)?;
        let kind = match reply.status().as_u16() {
            200..300 => return Ok(body),
            400 => ErrorKind::InvalidInput,
            401 | 403 => ErrorKind::PermissionDenied,
            404 => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        let text = match String::from_utf8_lossy(&body).trim() {
            "" => format!("{} answered {}", self.base, reply.status()),
            text => text.chars().filter(|c| !c.is_control()).take(1000).collect(),
        };
        Err(io::Error::new(kind, text))
    }
}

fn load(tls: &ClientTls) -> io::Result<TlsConfig> {
    if tls.server_name.is_some() {
        return Err(invalid("for the admin port, give the certificate's name as the host"));
    }
    let identity = tls.identity.as_ref().map(|own| {
        let key = PrivateKey::from_pem(&pem(&own.key)?).map_err(|_| invalid("no PEM private key"));
        let key = key.at("read", &own.key)?;
        io::Result::Ok(ClientCert::new_with_certs(&certificates(&own.certificate)?, key))
    });
    let roots = certificates(&tls.ca)?.into();
    Ok(TlsConfig::builder().root_certs(roots).client_cert(identity.transpose()?).build())
}

fn certificates(path: &Path) -> io::Result<Vec<Certificate<'static>>> {
    let pem = pem(path)?;
    let found: Vec<_> = ureq::tls::parse_pem(&pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate.to_owned()),
            _ => None,
        })
        .collect();
    if found.is_empty() { Err(invalid("no PEM certificate")).at("read", path) } else { Ok(found) }
}

fn pem(path: &Path) -> io::Result<Vec<u8>> {
    Ok(std::fs::read_to_string(path).at("read", path)?.trim_start_matches('\u{feff}').into())
}
