//! Child processes, and what they cost.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dp_benches::cost::{cpu_of, peak_rss_of};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

/// No measured program takes longer to end.
const PATIENCE: Duration = Duration::from_secs(600);

/// A child, which is killed on drop.
pub(crate) struct Process {
    pub(crate) child: Child,
    output: Option<BufReader<ChildStdout>>,
}

/// What a process cost in all.
pub(crate) struct Usage {
    /// Seconds, user and system.
    pub(crate) cpu: f64,
    /// Bytes.
    pub(crate) peak_rss: u64,
}

impl Process {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let mut child = command.spawn().with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { output: child.stdout.take().map(BufReader::new), child })
    }

    pub(crate) fn cpu(&self) -> Result<f64> {
        cpu_of(self.pid())
    }

    pub(crate) fn peak_rss(&self) -> Result<u64> {
        peak_rss_of(self.pid())
    }

    /// The next line of a piped standard output.
    pub(crate) fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        let read = self.output.as_mut().context("its output is not piped")?.read_line(&mut line)?;
        ensure!(read > 0, "it ended early");
        Ok(line.trim_end().into())
    }

    /// Writes a line to a piped standard input, and reads the answer.
    pub(crate) fn ask(&mut self, line: &str) -> Result<String> {
        writeln!(self.child.stdin.as_ref().context("its input is not piped")?, "{line}")?;
        self.read_line()
    }

    /// Closes its input, and waits for it to succeed.
    pub(crate) fn finish(mut self) -> Result<Usage> {
        self.child.stdin.take();
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let (started, mut peak_rss) = (Instant::now(), 0);
        // Sampled, because the figure that `wait4` gives starts from this process's own.
        while waitid(Id::Pid(self.pid()), flags)? == WaitStatus::StillAlive {
            ensure!(started.elapsed() < PATIENCE, "it is taking too long");
            peak_rss = self.peak_rss().unwrap_or(peak_rss);
            thread::sleep(Duration::from_millis(5));
        }
        let usage = Usage { cpu: self.cpu()?, peak_rss };
        let status = self.child.wait()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(usage)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
