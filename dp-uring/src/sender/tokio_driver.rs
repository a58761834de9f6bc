//! The driver that runs an engine as a task on a `tokio-uring` runtime.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Wake;

use dp_core::sender::Conn;
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;
use tokio_uring::net::TcpStream;

use super::engine::{Engine, Memory, Net, Next};
use super::shared::Shared;
use super::start::Prepared;
use super::{Config, Sender, StartError};
use crate::{SocketOptions, reactor};

impl Sender {
    /// Starts a sender whose I/O is a task on the current `tokio-uring` runtime.
    ///
    /// `io`, `io_threads` and `busy_poll` do not apply. Calls that would block fail on the
    /// runtime's thread, so use the `_async` ones there, and end with
    /// [`close_async`](Self::close_async) before the runtime does.
    pub async fn start_on_tokio_uring(config: Config) -> Result<Self, StartError> {
        let signal = Arc::new(Signal::default());
        let wakers = vec![signal.clone().into()];
        let prepared = tokio::task::spawn_blocking(|| Prepared::new(config, wakers));
        let prepared = prepared.await.map_err(io::Error::other)??;
        let memory = Memory::new(&prepared.shared)?;
        let (started, running) = tokio::sync::oneshot::channel();
        tokio_uring::spawn(run(prepared.shared.clone(), memory, signal, started));
        running.await.map_err(io::Error::other)?;
        prepared.into_sender()
    }
}

#[derive(Default)]
struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

enum Event {
    Connected,
    Sent(Vec<u8>),
    Received(Vec<u8>, mpsc::Sender<Vec<u8>>),
    Ended,
    Failed(io::Error),
}

/// Holds at most three events for each connection: its tasks wait for their buffers to come back.
#[derive(Clone)]
struct Events(Rc<RefCell<VecDeque<(Conn, Event)>>>, Arc<Signal>);

impl Events {
    fn push(&self, conn: Conn, event: Event) {
        self.0.borrow_mut().push_back((conn, event));
        self.1.0.notify_one();
    }

    fn pop(&self) -> Option<(Conn, Event)> {
        self.0.borrow_mut().pop_front()
    }
}

async fn run(
    shared: Arc<Shared>,
    mut memory: Memory,
    signal: Arc<Signal>,
    started: tokio::sync::oneshot::Sender<()>,
) {
    let events = Events(Rc::default(), signal.clone());
    let mut net =
        Tasks { events: events.clone(), options: &shared.config.socket, open: Vec::new() };
    let mut engine = Engine::new(&shared, 0, &mut memory);
    _ = started.send(());
    while let Next::Wait(timeout) = engine.turn(&mut net) {
        match timeout {
            Some(timeout) => _ = tokio::time::timeout(timeout, signal.0.notified()).await,
            None => signal.0.notified().await,
        }
        engine.wake();
        while let Some((conn, event)) = events.pop() {
            match event {
                Event::Connected => engine.handle_connected(conn),
                Event::Sent(buffer) => engine.handle_sent(conn, buffer),
                Event::Received(buffer, back) => {
                    engine.handle_received(&mut net, conn, &buffer);
                    _ = back.try_send(buffer);
                }
                Event::Ended => engine.handle_ended(&mut net, conn),
                Event::Failed(error) => engine.handle_failed(&mut net, conn, &error),
            }
        }
    }
}

struct Tasks<'a> {
    events: Events,
    options: &'a SocketOptions,
    open: Vec<Open>,
}

struct Open {
    conn: Conn,
    writes: mpsc::Sender<Vec<u8>>,
    socket: std::net::TcpStream,
    task: JoinHandle<()>,
}

/// tokio-uring does not cancel the operations of a dropped future, and they keep the connection
/// open. Shutting the socket down ends them.
impl Drop for Open {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        self.task.abort();
    }
}

impl Net for Tasks<'_> {
    fn connect(&mut self, conn: Conn, to: SocketAddr) -> io::Result<()> {
        let socket = reactor::connect(to, self.options)?;
        let (writes, queue) = mpsc::channel(1);
        let (own, events) = (socket.try_clone()?, self.events.clone());
        let task = tokio_uring::spawn(async move {
            let last = serve(conn, own, queue, &events).await;
            events.push(conn, last.map_or_else(Event::Failed, |()| Event::Ended));
        });
        self.open.push(Open { conn, writes, socket, task });
        Ok(())
    }

    fn send(&mut self, conn: Conn, bytes: Vec<u8>) {
        if let Some(open) = self.open.iter().find(|open| open.conn == conn) {
            _ = open.writes.try_send(bytes);
        }
    }

    fn close(&mut self, conn: Conn) {
        self.open.retain(|open| open.conn != conn);
    }
}

/// One connection, to its end. Its one read is never dropped before that, which would lose bytes.
async fn serve(
    conn: Conn,
    socket: std::net::TcpStream,
    mut writes: mpsc::Receiver<Vec<u8>>,
    events: &Events,
) -> io::Result<()> {
    let connecting = tokio::net::TcpStream::from_std(socket)?;
    connecting.writable().await?;
    connecting.take_error()?.map_or(Ok(()), Err)?;
    let socket = connecting.into_std()?;
    // The ring does the waiting; on a non-blocking socket older kernels would answer EAGAIN.
    socket.set_nonblocking(false)?;
    let stream = TcpStream::from_std(socket);
    events.push(conn, Event::Connected);

    let reading = async {
        let (back, mut returned) = mpsc::channel(1);
        let mut buffer = Vec::with_capacity(16 << 10);
        loop {
            let (read, filled) = stream.read(buffer).await;
            if read? == 0 {
                return Ok(());
            }
            events.push(conn, Event::Received(filled, back.clone()));
            buffer = returned.recv().await.unwrap_or_default();
            buffer.clear();
        }
    };
    let writing = async {
        while let Some(buffer) = writes.recv().await {
            let (written, buffer) = stream.write_all(buffer).await;
            written?;
            events.push(conn, Event::Sent(buffer));
        }
        Ok(())
    };
    tokio::select! { ended = reading => ended, ended = writing => ended }
}
