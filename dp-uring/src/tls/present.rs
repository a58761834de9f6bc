//! TLS through rustls.

use std::fmt::Display;
use std::io::{self, BufRead, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection};

use super::{ClientTls, ServerTls};

/// Loaded client settings.
#[derive(Clone)]
pub(crate) struct Connector {
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl Connector {
    pub(crate) fn new(settings: &ClientTls) -> io::Result<Self> {
        let server_name = settings.server_name.as_deref().map(server_name).transpose()?;
        Ok(Self { config: Arc::new(settings.load()?), server_name })
    }

    /// Starts a session with `host`, a name or an address without a port.
    pub(crate) fn connect(&self, host: &str) -> io::Result<Tls> {
        let name = self.server_name.clone().map_or_else(|| server_name(host), Ok)?;
        ClientConnection::new(self.config.clone(), name).map(Tls::new).map_err(io::Error::other)
    }
}

impl ClientTls {
    /// Reads the files, for use with another connection such as an HTTP client's.
    pub fn load(&self) -> io::Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(authorities(&self.ca)?);
        match &self.identity {
            Some(own) => builder
                .with_client_auth_cert(certificates(&own.certificate)?, private_key(&own.key)?)
                .map_err(|error| unusable("key", &own.key, error)),
            None => Ok(builder.with_no_client_auth()),
        }
    }
}

/// Loaded server settings.
#[derive(Clone)]
pub(crate) struct Acceptor(Arc<ServerConfig>);

impl Acceptor {
    pub(crate) fn new(settings: &ServerTls) -> io::Result<Self> {
        settings.load().map(|config| Self(Arc::new(config)))
    }

    pub(crate) fn accept(&self) -> io::Result<Tls> {
        ServerConnection::new(self.0.clone()).map(Tls::new).map_err(io::Error::other)
    }
}

impl ServerTls {
    /// Reads the files, for use with another listener such as an HTTP server.
    pub fn load(&self) -> io::Result<ServerConfig> {
        let verifier = match &self.client_ca {
            Some(path) => {
                WebPkiClientVerifier::builder_with_provider(authorities(path)?.into(), provider())
                    .build()
                    .map_err(|error| unusable("authority", path, error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let own = &self.identity;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&own.certificate)?, private_key(&own.key)?)
            .map_err(|error| unusable("key", &own.key, error))
    }
}

/// One session, of either side.
///
/// Call [`Tls::encrypt`], with no plain bytes if there are none, whenever [`Tls::wants_write`]:
/// after connecting, and after a [`Tls::decrypt`], even a failed one, whose alert tells the peer why.
pub(crate) struct Tls(Box<rustls::Connection>);

impl Tls {
    fn new(connection: impl Into<rustls::Connection>) -> Self {
        let mut connection = Box::new(connection.into());
        // Callers bound what they pass in, and `encrypt` takes it all out again.
        connection.set_buffer_limit(None);
        Self(connection)
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    pub(crate) fn wants_write(&self) -> bool {
        self.0.wants_write()
    }

    /// Takes all of `wire` and appends what it completes to `plain`.
    pub(crate) fn decrypt(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        // Zero means that the peer has ended the session; what follows is not part of it.
        while !wire.is_empty() && self.0.read_tls(&mut wire)? > 0 {
            (self.0.process_new_packets())
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, format!("TLS: {error}")))?;
            let mut reader = self.0.reader();
            while let Ok(bytes @ [_, ..]) = reader.fill_buf() {
                let len = bytes.len();
                plain.extend_from_slice(bytes);
                reader.consume(len);
            }
        }
        Ok(())
    }

    /// Takes all of `plain` and appends what is ready to `wire`. Bytes given during the handshake
    /// come out of a later call.
    pub(crate) fn encrypt(&mut self, plain: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        self.0.writer().write_all(plain)?;
        while self.0.wants_write() {
            self.0.write_tls(wire)?;
        }
        Ok(())
    }
}

/// Named, because rustls has no default when another crate in the program enables a second one.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn server_name(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| {
        let text = format!("{host:?} is not a host name or address that TLS can verify");
        io::Error::new(ErrorKind::InvalidInput, text)
    })
}

fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(path)? {
        roots.add(certificate).map_err(|error| unusable("authority", path, error))?;
    }
    Ok(roots)
}

pub(crate) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let pem = crate::pem::read(path).map_err(|error| unusable("certificate", path, error))?;
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err(unusable("certificate", path, "no PEM certificate")),
        result => result.map_err(|error| unusable("certificate", path, error)),
    }
}

fn private_key(path: &Path) -> io::Result<PrivateKeyDer<'static>> {
    let pem = crate::pem::read(path).map_err(|error| unusable("key", path, error))?;
    // The parser's own errors can quote a line of the key.
    PrivateKeyDer::from_pem_slice(pem.as_bytes())
        .map_err(|_| unusable("key", path, "no unencrypted PEM private key"))
}

fn unusable(what: &str, path: &Path, why: impl Display) -> io::Error {
    let text = format!("cannot use the TLS {what} file {}: {why}", path.display());
    io::Error::new(ErrorKind::InvalidInput, text)
}
