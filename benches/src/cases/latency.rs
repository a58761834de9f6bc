//! What one record at a time, and no record at all, cost a sender.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};
use dp_benches::cost::own_cpu;
use dp_proto::{Attrs, BinaryFrame, Ext, Layout, RecordWriter, next_frame};
use dp_uring::{Config, Io, Route, Sender};

use crate::lab::Lab;

pub(super) const TRIPS: usize = 10_000;

pub(super) fn round_trip(lab: &Lab) -> Result<()> {
    let mut server = lab.ack_server()?;
    let record = Generator::new(Kind::Logs, 1).record_size(150).next_record().to_vec();
    let config = Config::to(server.address);
    let through = |config| {
        let sender = Sender::start(config)?;
        let producer = sender.producer(Route::new("bench", "bench"))?;
        percentiles(|| Ok(producer.send_wait(&record).map(drop)?))
    };
    let mut rows = ["bare sockets", "io_uring", "epoll"].map(|name| (name, Vec::new()));
    for _ in 0..lab.rounds {
        rows[0].1.push(bare(TcpStream::connect(server.address)?, &record)?);
        rows[1].1.push(through(Config { io: Io::Uring, ..config.clone() })?);
        rows[2].1.push(through(Config { io: Io::Epoll, ..config.clone() })?);
        ensure!(server.records()? == 3 * TRIPS as u64, "records are missing");
    }
    for (index, name) in ["p50", "p99"].into_iter().enumerate() {
        let column =
            rows.iter().map(|(name, runs)| (*name, runs.iter().map(|run| run[index]).collect()));
        lab.table(&format!("One record, blocking, {name}"), "microseconds", column);
    }
    Ok(())
}

pub(super) fn idle(lab: &Lab) -> Result<()> {
    let server = lab.ack_server()?;
    let sender = Sender::start(Config::to(server.address))?;
    sender.send("bench", "bench", b"one record")?;
    sender.flush()?;
    let start = own_cpu()?;
    thread::sleep(Duration::from_secs(10));
    lab.report("A connected sender, idle for 10 s", (own_cpu()? - start) * 1e3, "CPU ms");
    Ok(())
}

/// Writes a ready-made frame and reads its reply.
fn bare(mut socket: TcpStream, record: &[u8]) -> Result<[f64; 2]> {
    socket.set_nodelay(true)?;
    let (mut body, mut frame, mut reply) = ([0; 256], [0; 512], [0; 512]);
    let mut writer = RecordWriter::new(Layout::Prefixed);
    writer.append(&mut body, record)?;
    let (body, attrs) = (&body[..writer.len()], Attrs(b"groupId=bench&streamId=bench"));
    let len = BinaryFrame { ext: Ext::NAMED, count: 1, body, attrs, ..Default::default() }
        .encode(&mut frame)?;
    percentiles(|| {
        socket.write_all(&frame[..len])?;
        let read = socket.read(&mut reply)?;
        ensure!(next_frame(&reply[..read], read)?.is_some(), "the reply is not whole");
        Ok(())
    })
}

/// The 50th and 99th, in microseconds.
pub(super) fn percentiles(mut trip: impl FnMut() -> Result<()>) -> Result<[f64; 2]> {
    let timed = |_| {
        let start = Instant::now();
        trip().map(|()| start.elapsed())
    };
    let mut times = (0..TRIPS).map(timed).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok([50, 99].map(|percent| times[TRIPS * percent / 100].as_secs_f64() * 1e6))
}
