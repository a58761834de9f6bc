//! Renames, copies, truncations, links and deletions.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use dp_uring::testing::wait_until;

use super::{Rig, assert_same, lines, sorted, unseen};
use crate::harness::Process;

const PATTERNS: [&str; 2] = ["logs/app.log", "logs/app.log*"];

#[test]
fn a_renamed_file_is_followed_while_its_writer_goes_on() {
    for pattern in PATTERNS {
        let rig = Rig::new();
        let mut old = rig.open("logs/app.log");
        old.write_all(lines("old", 0..10).as_bytes()).unwrap();
        let agent = rig.follow(&[pattern]);
        rig.wait_for("old 9 ");
        rig.rename("logs/app.log", "logs/app.log.1");
        rig.append("logs/app.log", lines("new", 0..10));
        rig.wait_for("new 9 ");
        old.write_all(lines("old", 10..20).as_bytes()).unwrap();
        let expected = lines("old", 0..10) + &lines("new", 0..10) + &lines("old", 10..20);
        rig.finish(agent, &[pattern], &expected);
    }
}

#[test]
fn a_file_renamed_between_runs_is_finished_before_the_new_one() {
    for (pattern, rotated) in PATTERNS.into_iter().zip(["logs/old/anything", "logs/app.log.1"]) {
        let rig = Rig::new();
        let mut old = rig.open("logs/app.log");
        old.write_all(lines("old", 0..10).as_bytes()).unwrap();
        rig.once(&[pattern]);
        fs::create_dir(rig.dir.path("logs/old")).unwrap();
        rig.rename("logs/app.log", rotated);
        rig.append("logs/app.log", lines("new", 0..10));
        old.write_all(lines("old", 10..20_000).as_bytes()).unwrap();
        rig.once(&[pattern]);
        assert_same(&rig.stored(), &(lines("old", 0..20_000) + &lines("new", 0..10)));
    }
}

#[test]
fn a_file_renamed_while_empty_is_still_followed() {
    let rig = Rig::new();
    let mut old = rig.open("logs/app.log");
    let agent = rig.follow(&["logs/app.log"]);
    rig.wait_for_files(1);
    rig.rename("logs/app.log", "logs/app.log.1");
    old.write_all(b"late\n").unwrap();
    rig.finish(agent, &["logs/app.log"], "late\n");
}

#[test]
fn unread_lines_come_from_the_copy_of_a_truncated_file() {
    for pattern in PATTERNS {
        let mut rig = Rig::new();
        rig.append("logs/app.log", lines("old", 0..10));
        let mut agent = rig.follow(&[pattern, "--memory", "1MiB"]);
        rig.wait_for("old 9 ");
        rig.stall();
        rig.append("logs/app.log", lines("old", 10..50_000));
        wait_until(|| rig.status()["backlog"][0]["bytes"].is_u64());
        unseen(&mut agent, || {
            rig.append("logs/app.log", lines("old", 50_000..50_010));
            rig.copy("logs/app.log", "logs/app.log.1");
            rig.dir.write("logs/app.log", lines("new", 0..51_000));
        });
        rig.release();
        rig.finish(agent, &[pattern], &(lines("old", 0..50_010) + &lines("new", 0..51_000)));
        assert_eq!(rig.status()["abandoned_bytes"], 0);
    }
}

#[test]
fn copying_and_truncating_between_runs_loses_and_repeats_nothing() {
    for pattern in PATTERNS {
        let rig = Rig::new();
        let mut expected = String::new();
        for tag in ["a", "b", "c"] {
            rig.append("logs/app.log", lines(tag, 0..5));
            rig.once(&[pattern]);
            rig.append("logs/app.log", lines(tag, 5..9));
            // Each copy overwrites the last in place.
            rig.copy("logs/app.log", "logs/app.log.1");
            rig.dir.write("logs/app.log", "");
            expected += &lines(tag, 0..9);
        }
        rig.once(&[pattern]);
        assert_same(&rig.stored(), &expected);
    }
}

#[test]
fn a_copy_seen_before_the_truncation_is_not_sent_again() {
    let (rig, args) = (Rig::new(), ["logs/app.log*"]);
    rig.append("logs/app.log", lines("old", 0..200));
    let agent = rig.follow(&args);
    rig.wait_for("old 199 ");
    rig.copy("logs/app.log", "logs/app.log.1");
    rig.wait_for_files(2);
    // These never reach the copy, so the agent ends up beyond its end.
    rig.append("logs/app.log", lines("old", 200..203));
    rig.wait_for("old 202 ");
    rig.dir.write("logs/app.log", lines("new", 0..3));
    rig.finish(agent, &args, &(lines("old", 0..203) + &lines("new", 0..3)));
}

#[test]
fn a_truncation_without_a_copy_is_reported() {
    let mut rig = Rig::new();
    rig.stall();
    let old = lines("old", 0..100_000);
    rig.append("logs/app.log", &old);
    let mut agent = rig.follow(&["logs/app.log", "--memory", "1MiB"]);
    rig.wait_for_files(1);
    unseen(&mut agent, || rig.dir.write("logs/app.log", lines("new", 0..10)));
    agent.wait_for_stderr("bytes are lost");
    rig.release();
    rig.wait_for("new 9 ");
    agent.terminate().success();
    let stored = rig.stored();
    let saved = stored.strip_suffix(&lines("new", 0..10)).unwrap();
    assert!(old.starts_with(saved));
    assert_eq!(rig.status()["abandoned_bytes"], old.len() - saved.len());
}

