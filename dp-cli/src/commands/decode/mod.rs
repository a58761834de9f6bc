//! `dp decode`.

mod explain;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use crate::exit::OutputExt;

/// The largest frame that a collector can be set to take.
const MAX_FRAME: usize = 64 << 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What one side of a connection sent, from a frame's first byte [default: standard input]
    file: Option<PathBuf>,

    /// How the input is written
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    input: Input,

    /// Show every record, and the whole of each
    #[arg(long)]
    full: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Input {
    /// Hex if it starts with text, as no frame does
    #[default]
    Auto,
    /// The bytes themselves
    Raw,
    /// Hex digits; white space, `0x`, `\x`, commas and colons are passed over
    Hex,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (name, source): (_, io::Result<Box<dyn Read>>) = match &args.file {
        Some(path) if path.as_os_str() != "-" => {
            (path.display().to_string(), File::open(path).map(|file| Box::new(file) as _))
        }
        _ => ("standard input".into(), Ok(Box::new(io::stdin()))),
    };
    let unreadable = || format!("cannot read {name}");
    let mut source = BufReader::new(source.with_context(unreadable)?);
    let first = source.fill_buf().with_context(unreadable)?.first();
    let is_text = first.is_some_and(|&byte| usize::from(byte) > MAX_FRAME >> 24);
    if matches!((args.input, is_text), (Input::Hex, _) | (Input::Auto, true)) {
        let bytes = from_hex(source).with_context(|| {
            format!("{name} is not plain hex, as `xxd -p` writes it; for bytes, add --input raw")
        })?;
        source = BufReader::new(Box::new(Cursor::new(bytes)));
    }

    let mut out = BufWriter::new(io::stdout().lock());
    let (mut offset, mut count, mut malformed, mut frame) = (0, 0, 0, Vec::new());
    loop {
        // A live capture is shown as it comes.
        if source.buffer().is_empty() {
            out.flush().on_stdout()?;
        }
        let len = read_frame(&mut source, &mut frame)
            .with_context(|| format!("no frame starts at byte {offset} of {name}"))?;
        if frame.is_empty() {
            break;
        }
        count += 1;
        let (title, fields, is_sound) = explain::frame(&frame, args.full);
        let gap = if count > 1 { "\n" } else { "" };
        write!(out, "{gap}frame {count} at byte {offset}: {title}, {len} bytes\n{fields}")
            .on_stdout()?;
        ensure!(frame.len() == len, "{name} ends {} bytes into frame {count}", frame.len());
        malformed += usize::from(!is_sound);
        offset += len;
    }
    ensure!(count > 0, "{name} is empty");
    ensure!(malformed == 0, "{malformed} of {count} frame(s) are malformed");
    Ok(())
}

/// Reads as much of the next frame as there is, and gives the size that it should have.
fn read_frame(source: &mut impl Read, frame: &mut Vec<u8>) -> anyhow::Result<usize> {
    frame.clear();
    source.by_ref().take(4).read_to_end(frame)?;
    let len = dp_proto::frame_len(frame, MAX_FRAME)?.unwrap_or(4);
    source.take(len as u64 - 4).read_to_end(frame)?;
    Ok(len)
}

fn from_hex(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let text = io::read_to_string(source).context("it is not UTF-8")?;
    let mut digits = Vec::new();
    for (index, line) in text.trim_start_matches('\u{FEFF}').lines().enumerate() {
        let line = line.to_ascii_lowercase().replace("0x", " ").replace("\\x", " ");
        for word in line.split(|c: char| c.is_whitespace() || c == ',' || c == ':') {
            if let Some(other) = word.chars().find(|c| !c.is_ascii_hexdigit()) {
                bail!("line {} holds {other:?}", index + 1);
            }
            digits.extend_from_slice(word.as_bytes());
        }
    }
    Ok(hex::decode(digits)?)
}
