//! One module per command, each with its `Args` and a `run` that takes them.

mod check;
mod completions;
mod read;
mod serve;
mod status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run the collector: take records from senders and store them durably
    Serve(Box<serve::Args>),
    /// Print stored records, with or without a running collector
    Read(read::Args),
    /// Verify a log without changing it
    Check(check::Args),
    /// Show a running collector's rates, connections, disk and lag, or a file agent's backlog
    Status(status::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(*args),
            Self::Read(args) => read::run(args),
            Self::Check(args) => check::run(args),
            Self::Status(args) => status::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
