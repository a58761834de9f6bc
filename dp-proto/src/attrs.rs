//! Attributes: UTF-8 `key=value` pairs joined by `&`, in any order, with no escaping.

use crate::{Code, Writer, key};

/// An attribute string, as it travels.
///
/// Requests follow the grammar, which [`visit`](Self::visit) enforces. Replies need not, because
/// a stock server quotes whole requests in `errMsg`; [`get`](Self::get) and
/// [`pairs`](Self::pairs) take whatever is there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Attrs<'a>(pub &'a [u8]);

impl<'a> Attrs<'a> {
    /// The longest string a sender should write. Replies add to it, and must stay under 32 KiB.
    pub const MAX_LEN: usize = 30_000;
    /// The most pairs that [`visit`](Self::visit) accepts.
    pub const MAX_PAIRS: usize = 256;

    /// Every piece that has a `=`, split at the first. White space around a pair is dropped.
    #[inline]
    pub fn pairs(self) -> impl DoubleEndedIterator<Item = (&'a [u8], &'a [u8])> {
        self.0.split(|&byte| byte == b'&').filter_map(split_pair)
    }

    /// The value of the last pair with this key.
    pub fn get(self, key: &str) -> Option<&'a [u8]> {
        self.pairs().rev().find_map(|(name, value)| (name == key.as_bytes()).then_some(value))
    }

    /// The value of the last pair with this key, if it is a decimal number.
    pub fn number(self, key: &str) -> Option<u64> {
        self.get(key).and_then(parse_number)
    }

    /// The error that a reply reports. Success is no `errCode`, or 0.
    pub fn error(self) -> Option<Code> {
        Code::from_attr(self.get(key::ERROR_CODE)?)
    }

    /// Checks a request's attributes and hands each pair to `visit`, in one pass.
    #[inline]
    pub fn visit(self, mut visit: impl FnMut(&'a str, &'a str)) -> Result<(), AttrError> {
        let text = core::str::from_utf8(self.0).map_err(|_| AttrError::NotUtf8)?;
        if text.is_empty() {
            return Ok(());
        }
        let mut seen = heapless::Vec::<&str, { Attrs::MAX_PAIRS }>::new();
        let mut add = |key: &'a str, value: &'a str| {
            let key = key.trim_ascii_start();
            if seen.contains(&key) {
                return Err(AttrError::RepeatedKey);
            }
            seen.push(key).map_err(|_| AttrError::TooMany)?;
            visit(key, value.trim_ascii_end());
            Ok(())
        };
        let (mut start, mut equals) = (0, None);
        for at in memchr::memchr2_iter(b'&', b'=', self.0).chain([text.len()]) {
            match (self.0.get(at), equals.take()) {
                (Some(b'='), None) => equals = Some(at),
                (Some(b'='), Some(_)) | (_, None) => return Err(AttrError::NotAPair),
                (_, Some(equals)) => {
                    add(&text[start..equals], &text[equals + 1..at])?;
                    start = at + 1;
                }
            }
        }
        Ok(())
    }

    /// Checks that a caller's value reaches the server unchanged.
    pub fn check_value(value: &str) -> Result<(), AttrError> {
        if value.bytes().any(|byte| byte == b'&' || byte == b'=') {
            Err(AttrError::Separator)
        } else if value.trim_ascii().len() != value.len() {
            Err(AttrError::Padded)
        } else {
            Ok(())
        }
    }

    /// Checks a caller's key or a group or stream name: a value that is not empty.
    pub fn check_name(name: &str) -> Result<(), AttrError> {
        if name.is_empty() { Err(AttrError::Empty) } else { Self::check_value(name) }
    }

    /// Checks that a caller may set this pair.
    pub fn check_pair(key: &str, value: &str) -> Result<(), AttrError> {
        if key::is_reserved(key) {
            return Err(AttrError::Reserved);
        }
        Self::check_name(key).and(Self::check_value(value))
    }
}

#[inline]
fn split_pair(pair: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut halves = pair.trim_ascii().splitn(2, |&byte| byte == b'=');
    Some((halves.next()?, halves.next()?))
}

