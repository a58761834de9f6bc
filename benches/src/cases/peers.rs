//! dp beside InLong's own SDKs and DataProxy.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use dp_benches::corpus::Kind;
use dp_benches::cost::{cpu_of, peak_rss_of};
use dp_uring::{Config, Route, Sender};
use nix::unistd::Pid;

use super::latency::{TRIPS, percentiles};
use crate::collector::Collector;
use crate::lab::Lab;
use crate::load::Load;
use crate::peers::{Peers, Sdk};

const DATAPROXY: &str = "127.0.0.1:46801";
const BROKERS: &str = "127.0.0.1:9092";
const MIB: f64 = (1 << 20) as f64;
/// Rounds that are not counted, in which a JVM compiles.
const WARM_UP: usize = 3;

pub(super) fn senders(lab: &Lab) -> Result<()> {
    compare_senders(lab, "peers-send", Kind::Logs)
}

pub(super) fn senders_held_out(lab: &Lab) -> Result<()> {
    compare_senders(lab, "peers-send-held-out", Kind::HeldOutLogs)
}

fn compare_senders(lab: &Lab, name: &str, kind: Kind) -> Result<()> {
    let Some(mut peers) = Peers::enter(lab, name)? else { return Ok(()) };
    let (mut server, corpus) = (lab.ack_server()?, peers.corpus(kind)?);
    peers.call(&format!("start_manager -node-port {}", server.address.port()))?;
    let address = server.address.to_string();
    let ours = |memory: &[&str]| {
        Sdk::start(lab.program("measure-sdk").arg(&address).arg(&corpus).args(memory))
    };
    let mut sides = vec![
        ("dp, one record a call", ours(&[])?, 4_000_000),
        ("dp, with 2 MiB of memory", ours(&["2097152"])?, 4_000_000),
        ("Go SDK, tuned", Sdk::go("load", &corpus)?, 1_000_000),
    ];
    if peers.has_inlong {
        sides.push(("Java SDK, 400 records a call", Sdk::java(&corpus)?, 4_000_000));
    }
    let names: Vec<_> = sides.iter().map(|side| side.0).collect();
    let figures = rounds(lab, names.len(), |side| {
        let (_, sdk, records) = &mut sides[side];
        let [cpu, rss] = sdk.run(*records, ["cpu_seconds", "peak_rss_bytes"])?;
        ensure!(server.records()? == *records, "records are missing");
        Ok([cpu * 1e9 / *records as f64, rss / MIB])
    })?;
    let title = format!("Sending 150-byte {kind:?}, compressed and acknowledged");
    tables(lab, &names, &figures, [(&title, "CPU ns a record"), ("Peak RSS", "MiB")]);
    Ok(())
}

pub(super) fn round_trip(lab: &Lab) -> Result<()> {
    let Some(mut peers) = Peers::enter(lab, "peers-round-trip")? else { return Ok(()) };
    let (mut server, corpus) = (lab.ack_server()?, peers.corpus(Kind::Logs)?);
    peers.call(&format!("start_manager -node-port {}", server.address.port()))?;
    let (mut go, text) = (Sdk::go("-batch 1 latency", &corpus)?, fs::read_to_string(&corpus)?);
    let sender = Sender::start(Config::to(server.address))?;
    let producer = sender.producer(Route::new("default", "default"))?;
    let figures = rounds(lab, 2, |side| {
        let mut lines = text.lines().map(str::as_bytes);
        let times = match side {
            0 => percentiles(|| {
                Ok(producer.send_wait(lines.next().context("too few")?).map(drop)?)
            }),
            _ => go.run(TRIPS as u64, ["p50_us", "p99_us"]),
        }?;
        ensure!(server.records()? == TRIPS as u64, "records are missing");
        Ok(times)
    })?;
    let titles = ["One record, blocking, p50", "The same, p99"];
    tables(lab, &["dp", "Go SDK"], &figures, titles.map(|title| (title, "microseconds")));
    Ok(())
}

pub(super) fn collect_1(lab: &Lab) -> Result<()> {
    collect(lab, 1, 2)
}

pub(super) fn collect_50(lab: &Lab) -> Result<()> {
    collect(lab, 50, 60)
}

