//! `dp status`.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use bytesize::ByteSize;
use dp_collector::admin::{Status, StreamStatus};

use crate::admin::AdminPort;
use crate::args;
use crate::report::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show the backlog of the `dp tail` with this state directory, in place of a collector
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    state: Option<PathBuf>,

    /// How long to measure rates for; JSON has counters in their place
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = args::duration)]
    interval: Duration,

    #[command(flatten)]
    report: Report,

    #[command(flatten)]
    port: AdminPort,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    if let Some(state) = &args.state {
        return args.report.print(&dp_tail::Status::read(state)?, agent);
    }
    let client = args.port.client()?;
    let ask = || client.status().context("cannot get the status from the admin port (--from)");
    let before = ask()?;
    let now = if args.report.is_json() {
        before.clone()
    } else {
        std::thread::sleep(args.interval);
        ask()?
    };
    let printed = args.report.print(&now, |out, now| collector(out, &before, now));
    if let Some(trouble) = now.trouble {
        bail!("the collector is not storing: {trouble}");
    }
    printed
}

fn collector(out: &mut dyn Write, before: &Status, now: &Status) -> io::Result<()> {
    let seconds = (now.uptime - before.uptime).max(1e-3);
    let rate = |from: u64, to: u64| (to.saturating_sub(from) as f64 / seconds).ceil() as u64;
    let earlier: HashMap<_, _> =
        before.streams.iter().map(|stream| ((&stream.group, &stream.stream), stream)).collect();
    let rates = |stream: &StreamStatus| {
        let was = earlier.get(&(&stream.group, &stream.stream));
        let (records, bytes) = was.map_or((0, 0), |was| (was.records, was.bytes));
        (rate(records, stream.records), rate(bytes, stream.bytes))
    };
    let (records, bytes) =
        now.streams.iter().map(rates).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));

    let uptime = humantime::format_duration(Duration::from_secs(now.uptime as u64));
    let health = now.trouble.as_deref().unwrap_or("healthy");
    writeln!(out, "collector\t{health}; dp {} on {}, up {uptime}", now.version, now.io)?;
    writeln!(out, "connections\t{} open, {} made to wait", now.connections, now.stalled)?;
    writeln!(out, "storing\t{records} records/s, {}/s", ByteSize(bytes))?;
    writeln!(out, "frames\t{} refused, {} repeats dropped", now.refused, now.repeats)?;
    writeln!(out, "log\t{} in {} segment(s)", ByteSize(now.log_bytes), now.segments)?;
    if now.damaged_bytes > 0 {
        writeln!(out, "damage\t{} skipped; see `dp check`", ByteSize(now.damaged_bytes))?;
    }
    writeln!(out, "disk\t{} free of {}", ByteSize(now.disk_free), ByteSize(now.disk_size))?;
    for (name, trouble) in &now.parts {
        writeln!(out, "{name}\t{}", trouble.as_deref().unwrap_or("running"))?;
    }

    // Names come from senders, so their control characters must not reach the terminal.
    if !now.streams.is_empty() {
        writeln!(out, "\nGROUP\tSTREAM\tRECORDS/S\tBYTES/S\tRETAINED\tLAG")?;
    }
    for stream in &now.streams {
        let (group, name) = (stream.group.escape_debug(), stream.stream.escape_debug());
        let ((records, bytes), retained) = (rates(stream), stream.retained);
        let lag = stream.lag.values().max().map_or("-".to_owned(), u64::to_string);
        writeln!(out, "{group}\t{name}\t{records}\t{}\t{retained}\t{lag}", ByteSize(bytes))?;
    }
    if !now.readers.is_empty() {
        writeln!(out, "\nREADER\tLAG")?;
    }
    for reader in &now.readers {
        writeln!(out, "{}\t{}", reader.name.escape_debug(), reader.lag)?;
    }
    Ok(())
}

fn agent(out: &mut dyn Write, status: &dp_tail::Status) -> io::Result<()> {
    writeln!(out, "agent\t{}", if status.running { "running" } else { "not running" })?;
    writeln!(out, "files\t{} followed, {} behind", status.files, status.backlog.len())?;
    writeln!(out, "backlog\t{}", ByteSize(status.backlog_bytes()))?;
    writeln!(out, "abandoned\t{}", ByteSize(status.abandoned_bytes))?;
    for held in &status.held {
        writeln!(out, "held\t{held}")?;
    }
    if !status.backlog.is_empty() {
        writeln!(out, "\nBACKLOG\tGROUP\tSTREAM\tFILE")?;
    }
    for file in &status.backlog {
        let [group, stream, path] =
            [&file.group, &file.stream, &file.path].map(|s| s.escape_debug());
        writeln!(out, "{}\t{group}\t{stream}\t{path}", ByteSize(file.bytes))?;
    }
    Ok(())
}
