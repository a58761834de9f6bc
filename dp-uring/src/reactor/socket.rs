//! Making sockets.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};
use std::{io, thread};

use socket2::{Domain, Socket, TcpKeepalive, Type};

/// After a kill, the ring of the old process keeps its port bound for some tens of milliseconds.
const BIND_PATIENCE: Duration = Duration::from_secs(1);

/// TCP settings. `TCP_NODELAY` is always on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketOptions {
    /// `SO_SNDBUF` in bytes. By default the kernel tunes it.
    pub send_buffer: Option<usize>,
    /// `SO_RCVBUF` in bytes. By default the kernel tunes it.
    pub receive_buffer: Option<usize>,
    /// Silence after which TCP probes the peer, and the time between probes. Default 60 s.
    pub keepalive: Option<Duration>,
    /// `SO_BUSY_POLL`: how long a read polls the network device. Off by default.
    pub busy_poll: Option<Duration>,
}

impl Default for SocketOptions {
    fn default() -> Self {
        let keepalive = Some(Duration::from_secs(60));
        Self { send_buffer: None, receive_buffer: None, keepalive, busy_poll: None }
    }
}

impl SocketOptions {
    fn open(&self, address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_tcp_nodelay(true)?;
        // The kernel takes these as `int`.
        if let Some(size) = self.send_buffer {
            socket.set_send_buffer_size(size.min(i32::MAX as usize))?;
        }
        if let Some(size) = self.receive_buffer {
            socket.set_recv_buffer_size(size.min(i32::MAX as usize))?;
        }
        if let Some(time) = self.busy_poll {
            socket.set_busy_poll(time.as_micros().min(i32::MAX as u128) as u32)?;
        }
        if let Some(time) = self.keepalive {
            let time = time.clamp(Duration::from_secs(1), Duration::from_secs(32767));
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(time).with_interval(time))?;
        }
        Ok(socket)
    }
}

pub(crate) fn connect(to: SocketAddr, options: &SocketOptions) -> io::Result<TcpStream> {
    let socket = options.open(to)?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket.into()),
    }
}

/// A non-blocking listener whose connections inherit `options`.
pub(crate) fn bind(address: SocketAddr, options: &SocketOptions) -> io::Result<TcpListener> {
    let started = Instant::now();
    loop {
        let socket = options.open(address)?;
        socket.set_reuse_address(true)?;
        // The kernel lowers the backlog to net.core.somaxconn.
        match socket.bind(&address.into()).and_then(|()| socket.listen(i32::MAX)) {
            Ok(()) => return Ok(socket.into()),
            Err(error)
                if error.kind() == io::ErrorKind::AddrInUse
                    && started.elapsed() < BIND_PATIENCE =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            Err(error) => {
                let text = format!("cannot listen on {address}: {error}");
                return Err(io::Error::new(error.kind(), text));
            }
        }
    }
}
