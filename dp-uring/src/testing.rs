//! A server that misbehaves on request, for testing senders. Needs the `testing` feature.
//!
//! It is the real [`Server`] on loopback, with a sink that follows a script and keeps what arrives.
//! Its methods panic where others would return an error.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use dp_proto::{Attrs, BinaryFrame};
//! use dp_uring::testing::{Action, TestServer};
//!
//! let server = TestServer::start();
//! server.script([Action::StoreAndCut]);
//!
//! let (body, attrs, mut wire) = (b"\0\0\0\x02hi", Attrs(b"groupId=g"), [0; 64]);
//! let len = BinaryFrame { body, attrs, ..BinaryFrame::default() }.encode(&mut wire)?;
//! let mut client = std::net::TcpStream::connect(server.address())?;
//! client.write_all(&wire[..len])?;
//!
//! assert!(client.read(&mut wire).is_err());
//! assert_eq!(server.stored(), [b"hi"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use dp_core::origin::{Verdict, judge};
use dp_proto::{AckMode, Code, Origin};
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use crate::reactor;
use crate::server::{Ack, Config, Ending, Head, Incoming, Marks, Monitor, Outcome, Server, Sink};

/// How long a test waits for what must happen: enough for a heavily loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `condition` until it holds, ever less often, and panics at the caller's line after
/// [`PATIENCE`].
#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        let waited = started.elapsed();
        assert!(waited < PATIENCE, "gave up waiting");
        thread::sleep((waited / 50).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

/// What to do with one data frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Store it and say so.
    Ack,
    /// Answer with this code and text.
    Refuse(Code, String),
    /// Neither store nor answer.
    Ignore,
    /// Store it and never answer.
    StoreSilently,
    /// Reset the connection without storing.
    Cut,
    /// Store it, then reset the connection without answering.
    StoreAndCut,
}

/// What the port does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Speaks the protocol.
    Serve,
    /// Accepts each connection and closes it at once.
    AcceptAndClose,
    /// Lets clients connect, and never reads or writes.
    NeverRead,
    /// Refuses connections.
    Down,
}

/// A valid data frame, as it arrived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Arrival {
    /// The sender's address and port, which tell its connections apart.
    pub peer: SocketAddr,
    /// When.
    pub at: Instant,
    /// The group's name.
    pub group: String,
    /// The stream's name.
    pub stream: String,
    /// The attribute string.
    pub attrs: String,
    /// The message type.
    pub msg_type: u8,
    /// Whether the body was snappy.
    pub compressed: bool,
    /// The answer that it asked for.
    pub ack: AckMode,
    /// Its data time.
    pub time_ms: u64,
    /// Its place in its producer's sequence.
    pub origin: Option<Origin>,
    /// Its records.
    pub records: Vec<Vec<u8>>,
    /// Whether they count among [`TestServer::stored`].
    pub stored: bool,
}

/// A scripted server on a port of its own, which it keeps through every [`Mode`].
pub struct TestServer {
    config: Config,
    state: Arc<Mutex<State>>,
    server: Option<Server>,
    deaf: Option<TcpListener>,
    /// Of every server that has run, so that counts outlive a restart.
    monitors: Vec<Monitor>,
    /// Bound and not listening: it refuses connections and keeps the port from other tests.
    _reservation: Socket,
}

type Rule = Box<dyn FnMut(&Arrival) -> Action + Send>;

#[derive(Default)]
struct State {
    script: VecDeque<Action>,
    rule: Option<Rule>,
    marks: Option<Marks>,
    arrivals: Vec<Arrival>,
    /// Connections that were cut. What they had pipelined behind that frame never arrived.
    cut: Vec<SocketAddr>,
    paused: bool,
    waiting: Option<Waker>,
}

impl TestServer {
    /// Serves, and acknowledges everything.
    pub fn start() -> Self {
        Self::start_with(|_| {})
    }