#[test]
fn the_hole_left_by_a_writer_that_keeps_its_offset_is_skipped() {
    let rig = Rig::new();
    let mut writer = File::create(rig.dir.path("logs/app.log")).unwrap();
    writer.write_all(lines("old", 0..10_000).as_bytes()).unwrap();
    let agent = rig.follow(&["logs/app.log"]);
    rig.wait_for("old 9999 ");
    writer.set_len(0).unwrap();
    writer.write_all(b"after a small hole\n").unwrap();
    rig.wait_for("small hole");
    // Reading a terabyte of zeros would not end in time.
    writer.set_len(1 << 40).unwrap();
    rig.append("logs/app.log", "after a large hole\n");
    let expected = lines("old", 0..10_000) + "after a small hole\nafter a large hole\n";
    rig.finish(agent, &["logs/app.log"], &expected);
}

#[test]
fn space_set_aside_at_the_end_is_read_once_it_is_filled() {
    let rig = Rig::new();
    let mut writer = File::create(rig.dir.path("logs/app.log")).unwrap();
    writer.set_len(1 << 20).unwrap();
    writer.write_all(b"one\n").unwrap();
    let agent = rig.follow(&["logs/app.log"]);
    rig.wait_for("one");
    writer.write_all(b"two\n").unwrap();
    rig.finish(agent, &["logs/app.log"], "one\ntwo\n");
}

#[test]
fn both_targets_of_a_link_are_read_once() {
    for args in [&["containers/*.log"][..], &["containers/*.log", "pods/*/*.log"]] {
        let rig = Rig::new();
        let mut old = rig.open("pods/x/0.log");
        old.write_all(b"first\n").unwrap();
        fs::create_dir(rig.dir.path("containers")).unwrap();
        symlink("../pods/x/0.log", rig.dir.path("containers/x.log")).unwrap();
        let agent = rig.follow(args);
        rig.wait_for("first");
        rig.rename("pods/x/0.log", "pods/x/0.log.20270101");
        old.write_all(b"while the link dangles\n").unwrap();
        rig.wait_for("dangles");
        rig.append("pods/x/0.log", "new target\n");
        rig.finish(agent, args, "first\nwhile the link dangles\nnew target\n");
    }
}

#[test]
fn a_link_that_is_pointed_elsewhere_and_back_repeats_nothing() {
    let rig = Rig::new();
    for (target, line) in [("a", "1\n"), ("b", "2\n"), ("a", "3\n")] {
        rig.append(target, line);
        symlink(rig.dir.path(target), rig.dir.path("next")).unwrap();
        rig.rename("next", "logs/current");
        rig.once(&["logs/current"]);
    }
    assert_eq!(sorted(&rig.stored()), "1\n2\n3\n");
}

fn holds_a_deleted_log(agent: &Process) -> bool {
    let links = fs::read_dir(format!("/proc/{}/fd", agent.pid())).unwrap().flatten();
    links.flat_map(|link| fs::read_link(link.path())).any(|to| to.ends_with("app.log (deleted)"))
}

/// Deletes a half-read file while the collector is stalled.
fn delete_half_read(rig: &mut Rig, text: &str, options: &[&str]) -> Process {
    rig.stall();
    rig.append("logs/app.log", text);
    let agent = rig.follow(&[&["logs/*.log", "--memory", "1MiB"], options].concat());
    rig.wait_for_files(1);
    rig.remove("logs/app.log");
    agent
}

#[test]
fn a_deleted_file_is_finished_and_closed() {
    let (mut rig, text) = (Rig::new(), lines("old", 0..100_000) + "no newline");
    let agent = delete_half_read(&mut rig, &text, &[]);
    assert!(holds_a_deleted_log(&agent));
    let backlog = &rig.status()["backlog"][0];
    assert!(backlog["path"].as_str().unwrap().ends_with("logs/app.log"));
    assert_eq!(backlog["bytes"], text.len());
    rig.release();
    wait_until(|| !holds_a_deleted_log(&agent));
    rig.finish(agent, &["logs/*.log"], &(text + "\n"));
    assert_eq!((&rig.status()["files"], &rig.status()["abandoned_bytes"]), (&0.into(), &0.into()));
}

#[test]
fn a_deleted_file_is_held_no_longer_than_asked() {
    let (mut rig, text) = (Rig::new(), lines("old", 0..100_000));
    let mut agent = delete_half_read(&mut rig, &text, &["--hold-deleted", "200ms"]);
    wait_until(|| !holds_a_deleted_log(&agent));
    wait_until(|| rig.status()["abandoned_bytes"].as_u64() > Some(0));
    rig.release();
    rig.wait_for_files(0);
    agent.terminate().success();
    assert!(text.starts_with(&rig.stored()));
    assert_eq!(rig.status()["abandoned_bytes"], text.len() - rig.stored().len());
}
