//! Servers' error codes, and what a sender should do about each.

use core::fmt;

use crate::parse_number;

/// The `errCode` of a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Code(pub u32);

/// Whether a refused frame is worth sending again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Retry {
    /// The frame is at fault and would be refused again.
    Never,
    /// The node is at fault: try another, or this one after a pause.
    Elsewhere,
    /// The stream is unknown, which a new stream is for a while.
    Slowly,
    /// Once the frame that it follows has been settled.
    InOrder,
}

macro_rules! codes {
    ($($name:ident = $number:literal, $retry:ident, $java:literal, $text:literal;)*) => {
        impl Code {
            $(#[doc = concat!($number, ": ", $text, ".")]
            pub const $name: Self = Self($number);)*

            /// What to do about it. Codes that upstream does not define are final.
            pub const fn retry(self) -> Retry {
                match self.0 {
                    $($number => Retry::$retry,)*
                    _ => Retry::Never,
                }
            }

            /// The `ErrorCode` that the Java SDK reports for it.
            pub const fn java_code(self) -> u16 {
                match self.0 {
                    $($number => $java,)*
                    _ => 9999,
                }
            }

            /// What it means, in a few words.
            pub const fn meaning(self) -> &'static str {
                match self.0 {
                    $($number => $text,)*
                    _ => "not a known code",
                }
            }
        }
    };
}

codes! {
    SINK_UNREADY = 1, Elsewhere, 151, "the server is not ready";
    DRAINING = 2, Elsewhere, 9999, "the server is shutting down";
    NO_ID_MAP = 3, Elsewhere, 9999, "the server has no map of numeric ids";
    NOT_ALLOWED = 10, Never, 9999, "this client is not allowed";
    HTTP_UNDECODABLE = 31, Never, 9999, "the HTTP request cannot be decoded";
    HTTP_METHOD = 32, Never, 9999, "the HTTP method is not GET or POST";
    HTTP_PATH = 35, Never, 9999, "the HTTP path is unknown";
    HTTP_CONTENT_TYPE = 36, Never, 9999, "the HTTP content type is not a form";
    BAD_TRAILER = 94, Never, 9999, "the frame does not end in EE 01";
    BAD_LENGTHS = 95, Never, 9999, "the lengths exceed the frame";
    BAD_SNAPPY = 96, Never, 9999, "the body cannot be decompressed";
    NO_GROUP = 100, Never, 152, "the group is missing";
    NO_STREAM = 101, Never, 152, "the stream is missing";
    NO_DATA_TIME = 102, Never, 152, "the data time is missing";
    NO_BODY = 103, Never, 153, "the body is missing";
    LENGTH_MISMATCH = 104, Never, 154, "the lengths disagree, or the body is too long";
    EMPTY_BODY = 105, Never, 9999, "the body is empty";
    NEGATIVE_BODY_LENGTH = 106, Never, 9999, "the body length is negative";
    NEGATIVE_ATTR_LENGTH = 107, Never, 9999, "the attribute length is negative";
    BAD_ATTRS = 109, Never, 9999, "the attributes do not parse";
    UNSUPPORTED = 110, Never, 9999, "the server does not support this kind of frame";
    BLANK_BODY = 111, Never, 153, "the body is blank";
    INDEX_MESSAGE = 112, Never, 152, "index messages are not supported";
    UNCONFIGURED_ID = 113, Slowly, 155, "the group or stream is not configured";
    FULL = 114, Elsewhere, 160, "the server cannot take more now";
    NO_TOPIC = 115, Slowly, 9999, "the server knows no topic for this group and stream";
    NO_PRODUCER_AVAILABLE = 116, Elsewhere, 160, "the server has no broker connection available";
    NO_PRODUCER = 117, Elsewhere, 160, "the server has no broker connection";
    SINK_SEND_FAILED = 118, Elsewhere, 160, "the server could not send to the broker";
    SINK_REFUSED = 119, Elsewhere, 160, "the broker returned an error";
    DUPLICATE = 120, Never, 160, "the server took the frame for a duplicate";
    UNKNOWN_NUMBER = 121, Slowly, 9999, "the group or stream number is not mapped";
    ID_CONFLICT = 122, Never, 9999, "an id attribute contradicts the numeric id";
    BAD_RECORDS = 123, Never, 9999, "the body is not a valid list of records";
    SYNC_SEND_WITHOUT_ACK = 150, Never, 9999, "syncSend contradicts isAck";
    PROXY_SEND_WITHOUT_ACK = 151, Never, 9999, "proxySend contradicts isAck";
    EARLY = 9001, InOrder, 9999, "the frame that this one follows is not stored (dp only)";
    OVERLAP = 9002, Never, 9999, "part of this range is stored already (dp only)";
    UNKNOWN = 2147483647, Elsewhere, 9999, "the server failed for an unknown reason";
}

impl Code {
    /// The error in an `errCode` value: none for 0, and [`UNKNOWN`](Self::UNKNOWN) for one that is
    /// not a number.
    pub fn from_attr(value: &[u8]) -> Option<Self> {
        match parse_number(value).and_then(|number| u32::try_from(number).ok()) {
            Some(0) => None,
            number => Some(number.map_or(Self::UNKNOWN, Self)),
        }
    }

    /// Whether the frame may have been stored in spite of the error.
    pub const fn may_have_stored(self) -> bool {
        matches!(self.0, 117..=120 | 2147483647)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.meaning(), self.0)
    }
}
