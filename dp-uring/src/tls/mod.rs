//! TLS as a filter: wire bytes in, plain bytes out, and back.
//!
//! The types exist without the `tls` feature too, so that drivers need no conditions; opening
//! settings then fails.

use std::path::PathBuf;

#[cfg(feature = "tls")]
pub(crate) use engine::certificates;
pub(crate) use engine::{Acceptor, Connector, Tls};

/// A certificate chain and its private key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    /// PEM file: the certificate, then any intermediates.
    pub certificate: PathBuf,
    /// PEM file: the private key, unencrypted.
    pub key: PathBuf,
}

/// TLS settings of a sender.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientTls {
    /// PEM file: the authorities that may sign a server's certificate.
    pub ca: PathBuf,
    /// The name that the server's certificate must hold. By default, the host that was dialled.
    pub server_name: Option<String>,
    /// Shown to a server that asks for a client certificate.
    pub identity: Option<Identity>,
}

/// TLS settings of a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServerTls {
    /// Shown to clients.
    pub identity: Identity,
    /// PEM file. When given, every client needs a certificate that one of these authorities signed.
    pub client_ca: Option<PathBuf>,
}

#[cfg(feature = "tls")]
#[path = "present.rs"]
mod engine;

#[cfg(not(feature = "tls"))]
#[path = "absent.rs"]
mod engine;
