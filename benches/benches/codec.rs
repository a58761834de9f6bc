//! What a frame costs apart from compression: building it, reading it, and its reply.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use dp_benches::corpus::{Generator, Kind};
use dp_core::sender::Answer;
use dp_proto::{Attrs, BinaryFrame, BinaryReply, Layout, Origin, RecordWriter, Reply, Request};

const NAMES: Attrs<'_> = Attrs(b"groupId=plant&streamId=boiler");
const ORIGIN: Origin =
    Origin { producer: u128::MAX / 3, lane: 1, seq: 1_000_001, after: Some(1_000_000), from: None };

fn encode(records: &[Vec<u8>], out: &mut [u8]) -> usize {
    let mut body = RecordWriter::new(Layout::Prefixed);
    for record in records {
        body.append(&mut out[BinaryFrame::BODY_OFFSET..], record).expect("room");
    }
    let head = BinaryFrame { count: records.len() as u16, ..BinaryFrame::default() };
    let origin = black_box(ORIGIN);
    head.encode_around(out, body.len(), |attrs| origin.write(attrs.pairs(NAMES))).expect("room")
}

fn decode(frame: &[u8]) -> (usize, Option<Origin>) {
    let Ok(Request::Binary(frame)) = Request::decode(frame) else { panic!("not type 7") };
    let count = frame.ext.layout().count(frame.body).expect("records");
    (count, Origin::parse(frame.attrs).expect("attributes"))
}

fn frames(criterion: &mut Criterion) {
    let records = Generator::new(Kind::Logs, 1).records(1 << 20);
    let mut out = vec![0; 1 << 20];
    for count in [1, 50, 400] {
        let records = &records[..count];
        let len = encode(records, &mut out);
        let frame = out[..len].to_vec();
        assert_eq!(decode(&frame), (count, Some(ORIGIN)));

        let mut group = criterion.benchmark_group(format!("frame/{count} records"));
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function("encode", |b| {
            b.iter(|| encode(black_box(records), black_box(&mut out)))
        });
        group.bench_function("decode", |b| b.iter(|| decode(black_box(&frame))));
        group.finish();
    }
}

fn replies(criterion: &mut Criterion) {
    let stock = b"dpIp=192.0.2.1&rtms=1800000000000&groupId=plant&streamId=boiler&sdkVersion=dp";
    for (name, attrs) in [("dp", &b"dpMark=1000001"[..]), ("stock", stock)] {
        let mut out = [0; 256];
        let len = BinaryReply { uniq: 7, attrs: Attrs(attrs) }.encode(&mut out).expect("room");
        let read = || Answer::of(&Reply::decode(black_box(&out[..len])).expect("a reply"));
        assert_eq!(read().id, Some(7));
        criterion.bench_function(&format!("reply/{name}"), |bencher| bencher.iter(read));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(500));
    targets = frames, replies
}
criterion_main!(benches);
