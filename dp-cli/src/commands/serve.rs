//! `dp serve`.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use dp_collector::admin::Token;
use dp_collector::forward::KafkaFormat;
use dp_collector::http::Node;
use dp_collector::log::AckAfter;
use dp_collector::{Collector, Config};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::SIGXFSZ;

use crate::{admin, args, exit, signals};

/// How soon the process ends after its server has failed, so that it can be started again.
const WATCH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory to store into; it is created if need be
    #[arg(long, value_name = "DIR", required_unless_present = "config")]
    #[arg(value_parser = args::directory())]
    data: Option<PathBuf>,

    /// A TOML file with these and all other settings; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check the settings, and exit
    #[arg(long)]
    dry_run: bool,

    /// The DataProxy port [default: 127.0.0.1:46801]
    #[arg(long, value_name = "IP:PORT", value_parser = args::listen_address)]
    listen: Option<SocketAddr>,

    /// The HTTP port, or `off` [default: 127.0.0.1:46802]
    #[arg(long, value_name = "IP:PORT", value_parser = port)]
    http: Option<Port>,

    /// Where the HTTP port tells SDKs to reach this collector [default: where they found it]
    #[arg(long, value_name = "HOST[:PORT[/HTTP_PORT]]")]
    advertise: Option<Node>,

    /// Other collectors that it tells them of, separated by commas
    #[arg(long, value_name = "HOST[:PORT[/HTTP_PORT]]", value_delimiter = ',')]
    siblings: Vec<Node>,

    /// The admin port, or `off`; beyond loopback it needs a token [default: 127.0.0.1:46803]
    #[arg(long, value_name = "IP:PORT", value_parser = port)]
    admin: Option<Port>,

    /// A file that holds the admin port's token [default: the variable DP_ADMIN_TOKEN]
    #[arg(long, value_name = "FILE")]
    admin_token_file: Option<PathBuf>,

    /// An RSA private key that opens encrypted frames; may be repeated
    #[arg(long, value_name = "PEM")]
    decrypt_key: Vec<PathBuf>,

    /// Partitions of each stream, for consumer groups to share out [default: 1]
    #[arg(long, value_name = "N")]
    partitions: Option<u16>,

    /// The size of one file of the log [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = args::size::<u64>)]
    segment_size: Option<u64>,

    /// `sync` survives a power cut; `write` only a crash of the collector [default: sync]
    #[arg(long, value_name = "WHEN")]
    ack_after: Option<AckAfter>,

    /// Delete the oldest data past this size, unless a group or forwarder still needs it
    #[arg(long, value_name = "SIZE", value_parser = args::size::<u64>)]
    retention_size: Option<u64>,

    /// Delete data older than this, unless a group or forwarder still needs it
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    retention_age: Option<Duration>,

    /// Delete the oldest data past this size, even if it is still needed
    #[arg(long, value_name = "SIZE", value_parser = args::size::<u64>)]
    hard_cap: Option<u64>,

    #[command(flatten)]
    forwarding: Forwarding,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Forwarding")]
struct Forwarding {
    /// Forward to these Kafka brokers, separated by commas
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    kafka: Vec<String>,

    /// The topic; it may hold {group} and {stream} [default: {group}]
    #[arg(long, value_name = "NAME")]
    kafka_topic: Option<String>,

    /// `inlong`, a frame a message as DataProxy writes it, or `records`, a record a message
    /// [default: inlong]
    #[arg(long, value_name = "FORMAT")]
    kafka_format: Option<KafkaFormat>,

    /// A librdkafka setting; may be repeated. Passwords belong in the file of --config
    #[arg(long, value_name = "KEY=VALUE", value_parser = args::pair)]
    kafka_option: Vec<(String, String)>,

    /// Forward to this DataProxy or collector; any after a comma stand in while it is down
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    relay: Vec<String>,
}

#[derive(Clone, Copy)]
struct Port(Option<SocketAddr>);

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let token = admin::token(args.admin_token_file.as_deref())?;
    let amend = |config: &mut Config| configure(config, &args, token.clone());
    let config = match &args.config {
        Some(path) => Config::load(path, amend),
        None => {
            let mut config = Config::new("");
            amend(&mut config);
            config.check().map(|()| config)
        }
    };
    let config = config.map_err(exit::usage)?;
    if args.dry_run {
        tracing::info!("the settings are valid");
        return Ok(());
    }

    prepare_process()?;
    let stop = signals::stop_channel()?;
    let collector = Collector::start(config)?;
    announce(&collector);
    while stop.recv_timeout(WATCH) == Err(RecvTimeoutError::Timeout) && collector.is_serving() {}
    tracing::info!("stopping");
    Ok(collector.shutdown()?)
}

fn configure(config: &mut Config, args: &Args, token: Option<Token>) {
    fn set<T>(setting: &mut T, flag: Option<T>) {
        if let Some(value) = flag {
            *setting = value;
        }
    }
    set(&mut config.data, args.data.clone());
    set(&mut config.server.listen, args.listen);
    set(&mut config.http.listen, args.http.map(|port| port.0));
    set(&mut config.http.advertise, args.advertise.clone().map(Some));
    set(&mut config.http.siblings, Some(args.siblings.clone()).filter(|list| !list.is_empty()));
    set(&mut config.admin.listen, args.admin.map(|port| port.0));
    set(&mut config.admin.token, token.map(Some));
    config.server.decrypt_keys.extend_from_slice(&args.decrypt_key);
    set(&mut config.log.partitions, args.partitions);
    set(&mut config.log.segment_size, args.segment_size);
    set(&mut config.log.ack_after, args.ack_after);
    set(&mut config.log.retention.size, args.retention_size.map(Some));
    set(&mut config.log.retention.age, args.retention_age.map(Some));
    set(&mut config.log.retention.hard_cap, args.hard_cap.map(Some));

    let Forwarding { kafka, kafka_topic, kafka_format, kafka_option, relay } = &args.forwarding;
    let addresses = |list: &[String]| {
        (!list.is_empty()).then(|| list.iter().map(|address| address.trim().to_owned()).collect())
    };
    set(&mut config.kafka.brokers, addresses(kafka));
    set(&mut config.kafka.topic, kafka_topic.clone());
    set(&mut config.kafka.format, *kafka_format);
    config.kafka.options.extend(kafka_option.iter().cloned());
    set(&mut config.relay.to, addresses(relay));
}

fn prepare_process() -> io::Result<()> {
    // The usual soft limit of 1,024 is there for programs that call `select`.
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    // With a handler, a write past `ulimit -f` fails like one to a full disk, and kills nothing.
    signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false))).map(drop)
}

/// Says where it listens: to people on standard error, and to scripts as one line of JSON.
fn announce(collector: &Collector) {
    let (listen, data) = (collector.local_addr(), collector.log().dir().display());
    tracing::info!("listening on {listen}, storing into {data}");
    let (http, admin) = (collector.http_addr(), collector.admin_addr());
    let line = serde_json::json!({ "listen": listen, "http": http, "admin": admin });
    // A collector has work to do whether or not anyone reads this.
    let _ = writeln!(io::stdout(), "{line}");
}

fn port(text: &str) -> Result<Port, &'static str> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Port(None));
    }
    args::listen_address(text).map(Some).map(Port)
}
