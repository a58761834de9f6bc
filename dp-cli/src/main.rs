//! The `dp` command: parses, dispatches and picks an exit code.
//!
//! Data goes to standard output and all else to standard error. Exit 0 is success, 1 a failure
//! and 2 a usage error.

mod admin;
mod args;
mod commands;
mod destination;
mod exit;
mod lines;
mod print;
mod report;
mod signals;
mod tls;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Send, collect, tail and consume records over the Apache InLong DataProxy protocol.
#[derive(Parser)]
#[command(name = "dp", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    /// How much to say on standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "DP_LOG", default_value = "info", value_name = "LEVEL")]
    #[arg(display_order = 1000)]
    log_level: LevelFilter,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .with_max_level(cli.log_level)
        .log_internal_errors(false)
        .finish()
        // Below `info`, libraries log whole requests, with their tokens and passwords.
        .with(Targets::new().with_default(LevelFilter::INFO).with_target("dp", cli.log_level))
        .init();
    exit::code(cli.command.run())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn flags_refer_only_to_flags_that_exist() {
        super::Cli::command().debug_assert();
    }
}
