//! How other threads reach an I/O thread.
//!
//! Waking a thread costs as much as compressing a hundred records. So an I/O thread that has just
//! had mail *dozes*: it promises to look again within half the linger, and is not woken for batches that
//! nobody is waiting on. A busy sender thus moves many batches for each wake-up, and a quiet one
//! moves each at once.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::discovery::Endpoint;
use super::fork::Process;
use super::producer::Handle;
use super::receipt::Promise;
use super::seal::Sealed;
use super::spin::Spin;

const LONGEST_DOZE: Duration = Duration::from_millis(4);
/// So many bytes end a doze. More would leave the cache before they were written.
const CROWD: usize = 512 << 10;
/// What each command counts for at least.
const COMMAND_WEIGHT: usize = 4 << 10;

pub(super) enum Command {
    Send(Sealed),
    /// A producer has opened a batch, which must not linger past this.
    Watch(dp_core::Instant, Arc<Handle>),
    /// Open batches hold too much of the memory.
    Relieve,
    Cancel(Arc<Promise>),
    /// The list, and the Manager's `isSwitch`.
    Nodes(Arc<[Endpoint]>, Option<i64>),
    /// Answer once every batch posted so far has ended.
    Flush(oneshot::Sender<()>),
    /// Stop once every batch has ended, or at this time.
    Close(dp_core::Instant),
}

pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    /// Whether mail is waiting on a doze.
    held: AtomicBool,
    doze: Duration,
    pub(super) spin: Spin,
    waker: Waker,
    process: Process,
}

#[derive(Default)]
struct Mail {
    /// Bounded by the pool for batches, and by the number of callers for the rest.
    commands: Vec<Command>,
    weight: usize,
    urgent: bool,
    doze: Option<Instant>,
    shut: bool,
}

impl Mailbox {
    pub(super) fn new(waker: Waker, linger: Duration) -> Arc<Self> {
        let (mail, held) = Default::default();
        let doze = LONGEST_DOZE.min(linger / 2);
        Arc::new(Self { mail, held, doze, spin: Spin::new(), waker, process: Process::current() })
    }

    pub(super) fn is_forked(&self) -> bool {
        self.process.is_forked()
    }

    /// Gives `false` when the I/O thread has ended.
    pub(super) fn post(&self, command: Command) -> bool {
        self.try_post(command).is_none()
    }

    /// Gives the command back when the I/O thread has ended.
    pub(super) fn try_post(&self, command: Command) -> Option<Command> {
        let mut mail = self.mail.lock();
        if mail.shut {
            return Some(command);
        }
        let can_wait = matches!(command, Command::Send(_) | Command::Watch(..));
        let len = if let Command::Send(sealed) = &command { sealed.len } else { 0 };
        mail.weight += len.max(COMMAND_WEIGHT);
        mail.commands.push(command);
        if can_wait && mail.doze.is_some() && mail.weight < CROWD {
            self.held.store(true, Relaxed);
        } else if !mem::replace(&mut mail.urgent, true) {
            drop(mail);
            self.waker.wake_by_ref();
        }
        None
    }

    /// Somebody is waiting on what has been posted.
    pub(super) fn hurry(&self) {
        if self.held.load(Relaxed) && self.held.swap(false, Relaxed) {
            self.mail.lock().urgent = true;
            self.waker.wake_by_ref();
        }
    }

    /// Swaps the mail into the empty `into`, unless it can wait and `force` is off. Gives the time
    /// by which to call again.
    pub(super) fn take(
        &self,
        now: Instant,
        force: bool,
        into: &mut Vec<Command>,
    ) -> Option<Instant> {
        let mut mail = self.mail.lock();
        if mem::take(&mut mail.urgent) || force || mail.doze.is_none_or(|until| now >= until) {
            mem::swap(&mut mail.commands, into);
            self.held.store(false, Relaxed);
            mail.weight = 0;
            mail.doze = (!into.is_empty() && !self.doze.is_zero()).then(|| now + self.doze);
        }
        mail.doze
    }

    /// Refuses all later mail, and gives what is left.
    pub(super) fn shut(&self) -> Vec<Command> {
        let mut mail = self.mail.lock();
        mail.shut = true;
        mem::take(&mut mail.commands)
    }
}
