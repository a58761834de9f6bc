//! One frame, field by field.
//!
//! The fields are walked here and not taken from the codec's result, so that a malformed frame is
//! explained as far as it goes. The verdict on it is the codec's.

use std::fmt::{Display, Write};
use std::time::{Duration, SystemTime};

use dp_proto::{Attrs, BinaryFrame, Code, Ext, Flags, Layout, Reader, Reply, Request, Retry};
use dp_proto::{TextFrame, TextType, key, snappy};

/// Without `--full`: how many records are shown, and how many bytes of each.
const RECORDS: usize = 10;
const BYTES: usize = 120;

/// Gives what kind of frame it is, a line for each field, and whether it is well-formed.
pub(super) fn frame(bytes: &[u8], full: bool) -> (String, String, bool) {
    let is_reply = is_reply(bytes);
    let mut walk =
        Walk { len: bytes.len(), rest: Reader(bytes), out: String::new(), full, sound: true };
    let number = bytes.get(4).map(|byte| byte & 0x1F);
    let verdict = if is_reply { Reply::decode(bytes).err() } else { Request::decode(bytes).err() };
    walk.fields(is_reply, Request::decode(bytes).ok());
    verdict.into_iter().for_each(|error| walk.fault(error));
    let role = if is_reply { "reply" } else { "request" };
    let title = match number {
        Some(number @ (1 | 8)) => format!("type {number} heartbeat {role}"),
        Some(number @ 2..=7) => format!("type {number} {role}"),
        _ => "unknown type".into(),
    };
    (title, walk.out, walk.sound)
}

/// Only type 7 has a layout for each direction. The others show it by what servers put in them.
fn is_reply(bytes: &[u8]) -> bool {
    match (Request::decode(bytes), Reply::decode(bytes)) {
        (Ok(Request::Ping), _) => bytes.len() == 5,
        (Ok(Request::Heartbeat(heartbeat)), _) => heartbeat.body.len() == 2,
        (Ok(Request::Text(TextFrame { kind, body, attrs, .. })), _) => {
            body == TextFrame::reply(kind, body, attrs).body
                && attrs.get(key::SERVER_IP).or(attrs.get(key::ERROR_CODE)).is_some()
        }
        (Ok(Request::Binary(_)), _) => false,
        (Err(_), Ok(_)) => true,
        (Err(_), Err(_)) => {
            let is_short = |len: u32| (len as usize) < BinaryFrame::OVERHEAD - 4;
            bytes.get(4) == Some(&7) && Reader(bytes).u32().is_some_and(is_short)
        }
    }
}

struct Walk<'a> {
    len: usize,
    rest: Reader<'a>,
    out: String,
    full: bool,
    sound: bool,
}

impl<'a> Walk<'a> {
    /// Stops at the first field that the frame is too short for.
    fn fields(&mut self, is_reply: bool, request: Option<Request<'_>>) -> Option<()> {
        self.number(4, "length")?;
        let byte = self.field(1, "type byte", type_byte)? as u8;
        let (number, flags) = (byte & 0x1F, Flags::from_bits(byte));
        let attr_width = if let Some(kind) = TextType::from_number(number) {
            let compressed = matches!(request, Some(Request::Text(text)) if text.is_compressed());
            let layout = (!is_reply && request.is_some()).then_some(kind.layout());
            self.body(layout, Flags { compressed, ..flags })?;
            4
        } else if number == 7 && is_reply {
            self.number(4, "request id")?;
            2
        } else if number == 7 {
            self.number(2, "group number")?;
            self.number(2, "stream number")?;
            let ext = Ext(self.field(2, "ext", ext)? as u16);
            self.field(4, "data time", |seconds| time(seconds, 1000))?;
            self.number(2, "record count")?;
            self.number(4, "request id")?;
            self.body(Some(ext.layout()), flags)?;
            2
        } else if number == 8 {
            self.number(4, "time")?;
            self.number(1, "version")?;
            self.body(None, flags)?;
            2
        } else {
            return None;
        };
        self.attributes(attr_width, is_reply)?;
        if number >= 7 {
            self.field(2, "trailer", |trailer| format!("{trailer:#06X}"))?;
        }
        Some(())
    }

    /// Without a layout the body is only shown.
    fn body(&mut self, layout: Option<Layout>, flags: Flags) -> Option<()> {
        let len = self.number(4, "body length")?;
        let (at, body) = self.take(len)?;
        match layout {
            None if body.is_empty() => {}
            None => self.line(at, "body", self.quote(body)),
            Some(_) if flags.encrypted => self.line(at, "body", "encrypted"),
            Some(layout) if flags.compressed => {
                let mut plain = vec![0; snappy::decompressed_len(body).unwrap_or(0)];
                if snappy::decompress(body, &mut plain).is_some() {
                    self.records(
                        at,
                        &format!("snappy, {} bytes expanded; ", plain.len()),
                        layout,
                        &plain,
                    );
                } else {
                    self.line(at, "body", self.quote(body));
                    self.fault("the body is marked as snappy, and is not");
                }
            }
            Some(layout) => self.records(at, "", layout, body),
        }
        Some(())
    }

