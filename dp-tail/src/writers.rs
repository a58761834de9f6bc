//! Which files some process has open for writing, as far as `/proc` shows.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Only root sees other users' processes.
pub(crate) fn open_for_writing() -> HashSet<PathBuf> {
    let entries = |directory| fs::read_dir(directory).into_iter().flatten().flatten();
    entries(PathBuf::from("/proc"))
        .filter(|process| process.file_name().to_string_lossy().parse::<u32>().is_ok())
        .flat_map(|process| entries(process.path().join("fd")))
        // A link's own permissions give the mode in which the file was opened.
        .filter(|link| link.metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
        .filter_map(|link| fs::read_link(link.path()).ok())
        .collect()
}
