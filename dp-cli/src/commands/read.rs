//! `dp read`.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::ensure;
use dp_collector::log::{Filter, Item, Reader};

use crate::exit::OutputExt;
use crate::print::{self, Batch, Format, Printer};
use crate::{args, signals};

/// How soon a follower notices a signal, or new data where the file system gives no notice.
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The collector's data directory
    #[arg(long, value_name = "DIR", value_parser = args::directory())]
    data: PathBuf,

    /// Only this group
    #[arg(long)]
    group: Option<String>,

    /// Only this stream
    #[arg(long)]
    stream: Option<String>,

    /// How to print each record
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,

    /// Go on printing records as they are stored
    #[arg(long, short)]
    follow: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let filter = Filter { group: args.group, stream: args.stream };
    let mut reader = Reader::open(&args.data)?;
    // Without a fixed end, a busy collector could keep the command running for ever.
    let end = if args.follow { u64::MAX } else { reader.end()? };
    let stop = if args.follow { signals::stop_flag()? } else { Default::default() };
    print::widen_stdout();
    let mut printer = Printer::new(args.format, print::stdout()?);
    let (mut scratch, mut gaps, mut matched) = (Vec::new(), 0, false);
    while reader.position() < end && !stop.load(Ordering::Relaxed) {
        match reader.read() {
            Ok(Some(Item::Entry(entry))) if filter.matches(entry.group, entry.stream) => {
                let batch = Batch {
                    group: entry.group,
                    stream: entry.stream,
                    partition: entry.partition.into(),
                    offset: entry.offset,
                    step: 1,
                    time_ms: entry.time_ms,
                    attrs: entry.attrs,
                };
                printer.batch(&batch, entry.records(&mut scratch)?).on_stdout()?;
                matched = true;
            }
            Ok(Some(Item::Entry(_))) => {}
            Ok(Some(Item::Gap(gap))) => {
                tracing::warn!("{gap}; skipped");
                gaps += 1;
            }
            Ok(None) if args.follow => {
                printer.flush().and_then(|()| print::check_stdout()).on_stdout()?;
                reader.wait(POLL);
            }
            Ok(None) => break,
            Err(error) => {
                printer.flush().on_stdout()?;
                return Err(error.into());
            }
        }
    }
    printer.flush().on_stdout()?;
    if !matched && filter != Filter::default() {
        tracing::warn!("no record matches; `dp read --format json` shows each one's names");
    }
    ensure!(gaps == 0, "all intact records were printed, but {gaps} part(s) of the log are lost");
    Ok(())
}
