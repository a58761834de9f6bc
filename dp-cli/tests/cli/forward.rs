//! `dp serve --relay` and `dp forward`.

use std::io::Write;

use dp_uring::testing::wait_until;

use crate::harness::Scratch;

#[test]
fn a_relay_stores_each_record_once_through_kills_at_both_ends() {
    let scratch = Scratch::new();
    let mut upstream = scratch.serve("far", &[]);
    let to = upstream.listen.clone();
    let mut gateway = scratch.serve("near", &["--relay", &to]);
    let mut sender = scratch.spawn(&["send", "--ordered", "--to", &gateway.listen]);
    let records: Vec<_> = (0..40_000).map(|number| format!("record {number}")).collect();
    for (round, chunk) in records.chunks(4000).enumerate() {
        writeln!(sender.stdin(), "{}", chunk.join("\n")).unwrap();
        // Each kill comes when some of the round has been relayed, and no checkpoint has passed it.
        wait_until(|| scratch.read("far", &[]).len() > round * 4000);
        match round % 3 {
            2 => upstream = scratch.restart(upstream, &[]),
            _ => gateway = scratch.restart(gateway, &["--relay", &to]),
        }
    }
    sender.wait().success();
    wait_until(|| scratch.read("far", &[]).len() >= records.len());
    gateway.process.terminate().success();
    assert!(scratch.read("far", &[]) == records);
}

#[test]
fn refused_records_are_listed_and_replayed() {
    let scratch = Scratch::new();
    scratch.write("narrow.toml", "[limits]\nframe = '64KiB'\nbody = '64KiB'");
    let upstream = scratch.serve("far", &["--config", "narrow.toml"]);
    let gateway = scratch.serve("near", &["--relay", &upstream.listen]);
    let forward =
        |args: &[&str]| scratch.run(&[&["forward"], args, &["--from", &gateway.admin]].concat());
    let long = "x".repeat(100_000);
    scratch
        .run_with_input(&["send", "--to", &gateway.listen], format!("short\n{long}\n"))
        .success();

    wait_until(|| forward(&["list"]).success().lines().len() == 2);
    let rows: serde_json::Value =
        serde_json::from_slice(&forward(&["list", "--format", "json"]).stdout).unwrap();
    assert_eq!((&rows[0]["forwarder"], &rows[0]["records"]), (&"relay".into(), &1.into()));
    assert!(scratch.read("near/aside/relay", &[]) == [&*long]);
    forward(&["replay", "relay"]).failure(1, "0 delivered, 1 refused again");
    forward(&["replay", "kafka"]).failure(1, "without --kafka");
    forward(&["forget", "relay"]).failure(1, "it is running");

    let _upstream = scratch.restart(upstream, &[]);
    assert_eq!(forward(&["replay", "Relay"]).success().text(), "1 delivered\n");
    assert!(scratch.read("far", &[]) == ["short", &long]);
}

#[test]
fn a_wrong_forwarding_flag_is_a_usage_error() {
    let scratch = Scratch::new();
    let serve =
        |flags: &[&str]| scratch.run(&[&["serve", "--data", "data", "--dry-run"], flags].concat());
    serve(&["--kafka-topic", "logs"]).failure(2, "no brokers");
    serve(&["--relay", "upstream"]).failure(2, "not HOST:PORT");
    serve(&["--relay", "127.0.0.1:46801"]).failure(2, "this collector's own");
    serve(&["--advertise", "0.0.0.0"]).failure(2, "clients can reach");
}
