use encoding_rs::{GB18030, SHIFT_JIS};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Feeds `source` in `step` bytes at a time, and returns each non-empty line with its end.
fn run(mut splitter: Splitter, source: &[u8], step: usize) -> Vec<(Vec<u8>, usize)> {
    let (mut lines, mut start, mut end) = (Vec::new(), 0, 0);
    while end < source.len() {
        end = source.len().min(end + step);
        splitter.set_bom(Encoding::for_bom(&source[..end]).map(|(encoding, _)| encoding));
        let (bytes, last) = (&source[start..end], end == source.len());
        start += splitter.split(bytes, start as u64, last, &mut LineCounts::default(), |line| {
            lines.extend((!line.text.is_empty()).then(|| (line.text.to_vec(), start + line.end)));
        });
    }
    lines
}

fn texts(splitter: Splitter, source: &[u8]) -> Vec<String> {
    let lines = run(splitter, source, usize::MAX / 2);
    lines.into_iter().map(|(text, _)| String::from_utf8(text).unwrap()).collect()
}

fn limited(max_line: usize, long_lines: LongLines) -> Splitter {
    Splitter::new(LineOptions { max_line, long_lines, encoding: None })
}

fn encode(text: &str, encoding: &'static Encoding) -> Vec<u8> {
    match encoding.name() {
        "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "UTF-16BE" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => encoding.encode(text).0.into_owned(),
    }
}

#[test]
fn a_byte_order_mark_line_ends_and_a_missing_last_newline_make_no_difference() {
    for encoding in [UTF_8, UTF_16LE, UTF_16BE] {
        let source = encode("\u{FEFF}one\r\n\r\n上\rb\u{A00}\nlast\r", encoding);
        let lines = texts(limited(16, LongLines::Split), &source);
        assert_eq!(lines, ["one", "上\rb\u{A00}", "last"], "{encoding:?}");
    }
}

#[test]
fn a_line_of_exactly_the_limit_stays_whole() {
    let lines = texts(limited(16, LongLines::Split), b"0123456789abcdef\r\n0123456789abcdefg\n");
    assert_eq!(lines, ["0123456789abcdef", "0123456789abcdef", "g"]);
}

#[test]
fn a_cut_line_ends_where_the_whole_line_does() {
    let source = format!("{}\nnext\n{}", "x".repeat(100), "y".repeat(100));
    let expected = [(vec![b'x'; 16], 101), (b"next".to_vec(), 106), (vec![b'y'; 16], 206)];
    for step in [1, 7, 500] {
        assert_eq!(run(limited(16, LongLines::Cut), source.as_bytes(), step), expected);
    }
}

#[test]
fn narrowing_divides_lines_and_cuts_nothing() {
    let line = "z".repeat(40);
    let mut splitter = limited(64, LongLines::Cut);
    splitter.narrow(20);
    let lines = texts(splitter, format!("{line}\n{line}\n").as_bytes());
    assert_eq!(lines, [&line[..20]; 4]);
}

#[test]
fn holes_are_skipped_and_other_zeros_kept() {
    let source = [b"\0\0\0a\0b\nhalf".as_slice(), &[0; 9000], b"c\n", &[0; 50]].concat();
    let splitter = Splitter::new(LineOptions::default()).skipping_holes();
    assert_eq!(texts(splitter, &source), ["a\0b", "half", "c"]);
    assert_eq!(texts(Splitter::new(LineOptions::default()), b"\0a\n"), ["\0a"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn pieces_hold_whole_characters_however_the_bytes_arrive(
        text in "[ab上表😀\n]{0,20}[ab上表😀]{0,90}[ab\n]{0,9}",
        encoding in prop::sample::select(vec![UTF_8, UTF_16LE, UTF_16BE, GB18030, SHIFT_JIS]),
        max_line in 16..40usize,
        step in 1..50usize,
    ) {
        let text = if encoding == SHIFT_JIS { text.replace('😀', "ｱ") } else { text };
        let source = encode(&text, encoding);
        let options = LineOptions { max_line, encoding: Some(encoding), ..LineOptions::default() };
        let lines = run(Splitter::new(options), &source, step);
        prop_assert_eq!(&lines, &run(Splitter::new(options), &source, 1000));

        let mut joined = String::new();
        for (piece, end) in lines {
            prop_assert!(piece.len() <= max_line);
            joined += std::str::from_utf8(&piece).unwrap();
            let before = encoding.decode_without_bom_handling(&source[..end]).0;
            prop_assert_eq!(&before.replace('\n', ""), &joined);
        }
        prop_assert_eq!(joined, text.replace('\n', ""));
    }

    #[test]
    fn any_bytes_are_split_without_panic(
        source in prop::collection::vec(prop::sample::select(vec![0, 10, 13, 0x30, 0x81, 0xD8]), 0..200),
        encoding in prop::sample::select(vec![UTF_8, UTF_16LE, GB18030]),
        long_lines in prop::sample::select(vec![LongLines::Split, LongLines::Cut]),
        step in 1..50usize,
    ) {
        let options = LineOptions { max_line: 16, long_lines, encoding: Some(encoding) };
        let lines = run(Splitter::new(options).skipping_holes(), &source, step);
        prop_assert!(lines.windows(2).all(|pair| pair[0].1 < pair[1].1));
    }
}
