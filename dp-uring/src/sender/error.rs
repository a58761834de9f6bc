//! Why a sender did not start, or did not accept a record.

use std::{fmt, io};

use dp_proto::{AttrError, Code, RecordError};

/// Who must act on an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    /// The program: the same call would fail again.
    Caller,
    /// Whoever runs the servers or the network.
    Operator,
    /// Nobody yet: the same call may work later.
    Nobody,
}

/// Why [`Sender::start`](super::Sender::start) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting cannot be used.
    #[error("{0}")]
    Config(String),
    /// There is no list of nodes.
    #[error("cannot find a node to send to: {0}")]
    Discovery(io::Error),
    /// There is no key to encrypt with.
    #[error("cannot get the encryption key: {0}")]
    Key(io::Error),
    /// The system refused a thread, a descriptor or a file.
    #[error(transparent)]
    System(#[from] io::Error),
}

impl StartError {
    /// Who must act.
    pub fn actor(&self) -> Actor {
        if matches!(self, Self::Config(_)) { Actor::Caller } else { Actor::Operator }
    }

    /// The Java SDK's `ErrorCode` for the same trouble.
    pub fn java_code(&self) -> Option<u16> {
        match self {
            Self::Config(_) => Some(22),
            Self::Discovery(_) => Some(59),
            Self::Key(_) => Some(60),
            Self::System(_) => None,
        }
    }
}

/// A server's error code and text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The `errCode`.
    pub code: Code,
    /// The `errMsg`, which may be empty.
    pub text: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text.as_str() {
            "" => write!(f, "{}", self.code),
            text => write!(f, "{}: {text:?}", self.code),
        }
    }
}

/// Why a route, record or batch was not accepted. It is still the caller's, and none of it is sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The format cannot carry the record.
    #[error(transparent)]
    Record(#[from] RecordError),
    /// The record or batch is over a quarter of the memory, or the Manager's `maxPacketLength`.
    #[error(
        "{len} bytes are over the limit of {limit} for one frame; split them, or raise the sender's memory or the Manager's maxPacketLength"
    )]
    TooLong {
        /// The size of the body.
        len: usize,
        /// The largest allowed.
        limit: usize,
    },
    /// The batch has no records, or more than 32,767.
    #[error("a batch must have 1 to 32767 records, not {0}")]
    Count(usize),
    /// The batch was given compressed, and would have to be opened.
    #[error("a compressed batch cannot take more records, or be sent as lines")]
    Compressed,
    /// A name or attribute cannot be sent.
    #[error("cannot send the attribute {key:?}: {reason}")]
    Attribute {
        /// The key, which for names is `groupId`, `streamId` or `partitionKey`.
        key: String,
        /// What is wrong with it or its value.
        reason: AttrError,
    },
    /// Names or attributes are not ASCII, in a frame that must be type 7.
    #[error("SINK_ACK and numeric ids need names and attributes in ASCII")]
    NotAscii,
    /// There was no room within the time allowed.
    #[error("the sender's memory is full; try again when the server has caught up")]
    Full,
    /// The server is refusing this stream for now, and enough of it is waiting already.
    #[error("the server is refusing this stream: {0}")]
    Refused(Refusal),
    /// The sender is closed.
    #[error("the sender is closed")]
    Closed,
    /// The sender belongs to the process that this one was forked from.
    #[error("a sender does not survive fork; start another in the child")]
    Forked,
}

impl SendError {
    pub(super) fn attribute(key: &str) -> impl FnOnce(AttrError) -> Self {
        move |reason| Self::Attribute { key: key.into(), reason }
    }

    /// Who must act.
    pub fn actor(&self) -> Actor {
        match self {
            Self::Full => Actor::Nobody,
            Self::Refused(_) => Actor::Operator,
            _ => Actor::Caller,
        }
    }

    /// The Java SDK's `ErrorCode` for the same trouble.
    pub fn java_code(&self) -> Option<u16> {
        match self {
            Self::Record(_) | Self::Count(_) | Self::Compressed => Some(92),
            Self::TooLong { .. } => Some(91),
            Self::Full => Some(74),
            Self::Refused(refusal) => Some(refusal.code.java_code()),
            Self::Closed => Some(11),
            Self::Attribute { .. } | Self::NotAscii | Self::Forked => None,
        }
    }
}
