//! Round trips, arbitrary splits and arbitrary bytes.

use dp_proto::{AttrWriter, Attrs, Layout, Origin, Reply, Request, Writer, next_frame, strategy};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::vectors::encoded;

const LAYOUTS: [Layout; 5] =
    [Layout::Prefixed, Layout::WithAttrs, Layout::Lines, Layout::PrefixedLines, Layout::Opaque];

fn stream() -> impl Strategy<Value = (Vec<Vec<u8>>, Vec<Vec<u8>>)> {
    vec(prop_oneof![strategy::request(), strategy::reply()], 1..5)
        .prop_flat_map(|frames| (strategy::pieces(frames.concat()), Just(frames)))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::with_cases(128) })]

    #[test]
    fn records_come_back(sample in strategy::data_frame()) {
        let (compressed, layout, body) = match Request::decode(&sample.frame).unwrap() {
            Request::Text(f) => (f.is_compressed(), f.kind.layout(), f.body),
            Request::Binary(f) => (f.flags.compressed, f.ext.layout(), f.body),
            other => panic!("{other:?}"),
        };
        let mut body = body.to_vec();
        if compressed {
            body = snap::raw::Decoder::new().decompress_vec(&body).unwrap();
        }
        let records: Vec<_> = layout.records(&body).map(|r| r.unwrap().data).collect();
        prop_assert_eq!(records, sample.records);
    }

    #[test]
    fn requests_round_trip_and_need_all_their_room(frame in strategy::request()) {
        let request = Request::decode(&frame).unwrap();
        prop_assert_eq!(&encoded(|out| request.encode(out)), &frame);
        for room in 0..frame.len() {
            prop_assert!(request.encode(&mut vec![0; room]).is_err());
        }
    }

    #[test]
    fn replies_round_trip(frame in strategy::reply()) {
        prop_assert_eq!(&encoded(|out| Reply::decode(&frame).unwrap().encode(out)), &frame);
    }

    #[test]
    fn any_split_gives_the_same_frames((pieces, frames) in stream()) {
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for piece in pieces {
            buffer.extend(piece);
            while let Some((frame, rest)) = next_frame(&buffer, 1 << 16).unwrap() {
                found.push(frame.to_vec());
                buffer = rest.to_vec();
            }
        }
        prop_assert_eq!(found, frames);
    }

    #[test]
    fn a_damaged_frame_that_decodes_encodes_to_itself(mut frame in strategy::request(), at: prop::sample::Index, byte: u8) {
        *at.get_mut(&mut frame) = byte;
        if let Ok(request @ (Request::Text(_) | Request::Binary(_))) = Request::decode(&frame) {
            prop_assert_eq!(&encoded(|out| request.encode(out)), &frame);
        }
    }

    #[test]
    fn records_never_exceed_their_body(body in vec(prop_oneof![Just(0), 0..12u8], 0..60)) {
        for layout in LAYOUTS {
            let total: usize = layout.records(&body).flatten().map(|r| r.data.len()).sum();
            prop_assert!(total <= body.len());
        }
    }

    #[test]
    fn origins_round_trip(producer: u128, lane: u32, seq in 1..=u64::MAX, after: Option<u64>, from: Option<u64>) {
        let origin = Origin { producer, lane, seq, after, from };
        let attrs = encoded(|out| {
            let mut writer = Writer::new(out);
            origin.write(AttrWriter::new(&mut writer).pair("a", b""));
            writer.finish()
        });
        prop_assert!(attrs.len() <= 2 + Origin::MAX_LEN);
        prop_assert_eq!(Origin::parse(Attrs(&attrs)), Ok(Some(origin)));
    }
}
