//! `dp group`.

use std::io::{self, Write};
use std::time::SystemTime;

use clap::ValueEnum;
use dp_collector::group::{GroupInfo, Groups, Kind, Seek, Summary, Target};
use dp_collector::log::Filter;

use crate::admin::AdminPort;
use crate::exit;
use crate::report::Report;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// List the groups, with their workers and lag
    List {
        #[command(flatten)]
        common: Common,
    },
    /// Show a group's workers, and each channel's owner, checkpoint and lag
    Show {
        /// The consumer group
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Create a group; from now on retention keeps what it has not read
    Create {
        /// The consumer group
        name: String,
        /// What it reads
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        kind: KindArg,
        #[command(flatten)]
        streams: Streams,
        #[command(flatten)]
        common: Common,
    },
    /// Move a group's checkpoints, forward or back; running workers follow
    Seek {
        /// The consumer group
        name: String,
        /// `start`, `end`, an offset, a time such as 2027-01-04T12:00:00Z, or one such as "15m ago"
        #[arg(long, value_name = "WHERE", value_parser = target)]
        to: Target,
        /// Only the channels of this InLong group
        #[arg(long)]
        group: Option<String>,
        /// Only the channels of this stream
        #[arg(long)]
        stream: Option<String>,
        /// Only this partition of each stream
        #[arg(long, value_name = "N")]
        partition: Option<u16>,
        #[command(flatten)]
        common: Common,
    },
    /// Delete a group that has no workers
    Delete {
        /// The consumer group
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
pub(crate) struct Common {
    #[command(flatten)]
    report: Report,

    #[command(flatten)]
    port: AdminPort,
}

/// The streams that a consumer group subscribes to.
#[derive(clap::Args)]
pub(crate) struct Streams {
    /// Only this InLong group's streams
    #[arg(long)]
    pub(super) group: Option<String>,

    /// Only this stream; may be repeated
    #[arg(long)]
    stream: Vec<String>,
}

impl Streams {
    pub(super) fn filters(self) -> Vec<Filter> {
        let filter = |stream| Filter { group: self.group.clone(), stream };
        if self.stream.is_empty() && self.group.is_some() {
            return vec![filter(None)];
        }
        self.stream.iter().cloned().map(Some).map(filter).collect()
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum KindArg {
    /// What is stored when the group is made; then it ends
    History,
    /// What arrives after the group is made
    Live,
    /// All of the history first, then what arrives
    #[default]
    HistoryThenLive,
}

impl From<KindArg> for Kind {
    fn from(kind: KindArg) -> Self {
        match kind {
            KindArg::History => Self::History,
            KindArg::Live => Self::Live,
            KindArg::HistoryThenLive => Self::HistoryThenLive,
        }
    }
}

pub(crate) fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List { common } => common.report(Groups::list, |out, all| list(out, all)),
        Action::Show { name, common } => common.report(|groups| groups.show(&name), show),
        Action::Create { name, kind, streams, common } => {
            common.report(|groups| groups.create(&name, kind.into(), &streams.filters()), show)
        }
        Action::Seek { name, to, group, stream, partition, common } => {
            let seek = Seek { to, streams: Filter { group, stream }, partition };
            common.report(|groups| groups.seek(&name, &seek), show)
        }
        Action::Delete { name, common } => {
            common.report(|groups| groups.delete(&name), |_, ()| Ok(()))
        }
    }
}

impl Common {
    fn report<T: serde::Serialize>(
        self,
        ask: impl FnOnce(&Groups) -> io::Result<T>,
        table: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let groups = Groups::new(&self.port.endpoint()?).map_err(exit::usage)?;
        self.report.print(&ask(&groups)?, table)
    }
}

fn list(out: &mut dyn Write, groups: &[Summary]) -> io::Result<()> {
    writeln!(out, "NAME\tKIND\tPHASE\tWORKERS\tCHANNELS\tLAG")?;
    for Summary { name, kind, phase, workers, channels, lag, .. } in groups {
        writeln!(out, "{name}\t{}\t{}\t{workers}\t{channels}\t{lag}", word(kind)?, word(phase)?)?;
    }
    Ok(())
}

fn show(out: &mut dyn Write, group: &GroupInfo) -> io::Result<()> {
    // Stream names come from senders, so their control characters must not reach the terminal.
    let any = |name: &Option<String>| name.as_deref().unwrap_or("*").escape_debug().to_string();
    let streams = group.streams.iter().map(|it| format!("{}/{}", any(&it.group), any(&it.stream)));
    writeln!(out, "name\t{}", group.name)?;
    writeln!(out, "kind\t{}", word(&group.kind)?)?;
    writeln!(out, "phase\t{}", word(&group.phase)?)?;
    writeln!(out, "streams\t{}", streams.collect::<Vec<_>>().join(", "))?;
    writeln!(out, "lag\t{}", group.channels.iter().map(|channel| channel.lag).sum::<u64>())?;

    if !group.workers.is_empty() {
        writeln!(out, "\nWORKER\tCLIENT\tCHANNELS\tCONNECTED")?;
    }
    for worker in &group.workers {
        let owned = group.channels.iter().filter(|it| it.owner.as_ref() == Some(&worker.client));
        let connected = if worker.connected { "yes" } else { "no" };
        writeln!(out, "{}\t{}\t{}\t{connected}", worker.tag, worker.client, owned.count())?;
    }
    if !group.channels.is_empty() {
        writeln!(out, "\nCHANNEL\tSTATE\tOWNER\tEPOCH\tCHECKPOINT\tEND\tLAG")?;
    }
    for row in &group.channels {
        let owner = group.workers.iter().find(|worker| row.owner.as_ref() == Some(&worker.client));
        let (state, owner) = (word(&row.state)?, owner.map_or("-", |worker| &worker.tag));
        write!(out, "{}\t{state}\t{owner}\t{}\t", row.channel, row.epoch)?;
        write!(out, "{}\t{}\t{}", row.checkpoint, row.end, row.lag)?;
        match row.lost {
            0 => writeln!(out)?,
            lost => writeln!(out, " ({lost} deleted unread)")?,
        }
    }
    Ok(())
}

/// The same word for a kind, phase or state as the JSON has.
fn word(value: &impl serde::Serialize) -> io::Result<String> {
    Ok(serde_json::to_value(value)?.as_str().unwrap_or_default().to_owned())
}

fn target(text: &str) -> Result<Target, &'static str> {
    let text = text.trim().to_uppercase();
    let time = match (text.as_str(), text.parse(), text.strip_suffix("AGO")) {
        ("START", ..) => return Ok(Target::Start),
        ("END", ..) => return Ok(Target::End),
        (_, Ok(offset), _) => return Ok(Target::Offset(offset)),
        (.., Some(span)) => humantime::parse_duration(span.trim().to_lowercase().as_str())
            .ok()
            .and_then(|span| SystemTime::now().checked_sub(span)),
        // A time without a zone could be local or UTC, and a wrong guess would skip records.
        _ => humantime::parse_rfc3339(&text.replacen(' ', "T", 1)).ok(),
    };
    let time = time.ok_or(
        "expected start, end, an offset, a UTC time such as 2027-01-04T12:00:00Z, or \"15m ago\"",
    )?;
    let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Ok(Target::Time(since_epoch.as_millis() as u64))
}