fn collect(lab: &Lab, records: usize, laps: usize) -> Result<()> {
    let Some(mut peers) = Peers::enter(lab, &format!("peers-collect-{records}"))? else {
        return Ok(());
    };
    if !peers.has_inlong {
        return Ok(());
    }
    peers.call("start_manager -groups bench")?;
    peers.call("start_dataproxy discard")?;
    let ours = Collector::start(lab, &[])?;
    let sides: [(Pid, SocketAddr); 2] =
        [(peers.pid("dataproxy")?, DATAPROXY.parse()?), (ours.process.pid(), ours.listen)];
    let mut stored = 0;
    let load = Load::new(Kind::Logs, records)?;
    let figures = rounds(lab, 2, |side| {
        let ((pid, address), before) = (sides[side], cpu_of(sides[side].0)?);
        let frames = load.pipeline(address, laps)?;
        stored += side * frames * records;
        Ok([frames as f64 / (cpu_of(pid)? - before), peak_rss_of(pid)? as f64 / MIB])
    })?;
    let names = ["DataProxy, discarding", "dp serve, validated and synced"];
    let title = format!("Collecting {records} to a frame");
    tables(lab, &names, &figures, [(&title, "frames per CPU-second"), ("Peak RSS", "MiB")]);
    ensure!(ours.stored()? == stored as u64, "records are missing");
    Ok(())
}

pub(super) fn kafka(lab: &Lab) -> Result<()> {
    const RECORDS: u64 = 1_000_000;
    let Some(mut peers) = Peers::enter(lab, "peers-kafka")? else { return Ok(()) };
    let corpus = peers.corpus(Kind::Logs)?;
    peers.call("start_kafka")?;
    peers.call("topic create ours,theirs 1")?;
    let ours = Collector::start(lab, &["--kafka", BROKERS])?;
    // Fifty records to a frame is the SDK's default.
    let go = |flags: String| Sdk::go(&format!("{flags} -batch 50 -window 256 load"), &corpus);
    let sdk = go(format!("-group ours -manager {}", ours.http))?;
    let mut sides = vec![("dp serve --kafka", "ours", ours.process.pid(), sdk)];
    if peers.has_inlong {
        peers.call("start_manager -groups theirs")?;
        peers.call("start_dataproxy kafka")?;
        sides.insert(
            0,
            ("DataProxy", "theirs", peers.pid("dataproxy")?, go("-group theirs".into())?),
        );
    }
    let names: Vec<_> = sides.iter().map(|side| side.0).collect();
    let figures = rounds(lab, names.len(), |side| {
        let (.., pid, sdk) = &mut sides[side];
        let before = cpu_of(*pid)?;
        sdk.run(RECORDS, [])?;
        // Both acknowledge before they forward.
        thread::sleep(Duration::from_millis(200));
        Ok([RECORDS as f64 / 1e6 / (cpu_of(*pid)? - before), peak_rss_of(*pid)? as f64 / MIB])
    })?;
    let title = ("Go SDK frames in, Kafka out", "million records per collector CPU-second");
    tables(lab, &names, &figures, [title, ("Peak RSS", "MiB")]);

    for (name, topic, ..) in sides {
        let mut consume = lab.dp();
        consume.args(["consume", "--kafka", BROKERS, "--name", "check", "--until-idle", "2s"]);
        let mut reader = consume.args(["--topic", topic]).stdout(Stdio::piped()).spawn()?;
        let lines = std::process::Command::new("wc")
            .arg("-l")
            .stdin(reader.stdout.take().context("no pipe")?)
            .output()?;
        let (count, sent) =
            (str::from_utf8(&lines.stdout)?.trim(), RECORDS * (WARM_UP + lab.rounds) as u64);
        ensure!(
            reader.wait()?.success() && count == sent.to_string(),
            "{name} wrote {count} of {sent} records"
        );
    }
    Ok(())
}

/// Measures the sides in turn, warm, and gives each one's figures.
fn rounds(
    lab: &Lab,
    sides: usize,
    mut measure: impl FnMut(usize) -> Result<[f64; 2]>,
) -> Result<Vec<Vec<[f64; 2]>>> {
    let mut figures = vec![Vec::new(); sides];
    for round in 0..WARM_UP + lab.rounds {
        if round == WARM_UP {
            eprintln!("The peers are warm.");
            figures.iter_mut().for_each(Vec::clear);
        }
        for (side, figures) in figures.iter_mut().enumerate() {
            figures.push(measure(side)?);
        }
    }
    Ok(figures)
}

/// One for each of the two figures, given by title and unit.
fn tables(lab: &Lab, names: &[&str], figures: &[Vec<[f64; 2]>], titles: [(&str, &str); 2]) {
    for (index, (title, unit)) in titles.into_iter().enumerate() {
        let column = figures.iter().map(|rounds| rounds.iter().map(|round| round[index]).collect());
        lab.table(title, unit, names.iter().copied().zip(column));
    }
}
