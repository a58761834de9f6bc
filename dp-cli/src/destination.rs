//! Where a command's records go, and how: the flags that `send`, `tail` and `bench` share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use dp_collector::Collector;
use dp_uring::{AckMode, Actor, Config, Discovery, Encryption, Login};
use dp_uring::{Manager, PublicKey, Route, Sender};

use crate::tls::TlsFlags;
use crate::{args, exit};

/// A password does not belong on the command line, where every user can see it.
const MANAGER_SECRET: &str = "DP_MANAGER_SECRET";

/// Enough to keep a fast link busy, and to carry a line of the default limit as JSON.
const MEMORY: usize = 8 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Destination {
    #[command(flatten)]
    target: Target,

    /// How long to keep trying before giving up
    #[arg(long, default_value = "120s", value_name = "TIME", value_parser = args::duration)]
    #[arg(help_heading = "Sending")]
    pub(crate) timeout: Duration,

    /// When a record counts as delivered
    #[arg(long, default_value = "source", value_name = "MODE", help_heading = "Sending")]
    pub(crate) ack: Ack,

    /// An attribute for every frame; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = args::pair, help_heading = "Sending")]
    attr: Vec<(String, String)>,

    /// Send bodies as they are, without snappy
    #[arg(long, help_heading = "Sending")]
    no_compress: bool,

    /// The largest frame of several records, before compression [default: 60KiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<usize>, help_heading = "Sending")]
    batch_size: Option<usize>,

    /// The memory for records that are not acknowledged yet [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<usize>, help_heading = "Sending")]
    memory: Option<usize>,

    #[command(flatten)]
    manager: ManagerFlags,

    #[command(flatten)]
    security: Security,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
#[command(next_help_heading = "Destination (one of)")]
struct Target {
    /// DataProxy nodes or dp collectors, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = node)]
    to: Vec<String>,

    /// Ask InLong's Manager, or a dp collector's HTTP port, for the nodes
    #[arg(long, value_name = "URL")]
    manager: Option<String>,

    /// Store in this directory, through a collector inside this process
    #[arg(long, value_name = "DIR", value_parser = args::directory())]
    #[arg(conflicts_with_all = ["tls_ca", "encrypt_key"])]
    local: Option<PathBuf>,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["to", "local"])]
#[command(next_help_heading = "Manager")]
struct ManagerFlags {
    /// Log in under this name, with the secret in the variable DP_MANAGER_SECRET
    #[arg(long, value_name = "NAME")]
    manager_user: Option<String>,

    /// Trust these authorities for an https URL, in place of the public ones
    #[arg(long, value_name = "PEM")]
    manager_ca: Option<PathBuf>,

    /// Keep the last list of nodes here, for starting while the Manager is away
    #[arg(long, value_name = "FILE")]
    manager_cache: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
struct Security {
    #[command(flatten)]
    tls: TlsFlags,

    /// The name that the server's certificate must hold [default: its host]
    #[arg(long, value_name = "NAME", requires = "tls_ca")]
    tls_server_name: Option<String>,

    /// Encrypt bodies for this RSA public key, as the Java SDK does. TLS is stronger
    #[arg(long, value_name = "PEM")]
    encrypt_key: Option<PathBuf>,

    /// Whose key that is
    #[arg(long, value_name = "NAME", default_value = "dp", requires = "encrypt_key")]
    encrypt_user: String,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Ack {
    /// Once it has been written to the socket
    None,
    /// Once the server has it: on disk for a dp collector, in memory for a stock DataProxy
    Source,
    /// Once the broker behind the server has it
    Sink,
}

/// The group and stream to send to.
#[derive(clap::Args)]
pub(crate) struct Names {
    /// The InLong group id
    #[arg(long, default_value = "default")]
    pub(crate) group: String,

    /// The InLong stream id
    #[arg(long, default_value = "default")]
    pub(crate) stream: String,
}

impl Names {
    pub(crate) fn route(&self) -> Route {
        Route::new(&self.group, &self.stream)
    }
}

/// A running sender and, for `--local`, its collector.
pub(crate) struct Link {
    pub(crate) sender: Sender,
    collector: Option<Collector>,
}

impl Destination {
    /// The directory of `--local`.
    pub(crate) fn local(&self) -> Option<&Path> {
        self.target.local.as_deref()
    }

    /// Unless the user has set the memory, makes it enough for a record of this size.
    pub(crate) fn make_room_for(&mut self, record: usize) {
        self.memory.get_or_insert(MEMORY.max(record.saturating_mul(5)));
    }

    /// Starts a sender, after `adapt` has had its say. A Manager is asked for the nodes of `group`.
    pub(crate) fn start(
        &self,
        group: &str,
        adapt: impl FnOnce(Config) -> Config,
    ) -> anyhow::Result<Link> {
        let collector = self.local().map(|data| {
            Collector::start(dp_collector::Config::local(data))
                .with_context(|| format!("cannot store in {}", data.display()))
        });
        let collector = collector.transpose()?;
        let discovery = match (&collector, &self.target.manager) {
            (Some(collector), _) => Discovery::Static(vec![collector.local_addr().to_string()]),
            (_, Some(url)) => Discovery::Manager(self.manager.at(url, group)?),
            _ => Discovery::Static(self.target.to.clone()),
        };
        let defaults = Config::new(discovery);
        let sender = Sender::start(adapt(Config {
            ack: match self.ack {
                Ack::None => AckMode::None,
                Ack::Source => AckMode::Source,
                Ack::Sink => AckMode::Sink,
            },
            columns: self.attr.clone(),
            compress_from: defaults.compress_from.filter(|_| !self.no_compress),
            batch_bytes: self.batch_size.unwrap_or(defaults.batch_bytes),
            memory: self.memory.unwrap_or(MEMORY),
            delivery_timeout: Some(self.timeout),
            tls: self.security.tls.settings(self.security.tls_server_name.clone()),
            encryption: self.security.encryption(),
            ..defaults
        }));
        match sender {
            Ok(sender) => Ok(Link { sender, collector }),
            Err(error) if error.actor() == Actor::Caller => Err(exit::usage(error)),
            Err(error) => Err(error.into()),
        }
    }
}

impl Link {
    /// Ends both. The caller has waited for the outcomes that it cares about.
    pub(crate) fn close(self) -> anyhow::Result<()> {
        _ = self.sender.close(Duration::ZERO);
        self.collector
            .map_or(Ok(()), |collector| collector.shutdown().context("cannot close the log"))
    }
}

impl ManagerFlags {
    fn at(&self, url: &str, group: &str) -> anyhow::Result<Manager> {
        let mut manager = Manager { cache: self.manager_cache.clone(), ..Manager::new(url, group) };
        manager.service.ca = self.manager_ca.clone();
        if let Some(user) = self.manager_user.clone() {
            let secret = std::env::var(MANAGER_SECRET).map_err(|_| {
                exit::usage(format!(
                    "--manager-user needs its secret in the variable {MANAGER_SECRET}"
                ))
            })?;
            manager.service.login = Some(Login { user, secret });
        }
        Ok(manager)
    }
}

impl Security {
    fn encryption(&self) -> Option<Encryption> {
        let key = PublicKey::File { path: self.encrypt_key.clone()?, version: "1".to_owned() };
        Some(Encryption { user: self.encrypt_user.clone(), key })
    }
}

/// The sender checks the rest of the address.
fn node(text: &str) -> Result<String, &'static str> {
    if text.contains("://") {
        return Err("expected HOST:PORT; a URL goes with --manager");
    }
    Ok(text.trim().to_owned())
}
