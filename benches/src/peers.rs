//! The stock peers of `interop/`, which run only in a network namespace.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::lab::Lab;
use crate::process::Process;

/// Set inside the namespace, to why InLong's Java code is missing, or to nothing.
const INSIDE: &str = "DP_MEASURE_INLONG_MISSING";

/// Whether this is the second run of a case, in the namespace.
pub(crate) fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Starts and stops peers.
pub(crate) struct Peers {
    session: Option<Process>,
    folder: TempDir,
    pub(crate) has_inlong: bool,
}

impl Peers {
    /// Outside the namespace this runs the case `name` again inside it, and gives `None`.
    pub(crate) fn enter(lab: &Lab, name: &str) -> Result<Option<Self>> {
        let Ok(missing) = env::var(INSIDE) else {
            let missing = Process::start(peer("prepare").stdout(Stdio::piped()))?.read_line()?;
            let mut again = peer("isolated");
            again.arg(env::current_exe()?).arg(name).env(INSIDE, missing);
            return Process::start(&mut again)?.finish().map(|_| None);
        };
        if !missing.is_empty() {
            println!("NOT MEASURED: the Java SDK and DataProxy. {missing}");
        }
        let session = Some(Process::start(piped(&mut peer("session")))?);
        Ok(Some(Self { session, folder: lab.folder()?, has_inlong: missing.is_empty() }))
    }

    /// Runs a function of `interop/peers.sh`. Its words cannot hold spaces.
    pub(crate) fn call(&mut self, command: &str) -> Result<String> {
        self.session.as_mut().map_or(Ok(String::new()), |session| session.ask(command))
    }

    pub(crate) fn pid(&mut self, name: &str) -> Result<Pid> {
        Ok(Pid::from_raw(self.call(&format!("pid_of {name}"))?.parse()?))
    }

    /// A file of lines for the SDKs to send, small enough not to hide their own use of memory.
    pub(crate) fn corpus(&self, kind: Kind) -> Result<PathBuf> {
        let path = self.folder.path().join(format!("{kind:?}"));
        let mut lines = Vec::new();
        Generator::new(kind, 1).record_size(150).write_lines(&mut lines, 3 << 20)?;
        fs::write(&path, lines)?;
        Ok(path)
    }
}

impl Drop for Peers {
    /// Killing the session would leave its peers running.
    fn drop(&mut self) {
        _ = self.session.take().map(Process::finish);
    }
}

/// A program that sends as many records as each line of its input says, and answers with its cost.
pub(crate) struct Sdk(Process);

impl Sdk {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        Process::start(piped(command)).map(Self)
    }

    /// `flags` are those of `interop/go/sdk`.
    pub(crate) fn go(flags: &str, corpus: &Path) -> Result<Self> {
        let mut command = peer("go_sdk");
        command.args(flags.split(' ')).arg(corpus).stderr(Stdio::null());
        Self::start(command.env("GOMAXPROCS", env::var("GOMAXPROCS").unwrap_or("1".into())))
    }

    pub(crate) fn java(corpus: &Path) -> Result<Self> {
        let mut command = peer("java_sdk");
        // It keeps its list of nodes in the working directory.
        command.current_dir(corpus.with_file_name(""));
        Self::start(command.args(["-DlimitSeconds=600", "Sdk", "load"]).arg(corpus))
    }

    /// Gives the figures of these names.
    pub(crate) fn run<const N: usize>(
        &mut self,
        records: u64,
        names: [&str; N],
    ) -> Result<[f64; N]> {
        let answer: serde_json::Value = serde_json::from_str(&self.0.ask(&records.to_string())?)?;
        ensure!(names.iter().all(|name| answer[name].is_number()), "it answered {answer}");
        Ok(names.map(|name| answer[name].as_f64().unwrap_or_default()))
    }
}

fn peer(function: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../interop/peer"));
    command.arg(function);
    command
}

fn piped(command: &mut Command) -> &mut Command {
    command.stdin(Stdio::piped()).stdout(Stdio::piped())
}
