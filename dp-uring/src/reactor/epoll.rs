//! The epoll backend: edge-triggered readiness, turned into completions.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll};

use super::buffers::Shelf;
use super::table::Table;
use super::{Backend, Buffers, Event, Farewell, Link, Outgoing, Token, Waker, connect_result};

const WAKER: usize = usize::MAX;
const LISTENER: usize = usize::MAX - 1;
const ACCEPTS_PER_TURN: usize = 256;

pub(super) struct Epoll {
    poll: Poll,
    events: Events,
    connections: Table<Connection>,
    listener: Option<TcpListener>,
    accepting: Accepting,
    /// Connections that may have bytes, served in turn.
    readable: VecDeque<Token>,
    finished: VecDeque<Event>,
    buffers: Buffers,
    shelf: Shelf,
    /// Bytes that this turn may still read. Even the shortest read counts for some.
    budget: usize,
    accepts_left: usize,
}

struct Connection {
    stream: TcpStream,
    link: Link,
    paused: bool,
    queued: bool,
    /// The end of the stream has had its edge, so a short read does not mean that all is read.
    hung_up: bool,
    outgoing: Option<Outgoing>,
}

#[derive(PartialEq)]
enum Accepting {
    Stopped,
    Waiting,
    Ready,
}

impl Epoll {
    pub(super) fn new(buffers: Buffers, waker: &Waker) -> io::Result<Self> {
        let poll = Poll::new()?;
        watch(&poll, waker.fd(), WAKER, Interest::READABLE)?;
        Ok(Self {
            poll,
            events: Events::with_capacity(usize::from(buffers.count) * 8),
            connections: Table::new(),
            listener: None,
            accepting: Accepting::Stopped,
            readable: VecDeque::new(),
            finished: VecDeque::new(),
            buffers,
            shelf: Shelf::default(),
            budget: 0,
            accepts_left: 0,
        })
    }

    fn next_accept(&mut self) -> Option<Event> {
        while self.accepting == Accepting::Ready && self.accepts_left > 0 {
            self.accepts_left -= 1;
            match self.listener.as_ref()?.accept() {
                Ok((stream, _)) => return Some(Event::Accepted(stream)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.accepting = Accepting::Waiting;
                }
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.accepting = Accepting::Stopped;
                    return Some(Event::AcceptFailed(error));
                }
            }
        }
        None
    }

    fn next_read(&mut self) -> Option<Event> {
        while self.budget > 0 {
            let token = self.readable.pop_front()?;
            let Some(connection) = self.connections.get(token) else { continue };
            connection.queued = false;
            if connection.paused {
                continue;
            }
            let (id, mut buffer) =
                self.shelf.take().unwrap_or_else(|| (0, vec![0; self.buffers.size]));
            let result = connection.stream.read(&mut buffer);
            let chunk = self.shelf.lend(id, buffer, *result.as_ref().unwrap_or(&0));
            self.budget = self.budget.saturating_sub(chunk.len().max(self.buffers.size / 16));
            match result {
                Ok(0) => {
                    connection.link = Link::Ended;
                    return Some(Event::Ended(token));
                }
                Ok(len) => {
                    if len == self.buffers.size || connection.hung_up {
                        connection.queue_read(token, &mut self.readable);
                    }
                    return Some(Event::Received(token, chunk));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => {
                    connection.link = Link::Ended;
                    return Some(Event::Failed(token, error));
                }
            }
        }
        None
    }
}

impl Backend for Epoll {
    fn listen(&mut self, listener: TcpListener) -> io::Result<()> {
        watch(&self.poll, listener.as_raw_fd(), LISTENER, Interest::READABLE)?;
        self.listener = Some(listener);
        self.accept();
        Ok(())
    }

    fn accept(&mut self) {
        if self.listener.is_some() {
            self.accepting = Accepting::Ready;
        }
    }

    fn stop_listening(&mut self) {
        self.listener = None;
        self.accepting = Accepting::Stopped;
    }

