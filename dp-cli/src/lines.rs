//! What `send` and `tail` share: the flags for reading lines, and the closing summary.

use std::fmt::Write;

use bytesize::ByteSize;
use dp_tail::{Encoding, LineOptions, LongLines, Totals};
use indicatif::HumanCount;

use crate::{args, exit};

#[derive(clap::Args)]
#[command(next_help_heading = "Lines")]
pub(crate) struct LineFlags {
    /// The longest record
    #[arg(long, default_value = "256KiB", value_name = "SIZE", value_parser = args::size::<usize>)]
    max_line: usize,

    /// Send a longer line in pieces, or only its first piece
    #[arg(long, default_value = "split", value_name = "WHAT", ignore_case = true)]
    #[arg(value_parser = args::choice([("split", LongLines::Split), ("cut", LongLines::Cut)]))]
    long_lines: LongLines,

    /// Turn gbk, utf-16le, shift_jis and so on into UTF-8. A byte-order mark decides by itself
    #[arg(long, value_name = "NAME", value_parser = dp_tail::encoding_named)]
    encoding: Option<&'static Encoding>,
}

impl LineFlags {
    pub(crate) fn options(&self) -> LineOptions {
        let Self { max_line, long_lines, encoding } = *self;
        LineOptions { max_line, long_lines, encoding }
    }
}

/// A wrong setting exits with 2.
pub(crate) fn failure(error: dp_tail::Error) -> anyhow::Error {
    if matches!(error, dp_tail::Error::Config(_)) { exit::usage(error) } else { error.into() }
}

/// Such as "sent 3 records (20 B)".
pub(crate) fn sent(totals: &Totals) -> String {
    format!(
        "sent {} ({})",
        counted(totals.records, "record"),
        ByteSize(totals.bytes).display().si()
    )
}

/// Such as "; 2 empty lines skipped", or nothing if every line became one unchanged record.
pub(crate) fn remarks(Totals { lines, .. }: &Totals) -> String {
    let mut text = String::new();
    for (count, what, fate) in [
        (lines.empty, "empty line", "skipped"),
        (lines.split, "long line", "split"),
        (lines.cut, "long line", "cut"),
        (lines.malformed, "line", "not valid in the encoding"),
        (lines.bare_returns, "line", "with CR and no LF (only LF ends a line; try tr '\\r' '\\n')"),
        (lines.too_few_fields, "line", "with too few fields"),
    ] {
        if count > 0 {
            _ = write!(text, "; {} {fate}", counted(count, what));
        }
    }
    text
}

fn counted(count: u64, what: &str) -> String {
    format!("{} {what}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}
