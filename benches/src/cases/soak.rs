//! Half an hour of load, with kills:
//!
//! ```text
//! dp send ── gateway (killed) ── relay ──┐
//!                                        ├── collector ── dp consume
//! file ── dp tail (killed) ──────────────┘
//! ```
//!
//! The three that are never killed must stay flat, and every line must come out once, in order.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use dp_benches::corpus::{Generator, Kind};
use dp_benches::cost::memory_of;

use crate::collector::{self, Ports};
use crate::lab::Lab;
use crate::process::Process;

const TICK: Duration = Duration::from_millis(100);
/// For each of the two sources.
const LINES_A_TICK: u64 = 2500;
const TICKS_A_KILL: u64 = 100;
const SAMPLES: u64 = 6;

pub(super) fn run(lab: &Lab) -> Result<()> {
    let minutes: u64 =
        env::var("MINUTES").map_or(Ok(30), |text| text.parse()).context("MINUTES")?;
    let (ticks, folder) = (minutes.max(1) * 600, lab.folder()?);
    let dp = |line: &str| {
        let mut command = lab.dp();
        command.args(line.split(' ')).current_dir(&folder).env("DP_LOG", "error");
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    };
    let serve = |flags: &str| {
        let line = format!("serve --http off --segment-size 8MiB --retention-size 64MiB {flags}");
        collector::serve(&mut dp(&line))
    };
    let (collector, ports) = serve("--data central --listen 127.0.0.1:0 --admin 127.0.0.1:0")?;
    let (to, admin) = (ports.listen, ports.admin.context("no admin port")?);
    let gateway_at =
        |at: &str| serve(&format!("--data gateway --admin off --relay {to} --listen {at}"));
    let (mut gateway, Ports { listen: via, .. }) = gateway_at("127.0.0.1:0")?;
    let sender = Process::start(&mut dp(&format!("send --to {via} --stream piped")))?;
    let mut follow = dp(&format!("tail --to {to} --stream tailed --state state app.log*"));
    let log = folder.path().join("app.log");
    let (mut file, mut agent) = (File::create(&log)?, Process::start(&mut follow)?);
    let (mut worker, checker) =
        check(dp(&format!("consume --from {admin} --name soak --until-idle 30s")))?;

    let (start, mut text) = (Instant::now(), Generator::new(Kind::Logs, 3));
    println!(
        "\nKiB resident and open descriptors\n  minute  dp send       collector     dp consume"
    );
    for tick in 1..=ticks {
        let mut lines = |source: u8| {
            let mut lines = Vec::new();
            for number in (tick - 1) * LINES_A_TICK..tick * LINES_A_TICK {
                _ = writeln!(
                    lines,
                    "{source} {number} {}",
                    String::from_utf8_lossy(text.next_record())
                );
            }
            lines
        };
        sender.child.stdin.as_ref().context("no pipe")?.write_all(&lines(0))?;
        file.write_all(&lines(1))?;
        if tick % TICKS_A_KILL == 0 {
            drop(gateway);
            gateway = gateway_at(&via.to_string())?.0;
        } else if tick % TICKS_A_KILL == TICKS_A_KILL / 2 {
            drop(agent);
            agent = Process::start(&mut follow)?;
            // A rotated file is deleted some minutes later.
            let turn = tick / TICKS_A_KILL % 12;
            fs::rename(&log, log.with_extension(format!("log.{turn}")))?;
            file = File::create(&log)?;
        }
        if tick % (ticks / SAMPLES) == 0 {
            let sizes = [&sender, &collector, &worker].map(footprint);
            println!("  {:<7} {}", tick / 600, sizes.into_iter().collect::<Result<String>>()?);
        }
        thread::sleep((TICK * tick as u32).saturating_sub(start.elapsed()));
    }
    sender.finish()?;
    ensure!(worker.child.wait()?.success(), "the worker failed");
    let seen = checker.join().expect("it does not panic")?;
    ensure!(seen == [ticks * LINES_A_TICK; 2], "{seen:?} lines came out");
    lab.report("Lines that came out, each once and in order", (seen[0] + seen[1]) as f64, "");
    lab.report("Kills", (2 * ticks / TICKS_A_KILL) as f64, "");
    Ok(())
}

/// Starts the worker, and a thread that gives how many lines of each source it printed.
fn check(mut worker: Command) -> Result<(Process, thread::JoinHandle<Result<[u64; 2]>>)> {
    let (output, input) = io::pipe()?;
    let checker = thread::spawn(move || {
        let mut seen = [0; 2];
        for line in BufReader::new(output).lines() {
            let line = line?;
            let source = usize::from(line.starts_with('1'));
            let expected = format!("{source} {} ", seen[source]);
            ensure!(line.starts_with(&expected), "{line:?} came in place of {expected:?}");
            seen[source] += 1;
        }
        Ok(seen)
    });
    Ok((Process::start(worker.stdout(input))?, checker))
}

fn footprint(process: &Process) -> Result<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid()))?.count();
    Ok(format!("{:<7}{descriptors:<7}", memory_of(process.pid(), "VmRSS")? / 1024))
}
