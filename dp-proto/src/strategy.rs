//! [proptest](mod@proptest) strategies for frames and for ways to cut a byte stream.
//!
//! ```
//! use dp_proto::{Request, strategy};
//! use proptest::prelude::*;
//!
//! proptest!(|(sample in strategy::data_frame())| {
//!     prop_assert!(Request::decode(&sample.frame).is_ok());
//! });
//! ```

use std::string::String;
use std::vec::Vec;
use std::{format, vec};

use proptest::collection::{btree_map, vec as vec_of};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::{Attrs, BinaryFrame, BinaryReply, Ext, Flags, Heartbeat, Layout, RecordWriter, Reply};
use crate::{Request, TextFrame, TextType, TooLong, key, snappy};

/// A valid data frame and what a server should find in it.
#[derive(Clone, Debug)]
pub struct DataFrame {
    /// The whole frame, with its length field.
    pub frame: Vec<u8>,
    /// Its group.
    pub group: String,
    /// Its stream.
    pub stream: String,
    /// Its records, in order.
    pub records: Vec<Vec<u8>>,
}

/// A record that `layout` can carry: random bytes, or repetitive ones that compress.
pub fn record(layout: Layout) -> impl Strategy<Value = Vec<u8>> {
    let repetitive = (vec_of(any::<u8>(), 1..12), 1..40usize).prop_map(|(v, n)| v.repeat(n));
    prop_oneof![vec_of(any::<u8>(), 1..200), repetitive].prop_map(move |mut record| {
        if matches!(layout, Layout::Lines | Layout::PrefixedLines) {
            record.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b' ');
        }
        record
    })
}

/// A well-formed ASCII attribute string with none of the protocol's own keys. It may be empty.
pub fn attributes() -> impl Strategy<Value = String> {
    btree_map("x[a-zA-Z0-9_]{0,8}", "[a-zA-Z0-9_.:/%-]{0,16}", 0..5).prop_map(|pairs| {
        pairs.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("&")
    })
}

/// A request of type 2 to 7, in any layout, compressed or not, that asks for a reply.
pub fn data_frame() -> impl Strategy<Value = DataFrame> {
    let text = text_type().prop_map(Ok);
    let binary = select(&[Ext(0), Ext::LINES, Ext::RECORD_ATTRS][..]).prop_map(Err);
    prop_oneof![text, binary].prop_flat_map(|kind: Result<TextType, Ext>| {
        let layout = kind.map_or_else(Ext::layout, TextType::layout);
        let most = if layout == Layout::Opaque { 1 } else { 8 };
        let ids = ("[a-z_]{1,12}", "[a-z_]{1,12}");
        (vec_of(record(layout), 1..=most), ids, attributes(), any::<(bool, u32)>()).prop_map(
            move |(records, (group, stream), extra, (compress, id))| {
                let (body, compressed) = body(layout, &records, compress);
                let frame = encoded(|out| {
                    let attrs = |attrs: &mut crate::AttrWriter<'_, '_>| {
                        attrs.pair(key::GROUP, group.as_bytes()).pairs(Attrs(extra.as_bytes()));
                        attrs.pair(key::STREAM, stream.as_bytes());
                        if kind.is_ok() {
                            attrs.number(key::MESSAGE_ID, id as i32);
                            attrs.pairs(Attrs(if compressed { b"cp=snappy" } else { b"" }));
                        }
                    };
                    let (flags, body) = (Flags { compressed, ..Flags::default() }, &body[..]);
                    match kind {
                        Ok(kind) => TextFrame { kind, flags, body, attrs: Attrs::default() }
                            .encode_with(out, attrs),
                        Err(ext) => {
                            let (ext, count) = (ext | Ext::NAMED, records.len() as u16);
                            BinaryFrame { flags, ext, count, uniq: id, body, ..Default::default() }
                                .encode_with(out, attrs)
                        }
                    }
                });
                DataFrame { frame, group, stream, records }
            },
        )
    })
}

/// The bytes of any valid request, heartbeats included.
pub fn request() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        8 => data_frame().prop_map(|sample| sample.frame),
        1 => Just(encoded(|out| Request::Ping.encode(out))),
        1 => any::<u32>().prop_map(|time| encoded(|out| Heartbeat::request(time).encode(out))),
    ]
}

/// The bytes of any valid reply, success or error.
pub fn reply() -> impl Strategy<Value = Vec<u8>> {
    let attrs = prop_oneof![attributes(), (1..200u32).prop_map(|code| format!("errCode={code}"))];
    (0..4, text_type(), any::<u32>(), attrs).prop_map(|(which, kind, uniq, attrs)| {
        let attrs = Attrs(attrs.as_bytes());
        let reply = match which {
            0 => Reply::Ping,
            1 => Reply::Text(TextFrame::reply(kind, b"echo", attrs)),
            2 => Reply::Binary(BinaryReply { uniq, attrs }),
            _ => Reply::Heartbeat(Heartbeat::request(0).reply(uniq)),
        };
        encoded(|out| reply.encode(out))
    })
}

/// `bytes` in pieces, as TCP might deliver them.
pub fn pieces(bytes: Vec<u8>) -> impl Strategy<Value = Vec<Vec<u8>>> {
    vec_of(any::<Index>(), 0..40).prop_map(move |cuts| {
        let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
        cuts.extend([0, bytes.len()]);
        cuts.sort_unstable();
        cuts.dedup();
        cuts.windows(2).map(|ends| bytes[ends[0]..ends[1]].to_vec()).collect()
    })
}

fn text_type() -> impl Strategy<Value = TextType> {
    select((2..=6).filter_map(TextType::from_number).collect::<Vec<_>>())
}

fn body(layout: Layout, records: &[Vec<u8>], compress: bool) -> (Vec<u8>, bool) {
    let plain = encoded(|out| {
        let mut writer = RecordWriter::new(layout);
        records.iter().try_for_each(|record| writer.append(out, record)).map_err(|_| TooLong)?;
        Ok(writer.len())
    });
    let mut packed = plain.clone();
    match snappy::compress(&plain, &mut packed, &mut [0; 256]).filter(|_| compress) {
        Some(len) => (packed[..len].to_vec(), true),
        None => (plain, false),
    }
}

fn encoded(encode: impl FnOnce(&mut [u8]) -> Result<usize, TooLong>) -> Vec<u8> {
    let mut out = vec![0; 8192];
    let len = encode(&mut out).expect("the strategies' sizes fit the buffer");
    out.truncate(len);
    out
}
