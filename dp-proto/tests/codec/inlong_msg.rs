//! Kafka values, against those that a DataProxy wrote and what InLong's reader made of them.

use std::collections::BTreeMap;

use dp_proto::inlong_msg::{self, Batch, Group, JavaText, ValueError};
use dp_proto::{Attrs, Layout, Request, Writer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::vectors::{self, bytes, encoded, list, text};

type Pairs = BTreeMap<String, String>;

fn pairs(attrs: &str) -> Pairs {
    let mut pairs = Pairs::new();
    Attrs(attrs.as_bytes()).visit(|key, value| _ = pairs.insert(key.into(), value.into())).unwrap();
    pairs
}

fn plain(group: &Group<'_>) -> Vec<u8> {
    match group.compressed {
        true => snap::raw::Decoder::new().decompress_vec(group.data).unwrap(),
        false => group.data.to_vec(),
    }
}

/// The attributes and records of a value with one group, as InLong's reader presents them.
fn view(value: &[u8]) -> (Pairs, Vec<Vec<u8>>) {
    let [Ok(group)] = inlong_msg::groups(value).unwrap().collect::<Vec<_>>()[..] else { panic!() };
    let mut attrs = pairs(&group.attrs.to_string());
    attrs.insert("dt".into(), group.time_ms.unwrap().to_string());
    if let Some((group, stream)) = group.numbers {
        attrs.extend(pairs(&format!("groupId={group}&streamId={stream}")));
    }
    let plain = plain(&group);
    let records = group.records(&plain).map(Result::unwrap).map(|record| {
        attrs.extend(pairs(str::from_utf8(record.attrs.0).unwrap()));
        record.data.to_vec()
    });
    let records = records.collect();
    (attrs, records)
}

fn captured(name: &str) -> Value {
    vectors::load("kafka-records", 17).into_iter().find(|vector| vector["name"] == name).unwrap()
}

fn batch<'a>(layout: Layout, body: &'a [u8], attrs: &'a str) -> Batch<'a> {
    let count = layout.count(body).unwrap() as u32;
    let attrs = Attrs(attrs.as_bytes());
    Batch {
        attrs,
        body,
        compressed: false,
        layout,
        binary: None,
        count,
        time_ms: 5000,
        received_ms: 6000,
    }
}

#[test]
fn reads_what_the_stock_reader_reads() {
    let mut checked = 0;
    for vector in vectors::load("kafka-records", 17) {
        let Some([expected]) = vector["consumer_view"].as_array().map(Vec::as_slice) else {
            continue;
        };
        let (mut attrs, records) = view(&bytes(&vector["value_hex"]));
        let expected_attrs = pairs(text(&expected["attrs"]));
        attrs.entry("cnt".into()).or_insert(records.len().to_string());
        assert_eq!(attrs, expected_attrs, "{}", vector["name"]);
        let joined = list(&expected["records_hex"]).join(&b'\n');
        assert_eq!(
            records,
            joined.split(|&byte| byte == b'\n').collect::<Vec<_>>(),
            "{}",
            vector["name"]
        );
        checked += 1;
    }
    assert_eq!(checked, 14);
}

#[test]
fn names_what_it_cannot_read() {
    let first =
        |name| inlong_msg::groups(&bytes(&captured(name)["value_hex"]))?.next().unwrap().map(drop);
    assert_eq!(first("t7_aes"), Err(ValueError::Encrypted));
    assert_eq!(first("v1_snappy"), Err(ValueError::Magic));
}

#[test]
fn writes_what_a_dataproxy_writes() {
    let names = "t3_plain t5_plain t5_snappy t7_plain t7_snappy t7_lf t5_non_ascii_attr \
        cpp_t7_record_attrs cpp_t6";
    for name in names.split(' ') {
        let vector = captured(name);
        let (request, theirs) = (bytes(&vector["request_hex"]), bytes(&vector["value_hex"]));
        let (attrs, records) = view(&theirs);
        let rest = Batch {
            count: records.len() as u32,
            time_ms: attrs["dt"].parse().unwrap(),
            received_ms: attrs.get("rt").unwrap_or(&attrs["rtms"]).parse().unwrap(),
            ..batch(Layout::Opaque, b"", "")
        };
        let batch = match Request::decode(&request).unwrap() {
            Request::Binary(f) => Batch {
                binary: Some((f.ext, f.uniq)),
                attrs: f.attrs,
                body: f.body,
                compressed: f.flags.compressed,
                layout: f.ext.layout(),
                ..rest
            },
            Request::Text(f) => Batch {
                attrs: f.attrs,
                body: f.body,
                compressed: f.is_compressed(),
                layout: f.kind.layout(),
                ..rest
            },
            other => panic!("{other:?}"),
        };
        let ours = encoded(|out| batch.encode(out));
        assert_eq!((&ours[..2], view(&ours)), (&theirs[..2], (attrs, records)), "{name}");
        if name == "t7_snappy" {
            assert_eq!(ours, theirs);
        }
    }
}

#[test]
fn reads_the_two_forms_that_no_dataproxy_writes() {
    for form in [0, 2] {
        let value = encoded(|out| {
            let mut out = Writer::new(out);
            out.bytes(&[0x0F, form]);
            if form == 2 {
                out.u64(1).u32(4);
            }
            out.u32(2);
            for attrs in ["streamId=a", "streamId=b&cnt=2"] {
                out.short_item(|out| _ = out.bytes(attrs.as_bytes()));
                if form == 2 {
                    out.u32(2);
                }
                out.item(|out| _ = out.u8(0).bytes(b"\0\0\0\x03x\ny\0\0\0\x01z"));
            }
            out.bytes(&[0x0F, form]).finish()
        });
        let groups: Vec<_> = inlong_msg::groups(&value).unwrap().map(Result::unwrap).collect();
        assert_eq!(groups.len(), 2);
        for group in groups {
            let records: Vec<_> =
                group.records(group.data).map(|record| record.unwrap().data).collect();
            assert_eq!(records, [&b"x\ny"[..], b"z"]);
        }
    }
}

#[test]
fn attributes_are_in_javas_encoding() {
    let value = encoded(|out| batch(Layout::Opaque, b"x", "groupId=é\0😀").encode(out));
    let java = b"groupId=\xC3\xA9\xC0\x80\xED\xA0\xBD\xED\xB8\x80";
    assert!(value.windows(java.len()).any(|window| window == java));
    assert_eq!(view(&value).0["groupId"], "é\0😀");
    assert_eq!(JavaText(b"a\xFFb\xC0").to_string(), "a\u{FFFD}b\u{FFFD}");
}

#[test]
fn an_opaque_body_is_never_split() {
    let value = encoded(|out| batch(Layout::Opaque, b"a\nb", "groupId=g&cnt=2").encode(out));
    assert_eq!(view(&value).1, [b"a\nb"]);
}

#[test]
fn bodies_that_the_stock_reader_gets_wrong_are_told_apart() {
    assert!(Batch::is_readable(Layout::Lines, b"a\nb"));
    assert!(!Batch::is_readable(Layout::Lines, b"a\nb\r\n"));
    assert!(!Batch::is_readable(Layout::Lines, b"\na"));
    assert!(Batch::is_readable(Layout::WithAttrs, b"\0\0\0\x01a\0\0\0\x02k="));
    assert!(!Batch::is_readable(Layout::WithAttrs, b"\0\0\0\x01a\0\0\0\0"));
    assert!(!Batch::is_readable(Layout::WithAttrs, b"\0\0\0\0\0\0\0\x02k="));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn compressed_lines_gain_their_prefix_unopened(
        lines in prop::collection::vec("[ab]{1,300}", 1..80),
        value in "[^&=\\s]{0,40}",
    ) {
        let (body, attrs) = (lines.join("\n"), format!("k={value}"));
        let block = snap::raw::Encoder::new().compress_vec(body.as_bytes()).unwrap();
        let plain = batch(Layout::Lines, body.as_bytes(), &attrs);
        let batch = Batch { body: &block, compressed: true, time_ms: u64::MAX, received_ms: u64::MAX, ..plain };
        let mut out = vec![0; batch.max_len()];
        let len = batch.encode(&mut out).unwrap();
        let (attrs, records) = view(&out[..len]);
        prop_assert_eq!(&attrs["k"], &value);
        prop_assert_eq!(records, lines.iter().map(String::as_bytes).collect::<Vec<_>>());
        prop_assert!(batch.encode(&mut out[..len - 1]).is_err());
    }

    #[test]
    fn damaged_values_end_without_a_panic(form in 0..5_u8, inner in prop::collection::vec(0..3_u8, 0..64)) {
        let value = [&[0x0F, form], &inner[..], &[0x0F, form]].concat();
        for group in inlong_msg::groups(&value).into_iter().flatten().flatten() {
            prop_assert!(group.records(group.data).count() <= inner.len());
        }
    }
}
