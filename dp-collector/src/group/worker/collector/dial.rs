//! Opens a connection to a collector's admin port, and upgrades it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::admin::Endpoint;
use crate::config::invalid;
use crate::group::wire::{self, PROTOCOL};

const MAX_RESPONSE_HEAD: u64 = 16 << 10;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Dialler {
    endpoint: Endpoint,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    /// For connecting, and for anything sent that is never acknowledged.
    timeout: Duration,
}

impl Dialler {
    pub(super) fn new(endpoint: &Endpoint, timeout: Duration) -> io::Result<Self> {
        let host = endpoint.host()?;
        let tls = match &endpoint.tls {
            Some(tls) => {
                let host = tls.server_name.as_deref().unwrap_or(&host);
                let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
                    .map_err(|_| invalid(format!("TLS cannot verify the name {host:?}")))?;
                Some((Arc::new(tls.load()?).into(), name))
            }
            None => None,
        };
        Ok(Self { endpoint: endpoint.clone(), tls, timeout })
    }

    pub(super) fn address(&self) -> &str {
        &self.endpoint.address
    }

    /// An error of kind `InvalidInput` or `PermissionDenied` is one that no retry would cure.
    pub(super) async fn dial(&self, path: &str) -> io::Result<BufReader<Box<dyn Stream>>> {
        let result = tokio::time::timeout(self.timeout, self.upgrade(path)).await;
        result.unwrap_or_else(|_| Err(io::Error::other("it does not answer"))).map_err(|error| {
            match error.kind() {
                // This is how the TLS library reports a certificate or a peer that it refuses.
                ErrorKind::InvalidData => invalid(format!("TLS failed: {error}")),
                _ => error,
            }
        })
    }

    async fn upgrade(&self, path: &str) -> io::Result<BufReader<Box<dyn Stream>>> {
        // A firewall's refusal must not pass for the collector's.
        let socket = TcpStream::connect(self.address()).await.map_err(io::Error::other)?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_user_timeout(Some(self.timeout))?;
        let mut stream = BufReader::new(match &self.tls {
            Some((connector, name)) => Box::new(connector.connect(name.clone(), socket).await?),
            None => Box::new(socket) as Box<dyn Stream>,
        });
        let token = self.endpoint.token.as_ref();
        let proof = token.map(|token| format!("authorization: {}\r\n", token.header()));
        let request = format!(
            "GET {path} HTTP/1.1\r\nhost: {}\r\nconnection: upgrade\r\nupgrade: {PROTOCOL}\r\n{}\r\n",
            self.address(),
            proof.unwrap_or_default()
        );
        wire::write(&mut stream, request.as_bytes()).await?;
        match read_status(&mut stream).await? {
            101 => Ok(stream),
            401 | 403 => {
                let why =
                    if token.is_some() { "it refuses this token" } else { "it needs a token" };
                Err(io::Error::new(ErrorKind::PermissionDenied, why))
            }
            426 => Err(invalid(format!("it does not speak {PROTOCOL}; use the same dp on both"))),
            status @ (408 | 429 | 500..) => Err(io::Error::other(format!("HTTP status {status}"))),
            status => Err(invalid(format!("HTTP status {status}; is this the admin port?"))),
        }
    }
}

async fn read_status(stream: &mut (impl AsyncBufReadExt + Unpin)) -> io::Result<u16> {
    let (mut head, mut stream) = (Vec::new(), stream.take(MAX_RESPONSE_HEAD));
    while stream.read_until(b'\n', &mut head).await? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&head), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(status)) => return Ok(status),
            (Ok(_), _) => {}
            (Err(_), _) => {
                return Err(invalid(
                    "its answer is not HTTP; does it need TLS, or is this not the admin port?",
                ));
            }
        }
    }
    Err(io::Error::other("it closed the connection; is this the admin port?"))
}
