//! `dp tail`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use dp_collector::admin::MetricsServer;
use dp_tail::{Agent, Config, Format, Handle, Input, LineOptions, Start};
use dp_uring::Sender;
use prometheus_client::registry::Registry;
use tracing::info;

use crate::destination::{Ack, Destination, Names};
use crate::lines::{self, LineFlags};
use crate::{args, exit, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory that keeps the positions
    #[arg(long, value_name = "DIR", value_parser = args::directory())]
    state: PathBuf,

    /// A TOML file of inputs, each with its own paths and options
    #[arg(long, value_name = "FILE", conflicts_with_all = ["InputFlags", "Names", "LineFlags"])]
    config: Option<PathBuf>,

    /// Send what is there and exit. Only then does --timeout apply
    #[arg(long)]
    once: bool,

    /// How often to look for changes that no notification told of
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = args::duration)]
    poll: Duration,

    /// Only poll
    #[arg(long)]
    no_notify: bool,

    /// The most files to keep open; never over half of ulimit -n
    #[arg(long, default_value = "1024", value_name = "N")]
    max_open: usize,

    /// How long to keep a deleted file open for its unsent lines [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    hold_deleted: Option<Duration>,

    /// How long to keep the position of a file that has disappeared
    #[arg(long, default_value = "1day", value_name = "TIME", value_parser = args::duration)]
    forget_after: Duration,

    /// Serve Prometheus metrics at /metrics on this address. They include file paths
    #[arg(long, value_name = "IP:PORT", value_parser = args::listen_address)]
    metrics: Option<SocketAddr>,

    #[command(flatten)]
    names: Names,

    #[command(flatten)]
    input: InputFlags,

    #[command(flatten)]
    lines: LineFlags,

    #[command(flatten)]
    destination: Destination,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
struct InputFlags {
    /// Files, quoted globs, and directories to search recursively
    #[arg(value_name = "PATH", required_unless_present = "config")]
    paths: Vec<PathBuf>,

    /// Only files whose name has a match, such as '\.log$'
    #[arg(long, value_name = "REGEX")]
    name: Option<String>,

    /// Leave out a name or, with a slash, a path; may be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// Where to start in the files that exist at the first run
    #[arg(long, default_value = "beginning", value_name = "WHERE", ignore_case = true)]
    #[arg(value_parser = args::choice([("beginning", Start::Beginning), ("end", Start::End)]))]
    from: Start,

    /// Send a last line without a newline after this much quiet
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    idle_flush: Option<Duration>,

    /// The first line of a record. Other lines join the one before
    #[arg(long, value_name = "REGEX")]
    multiline: Option<String>,

    /// Send a multi-line record after this much quiet
    #[arg(long, default_value = "3s", value_name = "TIME", value_parser = args::duration)]
    multiline_timeout: Duration,

    /// Each line as it is, or in a JSON object that says where it came from
    #[arg(long, default_value = "raw", ignore_case = true)]
    #[arg(value_parser = args::choice([("raw", Format::Raw), ("json", Format::Json)]))]
    format: Format,

    /// JSON, but a line that is a JSON object already goes as it is
    #[arg(long)]
    pass_json: bool,

    /// JSON, with these names for the first parts of a line, such as class,method,level
    #[arg(long, value_name = "NAMES")]
    fields: Vec<String>,

    /// What separates those parts
    #[arg(long, default_value = "|", value_name = "TEXT")]
    delimiter: String,

    /// JSON, with this contextType in place of the path
    #[arg(long, value_name = "TEXT")]
    context_type: Option<String>,

    /// The localHostIp of JSON records [default: the first outward address]
    #[arg(long, value_name = "ADDRESS")]
    host_ip: Option<String>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let Args { mut destination, names, input, lines, .. } = args;
    if destination.ack == Ack::None {
        return Err(exit::usage("positions move only over acknowledged lines; drop --ack none"));
    }
    let inputs = match &args.config {
        Some(file) => Input::load(file).map_err(lines::failure)?,
        None => vec![input.with(names, lines.options())],
    };
    destination.make_room_for(inputs.iter().map(|input| input.max_line).max().unwrap_or(0));
    let group = inputs.first().map_or("default", |input| &input.group);
    let link = destination.start(group, dp_tail::sender_config)?;
    let config = Config {
        once: args.once.then_some(destination.timeout),
        poll: args.poll,
        notify: !args.no_notify,
        max_open: args.max_open,
        hold_deleted: args.hold_deleted,
        forget_after: args.forget_after,
        skip: destination.local().into_iter().map(Into::into).collect(),
        ..Config::new(args.state, inputs)
    };
    let agent = Agent::new(config, &link.sender).map_err(lines::failure)?;
    let (handle, stopper) = (agent.handle(), agent.handle());
    signals::on_stop(move || stopper.stop())?;
    let metrics = args.metrics.map(|address| serve_metrics(address, &handle, &link.sender));
    let _metrics = metrics.transpose()?;

    let result = agent.run();
    let totals = handle.totals();
    info!("{}{}", lines::sent(&totals), lines::remarks(&totals));
    result.map_err(lines::failure).and(link.close())
}

fn serve_metrics(
    address: SocketAddr,
    agent: &Handle,
    sender: &Sender,
) -> anyhow::Result<MetricsServer> {
    let mut registry = Registry::default();
    agent.register_metrics(&mut registry);
    sender.register_metrics(&mut registry);
    let server = MetricsServer::start(address, registry)
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    info!("metrics are at http://{}/metrics", server.local_addr());
    Ok(server)
}

impl InputFlags {
    fn with(self, Names { group, stream }: Names, lines: LineOptions) -> Input {
        Input {
            paths: self.paths,
            name: self.name,
            exclude: self.exclude,
            group,
            stream,
            from: self.from,
            max_line: lines.max_line,
            long_lines: lines.long_lines,
            encoding: lines.encoding,
            idle_flush: self.idle_flush,
            multiline: self.multiline,
            multiline_timeout: self.multiline_timeout,
            format: self.format,
            pass_json: self.pass_json,
            fields: self.fields,
            delimiter: self.delimiter,
            context_type: self.context_type,
            host_ip: self.host_ip,
        }
    }
}
