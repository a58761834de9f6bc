//! A simulated clock, and TCP to simulated servers through both kinds of network trait.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;

use embassy_futures::yield_now;
use embedded_io_async::ErrorKind;
use embedded_nal::{TcpClientStack, TcpError, TcpErrorKind, nb};
use embedded_nal_async::TcpConnect;

use crate::server::{Mode, Server};

/// How long a connection takes to come up, and a reply to come back.
pub(crate) const LATENCY: u64 = 20;

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static ALARM: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Milliseconds that do not wrap.
pub(crate) fn now() -> u64 {
    NOW.get()
}

pub(crate) fn set_now(now: u64) {
    NOW.set(now);
}

/// The earliest time that anything has waited for since the last call.
pub(crate) fn take_alarm() -> Option<u64> {
    ALARM.take()
}

pub(crate) fn poll_time(at: u64) -> Poll<()> {
    if now() >= at {
        return Poll::Ready(());
    }
    ALARM.set(Some(ALARM.get().map_or(at, |other| other.min(at))));
    Poll::Pending
}

pub(crate) fn sleep(millis: u32) -> impl Future<Output = ()> {
    let at = now() + u64::from(millis);
    poll_fn(move |_| poll_time(at))
}

pub(crate) struct World {
    pub(crate) servers: [Server; 2],
    /// The most bytes that one call moves.
    pub(crate) step: usize,
    /// Whether writes wait in the stream until it is flushed, as with TLS.
    pub(crate) buffered: bool,
    /// The bytes that can be written before writes hang.
    pub(crate) window: usize,
    /// Connections made before this last changed have been reset.
    pub(crate) resets: usize,
    pub(crate) open: usize,
    rng: fastrand::Rng,
}

#[derive(Clone)]
pub(crate) struct Network(Rc<RefCell<World>>);

impl Network {
    pub(crate) fn new() -> Self {
        let (servers, rng) = (Default::default(), fastrand::Rng::with_seed(1));
        let (step, window) = (usize::MAX, usize::MAX);
        let world = World { servers, step, buffered: false, window, resets: 0, open: 0, rng };
        Self(Rc::new(world.into()))
    }

    pub(crate) fn world(&self) -> RefMut<'_, World> {
        self.0.borrow_mut()
    }

    pub(crate) fn server(&self, node: usize) -> RefMut<'_, Server> {
        RefMut::map(self.world(), |world| &mut world.servers[node])
    }

    fn open(&self) -> Socket {
        let mut world = self.world();
        world.open += 1;
        let (network, resets, (written, replies)) = (self.clone(), world.resets, <_>::default());
        Socket { network, node: 0, up_at: None, resets, written, replies }
    }
}

pub(crate) struct Socket {
    network: Network,
    node: usize,
    up_at: Option<u64>,
    resets: usize,
    written: Vec<u8>,
    /// Each byte with its time of arrival.
    replies: VecDeque<(u64, u8)>,
}

type Call<T> = Poll<Result<T, ErrorKind>>;

impl Socket {
    fn connect(&mut self, address: SocketAddr) -> Call<()> {
        self.node = address.port().into();
        let mut server = self.network.server(self.node);
        let up_at = *self.up_at.get_or_insert_with(|| {
            server.connects.push(now());
            now() + LATENCY
        });
        match server.mode {
            Mode::Unreachable => Poll::Pending,
            Mode::Refusing => poll_time(up_at).map(|()| Err(ErrorKind::ConnectionRefused)),
            _ => poll_time(up_at).map(Ok),
        }
    }

    /// The most bytes that this call may move.
    fn step(&self) -> Result<usize, ErrorKind> {
        let world = &mut *self.network.world();
        if world.resets != self.resets || world.servers[self.node].mode == Mode::Refusing {
            return Err(ErrorKind::ConnectionReset);
        }
        Ok(world.rng.usize(1..=world.step))
    }

