//! One connection's buffers. An idle connection holds none.

use std::mem;
use std::net::{IpAddr, SocketAddr};

use dp_core::Instant;
use dp_core::session::{Input, Reason, Session};
use dp_proto::TooLong;

use crate::reactor::{Reactor, Token};
use crate::tls::Tls;

/// Replies that may wait to be written before the connection's frames are left unread.
const MAX_OUTPUT: usize = 256 << 10;

pub(super) struct Connection {
    pub(super) token: Token,
    pub(super) peer: SocketAddr,
    /// The server's own IP address, for replies.
    pub(super) address: Box<str>,
    pub(super) session: Session,
    pub(super) tls: Option<Tls>,
    /// Less than a frame, unless the connection is stalled.
    pub(super) input: Vec<u8>,
    /// How much of `input` is done with. Zero unless the connection is stalled.
    pub(super) consumed: usize,
    pub(super) stall: Option<Stall>,
    /// The peer has finished sending.
    pub(super) ended: bool,
    /// Bytes kept for the replies to deferred frames.
    pub(super) deferred: usize,
    /// It is on the worker's list of connections to settle.
    pub(super) touched: bool,
    /// What the worker's total includes for this connection.
    pub(super) charged: Usage,
    pub(super) output: Output,
    /// The size of the buffer that the reactor has.
    sending: usize,
    paused: bool,
}

/// Why whole frames are left unread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stall {
    /// The sink has no room.
    Sink,
    /// Too many of its frames are unanswered.
    Pending,
    /// Too many of its replies are unwritten.
    Output,
}

/// Bytes held, by who is being waited for.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) sink: usize,
    pub(super) peer: usize,
}

impl Connection {
    pub(super) fn new(
        token: Token,
        peer: SocketAddr,
        local: IpAddr,
        tls: Option<Tls>,
        now: Instant,
    ) -> Self {
        Self {
            token,
            peer,
            address: local.to_canonical().to_string().into(),
            session: Session::new(now),
            tls,
            input: Vec::new(),
            consumed: 0,
            stall: None,
            ended: false,
            deferred: 0,
            touched: false,
            charged: Usage::default(),
            output: Output(Vec::new()),
            sending: 0,
            paused: false,
        }
    }

    /// What keeps it from taking another frame, the sink aside.
    #[inline]
    pub(super) fn backlog(&self, max_deferred: usize) -> Option<Stall> {
        if self.output.0.len() >= MAX_OUTPUT {
            Some(Stall::Output)
        } else {
            (self.deferred >= max_deferred).then_some(Stall::Pending)
        }
    }

    pub(super) fn handle_sent(&mut self) {
        self.sending = 0;
        self.session.handle_written();
    }

    /// Starts writing the replies, unless a write is under way.
    pub(super) fn flush(&mut self, reactor: &mut Reactor, now: Instant) {
        let handshake = self.tls.as_ref().is_some_and(Tls::wants_write);
        if self.sending > 0 || (self.output.0.is_empty() && !handshake) {
            return;
        }
        let mut bytes = mem::take(&mut self.output.0);
        if let Some(tls) = &mut self.tls {
            let plain = mem::take(&mut bytes);
            if tls.encrypt(&plain, &mut bytes).is_err() {
                self.session.handle_stop(Reason::Transport, now);
            }
        }
        if !bytes.is_empty() {
            self.sending = bytes.capacity();
            reactor.send(self.token, bytes);
        }
    }

    /// Reads only while the bytes could be used.
    pub(super) fn regulate(&mut self, reactor: &mut Reactor, throttled: bool) {
        let pause = throttled || self.stall.is_some() || self.session.is_stopped();
        match (mem::replace(&mut self.paused, pause), pause) {
            (false, true) => reactor.pause(self.token),
            (true, false) => reactor.resume(self.token),
            _ => {}
        }
    }

    /// Tells the session how things stand.
    pub(super) fn report(&mut self, now: Instant) {
        if self.ended && self.stall.is_none() {
            self.session.handle_stop(Reason::Finished, now);
        }
        let input = if self.paused {
            Input::Paused
        } else if !self.input.is_empty() || self.tls.as_ref().is_some_and(Tls::is_handshaking) {
            Input::Partial
        } else {
            Input::Empty
        };
        self.session.handle_status(input, self.sending > 0, now);
    }

    pub(super) fn usage(&self) -> Usage {
        let (sink, peer) = (self.deferred, self.output.0.capacity() + self.sending);
        match self.stall {
            Some(Stall::Sink | Stall::Pending) => {
                Usage { sink: sink + self.input.capacity(), peer }
            }
            _ => Usage { sink, peer: peer + self.input.capacity() },
        }
    }
}

/// Replies that are not yet with the reactor.
pub(super) struct Output(Vec<u8>);

impl Output {
    /// Appends a reply of at most `max_len` bytes.
    #[inline]
    pub(super) fn push(
        &mut self,
        max_len: usize,
        encode: impl FnOnce(&mut [u8]) -> Result<usize, TooLong>,
    ) {
        let start = self.0.len();
        self.0.resize(start + max_len, 0);
        let len = encode(&mut self.0[start..]);
        debug_assert!(len.is_ok());
        self.0.truncate(start + len.unwrap_or(0));
    }
}
