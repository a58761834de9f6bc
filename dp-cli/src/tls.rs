//! The TLS flags of every command that connects to a collector.

use std::path::PathBuf;

use dp_uring::{ClientTls, Identity};

#[derive(clap::Args)]
pub(crate) struct TlsFlags {
    /// Use TLS, and trust the authorities in this file
    #[arg(long, value_name = "PEM")]
    tls_ca: Option<PathBuf>,

    /// A client certificate
    #[arg(long, value_name = "PEM", requires_all = ["tls_ca", "tls_key"])]
    tls_cert: Option<PathBuf>,

    /// The client certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    pub(crate) fn settings(&self, server_name: Option<String>) -> Option<ClientTls> {
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        let identity = identity.map(|(certificate, key)| Identity { certificate, key });
        Some(ClientTls { ca: self.tls_ca.clone()?, server_name, identity })
    }
}
