//! Each stated limit, and that a client which meets one does not hold up the others.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use dp_proto::{Code, TextType};
use dp_uring::Io;
use dp_uring::server::{Config, Outcome};

use crate::client::{DP, GO, JAVA, compressed, frame, prefixed, snappy, text};
use crate::rig::{Rig, config};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn small_memory(config: &mut Config) {
    config.threads = 1;
    (config.limits.frame, config.limits.memory) = (256 * KIB, 2 * MIB);
}

on_both!(
    a_frame_may_reach_the_limit_and_not_pass_it,
    a_body_may_expand_to_the_limit_and_not_past_it,
    attributes_and_names_are_bounded,
    connections_past_the_limit_are_turned_away,
    idle_connections_hold_no_buffers,
    an_idle_connection_is_closed_but_not_one_that_waits_for_us,
    a_half_sent_frame_runs_out_of_time_however_it_trickles,
    a_client_that_never_reads_is_paused_and_then_closed,
    unfinished_frames_are_evicted_to_keep_the_memory_limit,
    a_slow_sink_makes_senders_wait_within_the_memory_limit,
    many_stalled_senders_are_kept_and_lose_nothing,
);

fn a_frame_may_reach_the_limit_and_not_pass_it(io: Io) {
    let rig = Rig::start(io);
    let record = vec![b'x'; 4 * MIB - frame(DP, "s", 0, b"").len() + 1];
    let mut client = rig.connect();
    assert_eq!(client.ask(&frame(DP, "s", 1, &record[1..])), None);
    // The length field is enough to be turned away.
    client.send(&frame(DP, "s", 2, &record)[..4]).assert_closed();
    rig.wait_for(|stats| (stats.frames, stats.malformed) == (1, 1));
}

fn a_body_may_expand_to_the_limit_and_not_past_it(io: Io) {
    let rig = Rig::start_with(io, |config| config.limits.body = 100 * KIB);
    let mut client = rig.connect();
    let of_size = |len: usize| compressed(&snappy(&prefixed(&[&vec![0; len - 4]])));
    assert_eq!(client.ask(&of_size(100 * KIB + 1)), Some(Code::LENGTH_MISMATCH));
    assert_eq!(client.ask(&of_size(100 * KIB)), None);
    assert_eq!(rig.take().len(), 1);
}

fn attributes_and_names_are_bounded(io: Io) {
    let rig = Rig::start(io);
    let mut client = rig.connect();
    let mut ask = |attrs: String| client.ask(&text(TextType::Lines, &attrs, b"x"));
    for (excess, expected) in [(0, None), (1, Some(Code::BAD_ATTRS))] {
        let pairs: String = (0..254 + excess).map(|key| format!("&k{key}=v")).collect();
        assert_eq!(ask(format!("groupId=g&wid=1{pairs}")), expected);
        assert_eq!(ask(format!("groupId=g&k={}", "v".repeat(29_988 + excess))), expected);
        assert_eq!(ask(format!("groupId={}", "g".repeat(255 + excess))), expected);
    }
}

fn connections_past_the_limit_are_turned_away(io: Io) {
    let rig = Rig::start_with(io, |config| config.limits.connections = 2);
    let [mut first, mut second, mut third] = [(); 3].map(|()| rig.connect());
    third.assert_closed();
    first.ping();
    second.ping();
    drop(first);
    rig.wait_for(|stats| (stats.connections, stats.over_limit) == (1, 1));
    rig.connect().ping();
}

fn idle_connections_hold_no_buffers(io: Io) {
    let rig = Rig::start(io);
    let large = frame(JAVA, "s", 1, &[b'x'; 100 * KIB]);
    let mut clients: Vec<_> = (0..100).map(|_| rig.connect()).collect();
    assert!(clients.iter_mut().all(|client| client.ask(&large).is_none()));
    rig.wait_for(|stats| (stats.connections, stats.frames, stats.memory) == (100, 100, 0));
}

fn an_idle_connection_is_closed_but_not_one_that_waits_for_us(io: Io) {
    let rig = Rig::start_with(io, |config| config.limits.idle = Duration::from_secs(1));
    let (mut held, mut blocked) = (rig.connect(), rig.connect());
    held.send(&frame(DP, "held", 1, b"x"));
    blocked.send(&frame(DP, "blocked", 1, b"x"));
    let ack = rig.take_acks(1).remove(0);
    rig.connect().assert_closed();
    ack.finish(Outcome::stored());
    rig.unblock();
    assert_eq!([held.reply().error(), blocked.reply().error()], [None; 2]);
}

