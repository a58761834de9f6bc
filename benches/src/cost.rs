//! The CPU time and memory of a running process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

/// CPU seconds so far, of every thread. The kernel's io_uring workers are threads too.
pub fn cpu_of(pid: Pid) -> Result<f64> {
    seconds(ClockId::pid_cpu_clock_id(pid)?)
}

/// The most bytes that have been resident.
pub fn peak_rss_of(pid: Pid) -> Result<u64> {
    memory_of(pid, "VmHWM")
}

/// A size in the kernel's status of a process, in bytes.
pub fn memory_of(pid: Pid, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    Ok(line.context("it has ended")?.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}

/// CPU seconds of this process so far.
pub fn own_cpu() -> Result<f64> {
    seconds(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

fn seconds(clock: ClockId) -> Result<f64> {
    Ok(Duration::from(clock.now()?).as_secs_f64())
}
