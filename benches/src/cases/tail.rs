//! A running `dp tail`: how soon a line is stored, and what idle files cost.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};

use crate::collector;
use crate::lab::Lab;
use crate::process::Process;

fn follow(lab: &Lab, to: &str, folder: &Path) -> Result<Process> {
    let args = ["tail", "--log-level", "warn", "--state", "state", "--to", to, "logs/*.log"];
    Process::start(lab.dp().args(args).current_dir(folder))
}

/// From before the `write` until `dp read --follow`, which shows only what is synced, prints it.
pub(super) fn latency(lab: &Lab) -> Result<()> {
    for (per_second, count) in [(50, 400), (1000, 6000), (20_000, 120_000)] {
        let folder = lab.folder()?;
        let dp = |args: &[&str]| {
            let mut command = lab.dp();
            command.args(args).args(["--data", "data", "--log-level", "warn"]);
            command.current_dir(&folder).stdout(Stdio::piped());
            command
        };
        let serve = ["serve", "--listen", "127.0.0.1:0", "--http", "off", "--admin", "off"];
        let (_server, ports) = collector::serve(&mut dp(&serve))?;
        fs::create_dir(folder.path().join("logs"))?;
        let mut file = File::create(folder.path().join("logs/app.log"))?;
        file.write_all(b"ready\n")?;
        let agent = follow(lab, &ports.listen.to_string(), folder.path())?;
        let mut reader = Process::start(&mut dp(&["read", "--follow"]))?;
        reader.read_line()?;

        let (start, cpu) = (Instant::now(), agent.cpu()?);
        let writer = thread::spawn(move || {
            let mut records = Generator::new(Kind::Logs, 1);
            (0..count).try_for_each(|number| {
                sleep((Duration::from_secs(number) / per_second).saturating_sub(start.elapsed()));
                let stamp = format!("{} ", start.elapsed().as_micros());
                file.write_all(&[stamp.as_bytes(), records.next_record(), b"\n"].concat())
            })
        });
        let mut delays = Vec::new();
        for _ in 0..count {
            let written: u64 = reader.read_line()?.split(' ').next().unwrap_or_default().parse()?;
            delays.push((start.elapsed() - Duration::from_micros(written)).as_secs_f64() * 1e3);
        }
        ensure!(matches!(writer.join(), Ok(Ok(()))), "the writer failed");
        let share = (agent.cpu()? - cpu) / start.elapsed().as_secs_f64() * 100.0;
        delays.sort_by(f64::total_cmp);
        let [p50, p99, most] = [50, 99, 100].map(|at| delays[(delays.len() - 1) * at / 100]);
        println!(
            "\nWrite to stored at {per_second} lines a second: p50 {p50:.1} ms, p99 {p99:.1} ms, \
             most {most:.1} ms; the agent used {share:.1}% of a core"
        );
    }
    Ok(())
}

pub(super) fn idle(lab: &Lab) -> Result<()> {
    const FILES: u64 = 10_000;
    let (folder, mut server) = (lab.folder()?, lab.ack_server()?);
    fs::create_dir(folder.path().join("logs"))?;
    for number in 0..FILES {
        fs::write(folder.path().join(format!("logs/{number}.log")), format!("line {number}\n"))?;
    }
    let agent = follow(lab, &server.address.to_string(), folder.path())?;
    let (start, mut arrived) = (Instant::now(), 0);
    while arrived < FILES {
        ensure!(start.elapsed() < Duration::from_secs(60), "only {arrived} records arrived");
        sleep(Duration::from_millis(10));
        arrived += server.records()?;
    }
    lab.report("Finding and sending 10,000 files of one line", start.elapsed().as_secs_f64(), "s");

    // After the last save, and for a whole round of polling.
    sleep(Duration::from_secs(5));
    let (cpu, span) = (agent.cpu()?, Duration::from_secs(22));
    sleep(span);
    let share = (agent.cpu()? - cpu) / span.as_secs_f64() * 100.0;
    lab.report("Following them while they are idle", share, "% of a core");
    lab.report("Peak RSS", agent.peak_rss()? as f64 / f64::from(1 << 20), "MiB");
    Ok(())
}
