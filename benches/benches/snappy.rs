//! Our snappy encoder beside `snap`, on frame bodies of each kind and size.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use dp_benches::corpus::{Generator, Kind};
use dp_proto::snappy;

/// Enough for every system to have its turn, and too much for the branch predictor to learn.
const TOTAL: usize = 3 << 20;

fn compress(criterion: &mut Criterion) {
    let full = Kind::ALL.map(|kind| (kind, 60 << 10));
    let small = [200, 1 << 10, 8 << 10].map(|size| (Kind::Logs, size));
    for (kind, size) in full.into_iter().chain(small) {
        let mut generator = Generator::new(kind, 1);
        let bodies: Vec<_> = (0..TOTAL / size).map(|_| generator.body(size)).collect();
        let bytes: usize = bodies.iter().map(Vec::len).sum();

        let (mut table, mut encoder) = (vec![0; snappy::TABLE_LEN], snap::raw::Encoder::new());
        let mut ours = |body: &[u8], out: &mut [u8]| snappy::compress(body, out, &mut table);
        let mut theirs = |body: &[u8], out: &mut [u8]| encoder.compress(body, out).ok();
        let encoders: [(_, &mut Encode<'_>); 2] = [("dp", &mut ours), ("snap", &mut theirs)];

        let mut group = criterion.benchmark_group(format!("snappy/{kind:?}/{size}"));
        group.throughput(Throughput::Bytes(bytes as u64));
        let mut output = vec![0; 128 << 10];
        for (name, encode) in encoders {
            let mut all = || -> usize {
                let sizes = bodies.iter().map(|body| encode(black_box(body), &mut output));
                sizes.map(|size| size.expect("the output has room")).sum()
            };
            println!("snappy/{kind:?}/{size}/{name}: ratio {:.2}", bytes as f64 / all() as f64);
            group.bench_function(name, |bencher| bencher.iter(&mut all));
        }
        group.finish();
    }
}

type Encode<'a> = dyn FnMut(&[u8], &mut [u8]) -> Option<usize> + 'a;

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(800));
    targets = compress
}
criterion_main!(benches);
