//! `snap`, an independent implementation, decodes everything that the encoder writes, and the
//! decoder agrees with it on any input.

extern crate std;

use std::{format, vec, vec::Vec};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{BLOCK_LEN, TABLE_LEN, compress, decompress, decompressed_len};

std::thread_local! {
    pub(super) static WITHOUT_AVX2: core::cell::Cell<bool> = const { core::cell::Cell::new(false) };
}

fn round_trip(input: &[u8], table: &mut [u16]) -> usize {
    let mut output = vec![0; snap::raw::max_compress_len(input.len())];
    let len = compress(input, &mut output, table).expect("the format's worst case fits");
    let mut plain = output.clone();
    WITHOUT_AVX2.set(true);
    assert_eq!(compress(input, &mut plain, table), Some(len));
    WITHOUT_AVX2.set(false);
    assert!(plain[..len] == output[..len], "the instruction sets disagree");
    let decoded = snap::raw::Decoder::new().decompress_vec(&output[..len]).unwrap();
    assert!(decoded == input, "{} bytes decoded to something else", input.len());
    assert_decodes_as_snap_does(&output[..len]);
    len
}

fn assert_decodes_as_snap_does(input: &[u8]) {
    let theirs = |len| {
        let mut output = vec![0; len];
        snap::raw::Decoder::new().decompress(input, &mut output).ok().map(|_| output)
    };
    let len = decompressed_len(input);
    let expected = snap::raw::decompress_len(input).ok().filter(|&len| len < 1 << 20);
    let expected = expected.and_then(theirs);
    for slack in [0, 100] {
        let ours = len.and_then(|len| {
            let mut output = vec![0xAA; len + slack];
            decompress(input, &mut output).map(|len| output[..len].to_vec())
        });
        assert!(ours == expected, "{:02X?}", &input[..input.len().min(100)]);
    }
}

/// Every form of element, also those that no encoder chooses.
fn any_elements(seed: u64) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut elements, mut total) = (vec![0, b'x'], 1usize);
    for _ in 0..rng.usize(..200) {
        let reach = 1 << rng.u32(..12);
        let (offset, mut len) = (rng.usize(1..=total.min(reach).min(2047)), rng.usize(1..=64));
        let width = rng.usize(1..=4);
        let (tag, number, width) = match rng.u8(..5) {
            0 if len <= 60 => ((len - 1) << 2, 0, 0),
            0 | 1 => ((59 + width) << 2, len - 1, width),
            2 => {
                len = len % 8 + 4;
                (offset >> 8 << 5 | (len - 4) << 2 | 1, offset, 1)
            }
            3 => ((len - 1) << 2 | 2, offset, 2),
            _ => ((len - 1) << 2 | 3, offset, 4),
        };
        elements.push(tag as u8);
        elements.extend(&number.to_le_bytes()[..width]);
        elements.extend((0..len).filter(|_| tag & 3 == 0).map(|_| rng.u8(..)));
        total += len;
    }
    [&[total as u8 | 0x80, (total >> 7) as u8], &elements[..]].concat()
}

/// Noise and repeats of earlier bytes, with lengths and distances of every order of magnitude.
fn mixture(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let (noise_bits, repeat_bits, alphabet) = (rng.u32(..11), rng.u32(2..11), rng.u8(1..));
    let mut bytes = vec![0];
    while bytes.len() < len {
        for _ in 0..rng.usize(..=1 << noise_bits) {
            bytes.push(rng.u8(..=alphabet));
        }
        let reach = 1 << rng.u32(..18);
        let distance = rng.usize(1..=bytes.len().min(reach));
        for _ in 0..rng.usize(..=1 << repeat_bits) {
            bytes.push(bytes[bytes.len() - distance]);
        }
    }
    bytes.truncate(len);
    bytes
}

fn log_lines(len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = Vec::new();
    while text.len() < len {
        let (second, order) = (text.len() / 9000, rng.u32(..));
        let state = ["accepted by the gateway", "waiting for stock", "handed to the carrier"];
        let state = state[rng.usize(..state.len())];
        text.extend(format!("2027-01-02 10:00:{second:02} INFO order {order} {state}\n").bytes());
    }
    text.truncate(len);
    text
}

fn lengths() -> impl Strategy<Value = usize> {
    prop_oneof![0..300usize, 0..20_000usize, BLOCK_LEN - 200..BLOCK_LEN + 200, 0..3 * BLOCK_LEN]
}

fn stale_tables() -> impl Strategy<Value = Vec<u16>> {
    let len = prop_oneof![0..5usize, 0..2 * TABLE_LEN, Just(TABLE_LEN), Just(TABLE_LEN)];
    (len, any::<u64>()).prop_map(|(len, seed)| {
        let mut rng = fastrand::Rng::with_seed(seed);
        (0..len).map(|_| rng.u16(..) >> rng.u32(..16)).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn snap_decodes_it(seed: u64, len in lengths(), mut table in stale_tables()) {
        round_trip(&mixture(seed, len), &mut table);
    }

    #[test]
    fn the_decoder_agrees_with_snap_on_whole_and_damaged_input(
        seed: u64,
        len in lengths(),
        damage: [(prop::sample::Index, u8); 4],
    ) {
        let theirs = snap::raw::Encoder::new().compress_vec(&mixture(seed, len)).unwrap();
        for mut input in [theirs, any_elements(seed)] {
            assert_decodes_as_snap_does(&input);
            for (place, byte) in damage {
                let place = place.index(input.len());
                assert_decodes_as_snap_does(&input[..place]);
                input[place] = byte;
                assert_decodes_as_snap_does(&input);
            }
        }
    }

    #[test]
    fn fits_exactly_or_not_at_all(
        seed: u64,
        len in lengths(),
        table in stale_tables(),
        cut: prop::sample::Index,
    ) {
        let input = mixture(seed, len);
        let needed = round_trip(&input, &mut table.clone());
        let mut output = vec![0; needed];
        prop_assert_eq!(compress(&input, &mut output, &mut table.clone()), Some(needed));
        prop_assert!(snap::raw::Decoder::new().decompress_vec(&output).unwrap() == input);
        for short in [needed - 1, cut.index(needed)] {
            prop_assert_eq!(compress(&input, &mut output[..short], &mut table.clone()), None);
        }
    }
}

#[test]
fn every_short_length_and_run() {
    let mut table = vec![0; TABLE_LEN];
    for len in (0..600).chain([BLOCK_LEN - 1, BLOCK_LEN, BLOCK_LEN + 1, 2 * BLOCK_LEN]) {
        round_trip(&vec![0; len], &mut table);
        round_trip(&log_lines(len), &mut table);
    }
}

#[test]
fn noise_does_not_fit_in_less_than_itself() {
    let mut rng = fastrand::Rng::with_seed(2);
    for len in [1, 200, 60 << 10, 200_000] {
        let input: Vec<u8> = (0..len).map(|_| rng.u8(..)).collect();
        assert_eq!(compress(&input, &mut vec![0; len - 1], &mut vec![0; TABLE_LEN]), None);
    }
}

#[test]
fn logs_come_within_a_tenth_of_snap() {
    for (len, table_len) in [(60 << 10, TABLE_LEN), (4 << 10, TABLE_LEN), (2 << 10, 512)] {
        let input = log_lines(len);
        let theirs = snap::raw::Encoder::new().compress_vec(&input).unwrap().len();
        let ours = round_trip(&input, &mut vec![0; table_len]);
        assert!(ours * 10 <= theirs * 11, "{len} bytes: {ours} against {theirs}");
    }
}
