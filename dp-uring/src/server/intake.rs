//! The hot path: bytes to frames, frames to the sink, outcomes to replies.
//!
//! Frames are read where the reactor received them. Only one that straddles two reads is copied.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use dp_core::Instant;
use dp_core::session::{self, Answer, Context, Data, Echo, Reason, Response, Step, Ticket};
use dp_proto::{frame_len, next_frame};
use slab::Slab;

use super::connection::{Connection, Stall};
use super::mailbox::Mailbox;
use super::opener::{Decrypter, expand};
use super::{Ack, Incoming, Shared, Sink, Stats};
use crate::reactor::Token;
use crate::throttle::{Throttle, warn_throttled};

/// The most that one connection's unanswered frames may hold: over ten thousand usual ones, so
/// that a sink which syncs to a slow disk still gets large groups.
const MAX_DEFERRED: usize = 4 << 20;
/// A working buffer larger than this is freed at the end of the turn.
const KEPT_BUFFER: usize = 1 << 20;
/// Enough for the attributes of any SDK, and so the size of the buffers worth keeping.
const USUAL_ECHO: usize = 256;
const SPARE_ECHOES: usize = 16 << 10;

pub(super) struct Intake<S> {
    pub(super) now: Instant,
    pub(super) unix_ms: u64,
    pub(super) stats: Stats,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    room: Waker,
    sink: S,
    max_deferred: usize,
    deferred: Slab<Deferred>,
    spare_echoes: Vec<Vec<u8>>,
    decrypter: Decrypter,
    decrypted: Vec<u8>,
    expanded: Vec<u8>,
    attrs: Vec<u8>,
    refusals: Throttle,
}

/// What it takes to answer a frame that the sink has.
pub(super) struct Deferred {
    pub(super) token: Token,
    ticket: Ticket,
    /// The echo's attributes, then its body.
    echo: Vec<u8>,
    attrs_len: usize,
}

impl Deferred {
    fn size(&self) -> usize {
        size_of::<Self>() + self.echo.capacity()
    }
}

impl<S: Sink> Intake<S> {
    pub(super) fn new(shared: Arc<Shared>, mailbox: Arc<Mailbox>, sink: S) -> Self {
        Self {
            now: Instant::default(),
            unix_ms: 0,
            stats: Stats::default(),
            max_deferred: MAX_DEFERRED.min(shared.allowance().sink / 4),
            shared,
            room: mailbox.clone().into(),
            mailbox,
            sink,
            deferred: Slab::new(),
            spare_echoes: Vec::new(),
            decrypter: Decrypter::default(),
            decrypted: Vec::new(),
            expanded: Vec::new(),
            attrs: vec![0; session::SCRATCH_LEN],
            refusals: Throttle::default(),
        }
    }

    /// Takes the next plain bytes of a connection.
    pub(super) fn feed(&mut self, connection: &mut Connection, mut bytes: &[u8]) {
        while !bytes.is_empty() && !connection.session.is_stopped() {
            if connection.stall.is_some() {
                connection.input.reserve_exact(bytes.len());
                return connection.input.extend_from_slice(bytes);
            }
            if connection.input.is_empty() {
                let rest = self.read_frames(connection, bytes);
                return connection.input.extend_from_slice(rest);
            }
            let whole = frame_len(&connection.input, usize::MAX).ok().flatten().unwrap_or(4);
            let (head, rest) = bytes.split_at(bytes.len().min(whole - connection.input.len()));
            connection.input.extend_from_slice(head);
            bytes = rest;
            self.resume(connection);
        }
    }

    /// Reads the frames that a connection has stored up. Returns whether it got any further.
    pub(super) fn resume(&mut self, connection: &mut Connection) -> bool {
        connection.stall = None;
        let input = mem::take(&mut connection.input);
        let start = mem::take(&mut connection.consumed);
        let rest = self.read_frames(connection, &input[start..]);
        let end = input.len() - rest.len();
        if connection.stall.is_some() || end == 0 {
            (connection.input, connection.consumed) = (input, end);
        } else {
            connection.input = rest.to_vec();
        }
        end > start
    }

    /// Whether a connection that stalled on its own backlog could go on.
    pub(super) fn can_resume(&self, connection: &Connection) -> bool {
        matches!(connection.stall, Some(Stall::Pending | Stall::Output))
            && connection.backlog(self.max_deferred).is_none()
    }

