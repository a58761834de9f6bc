//! Scratch directories and child processes. Children are killed when their handle is dropped.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};

use dp_uring::testing::wait_until;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

/// A temporary directory, which is the working directory of every command run through it.
pub(crate) struct Scratch(TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dp"));
        command.args(args).current_dir(self.0.path()).env_remove("DP_LOG");
        command
    }

    /// Runs `dp` to its end with nothing on standard input.
    #[track_caller]
    pub(crate) fn run(&self, args: &[&str]) -> Finished {
        self.spawn(args).wait()
    }

    /// Runs `dp` to its end with `input` on standard input.
    #[track_caller]
    pub(crate) fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Finished {
        let mut process = self.spawn(args);
        // A command may exit without reading it all; its exit code says why.
        let _ = process.stdin().write_all(input.as_ref());
        process.wait()
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(self.command(args))
    }

    /// Starts `dp serve --data DATA` on free ports, and waits until it listens.
    #[track_caller]
    pub(crate) fn serve(&self, data: &str, extra: &[&str]) -> Server {
        let any = "127.0.0.1:0";
        self.serve_on(data, [any, any, any], extra)
    }

    /// Kills `server` if it still runs, and starts another on the same directory and ports.
    #[track_caller]
    pub(crate) fn restart(&self, mut server: Server, extra: &[&str]) -> Server {
        server.process.kill();
        self.serve_on(&server.data, [&server.listen, &server.http, &server.admin], extra)
    }

    #[track_caller]
    fn serve_on(&self, data: &str, [listen, http, admin]: [&str; 3], extra: &[&str]) -> Server {
        let args = ["serve", "--data", data, "--listen", listen, "--http", http, "--admin", admin];
        Server::ready(self.spawn(&[&args[..], extra].concat()), data)
    }

    /// What `dp read --data DATA` prints, as lines.
    #[track_caller]
    pub(crate) fn read(&self, data: &str, extra: &[&str]) -> Vec<String> {
        self.run(&[&["read", "--data", data], extra].concat()).success().lines()
    }
}

/// A running collector and the addresses it took.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) listen: String,
    pub(crate) http: String,
    pub(crate) admin: String,
    data: String,
}

impl Server {
    /// Waits for the line in which `dp serve` gives its addresses.
    #[track_caller]
    pub(crate) fn ready(mut process: Process, data: &str) -> Self {
        wait_until(|| {
            assert!(process.is_running(), "dp serve ended: {}", process.stderr());
            process.stdout().ends_with(b"\n")
        });
        let line: serde_json::Value = serde_json::from_slice(&process.stdout()).unwrap();
        let [listen, http, admin] =
            ["listen", "http", "admin"].map(|key| line[key].as_str().unwrap_or("off").to_owned());
        Self { process, listen, http, admin, data: data.to_owned() }
    }
}

/// A running child. Its output goes to files, so it never blocks on a pipe.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let sink = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        command.stdin(Stdio::piped()).stdout(sink(&stdout)).stderr(sink(&stderr));
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().unwrap()
    }

    /// Standard output so far.
    pub(crate) fn stdout(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    /// Standard error so far.
    pub(crate) fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub(crate) fn wait_for_stderr(&self, text: &str) {
        wait_until(|| self.stderr().contains(text));
    }

    pub(crate) fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once the child is reaped, its id may belong to another process.
        if self.is_running() {
            kill_process(self.pid(), signal).unwrap();
        }
    }

    /// `kill -9`, and waits until it is gone.
    pub(crate) fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGTERM and waits for the end. Standard input stays open meanwhile.
    #[track_caller]
    pub(crate) fn terminate(&mut self) -> Finished {
        self.signal(Signal::TERM);
        self.finish()
    }

    /// Closes standard input and waits for the end.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> Finished {
        drop(self.child.stdin.take());
        self.finish()
    }

    #[track_caller]
    fn finish(&mut self) -> Finished {
        wait_until(|| !self.is_running());
        let code = self.child.wait().unwrap().code();
        Finished { code, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- standard error of process {}\n{}", self.child.id(), self.stderr());
        }
    }
}

pub(crate) struct Finished {
    /// `None` when a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts the exit code, and that standard error holds `text`.
    #[track_caller]
    pub(crate) fn failure(self, code: i32, text: &str) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        assert!(self.stderr.contains(text), "no {text:?} in: {}", self.stderr);
        self
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.stdout.clone()).unwrap()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.text().split_terminator('\n').map(str::to_owned).collect()
    }
}
