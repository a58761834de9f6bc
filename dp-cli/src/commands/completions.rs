//! `dp completions`.

use std::io::{self, Write};

use clap::CommandFactory;

use crate::exit::OutputExt;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to write the script for
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // The generator panics on a write error, so it never gets the pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Cli::command(), "dp", &mut script);
    io::stdout().write_all(&script).on_stdout()
}