    /// The same with other settings, such as TLS or a frame limit, which here may be of any size.
    pub fn start_with(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::new(([127, 0, 0, 1], 0).into());
        configure(&mut config);
        // One thread, so that the script and the arrivals have one order.
        config.threads = 1;
        let reservation = reserve(&mut config.listen).expect("a port for the test server");
        let mut this = Self {
            config,
            state: Arc::default(),
            server: None,
            deaf: None,
            monitors: Vec::new(),
            _reservation: reservation,
        };
        this.set_mode(Mode::Serve);
        this
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    /// Closes every connection without a drain, and starts afresh in `mode`. Arrivals, marks and
    /// the script are kept.
    pub fn set_mode(&mut self, mode: Mode) {
        (self.server, self.deaf) = (None, None);
        let mut config = self.config.clone();
        match mode {
            Mode::Down => return,
            Mode::NeverRead => {
                let listener = reactor::bind(config.listen, &config.socket);
                return self.deaf = Some(listener.expect("the test server's port"));
            }
            Mode::AcceptAndClose => config.limits.connections = 0,
            Mode::Serve => {}
        }
        let server = Server::start_unchecked(config, Scripted(self.state.clone()));
        self.monitors.push(self.server.insert(server.expect("a test server")).monitor());
    }

    /// Queues one action for each of the next data frames.
    pub fn script(&self, actions: impl IntoIterator<Item = Action>) {
        self.state.lock().script.extend(actions);
    }

    /// Chooses the action whenever the script is empty. `rule` must not call this server.
    pub fn on_frame(&self, rule: impl FnMut(&Arrival) -> Action + Send + 'static) {
        self.state.lock().rule = Some(Box::new(rule));
    }

    /// From now on drops repeats and keeps order as a dp collector does. Without this it stores
    /// whatever comes, as a stock DataProxy does.
    pub fn keep_marks(&self) {
        self.state.lock().marks.get_or_insert(Marks::new(usize::MAX));
    }

    /// While paused, each connection is read only as far as its next data frame.
    pub fn set_paused(&self, paused: bool) {
        let mut state = self.state.lock();
        state.paused = paused;
        if let Some(waker) = state.waiting.take() {
            waker.wake();
        }
    }

    /// Every data frame so far, stored or not.
    pub fn arrivals(&self) -> Vec<Arrival> {
        self.state.lock().arrivals.clone()
    }

    /// The stored records, in order.
    pub fn stored(&self) -> Vec<Vec<u8>> {
        let state = self.state.lock();
        let stored = state.arrivals.iter().filter(|arrival| arrival.stored);
        stored.flat_map(|arrival| arrival.records.clone()).collect()
    }

    /// How many connections have been accepted, those closed at once included.
    pub fn accepted(&self) -> u64 {
        self.sum(|stats| stats.accepted + stats.over_limit)
    }

    /// How many connections are being served.
    pub fn open(&self) -> u64 {
        self.sum(|stats| stats.connections)
    }

    /// How many heartbeats have been answered.
    pub fn heartbeats(&self) -> u64 {
        self.sum(|stats| stats.heartbeats)
    }

    /// [`wait_until`], for a condition on this server.
    #[track_caller]
    pub fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        wait_until(|| condition(self));
    }

    fn sum(&self, figure: fn(crate::server::Stats) -> u64) -> u64 {
        self.monitors.iter().map(Monitor::stats).map(figure).sum()
    }
}

impl fmt::Debug for TestServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestServer")
            .field("arrivals", &self.state.lock().arrivals.len())
            .field("stats", &self.monitors.last().map(Monitor::stats))
            .finish_non_exhaustive()
    }
}

#[derive(Clone)]
struct Scripted(Arc<Mutex<State>>);

impl Sink for Scripted {
    fn has_room(&mut self, _: &Head<'_>, _: SocketAddr, waker: &Waker) -> bool {
        let mut state = self.0.lock();
        state.waiting = state.paused.then(|| waker.clone());
        !state.paused
    }

    fn store(&mut self, batch: Incoming<'_>, mut ack: Ack) {
        let state = &mut *self.0.lock();
        if state.cut.contains(&batch.peer) {
            return ack.end(Ending::Silence);
        }
        let mut arrival = Arrival::of(&batch);
        let action = (state.script.pop_front())
            .or_else(|| state.rule.as_mut().map(|rule| rule(&arrival)))
            .unwrap_or(Action::Ack);
        let mut outcome = Outcome::stored();
        let mut marks = state.marks.as_mut().zip(arrival.origin);
        if let Action::Refuse(code, text) = &action {
            outcome = Outcome::refused(*code, text.clone());
        } else if !matches!(action, Action::Ignore | Action::Cut) {
            match marks.as_ref().map(|(marks, origin)| judge(origin, marks.get(origin))) {
                None | Some(Verdict::Store) => arrival.stored = true,
                Some(Verdict::Repeat) => {}
                Some(Verdict::Refuse(code)) => outcome = Outcome::refused(code, code.meaning()),
            }
        }
        if let Some((marks, origin)) = &mut marks {
            if arrival.stored {
                marks.set(origin, 0);
            }
            outcome = outcome.with_mark(marks.get(origin));
        }
        state.arrivals.push(arrival);
        ack.end(match action {
            Action::Ack | Action::Refuse(..) => Ending::Answer(outcome),
            Action::Ignore | Action::StoreSilently => Ending::Silence,
            Action::Cut | Action::StoreAndCut => {
                state.cut.push(batch.peer);
                Ending::Cut
            }
        });
    }

    fn end_turn(&mut self) {
        // They are closed before this turn is over, and a new connection may get the same port.
        self.0.lock().cut.clear();
    }
}

impl Arrival {
    fn of(batch: &Incoming<'_>) -> Self {
        let head = batch.head;
        Self {
            peer: batch.peer,
            at: Instant::now(),
            group: head.group.into(),
            stream: head.stream.into(),
            attrs: String::from_utf8_lossy(head.attrs.0).into(),
            msg_type: head.msg_type,
            compressed: head.compressed,
            ack: head.ack,
            time_ms: head.time_ms,
            origin: head.origin,
            records: batch.records().map(|record| record.data.into()).collect(),
            stored: false,
        }
    }
}

/// Binds `address` without listening, and fills in its port.
fn reserve(address: &mut SocketAddr) -> std::io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&(*address).into())?;
    *address = socket.local_addr()?.as_socket().unwrap_or(*address);
    Ok(socket)
}
