//! `dp tail` against a real collector.

mod crash;
mod finding;
mod identity;
mod records;
mod rotation;
mod servers;
mod state;

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;

use dp_uring::testing::wait_until;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Finished, Process, Scratch, Server};

/// A scratch directory with a collector that stores into it.
struct Rig {
    server: Server,
    dir: Scratch,
}

impl Rig {
    fn new() -> Self {
        let dir = Scratch::new();
        fs::create_dir(dir.path("logs")).unwrap();
        Self { server: dir.serve("data", &[]), dir }
    }

    fn args<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        [&["tail", "--to", &self.server.listen, "--state", "state"], args].concat()
    }

    fn follow(&self, args: &[&str]) -> Process {
        self.dir.spawn(&self.args(&[&["--poll", "50ms"], args].concat()))
    }

    #[track_caller]
    fn once(&self, args: &[&str]) -> Finished {
        self.dir.run(&self.args(&[&["--once"], args].concat())).success()
    }

    fn open(&self, name: &str) -> File {
        fs::create_dir_all(self.dir.path(name).parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(self.dir.path(name)).unwrap()
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.open(name).write_all(bytes.as_ref()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.dir.path(from), self.dir.path(to)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::copy(self.dir.path(from), self.dir.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.dir.path(name)).unwrap();
    }

    /// What the collector holds, one record to a line.
    fn stored(&self) -> String {
        self.dir.run(&["read", "--data", "data"]).success().text()
    }

    /// The records themselves, which may hold newlines.
    fn records(&self) -> Vec<String> {
        let lines = self.dir.read("data", &["--format", "json"]);
        let record = |line: &String| json(line)["record"].as_str().unwrap().to_owned();
        lines.iter().map(record).collect()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(|| self.stored().contains(text));
    }

    /// Waits for `expected`, stops the agent, and checks that one more run adds nothing.
    #[track_caller]
    fn finish(&self, mut agent: Process, args: &[&str], expected: &str) -> Finished {
        wait_until(|| self.stored().len() >= expected.len());
        let finished = agent.terminate().success();
        self.once(args);
        assert_same(&self.stored(), expected);
        finished
    }

    fn status(&self) -> Value {
        status(&self.dir)
    }

    #[track_caller]
    fn wait_for_files(&self, count: usize) {
        wait_until(|| self.status()["files"] == count);
    }

    fn stall(&mut self) {
        self.server.process.signal(Signal::STOP);
    }

    fn release(&mut self) {
        self.server.process.signal(Signal::CONT);
    }
}

/// `dp status` of the agent, or null before there is any.
fn status(dir: &Scratch) -> Value {
    let status = dir.run(&["status", "--state", "state", "--format", "json"]);
    serde_json::from_slice(&status.stdout).unwrap_or_default()
}

/// Runs `change` while the agent cannot look.
fn unseen(agent: &mut Process, change: impl FnOnce()) {
    agent.signal(Signal::STOP);
    let stat = format!("/proc/{}/stat", agent.pid());
    wait_until(|| fs::read_to_string(&stat).unwrap().contains(") T "));
    change();
    agent.signal(Signal::CONT);
}

/// Numbered lines that compress badly, so that a few fill the sender's memory.
fn lines(tag: &str, numbers: Range<u64>) -> String {
    let noise = |number: u64| u128::from(number + 1).wrapping_mul(u128::MAX / 1_000_003 * 617_283);
    numbers.map(|number| format!("{tag} {number} {:032x}\n", noise(number))).collect()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn sorted(text: &str) -> String {
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    lines.sort_unstable();
    lines.concat()
}

/// Names the first difference, rather than printing megabytes.
#[track_caller]
fn assert_same(stored: &str, expected: &str) {
    let counts = (stored.lines().count(), expected.lines().count());
    for (index, (stored, expected)) in stored.lines().zip(expected.lines()).enumerate() {
        assert_eq!(stored, expected, "line {index}; stored and expected lines: {counts:?}");
    }
    assert_eq!(counts.0, counts.1, "lines stored and expected");
}
