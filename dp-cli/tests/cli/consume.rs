//! `dp consume` and `dp group`.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use dp_uring::testing::wait_until;
use serde_json::{Value, json};

use crate::groups::{groups, has_no_lag, lines, put, wait_for, worker};
use crate::harness::{Finished, Process, Scratch, Server};
use crate::wire::Connection;

fn group(scratch: &Scratch, server: &Server, args: &[&str]) -> Finished {
    scratch.run(&[&["group"], args, &["--from", &server.admin]].concat())
}

#[track_caller]
fn drain(scratch: &Scratch, server: &Server, flags: &str) -> Vec<String> {
    worker(scratch, server, &format!("--until-idle 1ms {flags}")).wait().success().lines()
}

#[test]
fn a_group_goes_on_where_it_stopped_and_prints_as_dp_read_does() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    put(&server, "s", 0..2);
    assert_eq!(drain(&scratch, &server, ""), ["s 0", "s 1"]);
    let server = scratch.restart(server, &[]);
    assert!(drain(&scratch, &server, "").is_empty());

    let records: [&[u8]; 2] = [b"\"quoted\"", b"\xff"];
    Connection::to(&server.listen).ask("groupId=g&streamId=s&city=深圳", &records);
    let stored = scratch.read("data", &["--format", "json"]);
    assert_eq!(drain(&scratch, &server, "--format JSON"), stored[2..]);
}

#[test]
fn a_group_keeps_its_streams_and_refuses_a_worker_that_wants_others() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    ["a", "b", "c"].into_iter().for_each(|stream| put(&server, stream, 0..1));
    assert_eq!(drain(&scratch, &server, "--stream c --stream a").len(), 2);
    ["a", "b"].into_iter().for_each(|stream| put(&server, stream, 1..2));
    assert_eq!(drain(&scratch, &server, ""), ["a 1"]);
    assert!(drain(&scratch, &server, "--stream a --stream c").is_empty());
    for flags in ["--stream b", "--kind live"] {
        worker(&scratch, &server, flags).wait().failure(1, "another kind or other streams");
    }
}

#[test]
fn history_only_ends_by_itself_and_live_only_starts_at_the_end() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    put(&server, "s", 0..2);
    group(&scratch, &server, &["create", "n", "--kind", "history"]).success();
    group(&scratch, &server, &["create", "now", "--kind", "live"]).success();
    put(&server, "s", 2..3);
    put(&server, "later", 0..1);
    assert_eq!(worker(&scratch, &server, "").wait().success().lines(), ["s 0", "s 1"]);
    assert!(worker(&scratch, &server, "").wait().success().stdout.is_empty());

    let listed = group(&scratch, &server, &["list"]).success().lines();
    let words: Vec<_> = listed.iter().map(|line| Vec::from_iter(line.split_whitespace())).collect();
    assert_eq!(words[1], ["n", "history", "finished", "0", "1", "0"]);
    assert_eq!(words[2], ["now", "live", "live", "0", "2", "2"]);
    let args = ["consume", "--from", &server.admin, "--name", "now", "--until-idle", "1ms"];
    let live = BTreeSet::from_iter(scratch.run(&args).success().lines());
    assert_eq!(Vec::from_iter(live), ["later 0", "s 2"]);
}

#[test]
fn seeking_moves_stopped_and_running_workers() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    let seek = |args: &[&str]| group(&scratch, &server, &[&["seek", "n", "--to"], args].concat());
    put(&server, "s", 0..4);
    std::thread::sleep(Duration::from_millis(50));
    let between = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    put(&server, "s", 4..6);
    put(&server, "t", 0..1);
    assert_eq!(drain(&scratch, &server, "").len(), 7);

    seek(&["3"]).failure(1, "g/t/0 runs from offset 0 to 1");
    seek(&["0", "--stream", "none"]).failure(1, "no such channel");
    seek(&["2027-01-04 12:00:00"]).failure(2, "a UTC time");
    assert!(has_no_lag(&groups(&server).show("n").unwrap()));
    seek(&["3", "--stream", "s"]).success();
    assert_eq!(drain(&scratch, &server, ""), ["s 3", "s 4", "s 5"]);
    seek(&[&between, "--stream", "s", "--partition", "0"]).success();
    assert_eq!(drain(&scratch, &server, ""), ["s 4", "s 5"]);
    seek(&["1h ago"]).success();
    assert_eq!(drain(&scratch, &server, "").len(), 7);
    seek(&["Start"]).success();
    seek(&["end", "--stream", "s"]).success();

    let mut running = worker(&scratch, &server, "--tag w");
    wait_for(&server, "it has caught up", has_no_lag);
    seek(&["5", "--stream", "s"]).success();
    wait_until(|| lines(&running) == ["t 0", "s 5"]);
    wait_for(&server, "it is live again", |it| has_no_lag(it) && it.channels[0].owner.is_some());
    let shown = group(&scratch, &server, &["show", "n", "--format", "json"]).success();
    let shown: Value = serde_json::from_slice(&shown.stdout).unwrap();
    assert_eq!(shown["workers"][0]["client"], shown["channels"][0]["owner"]);
    assert_eq!(shown["channels"][0]["checkpoint"], json!(6));

    group(&scratch, &server, &["delete", "n"]).failure(1, "has 1 worker(s)");
    group(&scratch, &server, &["create", "n"]).failure(1, "exists already");
    running.terminate().success();
    group(&scratch, &server, &["delete", "n"]).success();
    let server = scratch.restart(server, &[]);
    group(&scratch, &server, &["show", "n"]).failure(1, "there is no group \"n\"");
}

