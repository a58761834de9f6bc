//! The server's side of one connection: what each frame means, how it is answered, and when the
//! connection ends.
//!
//! The driver splits the stream into frames, decrypts, decompresses and stores.
//!
//! ```
//! use dp_core::Instant;
//! use dp_core::session::{Answer, Context, Outcome, Response, Rules, Session, Step};
//! use dp_proto::{Attrs, BinaryFrame, Reply};
//!
//! let mut wire = [0; 128];
//! let (body, attrs) = (b"\0\0\0\x02hi", Attrs(b"groupId=plant"));
//! let len = BinaryFrame { uniq: 7, body, attrs, ..BinaryFrame::default() }.encode(&mut wire)?;
//!
//! let (rules, now) = (Rules::default(), Instant(0));
//! let context = Context { rules: &rules, directory: &(), address: "10.0.0.1", now, unix_ms: 0 };
//! let mut session = Session::new(now);
//! let Step::Data(data) = session.handle_frame(&wire[..len], &context, &mut []) else { panic!() };
//! assert_eq!((data.head.group, data.check(Ok(data.body))), ("plant", Ok(1)));
//!
//! let answer = Answer { ticket: data.ticket, echo: data.echo, outcome: Outcome::STORED };
//! assert_eq!(session.handle_answer(&answer, now), Response::Reply);
//! let mut out = [0; 256];
//! let len = answer.encode(context.address, &mut out)?;
//! assert!(matches!(Reply::decode(&out[..len])?, Reply::Binary(reply) if reply.uniq == 7));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod answer;
mod data;
mod known;
#[cfg(test)]
mod tests;

use core::fmt;

use dp_proto::{AckMode, Attrs, Code, DecodeError, Heartbeat, Reply, Request};

pub use answer::{Answer, Echo, Outcome, Refusal, Ticket};
pub use data::{Damage, Data, Head};

use crate::{Instant, Millis};

/// The size of a scratch slice in which any frame's attributes can be rewritten.
pub const SCRATCH_LEN: usize = Attrs::MAX_LEN + 1024;
/// The longest group or stream name, in bytes.
pub const MAX_NAME_LEN: usize = 255;

/// New AES keys in a second. Each costs an RSA operation, and a sender has one for minutes.
const MAX_NEW_KEYS: u8 = 16;
/// How long a drain tells Java to go elsewhere, before it provokes a reconnect instead.
const DRAIN_NOTICE: Millis = 500;
/// How long a drain waits for the next frame of a client that needs telling.
const DRAIN_GRACE: Millis = 1500;

/// What all sessions of a server share.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// Silence after which a connection is closed.
    pub idle: Millis,
    /// The time that a peer has to finish a frame, or to take its replies.
    pub frame_time: Millis,
    /// Whether data is refused until the connection has shown a signed heartbeat.
    pub require_signature: bool,
}

impl Default for Rules {
    /// C++ stops its heartbeats and may then be silent for ten minutes.
    fn default() -> Self {
        Self { idle: 15 * 60_000, frame_time: 120_000, require_signature: false }
    }
}

/// The server's tables. `()` has none.
pub trait Directory {
    /// The names behind a group and stream number. Stream number 0 has no name.
    fn names(&self, _group: u16, _stream: u16) -> Result<(&str, Option<&str>), Code> {
        Err(Code::NO_ID_MAP)
    }

    /// Whether a heartbeat's signature is right, or `None` when there are no secrets.
    fn verify(&self, _attrs: Attrs<'_>) -> Option<bool> {
        None
    }
}

impl Directory for () {}

/// What a frame is judged against.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The server's settings.
    pub rules: &'a Rules,
    /// The server's tables.
    pub directory: &'a dyn Directory,
    /// The server's IP address on this connection.
    pub address: &'a str,
    /// The monotonic clock.
    pub now: Instant,
    /// The calendar.
    pub unix_ms: u64,
}

