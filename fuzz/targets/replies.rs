//! A server's byte stream, as a sender reads it. What decodes must encode to the same reply.

#![no_main]

use dp_core::sender::Answer;
use dp_proto::{Reply, next_frame};

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    // Firmware reads only the start of a long reply.
    _ = Reply::decode_start(stream);

    let mut stream = stream;
    while let Ok(Some((frame, rest))) = next_frame(stream, 64 * 1024) {
        stream = rest;
        let Ok(reply) = Reply::decode(frame) else { continue };

        let mut out = vec![0; frame.len()];
        match reply.encode(&mut out) {
            Ok(len) => assert_eq!(Reply::decode(&out[..len]), Ok(reply)),
            // Attributes are read up to 65,535 bytes, and written up to 32,767.
            Err(_) => assert!(frame.len() > i16::MAX as usize),
        }

        let answer = Answer::of(&reply);
        let attrs = match reply {
            Reply::Binary(reply) => reply.attrs,
            Reply::Text(reply) => reply.attrs,
            Reply::Ping | Reply::Heartbeat(_) => Default::default(),
        };
        assert_eq!(answer.error, attrs.error());
        assert_eq!(answer.mark, attrs.number(dp_proto::key::MARK));
    }
});
