//! Findings, as opposed to records: a table for people, or JSON.

use std::io::{self, Write};

use tabwriter::TabWriter;

use crate::exit::OutputExt;

#[derive(clap::Args)]
pub(crate) struct Report {
    /// How to print the result
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// For people
    #[default]
    Text,
    /// One object on one line
    Json,
}

impl Report {
    pub(crate) fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Prints `value` as JSON, or else what `text` writes, with its tabs lined up in columns.
    pub(crate) fn print<T: serde::Serialize + ?Sized>(
        &self,
        value: &T,
        text: impl FnOnce(&mut dyn Write, &T) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        if self.is_json() {
            return writeln!(io::stdout(), "{}", serde_json::to_string(value)?).on_stdout();
        }
        let mut out = TabWriter::new(io::stdout());
        text(&mut out, value).and_then(|()| out.flush()).on_stdout()
    }
}
