//! Giving a test a process to itself.

use std::process::Command;
use std::{env, fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Runs the calling test again in a child, and there runs `case`. Gives the parent the child's log.
pub(crate) fn alone(case: impl FnOnce()) -> Option<String> {
    const CHILD: &str = "DP_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        case();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
    let output = child.env(CHILD, "1").env_remove("DP_IO").output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{log}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
    Some(log)
}

/// For each thread whose name starts so, its time on a core and how often it was given one.
pub(crate) fn activity(name: &str) -> Vec<String> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let ours = tasks.filter(|task| read(task.join("comm")).starts_with(name));
    ours.map(|task| read(task.join("schedstat"))).collect()
}

/// This thread and those that it starts refuse themselves io_uring, as a container's default
/// profile does.
pub(crate) fn forbid_io_uring() {
    let filter = SeccompFilter::new(
        [(libc::SYS_io_uring_setup, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM as u32),
        env::consts::ARCH.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}