/// What a frame turned out to be.
#[derive(Debug)]
pub enum Step<'a> {
    /// A heartbeat. Send this reply.
    Heartbeat(Reply<'a>),
    /// Records to check and store.
    Data(Data<'a>),
    /// A frame that is refused. Pass it to [`Session::handle_answer`].
    Refused(Answer<'a>),
    /// Read no further; [`Session::poll_close`] says when to close.
    Stop,
}

/// How an [`Answer`] reaches the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// Encode and send it.
    Reply,
    /// It does not: the client wants none, or would misread it and is closed on instead.
    Withhold,
}

/// What the driver holds of a connection's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// Nothing.
    Empty,
    /// The start of a frame or of a handshake.
    Partial,
    /// The driver has stopped reading, so silence is not the peer's fault.
    Paused,
}

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The peer has finished sending.
    Finished,
    /// The server is shutting down.
    Draining,
    /// The stream cannot be followed.
    Malformed(DecodeError),
    /// The encrypted channel under the frames failed.
    Transport,
    /// A frame was refused, and this client may take any reply for success.
    Refused(Code),
    /// A heartbeat's signature is wrong.
    BadSignature,
    /// See [`Rules::idle`].
    Idle,
    /// A frame was not finished within [`Rules::frame_time`].
    HalfSent,
    /// Replies were not taken within [`Rules::frame_time`].
    NotReading,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Finished => "the client has finished",
            Self::Draining => "the server is shutting down",
            Self::Malformed(error) => return error.fmt(f),
            Self::Transport => "TLS failed",
            Self::Refused(code) => return write!(f, "{code}, and this client may ignore codes"),
            Self::BadSignature => "its heartbeat is not signed with a configured secret",
            Self::Idle => "it was idle for too long",
            Self::HalfSent => "it left a frame unfinished",
            Self::NotReading => "it does not read its replies",
        })
    }
}

/// The order to close a connection now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Close {
    /// Why.
    pub reason: Reason,
    /// Close with a TCP reset. Java reconnects after a reset that interrupts a request, and not
    /// for many minutes after a clean close.
    pub reset: bool,
}

/// Who is at the other end, as far as its frames have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Client {
    /// Possibly C++, which writes nothing of its own and takes any reply for success.
    Unknown,
    /// It wrote something that C++ never does.
    Other,
    Java,
    Go,
    Dp,
}

/// One connection.
///
/// For each whole frame call [`handle_frame`](Self::handle_frame), and end each data frame with
/// one [`handle_answer`](Self::handle_answer). After anything has happened to the connection call
/// [`handle_status`](Self::handle_status) and then [`poll_close`](Self::poll_close), which is due
/// again at [`poll_timeout`](Self::poll_timeout).
#[derive(Clone, Debug)]
pub struct Session {
    client: Client,
    signed: bool,
    /// Frames that a sink has and has not answered.
    pending: u32,
    /// New AES keys, and since when they are counted.
    new_keys: (u8, Instant),
    input: Input,
    active_at: Instant,
    partial_since: Option<Instant>,
    writing_since: Option<Instant>,
    draining_since: Option<Instant>,
    stopped: Option<(Reason, Instant)>,
}

impl Session {
    /// A connection accepted at `now`.
    pub const fn new(now: Instant) -> Self {
        Self {
            client: Client::Unknown,
            signed: false,
            pending: 0,
            new_keys: (0, now),
            input: Input::Empty,
            active_at: now,
            partial_since: None,
            writing_since: None,
            draining_since: None,
            stopped: None,
        }
    }

