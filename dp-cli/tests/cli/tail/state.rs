//! The state directory, and the collector's marks.

use std::fs;

use dp_uring::testing::wait_until;

use super::{Rig, assert_same, json, lines};

const APP: [&str; 1] = ["logs/app.log"];
const POSITIONS: &str = "state/positions.json";

/// Sends `more` and then takes the state back, as a crash before the next save would.
fn send_and_forget(rig: &Rig, more: &str) {
    let state = fs::read(rig.dir.path(POSITIONS)).unwrap();
    rig.append("logs/app.log", more);
    rig.once(&APP);
    rig.dir.write(POSITIONS, state);
}

#[test]
fn the_collectors_mark_prevents_repeats_although_batches_fall_differently() {
    for (forgotten, added) in [(5, 0), (5, 5), (20_000, 0), (20_000, 20_000)] {
        let rig = Rig::new();
        rig.append("logs/app.log", lines("a", 0..10));
        rig.once(&APP);
        send_and_forget(&rig, &lines("a", 10..10 + forgotten));
        rig.append("logs/app.log", lines("a", 10 + forgotten..10 + forgotten + added));
        rig.once(&APP);
        assert_same(&rig.stored(), &lines("a", 0..10 + forgotten + added));
    }
}

/// As after a power cut that took the end of the log with it.
#[test]
fn a_mark_never_hides_lines_that_replaced_the_ones_it_stands_for() {
    for replaced in [3, 10, 30] {
        let rig = Rig::new();
        rig.append("logs/app.log", lines("kept", 0..200));
        rig.once(&APP);
        send_and_forget(&rig, &lines("old", 0..10));
        rig.dir.write("logs/app.log", lines("kept", 0..200) + &lines("new", 0..replaced));
        rig.once(&APP);
        let expected = lines("kept", 0..200) + &lines("old", 0..10) + &lines("new", 0..replaced);
        assert_same(&rig.stored(), &expected);
    }
}

#[test]
fn a_mark_never_hides_lines_from_another_stream() {
    let rig = Rig::new();
    rig.append("logs/app.log", "one\n");
    rig.once(&APP);
    send_and_forget(&rig, "two\n");
    rig.once(&["logs/app.log", "--stream", "second"]);
    assert_eq!(rig.dir.read("data", &["--stream", "second"]), ["two"]);
}

#[test]
fn damaged_state_is_kept_and_never_makes_the_agent_skip() {
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [Damage; 3] =
        [|_| Vec::new(), |state| vec![0; state.len()], |state| state[..state.len() / 2].to_vec()];
    let (rig, args) = (Rig::new(), ["logs/app.log", "--from", "end"]);
    rig.append("logs/app.log", lines("a", 0..1));
    rig.once(&APP);
    for (number, damage) in (1..).zip(damages) {
        let damaged = damage(&fs::read(rig.dir.path(POSITIONS)).unwrap());
        rig.dir.write(POSITIONS, &damaged);
        rig.append("logs/app.log", lines("a", number..number + 1));
        let said = rig.once(&args).stderr;
        let kept = said.split("kept as ").nth(1).unwrap().split(';').next().unwrap();
        assert_eq!(fs::read(rig.dir.path(kept)).unwrap(), damaged);
        assert_same(&rig.stored(), &lines("a", 0..number + 1));
    }

    rig.dir.write(POSITIONS, "");
    rig.dir.write("state/positions.previous.json", "");
    rig.once(&args);
    assert_same(&rig.stored(), &lines("a", 0..4).repeat(2));
}

