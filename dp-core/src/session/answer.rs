//! Replies to data frames.

use dp_proto::{AckMode, AttrWriter, Attrs, BinaryReply, Code, DecodeError, TextFrame, TextType};
use dp_proto::{AttrError, TooLong, key};

/// The most bytes of a refusal's text, or of a request id, that a reply carries.
const MAX_TEXT: usize = 400;
/// More than a reply needs beside the address, the text and what it quotes.
const MAX_OWN: usize = 80;

/// A code and a reason for the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal<'a> {
    /// Tells the sender whether to try again.
    pub code: Code,
    /// Any text. It is shortened, and what would break the attributes is replaced.
    pub text: &'a str,
}

impl Refusal<'static> {
    /// With the code's own meaning as the text.
    pub const fn of(code: Code) -> Self {
        Self { code, text: code.meaning() }
    }

    pub(super) const fn of_attrs(error: AttrError) -> Self {
        Self { code: Code::BAD_ATTRS, text: error.meaning() }
    }
}

/// What became of a data frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome<'a> {
    /// `None` when it is stored.
    pub refusal: Option<Refusal<'a>>,
    /// The mark of the frame's origin, from a sink that keeps marks.
    pub mark: Option<u64>,
}

impl Outcome<'_> {
    /// Stored, by a sink without marks.
    pub const STORED: Self = Self { refusal: None, mark: None };
}

impl<'a> From<Refusal<'a>> for Outcome<'a> {
    fn from(refusal: Refusal<'a>) -> Self {
        Self { refusal: Some(refusal), mark: None }
    }
}

/// Whom a reply is for, and how it must be put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) address: Address,
    pub(super) ack: AckMode,
    pub(super) reads_codes: bool,
    pub(super) quote: Quote,
    pub(super) deferred: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Text(TextType),
    Binary(u32),
}

/// How much of the request's attributes a reply repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quote {
    All,
    Ids,
    Nothing,
}

/// The bytes of a request that its reply needs. A driver that answers later keeps a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Echo<'a> {
    /// Attributes.
    pub attrs: &'a [u8],
    /// The body of a type 4 request.
    pub body: &'a [u8],
}

/// The end of a data frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer<'a> {
    /// From the request.
    pub ticket: Ticket,
    /// From the request.
    pub echo: Echo<'a>,
    /// What the reply says.
    pub outcome: Outcome<'a>,
}

impl<'a> Answer<'a> {
    /// The answer to a frame with bad fields, if it has a type to answer with. No SDK builds such
    /// a frame, so whoever sent it is not C++ and gets the code.
    #[cold]
    pub(super) fn to_malformed(frame: &'a [u8], error: DecodeError) -> Option<Self> {
        let (address, code) = match error {
            DecodeError::Text { kind, code } => (Address::Text(kind), code),
            DecodeError::Binary { uniq, code } => (Address::Binary(uniq), code),
            _ => return None,
        };
        // The lengths cannot be trusted, but attributes are the text at the end of a frame.
        let attrs = frame.rsplit(u8::is_ascii_control).next().unwrap_or_default();
        let (ack, quote) = (AckMode::Source, Quote::Ids);
        Some(Self {
            ticket: Ticket { address, ack, reads_codes: true, quote, deferred: false },
            echo: Echo { attrs, body: &[] },
            outcome: Refusal::of(code).into(),
        })
    }

    /// A size that the reply of the server at `address` does not exceed.
    #[inline]
    pub fn max_len(&self, address: &str) -> usize {
        let text = self.outcome.refusal.map_or(0, |_| MAX_TEXT);
        MAX_OWN + address.len() + text + self.echo.attrs.len() + self.echo.body.len()
    }

    /// Writes the reply at the start of `out` and returns its size.
    #[inline]
    pub fn encode(&self, address: &str, out: &mut [u8]) -> Result<usize, TooLong> {
        let attrs = |attrs: &mut AttrWriter<'_, '_>| self.write_attrs(address, attrs);
        match self.ticket.address {
            Address::Text(kind) => {
                TextFrame::reply(kind, self.echo.body, Attrs::default()).encode_with(out, attrs)
            }
            Address::Binary(uniq) => {
                BinaryReply { uniq, attrs: Attrs::default() }.encode_with(out, attrs)
            }
        }
    }

    #[inline]
    fn write_attrs(&self, address: &str, attrs: &mut AttrWriter<'_, '_>) {
        if self.ticket.quote != Quote::Nothing {
            attrs.pair(key::SERVER_IP, address.as_bytes());
        }
        if let Some(Refusal { code, text }) = self.outcome.refusal {
            let out = attrs.number(key::ERROR_CODE, code.0).key(key::ERROR_TEXT);
            for byte in text[..text.floor_char_boundary(MAX_TEXT)].bytes() {
                out.u8(match byte {
                    b'&' => b'+',
                    b'=' => b':',
                    other => other,
                });
            }
        }
        if let Some(mark) = self.outcome.mark {
            attrs.number(key::MARK, mark);
        }
        let request = Attrs(self.echo.attrs);
        match self.ticket.quote {
            Quote::All => _ = attrs.pairs(request),
            Quote::Ids => {
                for key in [key::MESSAGE_ID, key::MID, key::WID] {
                    let id = request.get(key).filter(|id| id.len() <= MAX_TEXT);
                    if let Some(id) = id.filter(|id| !id.contains(&b'=')) {
                        attrs.pair(key, id);
                    }
                }
            }
            Quote::Nothing => {}
        }
    }
}
