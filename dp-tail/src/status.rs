//! How far behind an agent is, and what it has given up.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, state};

/// An agent's backlog and losses.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// Whether an agent has the state directory.
    pub running: bool,
    /// How many files are followed.
    pub files: usize,
    /// The files with bytes that are not acknowledged, the largest backlog first.
    pub backlog: Vec<Backlog>,
    /// Bytes that were seen in a file and can no longer be sent, since the state was created.
    pub abandoned_bytes: u64,
    /// The inputs that a server refuses.
    pub held: Vec<Held>,
}

/// The bytes of one file that are not acknowledged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Backlog {
    /// Where the file is, or was until it was deleted.
    pub path: String,
    /// Its inode number, which tells a deleted file from the next of that name.
    pub inode: u64,
    /// The group that it goes to.
    pub group: String,
    /// The stream that it goes to.
    pub stream: String,
    /// How many bytes.
    pub bytes: u64,
}

/// An input that waits because its records are refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Held {
    /// The input's group.
    pub group: String,
    /// The input's stream.
    pub stream: String,
    /// What the server said.
    pub reason: String,
}

impl fmt::Display for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {:?}, stream {:?} is held: {}", self.group, self.stream, self.reason)
    }
}

impl Status {
    /// Compares the positions last saved in a state directory with the files as they are now.
    /// It works whether or not an agent runs, and changes nothing.
    pub fn read(state: &Path) -> Result<Self, Error> {
        let (state, running) = state::peek(state)?;
        let followed = state.files.iter().filter(|saved| saved.parked.is_none());
        let backlog = followed.clone().map(|saved| {
            let size = saved.stat_now().map_or(saved.size, |stat| stat.size);
            Backlog {
                path: saved.path.to_string_lossy().into_owned(),
                inode: saved.inode,
                group: saved.group.clone(),
                stream: saved.stream.clone(),
                bytes: size.checked_sub(saved.acked.offset).unwrap_or(size),
            }
        });
        let status =
            Self::new(followed.count(), backlog, state.abandoned_bytes, state.held.clone());
        Ok(Self { running, ..status })
    }

    pub(crate) fn new(
        files: usize,
        backlog: impl Iterator<Item = Backlog>,
        abandoned_bytes: u64,
        held: Vec<Held>,
    ) -> Self {
        let mut backlog: Vec<_> = backlog.filter(|file| file.bytes > 0).collect();
        backlog.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        Self { running: true, files, backlog, abandoned_bytes, held }
    }

    /// The backlog of all files together.
    pub fn backlog_bytes(&self) -> u64 {
        self.backlog.iter().fold(0, |sum, file| sum.saturating_add(file.bytes))
    }
}
