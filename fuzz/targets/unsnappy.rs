//! Our snappy decoder against the `snap` crate's: the same blocks pass, and give the same bytes.

#![no_main]

use dp_proto::snappy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    compare(bytes);
    // Few changes leave a block's length true, so the input is also compressed and then damaged.
    if let [high, low, bits, plain @ ..] = bytes {
        let mut block = snap::raw::Encoder::new().compress_vec(plain).expect("a small input");
        let at = usize::from(u16::from_be_bytes([*high, *low])) % block.len();
        block[at] ^= bits;
        compare(&block);
    }
});

fn compare(block: &[u8]) {
    let len = snappy::decompressed_len(block).unwrap_or(0);
    if len > dp_fuzz::MAX_EXPANDED {
        return;
    }
    let expected = dp_fuzz::expand(block);
    // Room to spare lets it take wider steps.
    for room in [len, len + 1, len + 64] {
        let mut out = vec![0xAA; room];
        let ours = snappy::decompress(block, &mut out).map(|len| &out[..len]);
        assert!(ours == expected.as_deref(), "the decoders disagree, with room for {room}");
    }
    assert!(len == 0 || snappy::decompress(block, &mut vec![0; len - 1]).is_none());
}
