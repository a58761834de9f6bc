//! The flags of every command that talks to an admin port.

use std::path::{Path, PathBuf};

use anyhow::Context;
use dp_collector::admin::{Client, Endpoint, Token};

use crate::exit;
use crate::tls::TlsFlags;

/// A variable and never a flag, because other users of the machine can read a command line.
const TOKEN_VARIABLE: &str = "DP_ADMIN_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Admin port")]
pub(crate) struct AdminPort {
    /// The collector's admin port
    #[arg(long, alias = "admin", value_name = "HOST:PORT", default_value = "127.0.0.1:46803")]
    from: String,

    /// A file that holds the admin token [default: the variable DP_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    #[command(flatten)]
    tls: TlsFlags,
}

impl AdminPort {
    pub(crate) fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let token = token(self.token_file.as_deref())?;
        Ok(Endpoint { address: self.from.clone(), token, tls: self.tls.settings(None) })
    }

    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        Client::new(&self.endpoint()?).map_err(exit::usage)
    }
}

/// The token in `file`, or else the one in the environment.
pub(crate) fn token(file: Option<&Path>) -> anyhow::Result<Option<Token>> {
    if let Some(file) = file {
        return Ok(Some(Token::read(file)?));
    }
    let text = std::env::var_os(TOKEN_VARIABLE).filter(|text| !text.is_empty());
    text.map(|text| text.to_string_lossy().parse()).transpose().context(TOKEN_VARIABLE)
}
