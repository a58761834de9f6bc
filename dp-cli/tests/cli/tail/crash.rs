//! Kills the agent and the collector at random while a writer appends and rotates.
//!
//! `DP_TAIL_KILLS` sets the number of kills and `DP_TAIL_SEED` the random choices.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use dp_uring::testing::wait_until;
use fastrand::Rng;

use super::{Rig, assert_same, lines};
use crate::harness::Scratch;

const LOGS: [&str; 2] = ["renamed", "copied"];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Appends in pieces that end anywhere in a line, and returns each file's number of lines.
fn write(dir: &Scratch, log: &str, mut rng: Rng, stop: &AtomicBool, limit: Duration) -> Vec<u64> {
    let (path, start) = (dir.path(format!("logs/{log}.log")), Instant::now());
    let mut counts = Vec::new();
    while !stop.load(Ordering::Relaxed) && start.elapsed() < limit {
        let generation = counts.len();
        if generation > 0 {
            let rotated = path.with_extension(format!("log.{generation}"));
            if log == "renamed" {
                std::fs::rename(&path, rotated).unwrap();
            } else {
                std::fs::copy(&path, rotated).unwrap();
                std::fs::write(&path, "").unwrap();
            }
        }
        let mut file = std::fs::File::options().create(true).append(true).open(&path).unwrap();
        counts.push(rng.u64(1..6000));
        let text = lines(&format!("{log}-{generation}"), 0..counts[generation]);
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            let most = if rng.u8(..20) == 0 { 100_000 } else { 3000 };
            let piece = rest.split_off(..rng.usize(1..=most).min(rest.len())).unwrap();
            file.write_all(piece).unwrap();
            thread::sleep(Duration::from_millis(rng.u64(..10)));
        }
    }
    counts
}

#[test]
fn every_line_is_stored_once_and_in_order_through_kills() {
    let (kills, seed) = (setting("DP_TAIL_KILLS", 16), setting("DP_TAIL_SEED", 1));
    let Rig { mut server, dir } = Rig::new();
    let address = server.listen.clone();
    let args = ["tail", "--to", &address, "--state", "state", "--poll", "50ms", "logs/*.log*"];
    let (mut rng, stop) = (Rng::with_seed(seed), AtomicBool::new(false));
    let mut agent = dir.spawn(&args);

    let (server, counts) = thread::scope(|scope| {
        let limit = Duration::from_secs(10 + kills);
        let writers = LOGS.map(|log| {
            let (dir, rng, stop) = (&dir, rng.fork(), &stop);
            scope.spawn(move || write(dir, log, rng, stop, limit))
        });
        for _ in 0..kills {
            // Most die young. Some live to save positions that are then out of date.
            let most = if rng.u8(..8) == 0 { 1500 } else { 300 };
            thread::sleep(Duration::from_millis(rng.u64(..most)));
            assert!(agent.is_running(), "{}", agent.stderr());
            if rng.bool() {
                agent.kill();
                assert!(!agent.stderr().contains("bytes are lost"), "{}", agent.stderr());
                agent = dir.spawn(&args);
            } else {
                server = dir.restart(server, &[]);
            }
        }
        stop.store(true, Ordering::Relaxed);
        (server, writers.map(|writer| writer.join().unwrap()))
    });

    let rig = Rig { server, dir };
    wait_until(|| rig.status()["running"] == true);
    agent.kill();
    rig.once(&["logs/*.log*"]);
    let stored = rig.stored();
    let mut by_file = std::collections::HashMap::<&str, String>::new();
    for line in stored.split_inclusive('\n') {
        *by_file.entry(line.split(' ').next().unwrap()).or_default() += line;
    }
    for (log, counts) in LOGS.iter().zip(&counts) {
        for (generation, &count) in counts.iter().enumerate() {
            let tag = format!("{log}-{generation}");
            assert_same(&by_file.remove(&*tag).unwrap_or_default(), &lines(&tag, 0..count));
        }
    }
    assert_eq!(by_file.keys().next(), None, "lines that nobody wrote");
    assert_eq!(rig.status()["abandoned_bytes"], 0);
    let files = counts.iter().map(Vec::len).sum::<usize>();
    println!("{kills} kills, {files} files, {} lines", stored.lines().count());
}
