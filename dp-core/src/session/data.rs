//! Judging a data frame: its ids, its attributes and at last its records.

use dp_proto::{AckMode, AttrWriter, Attrs, BinaryFrame, Code, Ext, Layout, Origin, TextFrame};
use dp_proto::{TextType, Writer, key};

use super::answer::{Address, Quote};
use super::known::{HOP_ADDRESS, HOP_TIME, Known};
use super::{Answer, Client, Context, Echo, MAX_NAME_LEN, Outcome, Refusal, Step, Ticket};

/// All that is known of a batch of records before its body is opened.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    /// The group's name. Never empty.
    pub group: &'a str,
    /// The stream's name, empty if the sender gave none.
    pub stream: &'a str,
    /// Well-formed, with the names even when the frame had numbers, and without a wrapped key.
    pub attrs: Attrs<'a>,
    /// The `partitionKey` attribute.
    pub key: Option<&'a str>,
    /// Where the frame stands in its producer's sequence.
    pub origin: Option<Origin>,
    /// When the sender wants its answer.
    pub ack: AckMode,
    /// Whether a refusal would reach the sender as a code. When it would not, making the sender
    /// wait is kinder than refusing it.
    pub hears_refusal: bool,
    /// The message type, 2 to 7.
    pub msg_type: u8,
    /// The ext field of type 7, always with [`Ext::NAMED`].
    pub ext: Ext,
    /// The request id of type 7, else 0.
    pub uniq: u32,
    /// How the body holds its records.
    pub layout: Layout,
    /// Whether the body is snappy.
    pub compressed: bool,
    /// Data time in Unix milliseconds; the time of arrival if the sender gave none.
    pub time_ms: u64,
}

/// A data frame whose body is still to be checked.
#[derive(Clone, Copy, Debug)]
pub struct Data<'a> {
    /// What the frame says of itself.
    pub head: Head<'a>,
    /// The body as it travelled.
    pub body: &'a [u8],
    /// For an encrypted body, the attributes that hold its key.
    pub encrypted: Option<Attrs<'a>>,
    /// For the [`Answer`].
    pub ticket: Ticket,
    /// For the [`Answer`].
    pub echo: Echo<'a>,
}

/// Why the driver could not open a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// It is encrypted, and the server has no private key.
    NoKey,
    /// No private key opens it.
    WrongKey,
    /// See [`Session::handle_new_key`](super::Session::handle_new_key).
    TooManyKeys,
    /// It is not snappy.
    NotSnappy,
    /// It would expand past the limit.
    TooLarge,
}

impl Data<'_> {
    /// Counts the records in the decrypted, decompressed body. With none there is nothing to
    /// store, and the frame is answered as stored.
    #[inline]
    pub fn check(&self, opened: Result<&[u8], Damage>) -> Result<u32, Refusal<'static>> {
        let refusal = match opened.map(|body| (body.len(), self.head.layout.count(body))) {
            Ok((0, _)) if self.head.compressed => Refusal::of(Code::BAD_SNAPPY),
            // Its mark could not move, and the frames after it would wait for ever.
            Ok((_, Ok(0))) if self.head.origin.is_some() => Refusal::of(Code::EMPTY_BODY),
            Ok((_, Ok(count))) => return Ok(count as u32),
            Ok((_, Err(_))) => Refusal::of(Code::BAD_RECORDS),
            Err(Damage::NoKey) => {
                let text = "the body is encrypted and the server has no decryption key";
                return Err(Refusal { code: Code::UNSUPPORTED, text });
            }
            Err(Damage::TooManyKeys) => {
                let text = "too many new AES keys; use each for more than one frame";
                return Err(Refusal { code: Code::FULL, text });
            }
            Err(Damage::WrongKey | Damage::NotSnappy) => Refusal::of(Code::BAD_SNAPPY),
            Err(Damage::TooLarge) => {
                let text = "the body expands past the server's limit; send smaller batches";
                Refusal { code: Code::LENGTH_MISMATCH, text }
            }
        };
        // One answer for every fault in an encrypted body, or it would be a padding oracle.
        let text = "the body is damaged, or encrypted for a key that the server does not have";
        Err(self.encrypted.map_or(refusal, |_| Refusal { code: Code::BAD_RECORDS, text }))
    }
}