    fn add(&mut self, stream: TcpStream, link: Link) -> io::Result<Token> {
        stream.set_nonblocking(true)?;
        let fd = stream.as_raw_fd();
        let connection = Connection {
            stream,
            link,
            paused: false,
            queued: false,
            hung_up: false,
            outgoing: None,
        };
        let (token, _) = self.connections.insert(connection);
        watch(&self.poll, fd, token.index(), Interest::READABLE | Interest::WRITABLE)
            .inspect_err(|_| drop(self.connections.remove(token)))?;
        Ok(token)
    }

    fn send(&mut self, token: Token, bytes: Vec<u8>) {
        if let Some(open) = self.connections.get(token)
            && open.link != Link::Connecting
            && open.outgoing.is_none()
        {
            open.outgoing = Some(Outgoing { bytes, written: 0 });
            open.write(token, &mut self.finished);
        }
    }

    fn set_paused(&mut self, token: Token, paused: bool) {
        if let Some(connection) = self.connections.get(token).filter(|open| open.paused != paused) {
            connection.paused = paused;
            // Edges that came during the pause were dropped.
            connection.queue_read(token, &mut self.readable);
        }
    }

    fn close(&mut self, token: Token, farewell: Farewell) {
        let Some(connection) = self.connections.remove(token) else { return };
        // Closing alone would leave it registered while a forked child holds the descriptor.
        let _ = self.poll.registry().deregister(&mut SourceFd(&connection.stream.as_raw_fd()));
        farewell.say(connection.stream);
    }

    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let busy = !self.finished.is_empty()
            || !self.readable.is_empty()
            || self.accepting == Accepting::Ready;
        self.poll.poll(&mut self.events, if busy { Some(Duration::ZERO) } else { timeout })?;
        for event in &self.events {
            if event.token().0 == LISTENER && self.accepting == Accepting::Waiting {
                self.accepting = Accepting::Ready;
            }
            let Some((token, connection)) = self.connections.at(event.token().0) else { continue };
            connection.hung_up |= event.is_read_closed() || event.is_error();
            if event.is_writable() || event.is_write_closed() {
                connection.handle_writable(token, &mut self.finished);
            }
            if event.is_readable() || connection.hung_up {
                connection.queue_read(token, &mut self.readable);
            }
        }
        self.budget = usize::from(self.buffers.count) * self.buffers.size;
        self.accepts_left = ACCEPTS_PER_TURN;
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event> {
        while let Some(event) = self.finished.pop_front() {
            match event {
                Event::Sent(token, _) | Event::Connected(token) | Event::Failed(token, _)
                    if self.connections.get(token).is_none() => {}
                event => return Some(event),
            }
        }
        self.next_read().or_else(|| self.next_accept())
    }
}

impl Connection {
    fn queue_read(&mut self, token: Token, readable: &mut VecDeque<Token>) {
        if self.link == Link::Up && !self.paused && !self.queued {
            self.queued = true;
            readable.push_back(token);
        }
    }

    fn handle_writable(&mut self, token: Token, finished: &mut VecDeque<Event>) {
        if self.link != Link::Connecting {
            return self.write(token, finished);
        }
        let (link, event) = match connect_result(&self.stream) {
            Ok(()) => (Link::Up, Event::Connected(token)),
            Err(error) => (Link::Ended, Event::Failed(token, error)),
        };
        self.link = link;
        finished.push_back(event);
    }

    fn write(&mut self, token: Token, finished: &mut VecDeque<Event>) {
        let Some(mut outgoing) = self.outgoing.take() else { return };
        while !outgoing.rest().is_empty() {
            match self.stream.write(outgoing.rest()) {
                Ok(len) => outgoing.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.outgoing = Some(outgoing);
                    return;
                }
                Err(error) => return finished.push_back(Event::Failed(token, error)),
            }
        }
        finished.push_back(Event::Sent(token, outgoing.bytes));
    }
}

fn watch(poll: &Poll, fd: RawFd, key: usize, interest: Interest) -> io::Result<()> {
    poll.registry().register(&mut SourceFd(&fd), mio::Token(key), interest)
}
