//! A log seen from another process, through its files alone.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify;

use super::head::HeadFile;
use super::reader::Extent;
use super::segment;

/// A read of the head that meets a write of it is rare; this many in a row mean damage.
const HEAD_ATTEMPTS: usize = 100;

pub(super) struct Directory {
    dir: PathBuf,
    head: Option<HeadFile>,
    bases: Vec<u64>,
    changes: Option<OwnedFd>,
}

impl Directory {
    pub(super) fn open(dir: &Path) -> io::Result<Self> {
        let bases = super::file::if_found(segment::list(dir))?.ok_or_else(|| {
            let message = format!(
                "there is no log in {}; give the directory that the collector stores into",
                dir.display()
            );
            io::Error::new(io::ErrorKind::NotFound, message)
        })?;
        Ok(Self { dir: dir.to_owned(), head: None, bases, changes: None })
    }

    pub(super) fn start(&self) -> u64 {
        self.bases.first().copied().unwrap_or(0)
    }

    pub(super) fn list_again(&mut self) -> io::Result<()> {
        self.bases = segment::list(&self.dir)?;
        Ok(())
    }

    /// What may be read now of the segment that holds `position`.
    pub(super) fn extent(&mut self, position: u64) -> io::Result<Extent> {
        if self.head.is_none() {
            self.head = HeadFile::open(&self.dir)?;
        }
        let Some(file) = &self.head else {
            return at_rest(&self.dir, &mut self.bases, None, position);
        };
        for _ in 0..HEAD_ATTEMPTS {
            let look = || at_rest(&self.dir, &mut self.bases, Some(file), position);
            if let Some(extent) = file.unless_writing(look)? {
                return extent;
            }
            if let Some(head) = file.read()? {
                if self.bases.last() != Some(&head.base) {
                    self.bases = segment::list(&self.dir)?;
                    self.bases.retain(|&base| base <= head.base);
                }
                return Ok(Extent::of(&self.bases, position, head.end, Some(head.end)));
            }
            std::thread::yield_now();
        }
        let message =
            format!("the head of {} is damaged; restart its collector", self.dir.display());
        Err(io::Error::new(io::ErrorKind::InvalidData, message))
    }

    /// Waits until the head may have changed. Without inotify, the timeout makes it a poll.
    pub(super) fn wait(&mut self, timeout: Duration) {
        let Some(changes) = &self.changes else {
            let flags = inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK;
            self.changes = inotify::init(flags).ok().filter(|changes| {
                inotify::add_watch(changes, &self.dir, inotify::WatchFlags::MODIFY).is_ok()
            });
            // A new watch has missed what came before it, so the caller looks once more first.
            if self.changes.is_none() {
                std::thread::sleep(timeout);
            }
            return;
        };
        let timeout = Timespec::try_from(timeout).ok();
        // An error is an early return, which callers allow for.
        let _ = poll(&mut [PollFd::new(changes, PollFlags::IN)], timeout.as_ref());
        let _ = rustix::io::read(changes, &mut [0; 4096]);
    }
}

/// With no writer, whole entries past the head count too: the next writer will keep them, and
/// after a power cut the head may be behind what was acknowledged.
fn at_rest(
    dir: &Path,
    bases: &mut Vec<u64>,
    head: Option<&HeadFile>,
    position: u64,
) -> io::Result<Extent> {
    if bases.last().is_none_or(|&last| position >= last) {
        *bases = segment::list(dir)?;
    }
    let acknowledged = head.map(HeadFile::read).transpose()?.flatten().map(|head| head.end);
    let end = bases.last().map_or(Ok(0), |&last| segment::file_end(dir, last))?;
    Ok(Extent::of(bases, position, end.max(acknowledged.unwrap_or(0)), acknowledged))
}
