//! `dp forward`, and the flags of `dp serve` that say where to forward to.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use dp_collector::Config;
use dp_collector::admin::Client;
use dp_collector::forward::{Forwarder, KafkaFormat, Replayed, SetAside};
use tabwriter::TabWriter;

use crate::admin;
use crate::exit::{self, OutputExt};
use crate::print::ReportFormat;

#[derive(clap::Args)]
#[command(next_help_heading = "Forwarding")]
pub(crate) struct Targets {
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
    #[arg(long, value_name = "KEY=VALUE", value_parser = crate::args::pair)]
    kafka_option: Vec<(String, String)>,

    /// Forward to this DataProxy or collector; any after a comma stand in while it is down
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    relay: Vec<String>,
}

impl Targets {
    pub(crate) fn configure(&self, Config { kafka, relay, .. }: &mut Config) {
        for (setting, flag) in [(&mut kafka.brokers, &self.kafka), (&mut relay.to, &self.relay)] {
            if !flag.is_empty() {
                *setting = flag.iter().map(|address| address.trim().to_owned()).collect();
            }
        }
        kafka.topic = self.kafka_topic.as_ref().unwrap_or(&kafka.topic).clone();
        kafka.format = self.kafka_format.unwrap_or(kafka.format);
        kafka.options.extend(self.kafka_option.iter().cloned());
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show the records that Kafka or the relay's upstream refused, and why
    List {
        /// How to print them
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: ReportFormat,
        #[command(flatten)]
        port: Port,
    },
    /// Send those records again; fails if any is refused again
    Replay(Named),
    /// Stop keeping the log for a forwarder that is off and is not coming back
    Forget(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// `kafka` or `relay`
    forwarder: Forwarder,
    #[command(flatten)]
    port: Port,
}

#[derive(clap::Args)]
pub(crate) struct Port {
    /// The collector's admin port
    #[arg(long, alias = "admin", value_name = "HOST:PORT", default_value = "127.0.0.1:46803")]
    from: String,
    #[command(flatten)]
    access: admin::Access,
}

impl Port {
    fn client(self) -> anyhow::Result<Client> {
        Client::new(&self.access.endpoint(self.from)?).map_err(exit::usage)
    }
}

pub(crate) fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List { format, port } => {
            let rows = port.client()?.set_aside().context("cannot list what is set aside")?;
            match format {
                ReportFormat::Json => writeln!(io::stdout(), "{}", serde_json::to_string(&rows)?),
                ReportFormat::Text => list(&rows),
            }
            .on_stdout()
        }
        Action::Replay(Named { forwarder, port }) => {
            let Replayed { delivered, refused } =
                port.client()?.replay(forwarder).context("cannot replay")?;
            ensure!(
                refused == 0,
                "{delivered} delivered, {refused} refused again and still set aside; see `dp forward list`"
            );
            writeln!(io::stdout(), "{delivered} delivered").on_stdout()
        }
        Action::Forget(Named { forwarder, port }) => {
            let found = port
                .client()?
                .forget(forwarder)
                .with_context(|| format!("cannot forget {forwarder}"))?;
            ensure!(found, "the collector keeps nothing for {forwarder}");
            Ok(())
        }
    }
}

fn list(rows: &[SetAside]) -> io::Result<()> {
    let mut out = TabWriter::new(io::stdout());
    writeln!(out, "FORWARDER\tGROUP\tSTREAM\tRECORDS\tREASON")?;
    for SetAside { forwarder, group, stream, records, reason } in rows {
        let [group, stream] = [group, stream].map(|name| name.escape_debug());
        writeln!(
            out,
            "{forwarder}\t{group}\t{stream}\t{records}\t{}",
            reason.replace(char::is_control, " ")
        )?;
    }
    out.flush()
}
