//! A sender's settings.

use std::time::Duration;

use dp_core::sender::Format;
use dp_core::{Backoff, Millis, millis};
use dp_proto::AckMode;

use super::{Discovery, Encryption, Login};
use crate::{ClientTls, Io, SocketOptions};

/// A [`Sender`](super::Sender)'s settings. Start from [`Config::new`] or [`Config::to`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Where the list of nodes comes from.
    pub discovery: Discovery,
    /// How often to ask for it, and for a fetched key, again; less up to half, at random. 3 min.
    pub refresh_interval: Option<Duration>,
    /// Whether starting fails when there is no list. If not, the sender goes on asking. `true`.
    pub require_nodes: bool,

    /// When a batch counts as delivered, unless a route or batch says otherwise. SOURCE_ACK.
    pub ack: AckMode,
    /// The kind of frame. Where a stock DataProxy would mishandle it, its sibling is used: see
    /// [`Format::adapted`]. Type 7, length-prefixed.
    pub format: Format,
    /// Bodies of at least this many bytes are compressed, if that makes them smaller. 120.
    pub compress_from: Option<usize>,
    /// Attributes for every frame, such as `__addcol1__worldid`. The value `{{ip}}` stands for this
    /// host's address.
    pub columns: Vec<(String, String)>,

    /// The most records in a batch. 32,767, which is also the highest.
    pub batch_records: u16,
    /// The largest frame for a batch, before compression. A larger record travels alone. 60 KiB.
    pub batch_bytes: usize,
    /// How long a record waits for others to share its batch; at most half of `delivery_timeout`.
    /// 5 ms.
    pub linger: Duration,
    /// The memory for batches that have no outcome yet; at least 64 KiB. One stream can use three
    /// quarters of it, and one record a quarter. 32 MiB.
    pub memory: usize,

    /// How long to keep trying a batch, from its first record. `None` is for ever. 120 s.
    pub delivery_timeout: Option<Duration>,
    /// How long dropping the sender waits for what is undelivered. 10 s.
    pub drop_timeout: Duration,
    /// Whether frames are numbered, so that a dp collector drops repeats and keeps order. `true`.
    pub idempotent: bool,

    /// How many nodes each I/O thread stays connected to. 7.
    pub connections: u16,
    /// Whether those are picked at random. If not, they are the first listed, and the next takes
    /// over only from one that has failed for some seconds. A list from DNS or the Manager is then put
    /// in an order that depends on this host's name. `true`.
    pub shuffle: bool,
    /// How often they are picked afresh. 10 min.
    pub repick_interval: Option<Duration>,
    /// The most unanswered frames on a connection. 256.
    pub max_in_flight: u16,
    /// How long connecting may take, TLS included. 5 s.
    pub connect_timeout: Duration,
    /// How long a connection that owes an answer may be silent before it is replaced. 10 s.
    pub reply_timeout: Duration,
    /// Idle time before a heartbeat. 30 s.
    pub heartbeat_interval: Option<Duration>,
    /// The first pause before reconnecting or retrying. It doubles with each failure. 50 ms.
    pub backoff: Duration,
    /// The longest such pause. 2 s.
    pub max_backoff: Duration,

    /// io_uring or epoll.
    pub io: Io,
    /// How many threads move bytes. Each stream or key stays with one. 1.
    pub io_threads: usize,
    /// Whether those threads spin instead of sleeping, which costs a core each. `false`.
    pub busy_poll: bool,
    /// Socket buffers and keepalive.
    pub socket: SocketOptions,
    /// TLS, which a dp collector speaks and a stock DataProxy does not.
    pub tls: Option<ClientTls>,
    /// The Java SDK's weak body encryption, which a stock DataProxy cannot undo.
    pub encryption: Option<Encryption>,
    /// Signs a heartbeat at the start of each connection, and those after it.
    pub signing: Option<Login>,
}

impl Config {
    /// The defaults, with nodes from `discovery`.
    pub fn new(discovery: Discovery) -> Self {
        let core = dp_core::sender::Config::DEFAULT;
        let span = |millis: Millis| Duration::from_millis(millis.into());
        Self {
            discovery,
            refresh_interval: Some(Duration::from_secs(180)),
            require_nodes: true,
            ack: AckMode::Source,
            format: Format::Binary,
            compress_from: Some(120),
            columns: Vec::new(),
            batch_records: dp_proto::BinaryFrame::MAX_RECORDS,
            batch_bytes: 60 << 10,
            linger: Duration::from_millis(5),
            memory: 32 << 20,
            delivery_timeout: Some(Duration::from_secs(120)),
            drop_timeout: Duration::from_secs(10),
            idempotent: true,
            connections: core.connections,
            shuffle: core.shuffle,
            repick_interval: core.repick_interval.map(span),
            max_in_flight: core.max_in_flight,
            connect_timeout: span(core.connect_timeout),
            reply_timeout: span(core.reply_timeout),
            heartbeat_interval: core.heartbeat_interval.map(span),
            backoff: span(core.backoff.first),
            max_backoff: span(core.backoff.cap),
            io: Io::Auto,
            io_threads: 1,
            busy_poll: false,
            socket: SocketOptions::default(),
            tls: None,
            encryption: None,
            signing: None,
        }
    }

    /// The defaults, with one node at `host:port`.
    pub fn to(address: impl ToString) -> Self {
        Self::new(Discovery::Static(vec![address.to_string()]))
    }

    pub(super) fn for_core(&self) -> dp_core::sender::Config {
        dp_core::sender::Config {
            connections: self.connections,
            shuffle: self.shuffle,
            repick_interval: self.repick_interval.map(millis),
            max_in_flight: self.max_in_flight,
            connect_timeout: millis(self.connect_timeout),
            reply_timeout: millis(self.reply_timeout),
            heartbeat_interval: self.heartbeat_interval.map(millis),
            greet: self.signing.is_some(),
            backoff: Backoff { first: millis(self.backoff), cap: millis(self.max_backoff) },
            ..dp_core::sender::Config::DEFAULT
        }
    }
}
