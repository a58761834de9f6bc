//! `dp send` and `dp tail` on large files, beside the least that such a job could do.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread;

use anyhow::{Result, bail, ensure};
use dp_benches::corpus::{Generator, Kind};
use tempfile::TempDir;

use crate::ack_server::AckServer;
use crate::lab::Lab;
use crate::process::{Process, Usage};

const GB: u64 = 1_000_000_000;

/// A file repeats this much text, which is far more than a frame or a cache can hold.
const STRETCH: u64 = 50_000_000;

pub(super) fn against_bare_loop(lab: &Lab) -> Result<()> {
    beside_bare_loop(lab, Kind::Logs, GB)
}

pub(super) fn corpora(lab: &Lab) -> Result<()> {
    let kinds = [Kind::HeldOutLogs, Kind::Json, Kind::Noise];
    kinds.into_iter().try_for_each(|kind| beside_bare_loop(lab, kind, GB / 4))
}

fn beside_bare_loop(lab: &Lab, kind: Kind, size: u64) -> Result<()> {
    let job = Job::new(lab, kind, size)?;
    let peaks = RefCell::new([Vec::new(), Vec::new()]);
    let note = |side: usize, usage: Usage| {
        peaks.borrow_mut()[side].push(mebibytes(usage.peak_rss));
        job.per_million(&usage)
    };
    lab.compare(
        &format!("A file of {} MB, {kind:?}", size / 1_000_000),
        "CPU-s per million lines",
        &mut [
            ("read, split, snap, write", &mut || Ok(job.per_million(&job.bare()?))),
            ("dp send", &mut || Ok(note(0, job.send(&[])?))),
            ("dp tail", &mut || Ok(note(1, job.tail(&[])?))),
        ],
    )?;
    lab.table("Peak RSS", "MiB", ["dp send", "dp tail"].into_iter().zip(peaks.into_inner()));
    Ok(())
}

pub(super) fn options(lab: &Lab) -> Result<()> {
    let job = Job::new(lab, Kind::Logs, GB / 4)?;
    let tail = |args: &[&str]| Ok(job.per_million(&job.tail(args)?));
    lab.compare(
        "dp tail with options, 250 MB of logs",
        "CPU-s per million lines",
        &mut [
            ("raw", &mut || tail(&[])),
            ("--format json", &mut || tail(&["--format", "json"])),
            ("--fields, three", &mut || tail(&["--fields", "a b c", "--delimiter", " "])),
            ("--multiline", &mut || tail(&["--multiline", "^[^\t]"])),
            ("--encoding gbk", &mut || tail(&["--encoding", "gbk"])),
            ("dp send from a pipe", &mut || Ok(job.per_million(&job.pipe()?))),
        ],
    )
}

/// One run each, since memory hardly varies.
pub(super) fn memory(lab: &Lab) -> Result<()> {
    let job = Job::new(lab, Kind::Logs, 10 * GB)?;
    let runs = [
        ("dp send", job.send(&[])?),
        ("dp tail", job.tail(&[])?),
        ("dp tail --format json", job.tail(&["--format", "json"])?),
    ];
    let rows = runs.map(|(name, usage)| (name, vec![mebibytes(usage.peak_rss)]));
    lab.table("Peak RSS with a file of 10 GB", "MiB", rows);
    Ok(())
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// A file in the page cache, and a server to send it to.
struct Job<'a> {
    lab: &'a Lab,
    path: PathBuf,
    lines: u64,
    server: RefCell<AckServer>,
    _folder: TempDir,
}

impl<'a> Job<'a> {
    fn new(lab: &'a Lab, kind: Kind, size: u64) -> Result<Self> {
        let (folder, mut text) = (lab.folder()?, Vec::new());
        let lines = Generator::new(kind, 1).write_lines(&mut text, STRETCH)? * (size / STRETCH);
        let path = folder.path().join("app.log");
        let mut file = File::create(&path)?;
        (0..size / STRETCH).try_for_each(|_| file.write_all(&text))?;
        // Writing it back would otherwise share the machine with the first round.
        file.sync_data()?;
        let server = AckServer::start(lab, &["marks".as_ref()])?.into();
        Ok(Self { lab, path, lines, server, _folder: folder })
    }

    fn per_million(&self, usage: &Usage) -> f64 {
        usage.cpu / self.lines as f64 * 1e6
    }

    fn send(&self, args: &[&str]) -> Result<Usage> {
        self.run(self.dp("send").args(args).arg(&self.path))
    }

    fn pipe(&self) -> Result<Usage> {
        let (reader, writer) = io::pipe()?;
        let _cat = Process::start(Command::new("cat").arg(&self.path).stdout(writer))?;
        self.run(self.dp("send").stdin(reader))
    }

    fn tail(&self, args: &[&str]) -> Result<Usage> {
        let state = self.lab.folder()?;
        self.run(
            self.dp("tail").args(args).args(["--once", "--state"]).args([state.path(), &self.path]),
        )
    }

    fn dp(&self, name: &str) -> Command {
        let mut command = self.lab.dp();
        let to = self.server.borrow().address.to_string();
        command.args([name, "--log-level", "warn", "--to", &to]);
        command
    }

    fn run(&self, command: &mut Command) -> Result<Usage> {
        let usage = Process::start(command)?.finish()?;
        let arrived = self.server.borrow_mut().records()?;
        ensure!(arrived == self.lines, "{arrived} of {} records arrived", self.lines);
        Ok(usage)
    }

    fn bare(&self) -> Result<Usage> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut command = self.lab.role("bare-loop");
        command.arg(listener.local_addr()?.to_string()).arg(&self.path).stdout(Stdio::piped());
        thread::spawn(move || {
            let mut socket = io::BufReader::with_capacity(256 << 10, listener.accept()?.0);
            io::copy(&mut socket, &mut io::sink())
        });
        let mut process = Process::start(&mut command)?;
        ensure!(process.read_line()? == self.lines.to_string(), "the bare loop missed lines");
        process.finish()
    }
}

/// Reads, splits, compresses with `snap` and writes, with no frames and no acknowledgements.
pub(super) fn bare_loop(args: &[String]) -> Result<()> {
    const BODY: usize = 60 << 10;
    let [address, path] = args else { bail!("expected an address and a file") };
    let (mut socket, mut file) = (TcpStream::connect(address)?, File::open(path)?);
    let (mut encoder, mut packed) = (snap::raw::Encoder::new(), vec![0; 4 * BODY]);
    let mut ship = |body: &mut Vec<u8>| {
        let len = encoder.compress(body, &mut packed)?;
        body.clear();
        socket.write_all(&packed[..len])
    };
    let (mut buffer, mut body) = (vec![0; 128 << 10], Vec::with_capacity(2 * BODY));
    let (mut kept, mut lines) = (0, 0u64);
    while let read @ 1.. = file.read(&mut buffer[kept..])? {
        let (text, mut start) = (&buffer[..kept + read], 0);
        for end in memchr::memchr_iter(b'\n', text) {
            body.extend_from_slice(&((end - start) as u32).to_be_bytes());
            body.extend_from_slice(&text[start..end]);
            (start, lines) = (end + 1, lines + 1);
            if body.len() >= BODY {
                ship(&mut body)?;
            }
        }
        buffer.copy_within(start..kept + read, 0);
        kept = kept + read - start;
    }
    ship(&mut body)?;
    println!("{lines}");
    Ok(())
}
