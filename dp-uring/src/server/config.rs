//! A server's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{fmt, io, thread};

use dp_core::session::Rules;

use super::Access;
use crate::{Io, ServerTls, SocketOptions};

/// How a [`Server`](super::Server) listens and what it lets in.
#[derive(Clone, Debug)]
pub struct Config {
    /// The TCP address.
    pub listen: SocketAddr,
    /// Threads, among which connections are dealt out. By default one a core, up to 4.
    pub threads: usize,
    /// The kernel interface.
    pub io: Io,
    /// Keepalive and buffer sizes.
    pub socket: SocketOptions,
    /// With this every connection is TLS, which the stock SDKs do not speak.
    pub tls: Option<ServerTls>,
    /// Which addresses may connect.
    pub access: Access,
    /// The names behind numeric ids.
    pub ids: Vec<NumericId>,
    /// PEM files of RSA private keys, for encrypted frames.
    pub decrypt_keys: Vec<PathBuf>,
    /// If there are any, a signed heartbeat that matches none closes its connection.
    pub secrets: Vec<Secret>,
    /// Refuses data until the connection has shown a signed heartbeat. The stock SDKs send data
    /// first, so this shuts them out.
    pub require_signature: bool,
    /// Bounds on sizes and times.
    pub limits: Limits,
}

/// What one server allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The largest frame, in bytes. Default 4 MiB; from 64 KiB to 64 MiB.
    pub frame: usize,
    /// The largest body once decompressed. Default 32 MiB; from 64 KiB to 1 GiB.
    pub body: usize,
    /// Open connections. Default 30,000, or what the descriptor limit leaves room for.
    pub connections: usize,
    /// Bytes held for all connections. Default 256 MiB; at least four frames a thread.
    ///
    /// A quarter is for frames that wait for the sink: when it is used up, reading stops. The rest
    /// is for unfinished frames and unread replies: when it is used up, the slowest connections are
    /// closed.
    pub memory: usize,
    /// Silence after which a connection is closed. Default 15 minutes.
    pub idle: Duration,
    /// The time that a client has to finish a frame, or to take its replies. Default 2 minutes.
    pub frame_time: Duration,
}

/// The names behind one pair of numeric ids.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NumericId {
    /// The group's number, above 0.
    pub group_num: u16,
    /// The stream's number, above 0.
    pub stream_num: u16,
    /// The group's name.
    pub group: String,
    /// The stream's name.
    pub stream: String,
}

/// What one user signs heartbeats with.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// The `_userName` attribute.
    pub user: String,
    /// The HMAC key.
    pub secret: String,
}

impl Config {
    /// The defaults, listening on `listen`.
    pub fn new(listen: SocketAddr) -> Self {
        Self {
            listen,
            threads: thread::available_parallelism().map_or(1, |cores| cores.get().min(4)),
            io: Io::Auto,
            socket: SocketOptions::default(),
            tls: None,
            access: Access::default(),
            ids: Vec::new(),
            decrypt_keys: Vec::new(),
            secrets: Vec::new(),
            require_signature: false,
            limits: Limits::default(),
        }
    }

    /// Says which setting [`Server::start`](super::Server::start) would refuse, files aside.
    pub fn check(&self) -> io::Result<()> {
        let Limits { frame, body, connections, memory, idle, frame_time } = self.limits;
        within("the number of threads", self.threads, 1, 1024)?;
        // Senders count on 64 KiB, which every DataProxy takes.
        within("the frame limit in bytes", frame, 64 << 10, 64 << 20)?;
        within("the decompressed body limit in bytes", body, 64 << 10, 1 << 30)?;
        within("the connection limit", connections, 1, usize::MAX)?;
        let least = frame.saturating_mul(4 * self.threads);
        if memory < least {
            return Err(invalid(format!(
                "the memory limit of {memory} bytes is under four frames a thread ({least}); \
                 raise it, or lower the frame limit or the number of threads"
            )));
        }
        if idle.min(frame_time) < Duration::from_millis(1) {
            return Err(invalid("the idle and frame time limits must be above 0".into()));
        }
        if self.require_signature && self.secrets.is_empty() {
            return Err(invalid("signatures are required but no secret is configured".into()));
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        let rules = Rules::default();
        Self {
            frame: 4 << 20,
            body: 32 << 20,
            connections: 30_000,
            memory: 256 << 20,
            idle: Duration::from_millis(rules.idle.into()),
            frame_time: Duration::from_millis(rules.frame_time.into()),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("user", &self.user).finish_non_exhaustive()
    }
}

pub(crate) fn within(what: &str, value: usize, least: usize, most: usize) -> io::Result<()> {
    if value < least {
        Err(invalid(format!("{what} is {value}; it must be at least {least}")))
    } else if value > most {
        Err(invalid(format!("{what} is {value}; it must be at most {most}")))
    } else {
        Ok(())
    }
}

pub(super) fn invalid(text: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, text)
}
