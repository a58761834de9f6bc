//! `dp decode`.

use crate::harness::Scratch;
use crate::vectors::{bytes, load};

/// A type 7 request of two records, and a reply that refuses it.
const REQUEST: &str = "00000039 07 0000 0000 0004 6553f100 0002 00000009 0000000c \
    00000002 6869 00000002 1bff 0014 67726f757049643d672673747265616d49643d73 ee01";
const REPLY: &str = "00000014 07 00000009 000b 657272436f64653d313134 ee01";

const EXPLAINED: &str = r#"frame 1 at byte 0: type 7 request, 61 bytes
      0  length            57
      4  type byte         0x07: type 7
      5  group number      0
      7  stream number     0
      9  ext               0x0004: ids by name
     11  data time         1700000000: 2023-11-14T22:13:20.000Z
     15  record count      2
     17  request id        9
     21  body length       12
     25  body              2 record(s), length-prefixed
           record 1        "hi"
           record 2        "\u{1b}\xff"
     37  attribute length  20
     39  attributes        2 pair(s)
           groupId         "g"
           streamId        "s"
     59  trailer           0xEE01

frame 2 at byte 61: type 7 reply, 24 bytes
      0  length            20
      4  type byte         0x07: type 7
      5  request id        9
      9  attribute length  11
     11  attributes        1 pair(s)
           errCode         "114": the server cannot take more now; retry on another node, or later
     22  trailer           0xEE01
"#;

fn raw(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

#[test]
fn raw_bytes_and_hex_as_people_write_it_are_explained_alike() {
    let (scratch, both) = (Scratch::new(), raw(&format!("{REQUEST}{REPLY}")));
    let each = |show: fn(&u8) -> String| both.iter().map(show).collect::<String>().into_bytes();
    for input in [
        both.clone(),
        format!("{REQUEST}\n{REPLY}\n").into(),
        format!("\u{FEFF}{REQUEST}\r\n\r\n{}", REPLY.to_uppercase()).into(),
        each(|byte| format!("0x{byte:02X}, ")),
        each(|byte| format!("\\x{byte:02x}")),
        each(|byte| format!("{byte:02x}:")),
    ] {
        assert_eq!(scratch.run_with_input(&["decode"], &input).success().text(), EXPLAINED);
        scratch.write("capture", input);
        assert_eq!(scratch.run(&["decode", "capture"]).success().text(), EXPLAINED);
    }
}

#[test]
fn every_capture_of_the_stock_sdks_is_a_sound_request() {
    let mut frames =
        Vec::from_iter(load("java-sdk-frames", 38).iter().map(|v| bytes(&v["frame_hex"])));
    for vector in load("go-cpp-frames", 27) {
        if vector["kind"] != "http" && vector["name"] != "cpp-t8-misconfigured" {
            frames.push(bytes(&vector["hex"]));
        }
    }
    let text = Scratch::new().run_with_input(&["decode"], frames.concat()).success().text();
    let titles = text.lines().filter(|line| line.starts_with("frame "));
    assert_eq!(titles.filter(|title| title.contains(" request, ")).count(), frames.len());
    for words in ["bytes expanded", "body              encrypted", "joined by LF", ", signed"] {
        assert!(text.contains(words), "{words}");
    }
}

#[test]
fn every_captured_reply_of_the_stock_server_is_a_sound_reply() {
    let mut replies = Vec::new();
    for vector in load("server-exchanges", 46) {
        let reply = vector.get("response_hex").filter(|hex| hex.is_string()).map(bytes);
        // The protobuf reply has no frame.
        replies.extend(reply.filter(|reply| reply.first() == Some(&0)));
    }
    let text = Scratch::new().run_with_input(&["decode"], replies.concat()).success().text();
    assert!(text.matches(" reply, ").count() >= replies.len().max(30), "{text}");
    assert!(!text.contains(" request, "), "{text}");
}

#[test]
fn a_malformed_frame_is_explained_as_far_as_it_goes_and_so_is_the_next() {
    let scratch = Scratch::new();
    for (right, wrong, words) in [
        ("ee01", "ee02", "does not end in EE 01"),
        ("0000000c", "00000fff", "ends before its fields do"),
        ("00000002 1bff", "00000009 1bff", "points past the end"),
        ("643d67", "642667", "one key and one value"),
        (" 07 ", " 27 ", "marked as snappy"),
        (" 07 ", " 1f ", "message type 31"),
    ] {
        let input = REQUEST.replace(right, wrong) + REPLY;
        let text = scratch.run_with_input(&["decode"], input).failure(1, "1 of 2").text();
        assert!(text.contains(words) && text.contains("frame 2 at byte 61"), "{text}");
    }
}

#[test]
fn input_that_is_not_frames_gets_a_reason() {
    let scratch = Scratch::new();
    let refused = |args: &[&str], input: &[u8], words| {
        scratch.run_with_input(&[&["decode"], args].concat(), input).failure(1, words).text()
    };
    refused(&[], b"", "is empty");
    refused(&[], b"00000001 0", "Odd number");
    refused(&[], b"00000000: 0000 0001 01   .....\n", "line 1 holds '.'");
    refused(&[], b"\xFF\xFE0\x000\0", "not UTF-8");
    refused(&["--input", "raw"], b"GET / HTTP/1.1", "no frame starts at byte 0");
    refused(&["missing"], b"", "cannot read missing");
    let text = refused(&[], &raw(REQUEST)[..30], "ends 30 bytes into frame 1");
    assert!(text.contains("request id        9"), "{text}");
}

#[test]
fn long_bodies_are_cut_short_unless_asked_for() {
    let body = vec!["x".repeat(200); 12].join("\n");
    let (len, body) = (body.len(), hex::encode(body));
    let frame = format!("{:08x} 03 {len:08x} {body} 00000000", len + 9);
    let scratch = Scratch::new();
    let text = scratch.run_with_input(&["decode"], &frame).success().text();
    assert!(text.matches("\"... (200 bytes)").count() == 10 && text.contains("and 2 more"));
    let text = scratch.run_with_input(&["decode", "--full"], &frame).success().text();
    assert_eq!(text.matches(&"x".repeat(200)).count(), 12);
}

#[test]
fn no_damage_makes_it_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut damaged = b"\0\0\0\x21\x05\0\0\0\x01x\0\0\0\x17dt=18446744073709551615".to_vec();
    for vector in load("java-sdk-frames", 38) {
        let whole = bytes(&vector["frame_hex"]);
        for _ in 0..100 {
            let mut frame = whole[4..rng.usize(5..=whole.len() + 50).min(whole.len())].to_vec();
            let at = rng.usize(..frame.len().min(40));
            frame[at] = rng.u8(..);
            damaged.extend((frame.len() as u32).to_be_bytes().into_iter().chain(frame));
        }
    }
    Scratch::new().run_with_input(&["decode"], damaged).failure(1, "of 3801 frame(s)");
}
