//! Which files are read, and in what order.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::{Duration, SystemTime};

use dp_uring::testing::wait_until;

use super::{Rig, assert_same, lines, sorted};
use crate::harness::Process;

#[test]
fn a_directory_is_searched_by_name_and_oldest_first() {
    let rig = Rig::new();
    for (name, hours) in [("a.log", 1), ("deep/er/b.log", 3), ("c.log", 2)] {
        rig.append(&format!("logs/{name}"), format!("{name}\n"));
        let modified = SystemTime::now() - Duration::from_secs(hours * 3600);
        rig.open(&format!("logs/{name}")).set_modified(modified).unwrap();
    }
    for name in ["notes.txt", "debug.log", "tmp/d.log", ".hidden.log"] {
        rig.append(&format!("logs/{name}"), "unwanted\n");
    }
    let args = ["logs", "--name", r"\.log$", "--exclude", "debug*", "--exclude", "logs/tmp"];
    // With an hour between polls, only a notification can bring the later file.
    let agent = rig.dir.spawn(&rig.args(&[&args[..], &["--poll", "1h"]].concat()));
    rig.wait_for("a.log");
    rig.append("logs/new/folder/e.log", "e.log\n");
    rig.wait_for("e.log");
    rig.append("logs/c.log", "more\n");
    rig.finish(agent, &args, "deep/er/b.log\nc.log\na.log\ne.log\nmore\n");
}

#[test]
fn compressed_files_and_the_agents_own_are_left_alone() {
    let rig = Rig::new();
    rig.append("logs/app.log", "text\n");
    rig.append("logs/app.log.2.gz", "by its name\n");
    rig.append("logs/app.log.3", b"\x1F\x8B\x08\0\nby its content\n");
    let args = ["tail", "--local", "logs/data", "--state", "logs/state", "--once", "logs"];
    for _ in 0..2 {
        let said = rig.dir.run(&args).success().stderr;
        assert!(said.contains("app.log.2.gz: it is compressed") && said.contains("gzip"), "{said}");
    }
    assert_eq!(rig.dir.read("logs/data", &[]), ["text"]);
}

#[test]
fn logs_in_the_state_directory_are_not_passed_over_in_silence() {
    let rig = Rig::new();
    rig.append("state/app.log", "text\n");
    rig.dir.run(&rig.args(&["--once", "state/*.log"])).failure(1, "a directory of its own");
}

#[test]
fn what_is_missing_or_unreadable_is_said_once_and_tried_again() {
    let (rig, args) = (Rig::new(), ["later/*.log", "logs/*.log"]);
    // A link to itself cannot be read even by root.
    symlink("loop.log", rig.dir.path("logs/loop.log")).unwrap();
    rig.dir.run(&rig.args(&["--once", args[1]])).failure(1, "not every file could be read");
    let agent = rig.follow(&args);
    for number in 0..3 {
        rig.append(&format!("logs/{number}.log"), lines("a", number..number + 1));
        rig.wait_for(&format!("a {number} "));
    }
    rig.append("next", lines("a", 3..4));
    rig.rename("next", "logs/loop.log");
    rig.wait_for("a 3 ");
    rig.append("later/app.log", lines("a", 4..5));
    let said = rig.finish(agent, &args, &lines("a", 0..5)).stderr;
    assert_eq!(said.matches("later/*.log").count(), 1, "{said}");
    assert_eq!(said.matches("cannot read").count(), 1, "{said}");
}

#[test]
fn from_the_end_skips_only_what_was_there_at_first() {
    let (rig, args) = (Rig::new(), ["logs/*.log", "--from", "end"]);
    rig.append("logs/a.log", "history\nhalf ");
    let mut agent = rig.follow(&args);
    rig.wait_for_files(1);
    rig.append("logs/a.log", "a line\n");
    rig.wait_for("half a line");
    agent.terminate().success();
    rig.append("logs/b.log", "made while the agent was away\n");
    rig.once(&args);
    assert_eq!(rig.stored(), "half a line\nmade while the agent was away\n");
}

#[test]
fn a_large_file_does_not_keep_a_small_one_waiting() {
    let rig = Rig::new();
    rig.append("logs/large.log", lines("large", 0..50_000));
    rig.append("logs/small.log", "small\n");
    rig.once(&["logs"]);
    assert!(rig.stored().lines().position(|line| line == "small").unwrap() < 10_000);
}

#[test]
fn thousands_of_files_need_few_descriptors() {
    let rig = Rig::new();
    let mut expected = String::new();
    for number in 0..5000 {
        let text = lines(&format!("file{number}"), 0..10);
        rig.append(&format!("logs/{number}.log"), &text);
        expected += &text;
    }
    let mut limited = Command::new("sh");
    limited.args(["-c", "ulimit -n 128 && exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_dp")]);
    limited.args(rig.args(&["logs/*.log"])).current_dir(rig.dir.path(""));
    let mut agent = Process::spawn(limited);
    wait_until(|| rig.stored().len() >= expected.len());
    rig.append("logs/0.log", "one more\n");
    rig.wait_for("one more");
    let said = agent.terminate().success().stderr;
    assert!(!said.contains("WARN"), "{said}");
    assert_same(&sorted(&rig.stored()), &sorted(&(expected + "one more\n")));
}

#[test]
fn a_toml_file_gives_each_input_its_own_stream_and_options() {
    let rig = Rig::new();
    rig.append("etc/logs/app.log", "A 1\n more\n");
    let inputs = r#"
        [[input]]
        paths = ["logs/*.log"]
        stream = "lines"

        [[input]]
        paths = ["logs"]
        group = "shop"
        multiline = "^A"
        multiline_timeout = "10ms"
        max_line = "1KiB"
        encoding = "gbk"
        format = "json"
    "#;
    rig.dir.write("etc/tail.toml", format!("\u{FEFF}{}", inputs.replace('\n', "\r\n")));
    for _ in 0..2 {
        rig.once(&["--config", "etc/tail.toml"]);
    }
    assert_eq!(rig.dir.read("data", &["--stream", "lines"]), ["A 1", " more"]);
    let [record] = &rig.dir.read("data", &["--group", "shop"])[..] else { panic!() };
    assert_eq!(super::json(record)["context"], "A 1\n more");

    rig.dir.write("etc/tail.toml", inputs.replace("max_line", "longest"));
    rig.dir
        .run(&rig.args(&["--config", "etc/tail.toml"]))
        .failure(2, "line 11")
        .failure(2, "longest");
}

#[test]
fn wrong_settings_are_usage_errors() {
    let rig = Rig::new();
    for (args, text) in [
        (&["logs", "--encoding", "klingon"][..], "unknown encoding"),
        (&["logs", "--multiline", "("], "unclosed group"),
        (&["logs", "--name", "*.log"], "`name` must be a regular expression"),
        (&["logs", "--metrics", "9100"], "expected IP:PORT"),
        (&["--config", "none.toml"], "cannot read none.toml"),
        (&["logs/[a"], "unclosed character class"),
        (&["logs", "--max-line", "1"], "line limit"),
        (&["logs", "--poll", "0s"], "poll interval"),
        (&["logs", "--stream", "a&b"], "a&b"),
        (&["logs", "--ack", "none"], "acknowledg"),
        (&[], "PATH"),
    ] {
        rig.dir.run(&rig.args(args)).failure(2, text);
    }
}
