//! One node's connection: how far it has come, and the bytes on their way in and out.

use core::cell::{Cell, RefCell};

use dp_core::sender::{BatchId, Conn};
use dp_proto::Heartbeat;

use crate::inbox::Inbox;

/// The cells let a read or write that is under way keep its buffer while the sender goes on.
// The buffers come last, as in `Storage`.
#[repr(C)]
pub(crate) struct Link<const FRAME: usize, const REPLY: usize> {
    pub(crate) progress: Progress,
    pub(crate) inbox: RefCell<Inbox<REPLY>>,
    pub(crate) frame: RefCell<[u8; FRAME]>,
}

impl<const FRAME: usize, const REPLY: usize> Link<FRAME, REPLY> {
    pub(crate) const fn new() -> Self {
        let progress = Progress {
            conn: Cell::new(Conn::PLACEHOLDER),
            batch: Cell::new(BatchId::from_index(0)),
            written: Cell::new(0),
            len: Cell::new(0),
            heartbeat: Cell::new(0),
            phase: Cell::new(Phase::Down),
            unflushed: Cell::new(false),
        };
        Self { progress, frame: RefCell::new([0; FRAME]), inbox: RefCell::new(Inbox::EMPTY) }
    }
}

pub(crate) struct Progress {
    pub(crate) conn: Cell<Conn>,
    /// Whose frame is in the buffer.
    pub(crate) batch: Cell<BatchId>,
    written: Cell<u16>,
    /// The size of that frame, or 0 once the sender knows that it has gone.
    len: Cell<u16>,
    /// Bytes of a heartbeat still to write. They go before the frame.
    heartbeat: Cell<u8>,
    pub(crate) phase: Cell<Phase>,
    pub(crate) unflushed: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Down,
    Connecting,
    /// Connected, and waiting for the server to tell the time.
    Asking,
    Open,
}

/// What a link needs of its socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    None,
    Connect,
    Read,
    Write,
    Flush,
}

impl Need {
    pub(crate) fn is_closed(self) -> bool {
        matches!(self, Self::None | Self::Connect)
    }
}

impl Progress {
    #[inline(never)]
    pub(crate) fn need(&self) -> Need {
        match self.phase.get() {
            Phase::Down => Need::None,
            Phase::Connecting => Need::Connect,
            _ if self.heartbeat.get() > 0 || self.written.get() < self.len.get() => Need::Write,
            _ if self.unflushed.get() => Need::Flush,
            _ => Need::Read,
        }
    }

    /// Forgets whatever was unwritten.
    pub(crate) fn restart(&self, phase: Phase) {
        self.phase.set(phase);
        self.written.set(0);
        self.len.set(0);
        self.heartbeat.set(0);
        self.unflushed.set(false);
    }

    /// Whether a heartbeat may start.
    pub(crate) fn is_between_frames(&self) -> bool {
        self.len.get() == 0 && self.heartbeat.get() == 0
    }

    pub(crate) fn start_heartbeat(&self) {
        if self.is_between_frames() {
            self.heartbeat.set(Heartbeat::PLAIN.len() as u8);
        }
    }

    pub(crate) fn start_frame(&self, batch: BatchId, len: u16) {
        self.batch.set(batch);
        self.written.set(0);
        self.len.set(len);
    }

    /// What to write next.
    pub(crate) fn output<'a>(&self, frame: &'a [u8]) -> &'a [u8] {
        let rest = match usize::from(self.heartbeat.get()) {
            0 => frame.get(self.written.get().into()..self.len.get().into()),
            left => Heartbeat::PLAIN.get(Heartbeat::PLAIN.len().wrapping_sub(left)..),
        };
        rest.unwrap_or_default()
    }

    /// Notes that `count` bytes of the [`output`](Self::output) have been written.
    pub(crate) fn wrote(&self, count: usize) {
        self.unflushed.set(true);
        match usize::from(self.heartbeat.get()) {
            0 => self.written.update(|written| written.saturating_add(count as u16)),
            left => self.heartbeat.set(left.saturating_sub(count) as u8),
        }
    }

    /// Whether the frame has been written to its end. True once for each.
    pub(crate) fn take_written(&self) -> bool {
        self.written.get() >= self.len.get() && self.len.take() > 0
    }
}
