//! How a command's result becomes a message and an exit code.

use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

/// Prints the error, if any, and picks the exit code.
pub(crate) fn code(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.is::<OutputClosed>() {
        return ExitCode::SUCCESS;
    }
    // With standard error gone too, the exit code is all that is left to say it.
    let _ = writeln!(io::stderr(), "error: {error:#}");
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// An error in what the user asked for that the parser could not see. It exits with 2.
pub(crate) fn usage(message: impl fmt::Display) -> anyhow::Error {
    Usage(message.to_string()).into()
}

/// Marks the result of a write to standard output.
pub(crate) trait OutputExt<T> {
    /// A closed pipe ends the command quietly with 0. Only standard output gets this treatment:
    /// a broken pipe anywhere else is a failure.
    fn on_stdout(self) -> anyhow::Result<T>;
}

impl<T> OutputExt<T> for io::Result<T> {
    fn on_stdout(self) -> anyhow::Result<T> {
        self.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => OutputClosed.into(),
            _ => anyhow::Error::new(error).context("cannot write to standard output"),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct OutputClosed;
