//! The driver that runs an engine on a thread of its own, over io_uring or epoll.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dp_core::sender::Conn;

use super::engine::{Engine, Memory, Net, Next};
use super::shared::Shared;
use crate::SocketOptions;
use crate::reactor::{Buffers, Event, Reactor, Token, Waker};

/// Starts engine number `index`, and returns once its reactor is open.
pub(super) fn spawn(shared: Arc<Shared>, index: usize, waker: Waker) -> io::Result<JoinHandle<()>> {
    let (report, opened) = mpsc::sync_channel(1);
    let mut memory = Memory::new(&shared)?;
    let thread = thread::Builder::new().name(format!("dp-send-{index}")).spawn(move || {
        let engine = Engine::new(&shared, index, &mut memory);
        match Reactor::new(shared.config.io, Buffers::REPLIES, &waker) {
            Ok(reactor) => {
                _ = report.send(Ok(()));
                let net = Sockets { reactor, options: &shared.config.socket, open: Vec::new() };
                if let Err(error) = run(engine, net, shared.config.busy_poll) {
                    tracing::error!("the sender has stopped: {error}");
                }
            }
            Err(error) => _ = report.send(Err(error)),
        }
    })?;
    opened.recv().map_err(io::Error::other)?.map(|()| thread)
}

fn run(mut engine: Engine<'_>, mut net: Sockets<'_>, spin: bool) -> io::Result<()> {
    while let Next::Wait(timeout) = engine.turn(&mut net) {
        let mut yields = engine.is_awaited();
        net.reactor.wait(if spin || yields { Some(Duration::ZERO) } else { timeout })?;
        engine.wake();
        while let Some(event) = net.reactor.next_event() {
            yields = false;
            match event {
                Event::Connected(token) if let Some(conn) = net.conn(token) => {
                    engine.handle_connected(conn);
                }
                Event::Received(token, bytes) if let Some(conn) = net.conn(token) => {
                    engine.handle_received(&mut net, conn, &bytes);
                }
                Event::Sent(token, buffer) if let Some(conn) = net.conn(token) => {
                    engine.handle_sent(conn, buffer);
                }
                Event::Ended(token) if let Some(conn) = net.conn(token) => {
                    engine.handle_ended(&mut net, conn);
                }
                Event::Failed(token, error) if let Some(conn) = net.conn(token) => {
                    engine.handle_failed(&mut net, conn, &error);
                }
                _ => {}
            }
        }
        if yields {
            thread::yield_now();
        }
    }
    Ok(())
}

struct Sockets<'a> {
    reactor: Reactor,
    options: &'a SocketOptions,
    open: Vec<(Conn, Token)>,
}

impl Sockets<'_> {
    fn conn(&self, token: Token) -> Option<Conn> {
        self.open.iter().find(|open| open.1 == token).map(|open| open.0)
    }
}

impl Net for Sockets<'_> {
    fn connect(&mut self, conn: Conn, to: SocketAddr) -> io::Result<()> {
        self.open.push((conn, self.reactor.connect(to, self.options)?));
        Ok(())
    }

    fn send(&mut self, conn: Conn, bytes: Vec<u8>) {
        if let Some((_, token)) = self.open.iter().find(|open| open.0 == conn) {
            self.reactor.send(*token, bytes);
        }
    }

    fn close(&mut self, conn: Conn) {
        self.open.extract_if(.., |open| open.0 == conn).for_each(|open| self.reactor.close(open.1));
    }
}