    fn records(&mut self, at: usize, packing: &str, layout: Layout, plain: &[u8]) {
        let count = layout.records(plain).flatten().count();
        let arranged = match layout {
            Layout::Prefixed => "length-prefixed",
            Layout::WithAttrs => "length-prefixed, each with attributes",
            Layout::Lines | Layout::PrefixedLines => "joined by LF",
            Layout::Opaque => "opaque",
        };
        self.line(at, "body", format_args!("{packing}{count} record(s), {arranged}"));
        let shown = if self.full { count } else { count.min(RECORDS) };
        for (index, record) in layout.records(plain).flatten().take(shown).enumerate() {
            let mut text = self.quote(record.data);
            if !record.attrs.0.is_empty() {
                text = format!("{text} with {}", self.quote(record.attrs.0));
            }
            self.line("", format!("  record {}", index + 1), text);
        }
        if shown < count {
            self.line("", "", format_args!("and {} more; --full shows all", count - shown));
        }
        layout.count(plain).err().into_iter().for_each(|error| self.fault(error));
    }

    fn attributes(&mut self, width: usize, is_reply: bool) -> Option<()> {
        let len = self.number(width, "attribute length")?;
        let (at, bytes) = self.take(len)?;
        let attrs = Attrs(bytes);
        match attrs.visit(|_, _| {}) {
            // A stock server's replies need not follow the grammar.
            Err(error) if !is_reply => {
                self.line(at, "attributes", self.quote(bytes));
                self.fault(error);
            }
            _ if bytes.is_empty() => {}
            _ => {
                self.line(at, "attributes", format_args!("{} pair(s)", attrs.pairs().count()));
                for (name, value) in attrs.pairs() {
                    let note = meaning(name, value).map(|note| format!(": {note}"));
                    let value = self.quote(value) + &note.unwrap_or_default();
                    self.line("", format!("  {}", escape(name)), value);
                }
            }
        }
        Some(())
    }

    fn number(&mut self, width: usize, name: &str) -> Option<u64> {
        self.field(width, name, |value| value.to_string())
    }

    fn field(&mut self, width: usize, name: &str, show: impl Fn(u64) -> String) -> Option<u64> {
        let (at, bytes) = self.take(width as u64)?;
        let value = bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        self.line(at, name, show(value));
        Some(value)
    }

    /// The next bytes, with their offset in the frame.
    fn take(&mut self, len: u64) -> Option<(usize, &'a [u8])> {
        Some((self.len - self.rest.0.len(), self.rest.bytes(len.try_into().ok()?)?))
    }

    fn fault(&mut self, what: impl Display) {
        self.sound = false;
        self.line("", "MALFORMED", what);
    }

    fn line(&mut self, at: impl Display, name: impl Display, value: impl Display) {
        _ = writeln!(self.out, "{at:>7}  {name:<17} {value}");
    }

    fn quote(&self, bytes: &[u8]) -> String {
        match bytes.get(..BYTES).filter(|start| !self.full && start.len() < bytes.len()) {
            Some(start) => format!("\"{}\"... ({} bytes)", escape(start), bytes.len()),
            None => format!("\"{}\"", escape(bytes)),
        }
    }
}

/// Captured bytes never reach the terminal as controls.
fn escape(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|c| format!("{}{}", c.valid().escape_debug(), c.invalid().escape_ascii())).collect()
}

fn type_byte(byte: u64) -> String {
    let Flags { compressed, encrypted, signed } = Flags::from_bits(byte as u8);
    let flags = [(compressed, ", snappy"), (encrypted, ", encrypted"), (signed, ", signed")];
    format!("{byte:#04X}: type {}{}", byte & 0x1F, those_set(flags))
}

fn ext(bits: u64) -> String {
    let has = |bit| Ext(bits as u16).has(bit);
    let ids = if has(Ext::NAMED) { "ids by name" } else { "ids by number" };
    let others = those_set([
        (has(Ext::RECORD_ATTRS), ", attributes for each record"),
        (has(Ext::TRACE), ", traced"),
        (has(Ext::INDEX), ", index message"),
        (has(Ext::LINES), ", LF-joined"),
    ]);
    format!("{bits:#06X}: {ids}{others}")
}

fn those_set<const N: usize>(flags: [(bool, &str); N]) -> String {
    flags.into_iter().filter_map(|(set, name)| set.then_some(name)).collect()
}

/// A count of `unit_ms` since 1970, with its date.
fn time(count: u64, unit_ms: u64) -> String {
    date(count * unit_ms).map_or_else(|| count.to_string(), |date| format!("{count}: {date}"))
}

fn date(unix_ms: u64) -> Option<String> {
    let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms))?;
    // It fails past the year 9999.
    let mut text = String::new();
    write!(text, "{}", humantime::format_rfc3339_millis(time)).ok().map(|()| text)
}

fn meaning(name: &[u8], value: &[u8]) -> Option<String> {
    match str::from_utf8(name).ok()? {
        key::DATA_TIME | key::SENT_TIME | key::RECEIVED_TIME | key::TIMESTAMP => {
            date(dp_proto::parse_number(value)?)
        }
        key::ERROR_CODE => Code::from_attr(value).map(|code| {
            let advice = match code.retry() {
                Retry::Never => "not worth retrying",
                Retry::Elsewhere => "retry on another node, or later",
                Retry::Slowly => "retry slowly",
                Retry::InOrder => "retry after the frame that it follows",
            };
            format!("{}; {advice}", code.meaning())
        }),
        _ => None,
    }
}
