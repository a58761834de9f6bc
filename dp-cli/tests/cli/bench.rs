//! `dp bench`.

use dp_uring::Code;
use dp_uring::testing::{Action, TestServer};
use serde_json::Value;

use crate::harness::Scratch;

fn bench(dir: &Scratch, flags: &str) -> Value {
    let line = format!("bench --local data --format json {flags}");
    serde_json::from_slice(&dir.run(&line.split(' ').collect::<Vec<_>>()).success().stdout).unwrap()
}

#[test]
fn it_reports_what_was_stored() {
    let dir = Scratch::new();
    let report = bench(&dir, "--duration 1h --records 1001 --threads 3 --streams 2 --size 40");
    assert_eq!(report["records"], 1001);
    let latency = |name: &str| report["latency_us"][name].as_u64().unwrap();
    assert!(0 < latency("p50") && latency("p50") <= latency("max"));
    let stored = ["bench0", "bench1"].map(|stream| dir.read("data", &["--stream", stream]));
    assert_eq!(stored.each_ref().map(Vec::len), [501, 500]);
    assert!(stored.concat().iter().all(|record| record.len() == 40));
}

#[test]
fn a_rate_spreads_the_records_over_time() {
    let report = bench(&Scratch::new(), "--duration 1h --records 31 --rate 100");
    assert_eq!(report["records"], 31);
    assert!(report["seconds"].as_f64().unwrap() >= 0.3);
}

#[test]
fn a_refusal_ends_it_with_an_error() {
    let server = TestServer::start();
    server.script([Action::Refuse(Code::NOT_ALLOWED, "go away".into())]);
    let to = server.address().to_string();
    let args = ["bench", "--to", &to, "--duration", "1h", "--rate", "10"];
    assert!(Scratch::new().run(&args).failure(1, "go away").stdout.is_empty());
}
