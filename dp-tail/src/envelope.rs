//! Wraps a line in a JSON object that says where it came from.

use std::path::Path;

use memchr::memmem::Finder;
use serde::de::IgnoredAny;

use crate::{Error, Format, Input};

const OWN_KEYS: [&str; 7] =
    ["context", "filepath", "contextType", "domain", "created", "localHostName", "localHostIp"];

/// An input's JSON settings, ready to use.
pub(crate) struct Envelope {
    pass_json: bool,
    /// `,"name":` for each field.
    keys: Vec<Vec<u8>>,
    delimiter: Finder<'static>,
    context_type: Option<String>,
    host_name: String,
    host_ip: String,
}

impl Envelope {
    /// `None` for raw lines. Any option that only JSON has turns JSON on.
    pub(crate) fn new(input: &Input) -> Result<Option<Self>, Error> {
        let implied = input.pass_json || !input.fields.is_empty() || input.context_type.is_some();
        if input.format == Format::Raw && !implied {
            return Ok(None);
        }
        if input.delimiter.is_empty() {
            return Err(Error::Config("the field delimiter is empty".to_owned()));
        }
        let names = input.fields.iter().flat_map(|names| names.split(&input.delimiter));
        let names: Vec<&str> =
            names.flat_map(|names| names.split([',', '|'])).map(str::trim).collect();
        let mut keys = Vec::new();
        for (index, name) in names.iter().enumerate() {
            if name.is_empty() || OWN_KEYS.contains(name) || names[..index].contains(name) {
                let own = OWN_KEYS.join(", ");
                let rule = format!("names must not be empty, repeated or one of {own}");
                return Err(Error::Config(format!("cannot name a field {name:?}: {rule}")));
            }
            let mut key = vec![b','];
            push_string(&mut key, name.as_bytes());
            key.push(b':');
            keys.push(key);
        }
        Ok(Some(Self {
            pass_json: input.pass_json,
            keys,
            delimiter: Finder::new(&input.delimiter).into_owned(),
            context_type: input.context_type.clone(),
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            host_ip: input.host_ip.clone().unwrap_or_else(host_ip),
        }))
    }

    /// Prepares for lines read from `path` at `now_ms`.
    pub(crate) fn wrapper(&self, path: &Path, now_ms: u64) -> Wrapper<'_> {
        let filepath = path.to_string_lossy();
        let shared = serde_json::json!({
            "filepath": filepath,
            "contextType": self.context_type.as_deref().unwrap_or(&filepath),
            "domain": path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy(),
            "created": now_ms,
            "localHostName": self.host_name,
            "localHostIp": self.host_ip,
        });
        let mut record = shared.to_string().into_bytes();
        record.pop();
        record.extend_from_slice(b",\"context\":");
        Wrapper { envelope: self, opening: record.len(), record, too_few_fields: 0 }
    }
}

/// Builds records in place, behind the part that they all share.
pub(crate) struct Wrapper<'a> {
    envelope: &'a Envelope,
    record: Vec<u8>,
    opening: usize,
    pub(crate) too_few_fields: u64,
}

impl Wrapper<'_> {
    pub(crate) fn wrap<'a>(&'a mut self, line: &'a [u8]) -> &'a [u8] {
        if self.envelope.pass_json && is_object(line) {
            return line;
        }
        self.record.truncate(self.opening);
        push_string(&mut self.record, line);
        let without_fields = self.record.len();
        let delimiter = &self.envelope.delimiter;
        let mut rest = Some(line);
        for key in &self.envelope.keys {
            let Some(text) = rest else {
                self.record.truncate(without_fields);
                self.too_few_fields += 1;
                break;
            };
            let end = delimiter.find(text);
            rest = end.map(|end| &text[end + delimiter.needle().len()..]);
            self.record.extend_from_slice(key);
            push_string(&mut self.record, &text[..end.unwrap_or(text.len())]);
        }
        self.record.push(b'}');
        &self.record
    }
}

fn is_object(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"{")
        && str::from_utf8(line).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok())
}

/// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
fn push_string(json: &mut Vec<u8>, text: &[u8]) {
    // Most lines need no escape. With no early exit, this check compiles to vector instructions.
    let special = |byte: u8| (byte.cast_signed() < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.iter().fold(0, |any, &byte| any | u8::from(special(byte))) == 0 {
        json.push(b'"');
        json.extend_from_slice(text);
        json.push(b'"');
        return;
    }
    let text = str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Into::into);
    serde_json::to_writer(json, &text).expect("a string can always be written to memory");
}

/// The first address that other machines could reach, IPv4 for preference.
fn host_ip() -> String {
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let outward = interfaces.iter().filter(|one| !one.is_loopback() && !one.is_link_local());
    let address = outward.map(if_addrs::Interface::ip).min_by_key(std::net::IpAddr::is_ipv6);
    address.map_or_else(|| "127.0.0.1".to_owned(), |address| address.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn wrap(input: &Input, line: &[u8]) -> (Value, u64) {
        let envelope = Envelope::new(input).unwrap().unwrap();
        let mut wrapper = envelope.wrapper(Path::new("/logs/sh\"op/app.log"), 7);
        (serde_json::from_slice(wrapper.wrap(line)).unwrap(), wrapper.too_few_fields)
    }

    #[test]
    fn every_byte_gives_valid_json() {
        let input = Input { format: Format::Json, ..Input::default() };
        for byte in 0..=255 {
            let (record, _) = wrap(&input, &[b'a', byte]);
            assert_eq!(record["context"], *String::from_utf8_lossy(&[b'a', byte]));
            assert_eq!(record["domain"], "sh\"op");
            assert_eq!(record["contextType"], "/logs/sh\"op/app.log");
            assert_eq!(record["created"], 7);
        }
    }

    #[test]
    fn only_a_valid_object_passes() {
        let input = Input { pass_json: true, ..Input::default() };
        assert_eq!(wrap(&input, br#" {"a":1}"#).0, serde_json::json!({"a": 1}));
        for line in [&br#"{"a":1"#[..], br#"{"a":1} x"#, b"42", b"{\"a\":\"\xFF\"}"] {
            assert_eq!(wrap(&input, line).0["context"], *String::from_utf8_lossy(line));
        }
    }

    #[test]
    fn a_line_with_too_few_fields_goes_whole_and_is_counted() {
        let input = Input { fields: vec!["class|level".to_owned()], ..Input::default() };
        let (record, short) = wrap(&input, b"Cart||rest|more");
        assert_eq!((&record["class"], &record["level"], short), (&"Cart".into(), &"".into(), 0));
        assert_eq!(record["context"], "Cart||rest|more");
        let (record, short) = wrap(&input, b"Cart");
        assert_eq!((record.get("class"), &record["context"], short), (None, &"Cart".into(), 1));
    }

    #[test]
    fn names_may_be_listed_with_commas_bars_or_the_delimiter() {
        for names in ["class, level", "class|level", "class;level"] {
            let (fields, delimiter) = (vec![names.to_owned()], ";".to_owned());
            let (record, _) = wrap(&Input { fields, delimiter, ..Input::default() }, b"Cart;INFO");
            assert_eq!([&record["class"], &record["level"]], ["Cart", "INFO"], "{names}");
        }
    }

    #[test]
    fn a_field_cannot_replace_another() {
        for names in ["a|a", "context", "a||b"] {
            let input = Input { fields: vec![names.to_owned()], ..Input::default() };
            assert!(Envelope::new(&input).is_err(), "{names}");
        }
    }
}
