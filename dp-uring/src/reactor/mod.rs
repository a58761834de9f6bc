//! One completion-style interface over io_uring and epoll.
//!
//! A thread owns a [`Reactor`] and repeats three steps: [`Reactor::wait`], [`Reactor::next_event`]
//! until it gives `None`, then whatever other threads left for it. It may connect, send, pause and
//! close at any point; the ring passes those to the kernel at the next `wait`.

mod buffers;
mod epoll;
mod provided;
mod socket;
mod table;
#[cfg(test)]
mod tests;
mod uring;
mod waker;

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::str::FromStr;
use std::sync::Once;
use std::time::Duration;
use std::{env, fmt, io};

use socket2::SockRef;

pub(crate) use buffers::{Buffers, Chunk};
pub use socket::SocketOptions;
pub(crate) use socket::bind;
#[cfg(feature = "tokio-uring")]
pub(crate) use socket::connect;
pub(crate) use table::Token;
pub(crate) use waker::Waker;

/// Which kernel interface moves the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Io {
    /// What the `DP_IO` environment variable names; else io_uring, or epoll where it is refused.
    #[default]
    Auto,
    /// io_uring. Needs Linux 6.1 and a seccomp profile that allows it.
    Uring,
    /// epoll.
    Epoll,
}

impl FromStr for Io {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "" | "auto" => Ok(Self::Auto),
            "uring" => Ok(Self::Uring),
            "epoll" => Ok(Self::Epoll),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("{text:?} is not an I/O backend; use auto, uring or epoll"),
            )),
        }
    }
}

impl fmt::Display for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Uring => "uring",
            Self::Epoll => "epoll",
        })
    }
}

/// Something that finished. None names a token after [`Reactor::close`].
#[derive(Debug)]
pub(crate) enum Event {
    /// A new connection, for this or another reactor to [`Reactor::adopt`].
    Accepted(TcpStream),
    /// Accepting has stopped until [`Reactor::accept`] is called again.
    AcceptFailed(io::Error),
    /// The connection is up and receiving.
    Connected(Token),
    /// Bytes arrived. Drop the chunk before the next `wait`: its buffer is shared.
    Received(Token, Chunk),
    /// All of the buffer was written. It comes back unchanged.
    Sent(Token, Vec<u8>),
    /// The peer will send no more. Sending may go on; the owner closes the connection.
    Ended(Token),
    /// Connecting, receiving or sending failed. The owner closes the connection.
    Failed(Token, io::Error),
}

/// The sockets of one thread. It must be made on that thread.
pub(crate) struct Reactor {
    backend: Box<dyn Backend>,
    io: Io,
    waker: Waker,
}

impl Reactor {
    /// Opens the backend that `io` selects. `waker` interrupts its waits.
    pub(crate) fn new(io: Io, buffers: Buffers, waker: &Waker) -> io::Result<Self> {
        let wanted = match (io, env::var_os("DP_IO")) {
            (Io::Auto, Some(name)) => {
                (name.to_string_lossy().parse()).map_err(|error: io::Error| {
                    io::Error::new(error.kind(), format!("DP_IO: {error}"))
                })?
            }
            _ => io,
        };
        if wanted != Io::Epoll {
            match uring::Uring::new(buffers, waker) {
                Ok(ring) => {
                    return Ok(Self {
                        backend: Box::new(ring),
                        io: Io::Uring,
                        waker: waker.clone(),
                    });
                }
                Err(error) if wanted == Io::Uring => {
                    let text = format!("{}; use epoll instead", explain_refusal(&error));
                    return Err(io::Error::new(error.kind(), text));
                }
                Err(error) => {
                    static NOTICE: Once = Once::new();
                    NOTICE.call_once(|| tracing::info!("{}; using epoll", explain_refusal(&error)));
                }
            }
        }
        let backend = Box::new(epoll::Epoll::new(buffers, waker)?);
        Ok(Self { backend, io: Io::Epoll, waker: waker.clone() })
    }

    /// The backend in use; never [`Io::Auto`].
    pub(crate) fn io(&self) -> Io {
        self.io
    }

    /// Accepts from `listener`, which [`bind`] made. A reactor takes one listener in its life.
    pub(crate) fn listen(&mut self, listener: TcpListener) -> io::Result<()> {
        self.backend.listen(listener)
    }

