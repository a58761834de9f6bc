//! The HTTP port.

use std::net::SocketAddr;

use serde::Deserialize;

use crate::config::{loopback, value};

/// The HTTP port's settings, and the `[http]` table of a file.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
#[non_exhaustive]
pub struct Config {
    /// Where to listen, or `None` for no HTTP port. Default `127.0.0.1:46802`.
    #[serde(deserialize_with = "value::address")]
    pub listen: Option<SocketAddr>,
}

impl Default for Config {
    fn default() -> Self {
        Self { listen: Some(loopback(46802)) }
    }
}
