//! A collector's settings.

mod file;
pub(crate) mod value;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use dp_uring::server;

use crate::forward::{KafkaConfig, RelayConfig};
use crate::{admin, http, log};

const MAX_BODY: usize = log::MAX_LEN / 2;
const MAX_DRAIN: Duration = Duration::from_secs(3600);

/// Everything that a [`Collector`](crate::Collector) can be told. `docs/collector.md` lists the
/// same settings as they are written in a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The data directory. It is created if need be.
    pub data: PathBuf,
    /// The DataProxy port, and the limits on its clients.
    pub server: server::Config,
    /// How data is stored, and for how long.
    pub log: log::Options,
    /// The HTTP port.
    pub http: http::Config,
    /// The admin port.
    pub admin: admin::Config,
    /// Forwarding to Kafka.
    pub kafka: KafkaConfig,
    /// Forwarding to another DataProxy.
    pub relay: RelayConfig,
    /// How long a shutdown waits for senders' replies and for forwarders. Default 10 s.
    pub drain: Duration,
}

impl Config {
    /// The defaults of `dp serve`: ports 46801 to 46803, on loopback.
    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            server: server::Config::new(loopback(46801)),
            log: log::Options::default(),
            http: http::Config::default(),
            admin: admin::Config::default(),
            kafka: KafkaConfig::default(),
            relay: RelayConfig::default(),
            drain: Duration::from_secs(10),
        }
    }

    /// For a collector inside a program: one thread on a free loopback port, and no other port.
    pub fn local(data: impl Into<PathBuf>) -> Self {
        let mut config = Self::new(data);
        (config.server.listen, config.server.threads) = (loopback(0), 1);
        (config.http.listen, config.admin.listen) = (None, None);
        config
    }

    /// Reads a TOML file, lets `amend` override what it says, and checks the result. An error in
    /// the file names its key and line. Paths in it are relative to its folder.
    pub fn load(path: impl AsRef<Path>, amend: impl Fn(&mut Self)) -> io::Result<Self> {
        file::load(path.as_ref(), &amend)
    }

    /// Says which setting [`Collector::start`](crate::Collector::start) would refuse, without
    /// opening any file or port.
    pub fn check(&self) -> io::Result<()> {
        self.server.check()?;
        self.log.check()?;
        self.admin.check()?;
        if self.server.limits.body > MAX_BODY {
            return Err(invalid("the log takes a decompressed body of at most 128MiB"));
        }
        self.kafka.check()?;
        self.relay.check(self.server.listen)?;
        if self.drain > MAX_DRAIN {
            return Err(invalid("the drain time must be at most an hour"));
        }
        if self.data.as_os_str().is_empty() {
            return Err(invalid(
                "there is no data directory; give --data DIR, or `data` in a file",
            ));
        }
        Ok(())
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A wrong setting or parameter: the one kind of error that trying again does not cure.
pub(crate) fn invalid(text: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, text.into())
}
