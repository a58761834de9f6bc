//! The same bytes as an attribute string, and as a body in each layout.

#![no_main]

use dp_proto::crypto::{self, Credentials, WrappedKey};
use dp_proto::{AttrWriter, Attrs, Layout, Origin, RecordWriter, Writer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    attributes(Attrs(bytes));
    for layout in [Layout::Prefixed, Layout::WithAttrs, Layout::PrefixedLines, Layout::Opaque] {
        body(layout, bytes);
    }
    body(Layout::Lines, bytes);
    crypto::decrypt(&[7; 16], &mut bytes.to_vec());
});

fn attributes(attrs: Attrs<'_>) {
    // Where the strict reader accepts, the lenient one must see the same pairs.
    let mut strict = Vec::new();
    if attrs.visit(|key, value| strict.push((key.as_bytes(), value.as_bytes()))).is_ok() {
        assert_eq!(strict, attrs.pairs().collect::<Vec<_>>());
    }
    if let Ok(Some(origin)) = Origin::parse(attrs) {
        let mut buffer = [0; Origin::MAX_LEN];
        let mut out = Writer::new(&mut buffer);
        origin.write(&mut AttrWriter::new(&mut out));
        let len = out.finish().expect("an origin fits MAX_LEN");
        assert_eq!(Origin::parse(Attrs(&buffer[..len])), Ok(Some(origin)));
    }
    WrappedKey::parse(attrs, &mut [0; crypto::MAX_WRAPPED_LEN]);
    let signed = Credentials::verify(attrs, |_| Some(b"a secret that no input knows"));
    assert!(signed.is_none(), "a forged signature was accepted");
}

/// Records that were read can be written, and are then read back the same.
fn body(layout: Layout, bytes: &[u8]) {
    let records: Result<Vec<_>, _> = layout.records(bytes).collect();
    assert_eq!(layout.count(bytes), records.as_ref().map(Vec::len).map_err(|error| *error));
    let Ok(records) = records else { return };

    let (mut writer, mut out) = (RecordWriter::new(layout), vec![0; bytes.len()]);
    for &record in &records {
        writer.append_with(&mut out, record).expect("a record that this layout has carried");
    }
    assert_eq!(layout.records(&out[..writer.len()]).collect::<Result<Vec<_>, _>>(), Ok(records));
}
