//! `dp check`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use bytesize::ByteSize;
use dp_collector::log;

use crate::args;
use crate::report::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The collector's data directory
    #[arg(long, value_name = "DIR", value_parser = args::directory())]
    data: PathBuf,

    #[command(flatten)]
    report: Report,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let found = log::check(&args.data)?;
    let printed = args.report.print(&found, describe);
    // The verdict stands even when nobody reads the report.
    let places = found.damage.len() + usize::from(found.unfinished.is_some());
    ensure!(
        places == 0,
        "{} is damaged in {places} place(s); the collector and `dp read` skip them by themselves",
        args.data.display()
    );
    printed
}

fn describe(out: &mut dyn Write, found: &log::Report) -> io::Result<()> {
    let log::Report { segments, entries, records, bytes, damage, unfinished } = found;
    for damage in damage {
        writeln!(out, "{damage}")?;
    }
    if let Some(damage) = unfinished {
        writeln!(out, "{damage}; they were never acknowledged, and the next start cuts them off")?;
    }
    let size = ByteSize(*bytes);
    writeln!(out, "intact: {records} records in {entries} frames, {size}, {segments} segment(s)")
}