fn a_half_sent_frame_runs_out_of_time_however_it_trickles(io: Io) {
    let rig = Rig::start_with(io, |config| config.limits.frame_time = Duration::from_secs(1));
    let (mut slow, mut other) = (rig.connect(), rig.connect());
    let failed = frame(DP, "s", 1, &[b'x'; 6000]).iter().any(|byte| {
        thread::sleep(Duration::from_millis(10));
        other.ping();
        slow.0.write_all(&[*byte]).is_err()
    });
    assert!(failed && rig.take().is_empty());
    rig.wait_for(|stats| (stats.timed_out, stats.connections) == (1, 1));
}

fn a_client_that_never_reads_is_paused_and_then_closed(io: Io) {
    let rig = Rig::start_with(io, |config| {
        config.threads = 1;
        config.socket.send_buffer = Some(16 * KIB);
        config.limits.frame_time = Duration::from_secs(1);
    });
    let (mut deaf, mut other) = (rig.connect(), rig.connect());
    // The reply to type 4 is as large as the request.
    let echo = text(TextType::Echo, "groupId=g", &[b'x'; 32 * KIB]);
    thread::scope(|scope| {
        let writer = scope.spawn(|| (0..4096).any(|_| deaf.0.write_all(&echo).is_err()));
        while !writer.is_finished() {
            other.ping();
            assert!(rig.stats().memory < 16 * MIB as u64);
            thread::sleep(Duration::from_millis(5));
        }
        assert!(writer.join().unwrap());
    });
    rig.wait_for(|stats| (stats.timed_out, stats.memory) == (1, 0));
}

fn unfinished_frames_are_evicted_to_keep_the_memory_limit(io: Io) {
    let rig = Rig::start_with(io, small_memory);
    let mut other = rig.connect();
    let half = &frame(DP, "s", 1, &[b'x'; 200 * KIB])[..100 * KIB];
    let mut hoarders = Vec::new();
    for count in 1..=40 {
        hoarders.push(rig.connect());
        hoarders.last_mut().unwrap().send(half);
        rig.wait_for(|stats| stats.bytes >= count * half.len() as u64);
        assert!(rig.stats().memory <= 3 * MIB as u64 / 2);
    }
    hoarders[0].assert_closed();
    assert_eq!(other.ask(&frame(DP, "s", 1, &[b'x'; 200 * KIB])), None);
    assert!(rig.stats().evicted >= 25);
}

fn a_slow_sink_makes_senders_wait_within_the_memory_limit(io: Io) {
    const FRAMES: u32 = 2000;
    let rig = Rig::start_with(io, small_memory);
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let readers: Vec<_> = (0..8)
            .map(|_| {
                let mut client = rig.connect();
                let mut writer = client.split();
                scope.spawn(move || {
                    (0..FRAMES).for_each(|uniq| {
                        writer.send(&frame(GO, "held", uniq, &[b'x'; 100]));
                    })
                });
                scope
                    .spawn(move || (0..FRAMES).all(|uniq| client.reply().outcome() == (uniq, None)))
            })
            .collect();
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                thread::sleep(Duration::from_millis(20));
                let acks = rig.take_acks(0);
                // Each waiting frame costs over 256 bytes, and all would cost over 4 MiB.
                assert!(acks.len() < 2 * MIB / 256);
                acks.into_iter().for_each(|ack| ack.finish(Outcome::stored()));
            }
        });
        let answered = readers.into_iter().all(|reader| reader.join().unwrap_or(false));
        done.store(true, Ordering::Relaxed);
        assert!(answered);
    });
    assert_eq!(rig.stats().evicted, 0);
}

fn many_stalled_senders_are_kept_and_lose_nothing(io: Io) {
    let rig = Rig::start_with(io, small_memory);
    let frames = [1, 2, 3, 4].map(|uniq| frame(DP, "blocked", uniq, &[b'x'; 8 * KIB])).concat();
    let mut clients: Vec<_> = (0..100).map(|_| rig.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.send(&frames));
    rig.wait_for(|stats| stats.memory > MIB as u64 / 2);
    rig.unblock();
    for client in &mut clients {
        assert!((1..=4).all(|uniq| client.reply().outcome() == (uniq, None)));
    }
}

#[test]
fn settings_out_of_range_are_named() {
    let error = |change: fn(&mut Config)| {
        let mut config = config(Io::Auto);
        change(&mut config);
        config.check().unwrap_err().to_string()
    };
    assert!(error(|config| config.threads = 0).contains("threads is 0"));
    assert!(error(|config| config.limits.frame = 100).contains("at least 65536"));
    assert!(error(|config| config.limits.memory = MIB).contains("raise it"));
    assert!(error(|config| config.limits.idle = Duration::ZERO).contains("idle"));
    assert!(error(|config| config.require_signature = true).contains("no secret"));
}
