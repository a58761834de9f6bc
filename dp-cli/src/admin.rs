//! The flags of every command that talks to an admin port.

use std::path::PathBuf;

use anyhow::Context;
use dp_collector::admin::{Endpoint, Token};
use dp_uring::{ClientTls, Identity};

/// A variable and never a flag, because other users of the machine can read a command line.
const TOKEN_VARIABLE: &str = "DP_ADMIN_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Admin port")]
pub(crate) struct Access {
    /// A file that holds the admin token [default: the variable DP_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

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

impl Access {
    pub(crate) fn endpoint(self, address: impl Into<String>) -> anyhow::Result<Endpoint> {
        let identity = self.tls_cert.zip(self.tls_key);
        let identity = identity.map(|(certificate, key)| Identity { certificate, key });
        let tls = self.tls_ca.map(|ca| ClientTls { ca, server_name: None, identity });
        Ok(Endpoint { address: address.into(), token: token(self.token_file.as_ref())?, tls })
    }
}

/// The token in `file`, or else the one in the environment.
pub(crate) fn token(file: Option<&PathBuf>) -> anyhow::Result<Option<Token>> {
    if let Some(file) = file {
        return Ok(Some(Token::read(file)?));
    }
    let text = std::env::var_os(TOKEN_VARIABLE).filter(|text| !text.is_empty());
    text.map(|text| text.to_string_lossy().parse()).transpose().context(TOKEN_VARIABLE)
}
