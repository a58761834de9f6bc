use std::io;
use std::path::PathBuf;

/// Why an agent did not start, or why a one-shot run did not deliver everything.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong. The text says which.
    #[error("{0}")]
    Config(String),
    /// Another agent, or a collector, has the state directory.
    #[error("another agent or a collector is using {}; give each its own directory", .0.display())]
    Locked(PathBuf),
    /// A newer release wrote the state.
    #[error(
        "{} has version {version}, which this release cannot read; upgrade, or use another state \
         directory", path.display()
    )]
    Version {
        /// The state file.
        path: PathBuf,
        /// The version that it gives.
        version: u32,
    },
    /// The operating system refused something.
    #[error("cannot {action}")]
    Io {
        /// What was tried, and on which file.
        action: String,
        /// The reason.
        source: io::Error,
    },
    /// A one-shot run left lines behind. The text says why.
    #[error("{0}")]
    Incomplete(String),
}

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }
}
