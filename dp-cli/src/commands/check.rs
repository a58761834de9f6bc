//! `dp check`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::ensure;
use bytesize::ByteSize;
use dp_collector::log::{self, Report};

use crate::exit::OutputExt;
use crate::print::ReportFormat;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The collector's data directory
    #[arg(long, value_name = "DIR")]
    data: PathBuf,

    /// How to print the findings
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: ReportFormat,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let report = log::check(&args.data)?;
    let text = match args.format {
        ReportFormat::Text => describe(&report),
        ReportFormat::Json => serde_json::to_string(&report)?,
    };
    let printed = writeln!(io::stdout(), "{text}").on_stdout();
    // The verdict stands even when nobody reads the report.
    let places = report.damage.len() + usize::from(report.unfinished.is_some());
    ensure!(
        places == 0,
        "{} is damaged in {places} place(s); the collector and `dp read` skip them by themselves",
        args.data.display()
    );
    printed
}

fn describe(report: &Report) -> String {
    let Report { segments, entries, records, bytes, damage, unfinished } = report;
    let mut lines: Vec<_> = damage.iter().map(ToString::to_string).collect();
    lines.extend(unfinished.iter().map(|damage| {
        format!("{damage}; they were never acknowledged, and the next start cuts them off")
    }));
    let size = ByteSize(*bytes);
    lines.push(format!(
        "intact: {records} records in {entries} frames, {size}, {segments} segment(s)"
    ));
    lines.join("\n")
}
