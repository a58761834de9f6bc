//! Blocking on a future, so that every call that waits is written once.

use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

thread_local! {
    static WAKER: Waker = unparker();
    /// How many engines run on this thread. Blocking here would keep them from making room.
    static ENGINES: Cell<usize> = const { Cell::new(0) };
}

/// Runs `future` to its end, or for `timeout`. On an I/O thread it is polled only once.
pub(crate) fn block_on<F: Future>(future: F, timeout: Option<Duration>) -> Option<F::Output> {
    let timeout = if ENGINES.get() > 0 { Some(Duration::ZERO) } else { timeout };
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let waker = WAKER.try_with(Waker::clone).unwrap_or_else(|_| unparker());
    // Inside a tokio task, its locks would otherwise yield to a scheduler that this thread is holding up.
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        match deadline {
            Some(deadline) => {
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
            }
            None => thread::park(),
        }
    }
}

/// Marks this thread as an I/O thread for as long as it lives.
pub(super) struct IoThread(());

impl IoThread {
    pub(super) fn enter() -> Self {
        ENGINES.set(ENGINES.get() + 1);
        Self(())
    }
}

impl Drop for IoThread {
    fn drop(&mut self) {
        ENGINES.set(ENGINES.get().saturating_sub(1));
    }
}

fn unparker() -> Waker {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    Arc::new(Unpark(thread::current())).into()
}
