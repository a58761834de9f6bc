//! Sleeping until a directory changes, another thread calls, or time passes.
//!
//! inotify is read on the agent's own thread, and only when the agent has time. The kernel merges
//! the notifications that pile up meanwhile, so a writer's many small writes cost next to nothing.
//! The `notify` crate would prevent that: its thread reads each notification as it comes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use tracing::warn;

use crate::bell::Bell;

/// What the kernel has told of.
#[derive(Default)]
pub(crate) struct Changes {
    /// Written to, created, deleted, or renamed from or to.
    pub(crate) paths: HashSet<PathBuf>,
    /// A directory came or went, or notifications were lost.
    pub(crate) search: bool,
}

pub(crate) struct Watcher {
    inotify: Option<OwnedFd>,
    /// Links can give one directory several names.
    directories: HashMap<i32, Vec<PathBuf>>,
    warned: bool,
}

impl Watcher {
    pub(crate) fn new(notify: bool) -> Self {
        let mut watcher = Self { inotify: None, directories: HashMap::new(), warned: false };
        if notify {
            match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
                Ok(inotify) => watcher.inotify = Some(inotify),
                Err(error) => watcher.warn(error),
            }
        }
        watcher
    }

    /// Watches just these directories, and says whether any is new.
    pub(crate) fn watch(&mut self, wanted: HashSet<PathBuf>) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let flags = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        let mut directories = HashMap::<_, Vec<_>>::new();
        let mut refusal = None;
        for path in wanted {
            match inotify::add_watch(inotify, &path, flags | WatchFlags::ONLYDIR) {
                Ok(watch) => directories.entry(watch).or_default().push(path),
                Err(error @ (Errno::NOSPC | Errno::NOMEM)) => refusal = Some(error),
                // The search has said so, if it matters.
                Err(_) => {}
            }
        }
        for &watch in self.directories.keys().filter(|watch| !directories.contains_key(watch)) {
            // The kernel has removed it already if the directory is gone.
            let _ = inotify::remove_watch(inotify, watch);
        }
        let grew = directories.keys().any(|watch| !self.directories.contains_key(watch));
        self.directories = directories;
        if let Some(error) = refusal {
            self.warn(error);
        }
        grew
    }

    /// Sleeps for at most `timeout`. Without `listen`, notifications are left for later.
    pub(crate) fn wait(&self, bell: &Bell, listen: bool, timeout: Duration) -> Changes {
        let inotify = self.inotify.as_ref().filter(|_| listen);
        let ready = bell.wait(inotify.map(AsFd::as_fd), Some(timeout));
        inotify.filter(|_| ready).map(|inotify| self.read(inotify)).unwrap_or_default()
    }

    fn read(&self, inotify: &OwnedFd) -> Changes {
        let mut changes = Changes::default();
        let mut buffer = [MaybeUninit::uninit(); 64 << 10];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            changes.search |=
                event.events().intersects(ReadFlags::ISDIR | ReadFlags::QUEUE_OVERFLOW);
            if let Some((name, names)) = event.file_name().zip(self.directories.get(&event.wd())) {
                let name = OsStr::from_bytes(name.to_bytes());
                changes.paths.extend(names.iter().map(|directory| directory.join(name)));
            }
            // One buffer at a time, so that a flood cannot keep the agent here.
            if events.is_buffer_empty() {
                break;
            }
        }
        changes
    }

    fn warn(&mut self, error: Errno) {
        if !std::mem::replace(&mut self.warned, true) {
            warn!(
                "change notifications are short ({error}), so some changes are found only by \
                 polling; see the fs.inotify limits in sysctl"
            );
        }
    }
}