#[derive(Clone, Copy)]
pub(super) enum Frame<'a> {
    Text(TextFrame<'a>),
    Binary(BinaryFrame<'a>),
}

impl<'a> Frame<'a> {
    #[inline]
    pub(super) fn attrs(&self) -> Attrs<'a> {
        match self {
            Self::Text(text) => text.attrs,
            Self::Binary(binary) => binary.attrs,
        }
    }

    /// `admitted` is the session's verdict so far.
    #[inline]
    pub(super) fn judge(
        &self,
        known: &Known<'a>,
        admitted: Result<(), Refusal<'static>>,
        client: Client,
        context: &Context<'a>,
        scratch: &'a mut [u8],
    ) -> Step<'a> {
        let (address, flags, body) = match self {
            Self::Text(text) => (Address::Text(text.kind), text.flags, text.body),
            Self::Binary(binary) => (Address::Binary(binary.uniq), binary.flags, binary.body),
        };
        let ack = AckMode::from_values(known.is_ack, known.proxy_send, known.sync_send);
        let ticket = Ticket {
            address,
            ack: ack.unwrap_or_default(),
            reads_codes: client != Client::Unknown,
            quote: match (address, client) {
                (Address::Binary(_), Client::Dp) => Quote::Nothing,
                _ if known.unquotable => Quote::Ids,
                _ => Quote::All,
            },
            deferred: false,
        };
        let echo = Echo {
            attrs: if ticket.quote == Quote::Nothing { &[] } else { self.attrs().0 },
            body: if address == Address::Text(TextType::Echo) { body } else { &[] },
        };
        let head = admitted
            .and(ack.map_err(Refusal::of))
            .and_then(|_| self.head(known, ticket, flags.encrypted, context, scratch));
        match head {
            Ok(head) => {
                let encrypted = flags.encrypted.then(|| self.attrs());
                Step::Data(Data { head, body, encrypted, ticket, echo })
            }
            Err(refusal) => Step::Refused(Answer { ticket, echo, outcome: Outcome::from(refusal) }),
        }
    }

    #[inline]
    fn head(
        &self,
        known: &Known<'a>,
        ticket: Ticket,
        encrypted: bool,
        context: &Context<'a>,
        scratch: &'a mut [u8],
    ) -> Result<Head<'a>, Refusal<'static>> {
        let (msg_type, ext, uniq, layout, compressed, time_ms) = match self {
            Self::Text(text) => {
                let compressed = known.compression.is_some_and(|value| !value.is_empty());
                let time_ms = known.data_time.and_then(|value| value.parse().ok());
                (text.kind as u8, Ext::NAMED, 0, text.kind.layout(), compressed, time_ms)
            }
            Self::Binary(frame) if frame.ext.has(Ext::INDEX) => {
                return Err(Refusal::of(Code::INDEX_MESSAGE));
            }
            Self::Binary(BinaryFrame { ext, uniq, flags, time_s, .. }) => {
                let time_ms = Some(u64::from(*time_s) * 1000);
                (7, *ext | Ext::NAMED, *uniq, ext.layout(), flags.compressed, time_ms)
            }
        };
        let (group, stream) = self.names(known, context)?;
        let origin = Origin::from_values(known.origin).map_err(Refusal::of_attrs)?;
        let trace = ext.has(Ext::TRACE) && !known.traced;
        let named = known.group == Some(group) && known.stream.unwrap_or_default() == stream;
        let attrs = match named && !trace && !encrypted {
            true => self.attrs(),
            false => rewrite(self.attrs(), (group, stream), trace.then_some(context), scratch)?,
        };
        Ok(Head {
            group,
            stream,
            attrs,
            key: known.partition_key.filter(|key| !key.is_empty()),
            origin,
            ack: ticket.ack,
            hears_refusal: ticket.reads_codes && ticket.ack != AckMode::None,
            msg_type,
            ext,
            uniq,
            layout,
            compressed,
            // A device without a calendar sends 0.
            time_ms: time_ms.filter(|&time| time > 0).unwrap_or(context.unix_ms),
        })
    }

    #[inline]
    fn names(
        &self,
        known: &Known<'a>,
        context: &Context<'a>,
    ) -> Result<(&'a str, &'a str), Refusal<'static>> {
        let given = |name: Option<&'a str>| name.filter(|name| !name.is_empty());
        let mut group = given(known.group);
        let mut stream = given(known.stream);
        match self {
            Self::Binary(frame) if !frame.ext.has(Ext::NAMED) => {
                if frame.group_num == 0 {
                    return Err(Refusal { code: Code::NO_GROUP, text: "the group number is 0" });
                }
                let mapped = context.directory.names(frame.group_num, frame.stream_num);
                let (group_name, stream_name) = mapped.map_err(Refusal::of)?;
                if group.is_some_and(|name| name != group_name)
                    || stream.zip(stream_name).is_some_and(|(name, mapped)| name != mapped)
                {
                    return Err(Refusal::of(Code::ID_CONFLICT));
                }
                (group, stream) = (Some(group_name), stream_name.or(stream));
            }
            _ if group.is_none() => {
                (group, stream) = (given(known.old_group), stream.or(known.old_stream));
            }
            _ => {}
        }
        let names = (group.ok_or(Refusal::of(Code::NO_GROUP))?, stream.unwrap_or_default());
        if names.0.len().max(names.1.len()) > MAX_NAME_LEN {
            let text = "group and stream names are limited to 255 bytes";
            return Err(Refusal { code: Code::BAD_ATTRS, text });
        }
        Ok(names)
    }
}

/// The attributes as they are stored: names first, no wrapped key, and this hop if it is traced.
fn rewrite<'a>(
    attrs: Attrs<'_>,
    (group, stream): (&str, &str),
    hop: Option<&Context<'_>>,
    scratch: &'a mut [u8],
) -> Result<Attrs<'a>, Refusal<'static>> {
    const DROPPED: [&str; 4] = [key::GROUP, key::STREAM, key::WRAPPED_KEY, key::KEY_VERSION];
    let mut out = Writer::new(scratch);
    let mut pairs = AttrWriter::new(&mut out);
    pairs.pair(key::GROUP, group.as_bytes());
    if !stream.is_empty() {
        pairs.pair(key::STREAM, stream.as_bytes());
    }
    // They have been read once, so this cannot fail.
    let _ = attrs.visit(|key, value| {
        if !DROPPED.contains(&key) {
            pairs.pair(key, value.as_bytes());
        }
    });
    if let Some(hop) = hop {
        pairs.pair(HOP_ADDRESS, hop.address.as_bytes()).number(HOP_TIME, hop.unix_ms);
    }
    let len = out.finish().map_err(|_| Refusal::of(Code::BAD_ATTRS))?;
    Ok(Attrs(&scratch[..len]))
}
