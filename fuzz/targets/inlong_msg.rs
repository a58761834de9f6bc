//! The same bytes as a Kafka value to read, and as a body to write into one and read back.

#![no_main]

use dp_proto::inlong_msg::{self, Batch, Group};
use dp_proto::{Attrs, Ext, Layout};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for group in inlong_msg::groups(bytes).into_iter().flatten().flatten() {
        assert!(group.attrs.to_string().len() <= 3 * group.attrs.0.len());
        records(&group);
    }
    if let [choice, body @ ..] = bytes {
        round_trip(*choice, body);
    }
});

fn records(group: &Group<'_>) -> Option<Vec<Vec<u8>>> {
    let plain = if group.compressed { dp_fuzz::expand(group.data)? } else { group.data.to_vec() };
    group.records(&plain).map(|record| Some(record.ok()?.data.to_vec())).collect()
}

fn round_trip(choice: u8, plain: &[u8]) {
    let binary = |ext: Ext| (ext.layout(), Some((ext, 1)));
    let (layout, binary) = match choice % 8 {
        0 => (Layout::Lines, None),
        1 => (Layout::Opaque, None),
        2 => (Layout::Prefixed, None),
        3 => (Layout::WithAttrs, None),
        4 => binary(Ext::LINES),
        5 => binary(Ext::RECORD_ATTRS),
        _ => binary(Ext::NAMED),
    };
    let Ok(count @ 1..) = layout.count(plain) else { return };
    if !Batch::is_readable(layout, plain) {
        return;
    }
    let packed = snap::raw::Encoder::new().compress_vec(plain).expect("a small input");
    let compressed = choice & 8 != 0;
    let batch = Batch {
        attrs: Attrs("groupId=g&note=\0\u{1F600}".as_bytes()),
        body: if compressed { &packed } else { plain },
        compressed,
        layout,
        binary,
        count: count as u32,
        time_ms: 5000,
        received_ms: u64::MAX,
    };
    let mut value = vec![0; batch.max_len()];
    let len = batch.encode(&mut value).expect("a value fits its max_len");

    let group = inlong_msg::groups(&value[..len]).unwrap().next().unwrap().unwrap();
    assert!(group.attrs.to_string().ends_with("groupId=g&note=\0\u{1F600}"));
    assert_eq!(group.time_ms, Some(5000));
    let sent = layout.records(plain).flatten().map(|record| record.data.to_vec());
    assert_eq!(records(&group), Some(sent.collect()));
}
