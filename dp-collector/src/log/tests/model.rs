//! Seeded runs of stores, stops, crashes and seeks, beside plain lists.

use super::*;

#[test]
fn every_way_of_reading_agrees_with_a_list() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let options = Options { segment_size: 1024 << random.u32(0..7), ..options() };
        let mut dir = scratch();
        let mut log = Log::open(&dir, options.clone()).unwrap();
        let (mut all, mut streams) = (Vec::new(), BTreeMap::<_, Vec<(u64, String)>>::new());
        let mut clock = 1000;
        for _ in 0..20 {
            let mut outcomes = Vec::new();
            for _ in 0..random.usize(1..20) {
                let stream = (random.u8(..6) * random.u8(..2)).to_string();
                // The clock is stepped back now and then.
                clock = clock + random.u64(0..10) - 2;
                let pad = random.usize(..700);
                let lines: Vec<_> = (0..random.usize(1..4))
                    .map(|n| format!("{}-{n}-{:pad$}", all.len(), ""))
                    .collect();
                let body = lines.join("\n");
                let message = Message { received_ms: clock, ..message(&stream, &body) };
                outcomes.push(enqueue(&log, &message, false));
                streams.entry(stream).or_default().extend(lines.iter().map(|l| (clock, l.clone())));
                all.extend(lines);
            }
            outcomes.into_iter().for_each(|wait| wait.blocking_recv().unwrap().result.unwrap());
            if random.u8(..4) == 0 {
                let crashed = random.bool().then(|| copy(&dir));
                drop(log);
                dir = crashed.unwrap_or(dir);
                log = Log::open(&dir, options.clone()).unwrap();
            }

            let (stream, stored) = random.choice(&streams).unwrap();
            let offset = random.usize(..=stored.len());
            let mut seen = read_channel(&log, &channel(stream), offset as u64);
            seen.records.retain(|&(found, _)| found >= offset as u64);
            let texts = stored.iter().map(|(_, text)| text.clone());
            let records = (0..).zip(texts).skip(offset).collect();
            assert_eq!(seen, Seen { records, gaps: vec![] }, "seed {seed}");

            let time = random.u64(990..clock + 20);
            let expected = stored.iter().take_while(|&&(received, _)| received < time).count();
            assert_eq!(
                log.offset_at(&channel(stream), time).unwrap(),
                expected as u64,
                "seed {seed}"
            );
        }
        assert_eq!(read_dir(&dir).texts(), all, "seed {seed}");
        assert_eq!(drain(&mut log.reader(0)).texts(), all, "seed {seed}");
        for info in log.channels().unwrap() {
            assert_eq!(info.start..info.end, 0..streams[&info.channel.stream].len() as u64);
        }
    }
}

#[test]
fn readers_follow_a_writer_across_segments() {
    let dir = scratch();
    let log = Log::open(&dir, Options { segment_size: 4096, ..options() }).unwrap();
    let expected: Vec<_> = (0..2000).map(|n| n.to_string()).collect();
    std::thread::scope(|scope| {
        for mut reader in [log.reader(0), Reader::open(&dir).unwrap()] {
            let expected = &expected;
            scope.spawn(move || {
                let mut seen = Seen::default();
                wait_until(|| {
                    reader.wait(Duration::from_secs(1));
                    while seen.take(reader.read().unwrap()) {}
                    seen.records.len() >= expected.len()
                });
                assert!(seen.texts() == *expected && seen.gaps.is_empty());
            });
        }
        expected.iter().for_each(|text| put(&log, "s", text));
    });
}

#[test]
fn a_channel_of_more_runs_than_are_taken_at_once_is_read_whole() {
    let dir = scratch();
    let log = Log::open(&dir, options()).unwrap();
    let filler = "x".repeat(1100);
    for n in 0..1500 {
        put(&log, "a", &n.to_string());
        put(&log, "b", &filler);
    }
    let records = (0..1500).map(|n| (n, n.to_string())).collect();
    assert_eq!(read_channel(&log, &channel("a"), 0), Seen { records, gaps: vec![] });
}
