//! One module per command, each with its `Args` or `Action` and a `run` that takes it.

mod bench;
mod check;
mod completions;
mod consume;
mod decode;
mod forward;
mod group;
mod read;
mod send;
mod serve;
mod status;
mod tail;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send the lines of files or of standard input, one record each
    Send(Box<send::Args>),
    /// Follow files and send their lines, neither losing nor repeating any
    Tail(Box<tail::Args>),
    /// Run the collector: take records from senders and store them durably
    Serve(Box<serve::Args>),
    /// Print stored records, with or without a running collector
    Read(read::Args),
    /// Print records as one worker of a consumer group, which remembers its place
    Consume(Box<consume::Args>),
    /// List, show, create, move and delete a collector's consumer groups
    #[command(subcommand)]
    Group(group::Action),
    /// Verify a log without changing it
    Check(check::Args),
    /// Show a running collector's rates, connections, disk and lag, or a file agent's backlog
    Status(status::Args),
    /// List and replay what Kafka or the relay's upstream refused
    #[command(subcommand)]
    Forward(forward::Action),
    /// Send made-up records, and report the rate and the latency
    Bench(Box<bench::Args>),
    /// Explain captured frames, raw or hex, field by field
    Decode(decode::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Send(args) => send::run(*args),
            Self::Tail(args) => tail::run(*args),
            Self::Serve(args) => serve::run(*args),
            Self::Read(args) => read::run(args),
            Self::Consume(args) => consume::run(*args),
            Self::Group(action) => group::run(action),
            Self::Check(args) => check::run(args),
            Self::Status(args) => status::run(args),
            Self::Forward(action) => forward::run(action),
            Self::Bench(args) => bench::run(*args),
            Self::Decode(args) => decode::run(args),
            Self::Completions(args) => completions::run(args),
        }
    }
}
