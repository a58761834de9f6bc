//! What it costs to take frames in: the server alone, the whole collector, and the receiver.

use std::hint::black_box;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, ensure};
use dp_benches::corpus::Kind;
use dp_proto::snappy;
use dp_uring::receiver::{Queues, Receiver};
use dp_uring::server::Config;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::ack_server::AckServer;
use crate::collector;
use crate::lab::Lab;
use crate::load::{Load, connect};
use crate::process::Process;

const REACTORS: [&str; 2] = ["uring", "epoll"];

/// Sends frames to an address, and returns how many were acknowledged.
type Drive<'a> = &'a dyn Fn(SocketAddr) -> Result<usize>;

pub(super) fn small_frames(lab: &Lab) -> Result<()> {
    pipelined(lab, Kind::Logs, 1, 8)?;
    pipelined(lab, Kind::Logs, 50, 30)
}

pub(super) fn large_frames(lab: &Lab) -> Result<()> {
    pipelined(lab, Kind::Logs, 400, 50)
}

pub(super) fn corpora(lab: &Lab) -> Result<()> {
    pipelined(lab, Kind::HeldOutLogs, 400, 25)?;
    pipelined(lab, Kind::Json, 200, 25)?;
    pipelined(lab, Kind::Noise, 400, 10)
}

fn pipelined(lab: &Lab, kind: Kind, records: usize, laps: usize) -> Result<()> {
    let load = Load::new(kind, records)?;
    let drive: Drive<'_> = &|address| load.pipeline(address, laps);
    let snap = |block: &[u8], out: &mut [u8]| snap::raw::Decoder::new().decompress(block, out).ok();
    lab.compare(
        &format!("{kind:?}, {records} to a frame, pipelined on one connection"),
        "frames per CPU-second",
        &mut [
            ("snap decompression alone", &mut || load.expand_alone(laps, snap)),
            ("dp's decompression alone", &mut || load.expand_alone(laps, snappy::decompress)),
            ("validated, io_uring", &mut || counted(lab, "ack-server", "uring", &load, drive)),
            ("validated, epoll", &mut || counted(lab, "ack-server", "epoll", &load, drive)),
            ("validated and synced, io_uring", &mut || synced(lab, "uring", drive)),
            ("validated and synced, epoll", &mut || synced(lab, "epoll", drive)),
        ],
    )
}

/// As C++ sends: one frame in flight on each connection.
pub(super) fn lockstep(lab: &Lab) -> Result<()> {
    allow_many_sockets()?;
    let load = Load::new(Kind::Logs, 1)?;
    let drive: Drive<'_> = &|address| {
        load.lockstep(&(0..1000).map(|_| connect(address)).collect::<Result<Vec<_>>>()?, 50)
    };
    lab.compare(
        "One record a frame, one frame in flight on each of 1,000 connections",
        "frames per CPU-second",
        &mut [
            ("validated, epoll", &mut || counted(lab, "ack-server", "epoll", &load, drive)),
            ("validated, io_uring", &mut || counted(lab, "ack-server", "uring", &load, drive)),
            ("validated and synced, epoll", &mut || synced(lab, "epoll", drive)),
            ("validated and synced, io_uring", &mut || synced(lab, "uring", drive)),
        ],
    )
}

pub(super) fn connections(lab: &Lab) -> Result<()> {
    allow_many_sockets()?;
    let load = Load::new(Kind::Logs, 400)?;
    for io in REACTORS {
        let data = lab.folder()?;
        let (process, address) = serve(lab, io, data.path())?;
        let sockets = (0..10_000).map(|_| connect(address)).collect::<Result<Vec<_>>>()?;
        load.lockstep(&sockets, 3)?;
        let title = format!("10,000 connections, each sending 400 records at a time, {io}");
        lab.report(&title, process.peak_rss()? as f64 / f64::from(1 << 20), "MiB peak RSS");
        // The last replies are read before the server has finished the turn that wrote them.
        thread::sleep(Duration::from_millis(500));
        let before = process.cpu()?;
        thread::sleep(Duration::from_secs(3));
        lab.report("The same, idle for 3 s", (process.cpu()? - before) * 1e3, "ms of CPU");
    }
    Ok(())
}

pub(super) fn receiver(lab: &Lab) -> Result<()> {
    let loads = [(Kind::Logs, 400, 50), (Kind::HeldOutLogs, 400, 50), (Kind::Logs, 1, 4)];
    for (kind, records, laps) in loads {
        let load = Load::new(kind, records)?;
        let rate = |io| {
            let frames = counted(lab, "receiver", io, &load, &|to| load.pipeline(to, laps))?;
            Ok(frames * records as f64 / 1e6)
        };
        lab.compare(
            &format!("Receiver, {kind:?}, {records} to a batch, every record visited"),
            "million records per CPU-second",
            &mut [("epoll", &mut || rate("epoll")), ("io_uring", &mut || rate("uring"))],
        )?;
    }
    Ok(())
}

/// Behaves as the role `ack-server` does.
pub(super) fn receive(_: &[String]) -> Result<()> {
    let receiver = Receiver::start(Config::new("127.0.0.1:0".parse()?), Queues::default())?;
    let count = AtomicU64::new(0);
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(batch) = receiver.queues()[0].recv() {
                count.fetch_add(batch.records().map(black_box).count() as u64, Relaxed);
                batch.finish();
            }
        });
        println!("{}", receiver.local_addr());
        for _ in io::stdin().lines().map_while(Result::ok) {
            println!("{}", count.swap(0, Relaxed));
        }
        Ok(receiver.close(Duration::ZERO)?)
    })
}

fn counted(lab: &Lab, role: &str, io: &str, load: &Load, drive: Drive<'_>) -> Result<f64> {
    let mut server = AckServer::of(lab.role(role).env("DP_IO", io))?;
    let (frames, rate) = rate(&server.process, server.address, drive)?;
    ensure!(server.records()? == (frames * load.records_per_frame) as u64, "records are missing");
    Ok(rate)
}

fn synced(lab: &Lab, io: &str, drive: Drive<'_>) -> Result<f64> {
    let data = lab.folder()?;
    let (process, address) = serve(lab, io, data.path())?;
    Ok(rate(&process, address, drive)?.1)
}

fn rate(process: &Process, address: SocketAddr, drive: Drive<'_>) -> Result<(usize, f64)> {
    let before = process.cpu()?;
    let frames = drive(address)?;
    Ok((frames, frames as f64 / (process.cpu()? - before)))
}

pub(super) fn serve(lab: &Lab, io: &str, data: &Path) -> Result<(Process, SocketAddr)> {
    let mut command = lab.dp();
    command.args(["serve", "--listen", "127.0.0.1:0", "--http", "off", "--admin", "off", "--data"]);
    command.arg(data).env("DP_IO", io).stderr(Stdio::null());
    collector::serve(&mut command).map(|(process, ports)| (process, ports.listen))
}

fn allow_many_sockets() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most, most)?)
}