    /// Returns the bytes that must be kept for later.
    fn read_frames<'a>(&mut self, connection: &mut Connection, mut bytes: &'a [u8]) -> &'a [u8] {
        while !connection.session.is_stopped() {
            match next_frame(bytes, self.shared.limits.frame) {
                Ok(Some((frame, rest))) => {
                    connection.stall = connection.backlog(self.max_deferred);
                    if connection.stall.is_none() {
                        self.read_frame(connection, frame);
                    }
                    if connection.stall.is_some() {
                        return bytes;
                    }
                    bytes = rest;
                }
                Ok(None) => return bytes,
                Err(error) => connection.session.handle_stop(Reason::Malformed(error), self.now),
            }
        }
        &[]
    }

    #[inline]
    fn read_frame(&mut self, connection: &mut Connection, frame: &[u8]) {
        let shared = &*self.shared;
        let (rules, directory, address) = (&shared.rules, &shared.tables, &*connection.address);
        let context = Context { rules, directory, address, now: self.now, unix_ms: self.unix_ms };
        let answer = match connection.session.handle_frame(frame, &context, &mut self.attrs) {
            Step::Stop => return,
            Step::Heartbeat(reply) => {
                self.stats.heartbeats += 1;
                // A reply is the request at most, with two bytes of load.
                return connection.output.push(frame.len() + 2, |out| reply.encode(out));
            }
            Step::Refused(answer) => answer,
            Step::Data(Data { head, .. })
                if !self.sink.has_room(&head, connection.peer, &self.room) =>
            {
                connection.stall = Some(Stall::Sink);
                return;
            }
            Step::Data(data) => {
                let body = data.encrypted.map_or(Ok(data.body), |attrs| {
                    let admit = || connection.session.handle_new_key(self.now);
                    let out = &mut self.decrypted;
                    self.decrypter.decrypt(&shared.keys, attrs, data.body, admit, out)
                });
                let plain = body.and_then(|body| match data.head.compressed {
                    true => expand(body, shared.limits.body, &mut self.expanded)
                        .map(|len| &self.expanded[..len]),
                    false => Ok(body),
                });
                let outcome = match (data.check(plain), body, plain.map(<[u8]>::len)) {
                    (Ok(count @ 1..), Ok(body), Ok(len)) => {
                        let (token, mut ticket) = (connection.token, data.ticket);
                        connection.session.handle_deferred(&mut ticket);
                        let echo = copy_echo(data.echo, &mut self.spare_echoes);
                        let deferred =
                            Deferred { token, ticket, echo, attrs_len: data.echo.attrs.len() };
                        connection.deferred += deferred.size();
                        let ack = Ack::new(self.mailbox.clone(), self.deferred.insert(deferred));
                        self.stats.frames += 1;
                        self.stats.records += u64::from(count);
                        let (head, peer, received_ms) = (&data.head, connection.peer, self.unix_ms);
                        let expanded = head.compressed.then_some((&mut self.expanded, len));
                        let batch = Incoming { head, body, count, peer, received_ms, expanded };
                        return self.sink.store(batch, ack);
                    }
                    (Err(refusal), ..) => refusal.into(),
                    _ => session::Outcome::STORED,
                };
                Answer { ticket: data.ticket, echo: data.echo, outcome }
            }
        };
        if let Some(refusal) = answer.outcome.refusal {
            self.stats.refused += 1;
            let (peer, code, text) = (connection.peer, refusal.code.0, refusal.text);
            warn_throttled!(self.refusals, "refused a frame from {peer} with code {code}: {text}");
        }
        if connection.session.handle_answer(&answer, self.now) == Response::Reply {
            connection.output.push(answer.max_len(address), |out| answer.encode(address, out));
        }
    }

    /// Takes back the frame that an [`Ack`] stood for.
    pub(super) fn recall(&mut self, slot: usize) -> Deferred {
        self.deferred.remove(slot)
    }

    /// Ends a deferred frame. With no outcome it stays unanswered.
    pub(super) fn conclude(
        &mut self,
        frame: Deferred,
        connection: Option<&mut Connection>,
        outcome: Option<session::Outcome<'_>>,
    ) {
        self.stats.refused += u64::from(outcome.is_some_and(|outcome| outcome.refusal.is_some()));
        if let Some(connection) = connection {
            connection.deferred -= frame.size();
            let (attrs, body) = frame.echo.split_at(frame.attrs_len);
            let (ticket, echo) = (frame.ticket, Echo { attrs, body });
            let answer =
                Answer { ticket, echo, outcome: outcome.unwrap_or(session::Outcome::STORED) };
            let response = connection.session.handle_answer(&answer, self.now);
            if response == Response::Reply && outcome.is_some() {
                let address = &*connection.address;
                connection.output.push(answer.max_len(address), |out| answer.encode(address, out));
            }
        }
        if frame.echo.capacity() == USUAL_ECHO && self.spare_echoes.len() < SPARE_ECHOES {
            self.spare_echoes.push(frame.echo);
        }
    }

    pub(super) fn end_turn(&mut self) {
        self.sink.end_turn();
        for buffer in [&mut self.decrypted, &mut self.expanded] {
            if buffer.capacity() > KEPT_BUFFER {
                *buffer = Vec::new();
            }
        }
    }

    pub(super) fn pending(&self) -> usize {
        self.deferred.len()
    }
}

#[inline]
fn copy_echo(Echo { attrs, body }: Echo<'_>, spares: &mut Vec<Vec<u8>>) -> Vec<u8> {
    let mut copy = match attrs.len() + body.len() {
        0 => return Vec::new(),
        1..=USUAL_ECHO => spares.pop().unwrap_or_else(|| Vec::with_capacity(USUAL_ECHO)),
        len => Vec::with_capacity(len),
    };
    copy.clear();
    copy.extend_from_slice(attrs);
    copy.extend_from_slice(body);
    copy
}
