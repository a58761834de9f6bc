//! Servers that refuse, fail, or know nothing of marks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dp_uring::Code;
use dp_uring::testing::{Action, Mode, TestServer, wait_until};
use serde_json::Value;

use super::{assert_same, lines, status};
use crate::harness::{Process, Scratch};
use crate::send::{noise, stored};

fn spawn(dir: &Scratch, servers: &[&TestServer], args: &[&str]) -> Process {
    let to: Vec<_> = servers.iter().map(|server| server.address().to_string()).collect();
    let common = ["tail", "--to", &to.join(","), "--state", "state", "--poll", "50ms"];
    dir.spawn(&[&common[..], args].concat())
}

#[test]
fn without_marks_a_lost_acknowledgement_repeats_a_frame_and_loses_nothing() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    let text = lines("a", 0..10_000);
    dir.write("app.log", &text);
    server.script([Action::Ack, Action::StoreAndCut, Action::Ack, Action::Cut]);
    spawn(&dir, &[&server], &["--once", "app.log"]).wait().success();
    let mut frames: Vec<_> = server.arrivals().into_iter().filter(|frame| frame.stored).collect();
    assert!(frames.remove(1).records == frames[1].records);
    assert!(frames.iter().flat_map(|frame| &frame.records).eq(text.lines().map(str::as_bytes)));
}

#[test]
fn with_marks_a_lost_acknowledgement_repeats_nothing() {
    let (dir, server) = (Scratch::new(), TestServer::start());
    server.keep_marks();
    let text = lines("a", 0..20_000);
    dir.write("app.log", &text);
    let full = Action::Refuse(Code::FULL, String::new());
    server.script([Action::Ack, Action::StoreAndCut, Action::Ack, Action::Ack, full]);
    spawn(&dir, &[&server], &["--once", "app.log"]).wait().success();
    assert_same(&stored(&server), &text);
}

#[test]
fn a_refusal_holds_one_input_and_says_why() {
    // The agent itself retries the first code, and the sender the second.
    for code in [Code::NOT_ALLOWED, Code::UNCONFIGURED_ID] {
        let (dir, server) = (Scratch::new(), TestServer::start());
        server.keep_marks();
        let refusing = Arc::new(AtomicBool::new(true));
        let flag = refusing.clone();
        server.on_frame(move |frame| match frame.stream == "bad" && flag.load(Relaxed) {
            true => Action::Refuse(code, "ask the operator".into()),
            false => Action::Ack,
        });
        let input = |name| format!("[[input]]\npaths = ['{name}.log']\nstream = '{name}'\n");
        dir.write("tail.toml", input("bad") + &input("good"));
        let (bad, good) = (lines("bad", 0..50_000), lines("good", 0..50_000));
        dir.write("bad.log", &bad);
        dir.write("good.log", &good);
        let args = ["--config", "tail.toml", "--memory", "1MiB", "--timeout", "2s"];

        let mut agent = spawn(&dir, &[&server], &args);
        agent.wait_for_stderr("stream \"bad\" is held");
        server.wait_until(|server| stored(server) == good);
        wait_until(|| {
            status(&dir)["held"][0]["reason"].as_str().is_some_and(|why| why.contains("operator"))
        });
        agent.terminate().success();
        let once = [&args[..], &["--once"]].concat();
        spawn(&dir, &[&server], &once).wait().failure(1, "ask the operator");

        let mut agent = spawn(&dir, &[&server], &args);
        agent.wait_for_stderr("is held");
        refusing.store(false, Relaxed);
        agent.wait_for_stderr("is accepted again");
        server.wait_until(|server| server.stored().len() >= 100_000);
        agent.terminate().success();
        assert_same(&stored(&server), &(good + &bad));
        assert_eq!(status(&dir)["held"], Value::Array(Vec::new()));
    }
}

#[test]
fn a_record_too_large_for_the_server_is_divided_in_its_place() {
    let cases: [(String, &[&str]); 2] =
        [(noise(1, 2, 200_000), &[]), (noise(2, 2000, 100), &["--multiline", "^last"])];
    for (large, options) in cases {
        let (dir, server) = (Scratch::new(), TestServer::start_with(|c| c.limits.frame = 64 << 10));
        let text = format!("first\n{large}last\n");
        dir.write("app.log", &text);
        spawn(&dir, &[&server], &[&["--once", "app.log"], options].concat()).wait().success();
        assert!(stored(&server).replace('\n', "") == text.replace('\n', ""));
    }
}

#[test]
fn the_next_collector_takes_over_and_nothing_is_lost() {
    let (dir, mut first, second) = (Scratch::new(), TestServer::start(), TestServer::start());
    first.keep_marks();
    second.keep_marks();
    let text = lines("a", 0..30_000);
    dir.write("app.log", &text);
    first.script([Action::Ack, Action::Ack]);
    first.on_frame(|_| Action::Ignore);
    let mut agent = spawn(&dir, &[&first, &second], &["--once", "app.log"]);
    first.wait_until(|server| server.arrivals().len() > 4);
    assert_eq!(second.accepted(), 0);
    first.set_mode(Mode::Down);
    agent.wait().success();
    assert_same(&(stored(&first) + &stored(&second)), &text);
}
