//! `dp consume`.

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::anyhow;
use dp_collector::group::{
    Batch, BoxError, Checkpoints, Config, Gap, OnGap, Place, Processor, Source, Stopper, Worker,
};
use parking_lot::Mutex;

use super::group::{KindArg, Streams};
use crate::admin::AdminPort;
use crate::exit::{self, OutputExt};
use crate::print::{self, Format, Printer};
use crate::{args, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The consumer group, which is created if need be; workers with one name share the work
    #[arg(long)]
    name: String,

    #[command(flatten)]
    streams: Streams,

    /// How to print each record
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    /// Exit once there has been nothing to read for this long
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    until_idle: Option<Duration>,

    /// What a new group reads [default: history-then-live]
    #[arg(long, value_enum, ignore_case = true)]
    kind: Option<KindArg>,

    /// Go on past records that are deleted, damaged or unreadable, instead of failing there
    #[arg(long)]
    skip_gaps: bool,

    /// This worker's name in `dp group show` [default: HOST:PID]
    #[arg(long)]
    tag: Option<String>,

    /// The time between heartbeats [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    heartbeat_interval: Option<Duration>,

    /// How long this worker may be silent before its channels move [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    heartbeat_timeout: Option<Duration>,

    /// The time between checkpoints [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = args::duration)]
    checkpoint_interval: Option<Duration>,

    #[command(flatten)]
    port: AdminPort,

    #[cfg(feature = "kafka")]
    #[command(flatten)]
    kafka: KafkaArgs,
}

#[cfg(feature = "kafka")]
#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
struct KafkaArgs {
    /// Read from Kafka instead, under a Kafka consumer group
    #[arg(long, value_name = "BROKERS")]
    #[arg(conflicts_with_all = ["from", "token_file", "tls_ca"])]
    kafka: Option<String>,

    /// A topic, or a regular expression that starts with ^; may be repeated [default: the one that
    /// `dp serve` forwards --group to, which has its name, or else `default`]
    #[arg(long, requires = "kafka")]
    topic: Vec<String>,

    /// One of librdkafka's settings; may be repeated
    #[arg(long, value_name = "KEY=VALUE", requires = "kafka")]
    kafka_option: Vec<String>,

    /// A file of such settings, one a line: the place for passwords
    #[arg(long, value_name = "FILE", requires = "kafka")]
    kafka_options_file: Option<std::path::PathBuf>,
}

#[cfg(feature = "kafka")]
impl KafkaArgs {
    fn source(mut self, group: Option<&str>) -> anyhow::Result<Option<Source>> {
        use anyhow::Context;

        let Some(brokers) = self.kafka else { return Ok(None) };
        if self.topic.is_empty() {
            self.topic.push(group.unwrap_or("default").to_owned());
            tracing::info!("reading the topic {:?}; --topic names others", self.topic[0]);
        }
        let mut kafka = dp_collector::group::Kafka::new(brokers, self.topic);
        let read =
            |path| std::fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"));
        let file = self.kafka_options_file.map(read).transpose()?.unwrap_or_default();
        let lines = file.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        for setting in lines.chain(self.kafka_option.iter().map(String::as_str)) {
            // The message does not quote it, since it may be a password.
            let (key, value) = (setting.split_once('='))
                .ok_or_else(|| exit::usage("each Kafka option must be KEY=VALUE"))?;
            kafka.options.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
        Ok(Some(Source::Kafka(kafka)))
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    #[cfg(feature = "kafka")]
    let kafka = args.kafka.source(args.streams.group.as_deref())?;
    #[cfg(not(feature = "kafka"))]
    let kafka = None;
    let source = match kafka {
        Some(kafka) => kafka,
        None => Source::Collector(args.port.endpoint()?),
    };
    let mut config = Config::new(source, args.name);
    (config.streams, config.kind) = (args.streams.filters(), args.kind.map(Into::into));
    config.until_idle = args.until_idle;
    config.on_gap = if args.skip_gaps { OnGap::Skip } else { OnGap::Wait };
    config.tag = args.tag.unwrap_or(config.tag);
    config.heartbeat_interval = args.heartbeat_interval.unwrap_or(config.heartbeat_interval);
    config.heartbeat_timeout = args.heartbeat_timeout.unwrap_or(config.heartbeat_timeout);
    config.checkpoints = args.checkpoint_interval.map_or(config.checkpoints, Checkpoints::Every);
    // One thread expands a batch while another writes.
    config.max_parallel = 2;

    let output = Output(Arc::new(Shared {
        printer: Printer::new(args.format, print::stdout()?).into(),
        skip_gaps: args.skip_gaps,
        stopper: OnceLock::new(),
        failure: Mutex::default(),
    }));
    let stop = output.clone();
    signals::on_stop(move || stop.0.stopper.wait().stop())?;
    let each = output.clone();
    let worker = Worker::with_factory(config, move |_| Ok(each.clone())).map_err(exit::usage)?;
    output.0.stopper.get_or_init(|| worker.stopper());
    worker.wait()?;
    let failure = output.0.failure.lock().take();
    failure.map_or(Ok(()), Err)
}

/// The processor of every channel.
#[derive(Clone)]
struct Output(Arc<Shared>);

struct Shared {
    printer: Mutex<Printer<File>>,
    skip_gaps: bool,
    stopper: OnceLock<Stopper>,
    /// What ended the command.
    failure: Mutex<Option<anyhow::Error>>,
}

impl Output {
    fn fail(&self, error: anyhow::Error) {
        self.0.failure.lock().get_or_insert(error);
        self.0.stopper.wait().stop();
    }
}

impl Processor for Output {
    /// Succeeds only once the batch is written out, so no checkpoint can pass a record that is not.
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        let mut printer = self.0.printer.lock();
        write(&mut printer, batch).on_stdout().map_err(|error| {
            self.fail(error);
            "standard output failed".into()
        })
    }

    fn gap(&mut self, gap: &Gap) {
        if !self.0.skip_gaps {
            self.fail(anyhow!("{gap}; --skip-gaps goes on after them"));
        }
    }
}

fn write(printer: &mut Printer<File>, batch: &Batch<'_>) -> io::Result<()> {
    let place = batch.channel().place();
    for frame in batch.frames() {
        let head = print::Batch {
            group: frame.group,
            stream: frame.stream,
            partition: place.partition(),
            offset: frame.offset,
            step: matches!(place, Place::Log(_)).into(),
            time_ms: frame.time_ms,
            attrs: frame.attrs,
        };
        let records = frame.records().map(|it| dp_proto::Record { data: it.data, attrs: it.attrs });
        printer.batch(&head, records)?;
    }
    printer.flush()
}
