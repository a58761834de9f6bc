//! Sleeping until a descriptor is ready, another thread calls, or time passes.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::Error;

pub(crate) struct Bell(OwnedFd);

impl Bell {
    pub(crate) fn new() -> Result<Self, Error> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        bell.map(Self).map_err(|errno| Error::io("make an eventfd")(errno.into()))
    }

    /// Ends the present wait, or else the next.
    pub(crate) fn ring(&self) {
        // It fails only when the counter is full, and then the bell is ringing already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub(crate) fn silence(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    /// Sleeps until the bell rings, `input` can be read or `timeout` passes, and says whether
    /// `input` can be read.
    pub(crate) fn wait(&self, input: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> bool {
        let own = self.0.as_fd();
        let mut fds =
            [own, input.unwrap_or(own)].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // An interrupted wait is a short one, which callers expect anyway.
        let _ = poll(&mut fds, timeout.and_then(|span| Timespec::try_from(span).ok()).as_ref());
        if !fds[0].revents().is_empty() {
            self.silence();
        }
        input.is_some() && !fds[1].revents().is_empty()
    }
}
