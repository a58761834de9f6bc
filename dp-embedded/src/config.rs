//! The client's settings.

use core::net::SocketAddr;

use dp_core::sender::{self, Order};
use dp_core::{Backoff, Instant, Millis};
use dp_proto::{AckMode, AttrError, AttrWriter, Attrs, BinaryFrame, key};

/// Where records go, and how. Every method is `const`, so a `static` one costs no RAM.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[must_use]
pub struct Config<'a> {
    pub(crate) nodes: &'a [SocketAddr],
    group: &'a str,
    stream: &'a str,
    attrs: &'a [(&'a str, &'a str)],
    clock: Clock,
    pub(crate) ack: AckMode,
    pub(crate) order: Order,
    pub(crate) linger: Millis,
    pub(crate) batch_span: Millis,
    pub(crate) batch_records: u16,
    pub(crate) drop_oldest: bool,
    pub(crate) sender: sender::Config,
    #[cfg(feature = "crypto")]
    pub(crate) encryption: Option<&'a crate::Encryption<'a>>,
}

#[derive(Clone, Copy, Debug)]
struct Clock(fn() -> u32);

#[cfg(feature = "defmt")]
impl defmt::Format for Clock {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::write!(f, "{=u32} ms", self.0());
    }
}

impl<'a> Config<'a> {
    /// Sends one stream, in order and acknowledged, to the first of `nodes` that works.
    ///
    /// `clock` gives milliseconds from any start. It may wrap, must never step, and must go on
    /// counting while the device sleeps.
    pub const fn new(
        nodes: &'a [SocketAddr],
        group: &'a str,
        stream: &'a str,
        clock: fn() -> u32,
    ) -> Self {
        Self {
            nodes,
            group,
            stream,
            attrs: &[],
            clock: Clock(clock),
            ack: AckMode::Source,
            order: Order::Strict,
            linger: 100,
            batch_span: 10_000,
            batch_records: BinaryFrame::MAX_RECORDS,
            drop_oldest: false,
            sender: sender::Config {
                connections: 1,
                shuffle: false,
                // Each node has one frame buffer.
                write_window: 1,
                connect_timeout: 10_000,
                heartbeat_interval: Some(60_000),
                ..sender::Config::DEFAULT
            },
            #[cfg(feature = "crypto")]
            encryption: None,
        }
    }

    /// Connects to every node and sends batches to them in turn. Order then holds within each
    /// node only.
    pub const fn round_robin(mut self) -> Self {
        (self.order, self.sender.connections) = (Order::Loose, u16::MAX);
        self
    }

    /// When a batch counts as delivered. The default is [`AckMode::Source`].
    pub const fn ack(self, ack: AckMode) -> Self {
        Self { ack, ..self }
    }

    /// Attributes for every frame, such as the device's name or a `partitionKey`.
    pub const fn attrs(self, attrs: &'a [(&'a str, &'a str)]) -> Self {
        Self { attrs, ..self }
    }

    /// How long a record waits for others when it could leave at once. The default is 100 ms.
    pub const fn linger(self, linger: Millis) -> Self {
        Self { linger, ..self }
    }

    /// How long a batch that cannot leave goes on taking records, all of which get the time of
    /// the first. The default is 10 s; the linger counts if that is longer.
    pub const fn batch_span(self, batch_span: Millis) -> Self {
        Self { batch_span, ..self }
    }

    /// The most records in a batch. By default only its size ends it.
    pub const fn batch_records(self, batch_records: u16) -> Self {
        Self { batch_records, ..self }
    }

    /// Makes room in a full queue by dropping its oldest batches, which
    /// [`Stats::dropped`](crate::Stats::dropped) counts.
    pub const fn drop_oldest(self) -> Self {
        Self { drop_oldest: true, ..self }
    }

    /// How long connecting may take. The default is 10 s.
    pub const fn connect_timeout(mut self, timeout: Millis) -> Self {
        self.sender.connect_timeout = timeout;
        self
    }

    /// How long a connection may stall, or stay silent when it owes an answer. The default is 10 s.
    pub const fn reply_timeout(mut self, timeout: Millis) -> Self {
        self.sender.reply_timeout = timeout;
        self
    }

    /// How long a connection may be idle before a heartbeat. The default is 60 s; a stock
    /// DataProxy closes after 180 s.
    pub const fn heartbeat(mut self, interval: Option<Millis>) -> Self {
        self.sender.heartbeat_interval = interval;
        self
    }

    /// The pause before reconnecting. By default it doubles from 50 ms to 2 s.
    pub const fn backoff(mut self, backoff: Backoff) -> Self {
        self.sender.backoff = backoff;
        self
    }

    /// Encrypts every body.
    #[cfg(feature = "crypto")]
    pub const fn encrypt(self, encryption: &'a crate::Encryption<'a>) -> Self {
        Self { encryption: Some(encryption), ..self }
    }

    pub(crate) fn now(&self) -> Instant {
        Instant(self.clock.0())
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        check_names([self.group, self.stream])?;
        for (index, &(key, value)) in self.attrs.iter().enumerate() {
            Attrs::check_pair(key, value)?;
            check_ascii(key).and(check_ascii(value))?;
            if self.attrs.iter().take(index).any(|earlier| earlier.0 == key) {
                return Err(AttrError::RepeatedKey.into());
            }
        }
        Ok(())
    }

    pub(crate) fn write_attrs(&self, out: &mut AttrWriter<'_, '_>) {
        out.pair(key::GROUP, self.group.as_bytes()).pair(key::STREAM, self.stream.as_bytes());
        for (key, value) in self.attrs {
            out.pair(key, value.as_bytes());
        }
        #[cfg(feature = "crypto")]
        if let Some(encryption) = self.encryption {
            encryption.write_attrs(out);
        }
    }
}

#[inline]
pub(crate) fn check_names(names: [&str; 2]) -> Result<(), ConfigError> {
    for name in names {
        Attrs::check_name(name)?;
        check_ascii(name)?;
    }
    Ok(())
}

/// `str::is_ascii` is faster, and larger.
fn check_ascii(text: &str) -> Result<(), ConfigError> {
    if text.bytes().all(|byte| byte.is_ascii()) { Ok(()) } else { Err(ConfigError::NotAscii) }
}

/// What differs from one boot to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Boot {
    /// Turns on idempotent retries: a dp collector stores a resent batch once.
    ///
    /// **No other boot of any device may ever have the same id**, or its new records are taken for
    /// repeats and dropped. Join the chip's serial number to a boot counter that is saved before it
    /// is used, or draw it from a true random source. With `None` nothing is ever dropped, and a
    /// batch whose acknowledgement was lost is stored twice.
    pub id: Option<u128>,
    /// Spreads the reconnects of a fleet. It may repeat.
    pub seed: u32,
}

/// Why a client cannot start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum ConfigError {
    /// There is no node, or more than the storage has room for.
    #[error("give at least one node, and no more than the storage's NODES")]
    Nodes,
    /// The group, the stream or an attribute cannot be sent as it is.
    #[error("a name or attribute cannot be sent: {0}")]
    Attr(#[from] AttrError),
    /// A stock DataProxy would close the connection on one of them.
    #[error("names and attributes must be ASCII")]
    NotAscii,
    /// The attributes leave no room for a record.
    #[error("a frame has no room for a record; raise the storage's FRAME")]
    FrameTooSmall,
    /// The RSA key cannot be used.
    #[error("the RSA modulus must be odd and of 1024 to 2048 bits, and the random source work")]
    Key,
}