    fn poll_read(&mut self, buffer: &mut [u8]) -> Call<usize> {
        assert!(!buffer.is_empty());
        let step = self.step()?;
        let Some(&(first, _)) = self.replies.front() else { return Poll::Pending };
        poll_time(first).map(|()| {
            let arrived = self.replies.iter().take_while(|(at, _)| *at <= now()).count();
            let count = arrived.min(step).min(buffer.len());
            buffer.iter_mut().zip(self.replies.drain(..count)).for_each(|(to, from)| *to = from.1);
            Ok(count)
        })
    }

    fn poll_write(&mut self, bytes: &[u8]) -> Call<usize> {
        assert!(!bytes.is_empty());
        let step = self.step()?;
        let mut world = self.network.world();
        let count = step.min(bytes.len()).min(world.window);
        if count == 0 || world.servers[self.node].mode == Mode::Stalled {
            return Poll::Pending;
        }
        world.window -= count;
        self.written.extend(&bytes[..count]);
        if !{ world }.buffered {
            self.deliver();
        }
        Poll::Ready(Ok(count))
    }

    fn deliver(&mut self) {
        let mut server = self.network.server(self.node);
        while let Some((frame, rest)) = dp_proto::next_frame(&self.written, 65_536).unwrap() {
            match if server.mode == Mode::Silent { Some(vec![]) } else { server.answer(frame) } {
                Some(reply) => self.replies.extend(reply.iter().map(|&b| (now() + LATENCY, b))),
                None => self.resets = usize::MAX,
            }
            self.written = rest.into();
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.network.world().open -= 1;
        self.network.server(self.node).torn += usize::from(!self.written.is_empty());
    }
}

impl TcpConnect for Network {
    type Error = ErrorKind;
    type Connection<'a> = Socket;

    async fn connect(&self, address: SocketAddr) -> Result<Socket, ErrorKind> {
        let mut socket = self.open();
        poll_fn(|_| socket.connect(address)).await.map(|()| socket)
    }
}

impl embedded_io_async::ErrorType for Socket {
    type Error = ErrorKind;
}

impl embedded_io_async::Read for Socket {
    async fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ErrorKind> {
        poll_fn(|_| self.poll_read(buffer)).await
    }
}

// Each yields first, so a driver that polled a call once and dropped it would get nowhere.
impl embedded_io_async::Write for Socket {
    async fn write(&mut self, bytes: &[u8]) -> Result<usize, ErrorKind> {
        yield_now().await;
        poll_fn(|_| self.poll_write(bytes)).await
    }

    async fn flush(&mut self) -> Result<(), ErrorKind> {
        yield_now().await;
        self.deliver();
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct Broken;

impl TcpError for Broken {
    fn kind(&self) -> TcpErrorKind {
        TcpErrorKind::PipeClosed
    }
}

fn to_nb<T>(call: Call<T>) -> nb::Result<T, Broken> {
    let Poll::Ready(result) = call else { return Err(nb::Error::WouldBlock) };
    result.map_err(|_| nb::Error::Other(Broken))
}

/// Like smoltcp, this says 0 when it can move nothing; but only on one of the two nodes.
fn to_count(socket: &Socket, call: Call<usize>) -> nb::Result<usize, Broken> {
    if call.is_pending() && socket.node == 0 { Ok(0) } else { to_nb(call) }
}

impl TcpClientStack for Network {
    type TcpSocket = Socket;
    type Error = Broken;

    fn socket(&mut self) -> Result<Socket, Broken> {
        Ok(self.open())
    }

    fn connect(&mut self, socket: &mut Socket, address: SocketAddr) -> nb::Result<(), Broken> {
        to_nb(socket.connect(address))
    }

    fn send(&mut self, socket: &mut Socket, bytes: &[u8]) -> nb::Result<usize, Broken> {
        let call = socket.poll_write(bytes);
        to_count(socket, call)
    }

    fn receive(&mut self, socket: &mut Socket, buffer: &mut [u8]) -> nb::Result<usize, Broken> {
        let call = socket.poll_read(buffer);
        to_count(socket, call)
    }

    fn close(&mut self, _: Socket) -> Result<(), Broken> {
        Ok(())
    }
}
