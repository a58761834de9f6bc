//! `dp send`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use dp_tail::{Feed, Totals};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::destination::{Destination, Names};
use crate::lines::{self, LineFlags};
use crate::{args, exit, signals};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The files to send, in this order; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    names: Names,

    /// The partition key. A dp collector keeps one key in one partition
    #[arg(long)]
    key: Option<String>,

    /// Keep the order through failures and across several nodes, at some cost in speed
    #[arg(long)]
    ordered: bool,

    /// How long a line from a pipe waits for others to share its frame
    #[arg(long, default_value = "5ms", value_name = "TIME", value_parser = args::duration)]
    linger: Duration,

    #[command(flatten)]
    destination: Destination,

    #[command(flatten)]
    lines: LineFlags,
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<()> {
    // A mistyped name is found before anything is sent.
    let size = |path: &PathBuf| size(path).with_context(|| cannot_read(path));
    let sizes = args.files.iter().map(size).collect::<anyhow::Result<Vec<_>>>()?;

    let options = args.lines.options();
    args.destination.make_room_for(options.max_line);
    let link = args.destination.start(&args.names.group, |config| config)?;
    let route = args.key.iter().fold(args.names.route(), |route, key| route.key(key));
    let route = if args.ordered { route.ordered() } else { route };
    let producer = link.sender.producer(route).map_err(exit::usage)?;
    let mut feed = Feed::new(producer, options, args.linger).map_err(lines::failure)?;
    let stopper = feed.stopper();
    signals::on_stop(move || {
        stopper.stop();
        tracing::info!("delivering what has been read; a second signal gives it up");
    })?;

    let start = Instant::now();
    let bar = progress_bar(&args.files, sizes.into_iter().sum());
    let read = args.files.iter().try_for_each(|path| {
        let sent = open(path).and_then(|file| feed.send(&file, |bytes| bar.inc(bytes)));
        sent.with_context(|| cannot_read(path))
    });
    let totals = feed.finish();
    let took = start.elapsed();
    drop(bar);
    let closed = link.close();
    if let Ok(totals) = &totals
        && is_talkative()
    {
        _ = io::stderr().write_all(summary(&args, totals, took).as_bytes());
    }
    totals.map_err(lines::failure).and(read).and(closed)
}

fn is_stdin(path: &Path) -> bool {
    path == "-"
}

fn cannot_read(path: &Path) -> String {
    let name = if is_stdin(path) { Path::new("standard input") } else { path };
    format!("cannot read {}", name.display())
}

fn open(path: &Path) -> io::Result<File> {
    if is_stdin(path) {
        Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
    } else {
        File::open(path)
    }
}

/// The size of a regular file that can be read. A pipe has none, and is not opened twice.
fn size(path: &Path) -> anyhow::Result<Option<u64>> {
    let metadata = if is_stdin(path) { open(path)?.metadata()? } else { fs::metadata(path)? };
    ensure!(!metadata.is_dir(), "it is a directory; name its files, or use dp tail --once");
    Ok(metadata.is_file().then(|| open(path).map(|_| metadata.len())).transpose()?)
}

fn is_talkative() -> bool {
    tracing::enabled!(tracing::Level::INFO)
}

/// It is drawn only on a terminal, and not over what the user is typing.
fn progress_bar(files: &[PathBuf], total: Option<u64>) -> ProgressBar {
    if files.iter().any(|path| is_stdin(path)) && io::stdin().is_terminal() {
        tracing::info!("type one record a line, and end with Ctrl-D");
        return ProgressBar::hidden();
    }
    let (bar, template) = match total {
        _ if !is_talkative() => return ProgressBar::hidden(),
        Some(total) => {
            (ProgressBar::new(total), "{wide_bar} {percent}% {decimal_bytes_per_sec} {eta}")
        }
        None => (ProgressBar::no_length(), "{spinner} {decimal_bytes} {decimal_bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

fn summary(args: &Args, totals: &Totals, took: Duration) -> String {
    let rate = ByteSize((totals.bytes as f64 / took.as_secs_f64()) as u64).display().si();
    let (sent, remarks) = (lines::sent(totals), lines::remarks(totals));
    let mut text = format!("{sent} in {took:.2?}, {rate}/s{remarks}\n");
    if let Some(data) = args.destination.local() {
        let data = data.to_string_lossy();
        let data = shlex::try_quote(&data).unwrap_or_default();
        text += &format!("to read them back: dp read --data {data}\n");
    }
    text
}