/// An unsigned decimal attribute value.
#[cfg_attr(target_os = "none", inline(never))]
#[cfg_attr(not(target_os = "none"), inline)]
pub fn parse_number(digits: &[u8]) -> Option<u64> {
    // `str::parse` would cost firmware a UTF-8 check and 600 bytes.
    let append = |number: u64, digit: &u8| {
        number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// Why attributes cannot be sent or accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("{}", self.meaning())]
pub enum AttrError {
    /// They are not UTF-8.
    NotUtf8,
    /// A piece has no `=`, or two.
    NotAPair,
    /// A key stands twice.
    RepeatedKey,
    /// There are more than [`Attrs::MAX_PAIRS`], or more than [`Attrs::MAX_LEN`] bytes of them.
    TooMany,
    /// A caller's text holds `&` or `=`.
    Separator,
    /// A caller's text starts or ends with white space, which servers drop.
    Padded,
    /// A caller's key or name is empty.
    Empty,
    /// The protocol uses this key.
    Reserved,
    /// An [`Origin`](crate::Origin) is incomplete or not made of numbers.
    BadOrigin,
}

impl AttrError {
    /// What it displays as, for a reply that is written without formatting.
    pub const fn meaning(self) -> &'static str {
        match self {
            Self::NotUtf8 => "attributes must be UTF-8",
            Self::NotAPair => "each attribute must be one key and one value",
            Self::RepeatedKey => "a key may stand only once",
            Self::TooMany => "attributes are limited to 256 pairs and 30000 bytes",
            Self::Separator => {
                "the protocol cannot escape an ampersand or an equals sign; encode or remove it"
            }
            Self::Padded => "servers drop white space at either end; remove it",
            Self::Empty => "it must not be empty",
            Self::Reserved => "the protocol reserves this key; choose another",
            Self::BadOrigin => "dpProducer needs 32 hex digits, with numbers in dpLane and dpSeq",
        }
    }
}

/// Appends pairs, with `&` between them. It checks nothing: see [`Attrs::check_pair`].
#[derive(Debug)]
pub struct AttrWriter<'w, 'a> {
    out: &'w mut Writer<'a>,
    started: bool,
}

impl<'w, 'a> AttrWriter<'w, 'a> {
    /// Starts an attribute string at the writer's position.
    #[inline]
    pub fn new(out: &'w mut Writer<'a>) -> Self {
        Self { out, started: false }
    }

    /// Appends a string of pairs as it is.
    #[inline]
    pub fn pairs(&mut self, attrs: Attrs<'_>) -> &mut Self {
        if !attrs.0.is_empty() {
            self.separate().bytes(attrs.0);
        }
        self
    }

    /// Appends one pair.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn pair(&mut self, key: &str, value: &[u8]) -> &mut Self {
        self.key(key).bytes(value);
        self
    }

    /// Appends a pair whose value is a decimal number.
    #[inline]
    pub fn number(&mut self, key: &str, value: impl itoa::Integer) -> &mut Self {
        self.pair(key, itoa::Buffer::new().format(value).as_bytes())
    }

    /// Starts a pair, and lends the writer for its value.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub fn key(&mut self, key: &str) -> &mut Writer<'a> {
        self.separate().bytes(key.as_bytes()).u8(b'=')
    }

    #[inline]
    fn separate(&mut self) -> &mut Writer<'a> {
        if core::mem::replace(&mut self.started, true) { self.out.u8(b'&') } else { self.out }
    }
}

/// When the server should answer a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum AckMode {
    /// NO_ACK: never, not even to report an error.
    None,
    /// SOURCE_ACK: once the server has it. For a dp collector that means on disk; for a stock
    /// DataProxy, in its memory.
    #[default]
    Source,
    /// SINK_ACK: once the broker behind the server has it.
    Sink,
}

impl AckMode {
    /// The mode that the values of `isAck`, `proxySend` and `syncSend` ask for.
    #[inline]
    pub fn from_values(
        is_ack: Option<&str>,
        proxy_send: Option<&str>,
        sync_send: Option<&str>,
    ) -> Result<Self, Code> {
        let is = |value: Option<&str>, word| value.is_some_and(|v| v.eq_ignore_ascii_case(word));
        match (is(is_ack, "false"), is(proxy_send, "true"), is(sync_send, "true")) {
            (true, _, true) => Err(Code::SYNC_SEND_WITHOUT_ACK),
            (true, true, _) => Err(Code::PROXY_SEND_WITHOUT_ACK),
            (true, ..) => Ok(Self::None),
            (false, false, false) => Ok(Self::Source),
            _ => Ok(Self::Sink),
        }
    }

    /// The attributes that ask for this mode.
    pub const fn attrs(self) -> Attrs<'static> {
        Attrs(match self {
            Self::None => b"isAck=false",
            Self::Source => b"",
            Self::Sink => b"proxySend=true",
        })
    }
}
