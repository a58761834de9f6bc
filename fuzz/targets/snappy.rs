//! Our snappy encoder against the `snap` crate's decoder.

#![no_main]

use dp_proto::snappy;
use libfuzzer_sys::arbitrary::{self, Arbitrary};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    table_len: Option<u16>,
    /// What an earlier use left in the table.
    stale: u16,
    room: u16,
    /// Ranges to append again, which makes long and distant matches out of a short input.
    copies: [Option<(u16, u16)>; 6],
    bytes: &'a [u8],
}

libfuzzer_sys::fuzz_target!(|input: Input<'_>| {
    let mut plain = input.bytes.to_vec();
    for (from, len) in input.copies.into_iter().flatten().filter(|_| !input.bytes.is_empty()) {
        let from = usize::from(from) % plain.len();
        let mut left = usize::from(len);
        while left > 0 {
            let step = left.min(plain.len() - from);
            plain.extend_from_within(from..from + step);
            left -= step;
        }
    }
    let mut table = vec![input.stale; input.table_len.map_or(snappy::TABLE_LEN, usize::from)];
    let mut round_trip = |room: usize| {
        let mut packed = vec![0; room];
        let len = snappy::compress(&plain, &mut packed, &mut table)?;
        let unpacked = snap::raw::Decoder::new().decompress_vec(&packed[..len]);
        assert!(unpacked.expect("valid snappy") == plain, "it decodes to other bytes");
        Some(len)
    };
    let len = round_trip(snap::raw::max_compress_len(plain.len())).expect("the worst case fits");
    // Again with the table as that left it, and an output that runs out near the end or anywhere.
    round_trip((len + 8).saturating_sub(input.room.into()));
});
