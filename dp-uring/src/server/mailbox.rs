//! What other threads leave for a server thread, and what it publishes.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;
use std::{io, mem};

use parking_lot::Mutex;

use super::Stats;
use super::ack::Ending;
use crate::reactor::Waker;

#[derive(Debug)]
pub(super) struct Mailbox {
    mail: Mutex<Mail>,
    pub(super) waker: Waker,
    pub(super) stats: Mutex<Stats>,
}

#[derive(Debug, Default)]
pub(super) struct Mail {
    /// Bounded by the connection limit.
    pub(super) arrivals: Vec<(TcpStream, SocketAddr)>,
    /// By slot. Bounded by the frames that are deferred.
    pub(super) endings: Vec<(usize, Ending)>,
    /// The sink may have room again.
    pub(super) room: bool,
    pub(super) stop_by: Option<Instant>,
}

impl Mailbox {
    pub(super) fn new() -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { mail: Mutex::default(), waker: Waker::new()?, stats: Mutex::default() }))
    }

    pub(super) fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.waker.wake();
    }

    /// Takes the mail in exchange for an emptied one, whose capacity is used again.
    pub(super) fn exchange(&self, empty: &mut Mail) {
        mem::swap(&mut *self.mail.lock(), empty);
    }
}

impl Wake for Mailbox {
    fn wake(self: Arc<Self>) {
        self.post(|mail| mail.room = true);
    }
}