#[test]
fn the_first_version_of_the_state_is_still_understood() {
    let rig = Rig::new();
    let logs = rig.dir.path("logs").canonicalize().unwrap();
    let fixture = include_str!("positions-1.json");
    rig.dir.write(POSITIONS, fixture);
    rig.dir.write("state/lock", "");
    assert_eq!(rig.status()["running"], false);

    let (unsealed, _) = fixture.rsplit_once(r#","checksum""#).unwrap();
    let fixture = unsealed.replace("/var/log", logs.to_str().unwrap()) + "}";
    rig.dir.write(POSITIONS, &fixture);
    rig.append("logs/日志 100%.log", lines("a", 0..210));
    rig.once(&["logs"]);
    assert_same(&rig.stored(), &lines("a", 200..210));

    rig.dir.write(POSITIONS, fixture.replace("\"version\":1", "\"version\":2"));
    rig.dir.run(&rig.args(&APP)).failure(1, "version 2");
}

#[test]
fn a_second_agent_is_refused() {
    let rig = Rig::new();
    rig.append("logs/app.log", "one\n");
    let agent = rig.follow(&APP);
    rig.wait_for("one");
    rig.dir.run(&rig.args(&APP)).failure(1, "another agent");
    assert_eq!(rig.status()["running"], true);
    rig.finish(agent, &APP, "one\n");
    assert_eq!(rig.status()["running"], false);
}

#[test]
fn nothing_is_sent_under_an_id_that_is_not_saved() {
    let rig = Rig::new();
    rig.append("logs/app.log", "one\n");
    fs::create_dir_all(rig.dir.path("state/positions.next.json")).unwrap();
    let agent = rig.follow(&APP);
    agent.wait_for_stderr("cannot save");
    assert_eq!(rig.stored(), "");
    fs::remove_dir(rig.dir.path("state/positions.next.json")).unwrap();
    rig.finish(agent, &APP, "one\n");
}

#[test]
fn files_long_gone_are_forgotten() {
    let rig = Rig::new();
    let saved = || json(&fs::read_to_string(rig.dir.path(POSITIONS)).unwrap())["files"].clone();
    rig.append("logs/app.log", "one\n");
    rig.once(&APP);
    rig.remove("logs/app.log");
    rig.once(&APP);
    assert!(saved()[0]["parked"].is_u64());
    rig.once(&["logs/app.log", "--forget-after", "0s"]);
    assert_eq!(saved(), json("[]"));
}

#[test]
fn the_agent_outlasts_its_timeout_and_a_single_run_does_not() {
    let mut rig = Rig::new();
    rig.server.process.kill();
    rig.append("logs/app.log", lines("a", 0..10));
    let args = ["logs/app.log", "--timeout", "200ms"];
    rig.dir.run(&rig.args(&[&args[..], &["--once"]].concat())).failure(1, "370 bytes are left");
    let agent = rig.follow(&args);
    agent.wait_for_stderr("cannot send to");
    rig.server = rig.dir.restart(rig.server, &[]);
    rig.finish(agent, &APP, &lines("a", 0..10));
}

#[test]
fn the_backlog_shows_in_the_metrics_and_the_status() {
    let mut rig = Rig::new();
    rig.stall();
    rig.append("logs/a\"b.log", "12345\n");
    let agent = rig.follow(&["logs", "--metrics", "127.0.0.1:0"]);
    agent.wait_for_stderr("/metrics");
    let said = agent.stderr();
    let url = said.split_whitespace().find(|word| word.ends_with("/metrics")).unwrap();
    let address = url.trim_start_matches("http://").trim_end_matches("/metrics");
    let metrics = || crate::wire::get(address, "/metrics", "").1;
    wait_until(|| metrics().contains("dp_tail_backlog_bytes 6\n"));
    let text = metrics();
    let file = text.lines().find(|line| line.starts_with("dp_tail_file_backlog_bytes{")).unwrap();
    assert!(file.contains(r#"logs/a\"b.log""#) && file.ends_with("} 6"), "{file}");
    assert!(text.contains("dp_tail_abandoned_bytes_total 0\n"), "{text}");
    rig.wait_for_files(1);
    assert!(rig.dir.run(&["status", "--state", "state"]).success().text().contains("b.log"));
    rig.release();
    wait_until(|| metrics().contains("dp_tail_records_total 1\n"));
}