    /// Goes on accepting after [`Event::AcceptFailed`].
    pub(crate) fn accept(&mut self) {
        self.backend.accept();
    }

    /// Closes the listener.
    pub(crate) fn stop_listening(&mut self) {
        self.backend.stop_listening();
    }

    /// Takes over an accepted connection and starts receiving.
    pub(crate) fn adopt(&mut self, stream: TcpStream) -> io::Result<Token> {
        self.backend.add(stream, Link::Up)
    }

    /// Starts connecting. [`Event::Connected`] or [`Event::Failed`] follows; the owner keeps the
    /// deadline.
    pub(crate) fn connect(&mut self, to: SocketAddr, options: &SocketOptions) -> io::Result<Token> {
        self.backend.add(socket::connect(to, options)?, Link::Connecting)
    }

    /// Writes all of `bytes`. One send at a time, and none before the connection is up: otherwise,
    /// as on a closed token, the buffer is dropped unwritten.
    pub(crate) fn send(&mut self, token: Token, bytes: Vec<u8>) {
        self.backend.send(token, bytes);
    }

    /// Stops reading. What the ring has already read is still reported: 320 KiB at most.
    pub(crate) fn pause(&mut self, token: Token) {
        self.backend.set_paused(token, true);
    }

    /// Goes on reading.
    pub(crate) fn resume(&mut self, token: Token) {
        self.backend.set_paused(token, false);
    }

    /// Closes the connection, abandoning an unfinished send. Harmless on a closed token.
    pub(crate) fn close(&mut self, token: Token) {
        self.backend.close(token, Farewell::Finish);
    }

    /// Like [`Reactor::close`], but the peer sees a reset, and bytes it has not received are lost.
    pub(crate) fn reset(&mut self, token: Token) {
        self.backend.close(token, Farewell::Reset);
    }

    /// Sleeps until there may be events, the waker is used or `timeout` passes; it may return
    /// early. A zero timeout polls.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = if self.waker.fall_asleep(timeout) { timeout } else { Some(Duration::ZERO) };
        let result = self.backend.wait(timeout);
        self.waker.get_up();
        match result {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            result => result,
        }
    }

    /// The next event of this turn. A turn is bounded however fast the peers are.
    pub(crate) fn next_event(&mut self) -> Option<Event> {
        self.backend.next_event()
    }
}

/// The methods of [`Reactor`], as each kernel interface provides them.
trait Backend {
    fn listen(&mut self, listener: TcpListener) -> io::Result<()>;
    fn accept(&mut self);
    fn stop_listening(&mut self);
    fn add(&mut self, stream: TcpStream, link: Link) -> io::Result<Token>;
    fn send(&mut self, token: Token, bytes: Vec<u8>);
    fn set_paused(&mut self, token: Token, paused: bool);
    fn close(&mut self, token: Token, farewell: Farewell);
    fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()>;
    fn next_event(&mut self) -> Option<Event>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Connecting,
    Up,
    /// Nothing more will be received.
    Ended,
}

#[derive(Clone, Copy)]
enum Farewell {
    Finish,
    Reset,
}

impl Farewell {
    /// Errors are ignored: they mean that the connection is gone already.
    fn say(self, stream: TcpStream) {
        let _ = match self {
            // A forked child may hold the descriptor too, and then closing it tells the peer nothing.
            Self::Finish => stream.shutdown(std::net::Shutdown::Write),
            Self::Reset => SockRef::from(&stream).set_linger(Some(Duration::ZERO)),
        };
    }
}

/// A send in progress.
struct Outgoing {
    bytes: Vec<u8>,
    written: usize,
}

impl Outgoing {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.written..]
    }
}

/// How a connect ended, once its socket is writable.
fn connect_result(stream: &TcpStream) -> io::Result<()> {
    stream.take_error()?.map_or(Ok(()), Err)
}

fn explain_refusal(error: &io::Error) -> String {
    let cause = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => {
            ", probably blocked by a seccomp profile or kernel.io_uring_disabled"
        }
        Some(libc::EINVAL) => ", it needs Linux 6.1",
        Some(libc::ENOMEM) => ", `ulimit -l` may be too low",
        _ => "",
    };
    format!("io_uring is not available: {error}{cause}")
}
