//! Waking a reactor from another thread.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

/// Ends the current or next wait of one reactor.
///
/// Both backends watch the descriptor for edges, so nobody ever reads it.
#[derive(Clone, Debug)]
pub(crate) struct Waker(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    state: AtomicU8,
    event: OwnedFd,
}

impl Waker {
    pub(crate) fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(Shared { state: AtomicU8::new(AWAKE), event })))
    }

    /// What the caller wrote before is visible once that wait returns. This costs a system call
    /// only when the reactor sleeps.
    pub(crate) fn wake(&self) {
        if self.0.state.swap(WOKEN, Ordering::AcqRel) == ASLEEP {
            // This fails only when the counter is full, after 2^64 calls.
            let _ = rustix::io::write(&self.0.event, &1u64.to_ne_bytes());
        }
    }

    /// Whether the reactor may sleep.
    pub(super) fn fall_asleep(&self, timeout: Option<Duration>) -> bool {
        timeout != Some(Duration::ZERO)
            && (self.0.state)
                .compare_exchange(AWAKE, ASLEEP, Ordering::AcqRel, Ordering::Acquire)
                .is_ok()
    }

    pub(super) fn get_up(&self) {
        self.0.state.swap(AWAKE, Ordering::AcqRel);
    }

    pub(super) fn fd(&self) -> RawFd {
        self.0.event.as_raw_fd()
    }
}

impl std::task::Wake for Waker {
    fn wake(self: Arc<Self>) {
        Self::wake(&self);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        Self::wake(self);
    }
}
