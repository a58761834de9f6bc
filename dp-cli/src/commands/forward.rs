//! `dp forward`.

use std::io::{self, Write};

use anyhow::{Context, ensure};
use dp_collector::forward::{Forwarder, Replayed, SetAside};

use crate::admin::AdminPort;
use crate::exit::OutputExt;
use crate::report::Report;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Show the records that Kafka or the relay's upstream refused, and why
    List {
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        port: AdminPort,
    },
    /// Send those records again; fails if any is refused again
    Replay(Named),
    /// Stop keeping the log for a forwarder that is off and is not coming back
    Forget(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// `kafka` or `relay`
    forwarder: Forwarder,
    #[command(flatten)]
    port: AdminPort,
}

pub(crate) fn run(action: Action) -> anyhow::Result<()> {
    match action {
        Action::List { report, port } => {
            let rows = port.client()?.set_aside().context("cannot list what is set aside")?;
            report.print(&rows[..], list)
        }
        Action::Replay(Named { forwarder, port }) => {
            let Replayed { delivered, refused } =
                port.client()?.replay(forwarder).context("cannot replay")?;
            ensure!(
                refused == 0,
                "{delivered} delivered, {refused} refused again and still set aside; see `dp forward list`"
            );
            writeln!(io::stdout(), "{delivered} delivered").on_stdout()
        }
        Action::Forget(Named { forwarder, port }) => {
            let found = port
                .client()?
                .forget(forwarder)
                .with_context(|| format!("cannot forget {forwarder}"))?;
            ensure!(found, "the collector keeps nothing for {forwarder}");
            Ok(())
        }
    }
}

fn list(out: &mut dyn Write, rows: &[SetAside]) -> io::Result<()> {
    writeln!(out, "FORWARDER\tGROUP\tSTREAM\tRECORDS\tREASON")?;
    for SetAside { forwarder, group, stream, records, reason } in rows {
        let [group, stream] = [group, stream].map(|name| name.escape_debug());
        writeln!(
            out,
            "{forwarder}\t{group}\t{stream}\t{records}\t{}",
            reason.replace(char::is_control, " ")
        )?;
    }
    Ok(())
}
