//! A mutex that costs no atomic read-modify-write while one thread keeps using it.
//!
//! Two locked instructions are a tenth of the cost of sending a record. So a thread that has taken
//! the lock [`STREAK`] times in a row is *favoured*: it enters by setting `inside` and then reading
//! `favoured`, with no fence between. Another thread clears `favoured`, has the kernel fence every
//! running thread (`membarrier`), and reads `inside`. One of the two is sure to see the other's write.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::thread;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rustix::thread::{MembarrierCommand, membarrier};

/// Long enough to pay for the system call that ends the favour.
const STREAK: usize = 1024;

/// Whether this process may use `membarrier`.
static REGISTERED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(super) struct Biased<T> {
    value: UnsafeCell<T>,
    /// The only thread that is ever favoured, and so the only one that writes `inside`; 0 at first.
    owner: AtomicUsize,
    favoured: AtomicBool,
    inside: AtomicBool,
    streak: Mutex<Streak>,
}

#[derive(Default)]
struct Streak {
    thread: usize,
    len: usize,
}

// SAFETY: the value is reached only through a `Guard`, and there is one of those at a time.
unsafe impl<T: Send + Sync> Sync for Biased<T> {}

pub(super) struct Guard<'a, T> {
    lock: &'a Biased<T>,
    /// `None` for the favoured thread. This also keeps the guard on its thread.
    held: Option<MutexGuard<'a, Streak>>,
}

impl<T> Biased<T> {
    #[inline(always)]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        self.lock_if_favoured().unwrap_or_else(|| self.lock_as_any())
    }

    #[inline(always)]
    pub(super) fn lock_if_favoured(&self) -> Option<Guard<'_, T>> {
        if self.owner.load(Relaxed) == this_thread() && !self.inside.load(Relaxed) {
            self.inside.store(true, Relaxed);
            compiler_fence(SeqCst);
            if self.favoured.load(Acquire) {
                return Some(Guard { lock: self, held: None });
            }
            self.inside.store(false, Release);
        }
        None
    }

    pub(super) fn try_lock(&self) -> Option<Guard<'_, T>> {
        let streak = self.streak.try_lock()?;
        self.end_favour().then(|| self.enter(streak))
    }

    #[inline(never)]
    fn lock_as_any(&self) -> Guard<'_, T> {
        let streak = self.streak.lock();
        while !self.end_favour() {
            thread::sleep(Duration::from_micros(20));
        }
        self.enter(streak)
    }

    /// Gives whether the owner is outside, where it stays until `streak` is unlocked.
    fn end_favour(&self) -> bool {
        if self.favoured.load(Relaxed) {
            self.favoured.store(false, SeqCst);
            if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
                // Only a seccomp filter installed since can do this. A processor holds a write back
                // for microseconds at most.
                REGISTERED.store(false, Relaxed);
                thread::sleep(Duration::from_millis(50));
            }
        }
        !self.inside.load(Acquire)
    }

    fn enter<'a>(&'a self, mut streak: MutexGuard<'a, Streak>) -> Guard<'a, T> {
        let thread = this_thread();
        let len = if streak.thread == thread { streak.len.saturating_add(1) } else { 1 };
        *streak = Streak { thread, len };
        if len >= STREAK && [0, thread].contains(&self.owner.load(Relaxed)) && is_registered() {
            self.owner.store(thread, Relaxed);
            self.inside.store(true, Relaxed);
            self.favoured.store(true, Relaxed);
            return Guard { lock: self, held: None };
        }
        Guard { lock: self, held: Some(streak) }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.held.is_none() {
            self.lock.inside.store(false, Release);
        }
    }
}

/// Not 0, and no other living thread's.
#[inline(always)]
fn this_thread() -> usize {
    thread_local!(static PLACE: u8 = const { 0 });
    PLACE.with(|place| std::ptr::from_ref(place).addr())
}

/// Registering takes milliseconds, so a thread of its own does it.
fn is_registered() -> bool {
    static BEGUN: Once = Once::new();
    BEGUN.call_once(|| {
        _ = thread::Builder::new().spawn(|| {
            let registered = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
            REGISTERED.store(registered, Release);
        });
    });
    REGISTERED.load(Acquire)
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::time::Instant;

    use super::*;

    #[test]
    fn no_update_is_lost_while_the_favour_comes_and_goes() {
        let (lock, done) = (Biased::<u64>::default(), AtomicBool::new(false));
        let add = |mut guard: Guard<'_, u64>| *guard = black_box(*guard) + 1;
        let deadline = Instant::now() + Duration::from_secs(120);
        let own = thread::scope(|scope| {
            let owner = scope.spawn(|| {
                (0..).take_while(|_| !done.load(Relaxed)).map(|_| add(lock.lock())).count() as u64
            });
            for turn in 0..300 {
                while !lock.favoured.load(Relaxed) && Instant::now() < deadline {
                    thread::sleep(Duration::from_micros(50));
                }
                add((turn % 2 == 0)
                    .then(|| lock.try_lock())
                    .flatten()
                    .unwrap_or_else(|| lock.lock()));
            }
            done.store(true, Relaxed);
            owner.join().unwrap()
        });
        assert!(Instant::now() < deadline, "the owner was not favoured");
        assert_eq!(*lock.lock(), own + 300);
    }
}
