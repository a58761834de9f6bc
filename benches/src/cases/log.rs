//! The collector's log: many streams, reading it back, and starting on it.

use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use dp_benches::corpus::Kind;

use super::server::serve;
use crate::lab::Lab;
use crate::load::Load;
use crate::process::Process;

const MIB: f64 = (1 << 20) as f64;

pub(super) fn streams(lab: &Lab) -> Result<()> {
    for (records, frames) in [(1, 400_000), (50, 30_000), (400, 4000)] {
        let loads = [1, 1000].map(|streams| Load::over_streams(Kind::Logs, records, streams));
        let [one, many] = loads;
        let (one, many, mut peak_rss) = (one?, many?, 0);
        let (mut by_cpu, mut by_wall) = ([vec![], vec![]], [vec![], vec![]]);
        for (side, load) in (0..lab.rounds).flat_map(|_| [(0, &one), (1, &many)]) {
            let data = lab.folder()?;
            let (process, address) = serve(lab, "auto", data.path())?;
            let (cpu, started) = (process.cpu()?, Instant::now());
            let frames = load.pipeline(address, load.laps_for(frames))? as f64;
            by_wall[side].push(frames / started.elapsed().as_secs_f64());
            by_cpu[side].push(frames / (process.cpu()? - cpu));
            peak_rss = peak_rss.max(process.peak_rss()?);
        }
        let title = format!("{records} records a frame, validated and synced");
        for (unit, figures) in [("frames per CPU-second", by_cpu), ("frames a second", by_wall)] {
            lab.table(&title, unit, ["1 stream", "1,000 streams"].into_iter().zip(figures));
        }
        lab.report("The collector, at worst", peak_rss as f64 / MIB, "MiB peak RSS");
    }
    Ok(())
}

pub(super) fn read(lab: &Lab) -> Result<()> {
    for (kind, per_frame, laps) in
        [(Kind::Logs, 400, 30), (Kind::Json, 200, 15), (Kind::Logs, 1, 8)]
    {
        let data = lab.folder()?;
        let records = per_frame * fill(lab, data.path(), &Load::new(kind, per_frame)?, laps)?;
        let dp = |args: &[&str]| {
            let mut command = lab.dp();
            command.args(args).arg("--data").arg(data.path());
            command
        };
        let print = |format| {
            let (cpu, output) = drain(dp(&["read", "--format", format]))?;
            ensure!(output == records, "{output} of {records} records were printed");
            Ok(records as f64 / cpu / 1e6)
        };
        let check = || {
            let mut process =
                Process::start(dp(&["check", "--format=json"]).stdout(Stdio::piped()))?;
            let report: serde_json::Value = serde_json::from_str(&process.read_line()?)?;
            ensure!(report["records"] == records, "records are missing");
            Ok(records as f64 / process.finish()?.cpu / 1e6)
        };
        lab.compare(
            &format!("{kind:?}, {per_frame} to a frame, from the page cache into a pipe"),
            "million records per CPU-second",
            &mut [
                ("dp read", &mut || print("lines")),
                ("dp read --format json", &mut || print("json")),
                ("dp check", &mut { check }),
            ],
        )?;
    }
    Ok(())
}

/// `LOG_GB` sets the size of the large log.
pub(super) fn start_up(lab: &Lab) -> Result<()> {
    let gigabytes =
        std::env::var("LOG_GB").map_or(Ok(10), |text| text.parse()).context("LOG_GB")?;
    let [empty, small, large] = [lab.folder()?, lab.folder()?, lab.folder()?];
    let (noise, tiny) = (Load::new(Kind::Noise, 400)?, Load::new(Kind::Logs, 1)?);
    // A lap of noise is 8 MiB.
    fill(lab, large.path(), &noise, gigabytes * 120)?;
    // The worst last segment is a nearly full one of the smallest entries.
    for data in [small.path(), large.path()] {
        let first = segments(data).max(1);
        for _ in (0..20).take_while(|_| segments(data) <= first) {
            fill(lab, data, &tiny, 1)?;
        }
        fill(lab, data, &tiny, 3)?;
    }
    let start = |data: &Path| {
        let started = Instant::now();
        let _killed = serve(lab, "auto", data)?;
        Ok(started.elapsed().as_secs_f64() * 1e3)
    };
    lab.compare(
        "From exec to listening, after kill -9",
        "ms",
        &mut [
            (&format!("{} segments", segments(small.path())), &mut || start(small.path())),
            (&format!("{} segments, {gigabytes} GB", segments(large.path())), &mut || {
                start(large.path())
            }),
            ("empty", &mut || start(empty.path())),
        ],
    )
}

fn segments(data: &Path) -> usize {
    let files = std::fs::read_dir(data.join("log")).into_iter().flatten().flatten();
    files.filter(|file| file.path().extension().is_some_and(|end| end == "log")).count()
}

/// Returns the frames stored. The collector is killed afterwards.
fn fill(lab: &Lab, data: &Path, load: &Load, laps: usize) -> Result<usize> {
    let (_process, address) = serve(lab, "auto", data)?;
    load.pipeline(address, laps)
}

/// A command's CPU seconds, and the lines that it prints.
fn drain(mut command: Command) -> Result<(f64, usize)> {
    let (mut output, input) = io::pipe()?;
    let process = Process::start(command.stdout(input))?;
    drop(command);
    let (mut buffer, mut lines) = (vec![0; 1 << 20], 0);
    while let len @ 1.. = output.read(&mut buffer)? {
        lines += memchr::memchr_iter(b'\n', &buffer[..len]).count();
    }
    Ok((process.finish()?.cpu, lines))
}
