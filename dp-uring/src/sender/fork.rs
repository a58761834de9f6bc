//! Noticing a fork without a system call.
//!
//! A child has its parent's memory but not its threads, so locks may be held for ever and the
//! parent's records must not be sent again.

#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process that made a value.
#[derive(Clone, Copy, Debug)]
pub(super) struct Process(u32);

impl Process {
    pub(super) fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        static REGISTER: Once = Once::new();
        // SAFETY: the handler only touches an atomic, which is allowed between fork and exec.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(super) fn is_forked(self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}