    /// Judges one whole frame. A driver with no room for the data may give the frame again later.
    ///
    /// `scratch` holds attributes that have to be rewritten; see [`SCRATCH_LEN`].
    #[inline]
    pub fn handle_frame<'a>(
        &mut self,
        frame: &'a [u8],
        context: &Context<'a>,
        scratch: &'a mut [u8],
    ) -> Step<'a> {
        self.partial_since = None;
        if self.is_stopped() {
            return Step::Stop;
        }
        let request = match Request::decode(frame) {
            Ok(Request::Ping) => {
                self.identify(Client::Go);
                return Step::Heartbeat(Reply::Ping);
            }
            Ok(Request::Heartbeat(heartbeat)) => return self.handle_heartbeat(heartbeat, context),
            Ok(Request::Text(text)) => data::Frame::Text(text),
            Ok(Request::Binary(binary)) => data::Frame::Binary(binary),
            Err(error) => {
                return match Answer::to_malformed(frame, error) {
                    Some(answer) => Step::Refused(answer),
                    None => self.stop(Reason::Malformed(error), context.now),
                };
            }
        };
        let mut known = known::Known::default();
        let parsed = known.read(request.attrs());
        self.identify(known.client());
        let draining = self.draining_since.map(|since| context.now.since(since));
        if self.client == Client::Java && draining.is_some_and(|time| time >= DRAIN_NOTICE) {
            return self.stop(Reason::Draining, context.now);
        }
        let gate = if draining.is_some() {
            Err(Refusal::of(Code::DRAINING))
        } else if context.rules.require_signature && !self.signed {
            Err(Refusal { code: Code::NOT_ALLOWED, text: "send a signed heartbeat first" })
        } else {
            Ok(())
        };
        request.judge(&known, parsed.and(gate), self.client, context, scratch)
    }

    fn handle_heartbeat<'a>(
        &mut self,
        heartbeat: Heartbeat<'a>,
        context: &Context<'_>,
    ) -> Step<'a> {
        if heartbeat.version >= 2 {
            self.identify(Client::Other);
        }
        match heartbeat.flags.signed.then(|| context.directory.verify(heartbeat.attrs)).flatten() {
            Some(false) => return self.stop(Reason::BadSignature, context.now),
            Some(true) => self.signed = true,
            None => {}
        }
        let mut reply = heartbeat.reply((context.unix_ms / 1000) as u32);
        if reply.attrs.0.len() > Attrs::MAX_LEN {
            reply.attrs = Attrs::default();
        }
        Step::Heartbeat(Reply::Heartbeat(reply))
    }

    /// Whether the driver may unwrap an AES key that it has not seen before.
    pub fn handle_new_key(&mut self, now: Instant) -> Result<(), Damage> {
        let (count, since) = &mut self.new_keys;
        if now.0.wrapping_sub(since.0) >= 1000 {
            (*count, *since) = (0, now);
        }
        *count = count.saturating_add(1);
        if *count > MAX_NEW_KEYS { Err(Damage::TooManyKeys) } else { Ok(()) }
    }

    /// Notes that a sink has a frame whose answer will come later. The connection is kept for it.
    #[inline]
    pub fn handle_deferred(&mut self, ticket: &mut Ticket) {
        ticket.deferred = true;
        self.pending += 1;
    }

    /// Takes the end of a data frame.
    #[inline]
    pub fn handle_answer(&mut self, answer: &Answer<'_>, now: Instant) -> Response {
        self.pending = self.pending.saturating_sub(answer.ticket.deferred.into());
        match answer.outcome.refusal {
            _ if answer.ticket.ack == AckMode::None => Response::Withhold,
            Some(refusal) if !answer.ticket.reads_codes => {
                self.handle_stop(Reason::Refused(refusal.code), now);
                Response::Withhold
            }
            _ => Response::Reply,
        }
    }

    /// Takes what the driver now holds of the input, and whether replies are waiting to be written.
    #[inline]
    pub fn handle_status(&mut self, input: Input, writing: bool, now: Instant) {
        self.active_at = now;
        self.input = input;
        self.partial_since = (input == Input::Partial).then(|| self.partial_since.unwrap_or(now));
        self.writing_since = writing.then(|| self.writing_since.unwrap_or(now));
    }

    /// Notes that the peer has taken some replies.
    #[inline]
    pub fn handle_written(&mut self) {
        self.writing_since = None;
    }

    /// Takes no more frames, and closes once those taken are answered.
    pub fn handle_stop(&mut self, reason: Reason, now: Instant) {
        self.stopped.get_or_insert((reason, now));
    }

    /// Refuses new data from now on, and closes once the client has had a chance to learn of it.
    pub fn handle_drain(&mut self, now: Instant) {
        self.draining_since.get_or_insert(now);
    }

    /// Whether to close the connection now.
    #[inline]
    pub fn poll_close(&self, rules: &Rules, now: Instant) -> Option<Close> {
        let (_, reason) = self.deadlines(rules).find(|(due, _)| now.has_reached(*due))?;
        Some(Close { reason, reset: self.needs_reset() && reason != Reason::Finished })
    }

    /// When [`poll_close`](Self::poll_close) would say yes if nothing happened.
    #[inline]
    pub fn poll_timeout(&self, rules: &Rules) -> Option<Instant> {
        self.deadlines(rules).map(|(due, _)| due).reduce(Instant::earliest)
    }

    /// Whether a close that the driver must make itself should be a reset; see [`Close::reset`].
    pub fn needs_reset(&self) -> bool {
        self.client == Client::Java
    }

    /// Whether further input is of no use.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.is_some()
    }

    /// The number of deferred frames that have no answer yet.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.pending
    }

    #[inline]
    fn deadlines(&self, rules: &Rules) -> impl Iterator<Item = (Instant, Reason)> {
        let settled = self.pending == 0 && self.writing_since.is_none();
        let patience = if settled { 0 } else { rules.frame_time };
        let grace = if matches!(self.client, Client::Java | Client::Go) { DRAIN_GRACE } else { 0 };
        [
            self.stopped.map(|(reason, since)| (since + patience, reason)),
            self.draining_since.filter(|_| settled).map(|since| (since + grace, Reason::Draining)),
            self.partial_since.map(|since| (since + rules.frame_time, Reason::HalfSent)),
            self.writing_since.map(|since| (since + rules.frame_time, Reason::NotReading)),
            (settled && self.input == Input::Empty)
                .then(|| (self.active_at + rules.idle, Reason::Idle)),
        ]
        .into_iter()
        .flatten()
    }

    fn stop(&mut self, reason: Reason, now: Instant) -> Step<'static> {
        self.handle_stop(reason, now);
        Step::Stop
    }

    #[inline]
    fn identify(&mut self, shown: Client) {
        if self.client == Client::Unknown || !matches!(shown, Client::Unknown | Client::Other) {
            self.client = shown;
        }
    }
}