#[test]
fn a_checkpoint_never_passes_what_was_written_to_standard_output() {
    let scratch = Scratch::new();
    let server = scratch.serve("data", &[]);
    (0..200).for_each(|frame| put(&server, "s", 1000 * frame..1000 * (frame + 1)));
    let piped = || {
        let mut command = scratch.command(&["consume", "--from", &server.admin, "--name", "n"]);
        command.args(["--checkpoint-interval", "10ms", "--heartbeat-timeout", "3s"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        (BufReader::new(child.stdout.take().unwrap()), child)
    };
    let checkpoint = || groups(&server).show("n").unwrap().channels[0].checkpoint;

    // Its reader goes away, as `head` does.
    let (output, mut child) = piped();
    assert_eq!(output.lines().next().unwrap().unwrap(), "s 0");
    assert!(child.wait().unwrap().success());
    assert_eq!(checkpoint(), 0);

    // Its reader stalls, and it is killed in the middle of a write.
    let (mut output, mut child) = piped();
    let read = output.by_ref().lines().take(60_000).count();
    wait_for(&server, "a checkpoint is stored", |group| group.channels[0].checkpoint > 0);
    child.kill().unwrap();
    child.wait().unwrap();
    let written = read + output.bytes().filter(|byte| matches!(byte, Ok(b'\n'))).count();
    wait_for(&server, "its connection is gone", |it| it.workers.iter().all(|it| !it.connected));
    let stored = checkpoint();
    assert!(stored <= written as u64 && written < 200_000, "{stored} of {written}");

    // The next worker is not idle while the dead one's channel has yet to reach it.
    let rest = drain(&scratch, &server, "");
    assert!(rest.into_iter().eq((stored..200_000).map(|number| format!("s {number}"))));
}

#[test]
fn a_worker_outlasts_a_killed_collector_without_repeating_a_record() {
    let scratch = Scratch::new();
    let mut server = scratch.serve("data", &[]);
    let mut running = worker(&scratch, &server, "--heartbeat-timeout 2m");
    for round in 0..3 {
        put(&server, "s", round..round + 1);
        wait_until(|| lines(&running).len() as u64 > round);
        server = scratch.restart(server, &[]);
    }
    wait_for(&server, "all is stored", has_no_lag);
    assert_eq!(running.terminate().success().lines(), ["s 0", "s 1", "s 2"]);
}

#[test]
fn wrong_parameters_end_the_command_with_their_cause() {
    let scratch = Scratch::new();
    scratch.write("token", "\u{feff}sesame\r\n");
    let mut server = scratch.serve("data", &["--admin-token-file", "token"]);
    put(&server, "s", 0..1);
    worker(&scratch, &server, "").wait().failure(1, "it needs a token");
    group(&scratch, &server, &["list"]).failure(1, "token");
    let mut command = scratch.command(&["consume", "--from", &server.admin, "--name", "n"]);
    command.env("DP_ADMIN_TOKEN", "hunter2");
    let refused = Process::spawn(command).wait().failure(1, "it refuses this token");
    assert!(!refused.stderr.contains("hunter2"));
    assert_eq!(drain(&scratch, &server, "--token-file token"), ["s 0"]);

    worker(&scratch, &server, "--heartbeat-timeout 1ms").wait().failure(2, "from 100ms to 10m");
    scratch.run(&["consume", "--from", &server.admin, "--name", ""]).failure(2, "a group's name");
    scratch.run(&["consume", "--from", "127.0.0.1", "--name", "n"]).failure(2, "HOST:PORT");

    // The port stays this test's own: a frozen collector accepts and never answers.
    server.process.signal(rustix::process::Signal::STOP);
    let flags = "--until-idle 1ms --heartbeat-timeout 100ms";
    worker(&scratch, &server, flags).wait().failure(1, "it does not answer");
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_settings_are_checked_and_their_values_never_shown() {
    let scratch = Scratch::new();
    let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let brokers = own.local_addr().unwrap().to_string();
    let run = |flags: &[&str]| {
        scratch.run(&[&["consume", "--name", "n", "--kafka", &brokers], flags].concat())
    };
    run(&["--topic", ""]).failure(2, "cannot be empty");
    run(&["--topic", "t", "--kafka-option", "enable.auto.commit=true"]).failure(2, "the worker's");
    scratch.write("settings", "\u{feff}\r\n# comment\rSASL.Pasword = hunter2");
    let failed = run(&["--topic", "t", "--kafka-options-file", "settings"]);
    assert!(!failed.failure(2, "the Kafka option sasl.pasword").stderr.contains("hunter2"));
}
