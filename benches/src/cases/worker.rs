//! Consumer groups: what a worker costs, how soon it sees a record, and how soon channels move.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};
use dp_benches::cost::own_cpu;
use dp_collector::admin::Endpoint;
use dp_collector::group::{self, ChannelState, Groups, Kafka, Source, Worker};
use dp_uring::{Batch, Config, Route, Sender};
use nix::sys::signal::{Signal, kill};

use crate::collector::Collector;
use crate::lab::Lab;
use crate::process::Process;
use crate::records::Records;

pub(super) const UNIT: &str = "million records a CPU-second, both sides together";
const PATIENCE: Duration = Duration::from_secs(60);

/// A collector, with a sender to fill it.
pub(super) struct Store<'a> {
    server: Collector<'a>,
    sender: Sender,
    admin: String,
    stored: usize,
    /// Each run has a group of its own.
    runs: AtomicUsize,
}

impl<'a> Store<'a> {
    pub(super) fn start(lab: &'a Lab, flags: &[&str]) -> Result<Self> {
        let server = Collector::start(lab, flags)?;
        let (sender, admin) = (Sender::start(Config::to(server.listen))?, server.admin.to_string());
        Ok(Self { server, sender, admin, stored: 0, runs: 0.into() })
    }

    /// Spreads the records over streams, `per_frame` at a time.
    pub(super) fn fill(
        mut self,
        records: &Records,
        streams: usize,
        per_frame: usize,
    ) -> Result<Self> {
        let route = |stream| self.sender.producer(Route::new("bench", format!("s{stream}")));
        let producers = (0..streams).map(route).collect::<Result<Vec<_>, _>>()?;
        let (mut rest, mut batch) = (records.iter().peekable(), Batch::new());
        for producer in producers.iter().cycle() {
            if rest.peek().is_none() {
                break;
            }
            batch.clear();
            rest.by_ref().take(per_frame).for_each(|record| _ = batch.push(record));
            producer.send_batch(&batch)?;
        }
        self.sender.flush()?;
        self.stored += records.count();
        Ok(self)
    }

    fn new_name(&self) -> String {
        format!("run-{}", self.runs.fetch_add(1, Relaxed))
    }

    /// Has a new worker process read everything.
    pub(super) fn read_all(&self, lab: &Lab) -> Result<f64> {
        let mut worker = lab.role("worker");
        worker.args([&self.admin, &self.new_name(), &self.stored.to_string()]);
        self.rate(&mut worker)
    }

    fn rate(&self, reader: &mut Command) -> Result<f64> {
        let before = self.server.process.cpu()?;
        let cpu = Process::start(reader)?.finish()?.cpu + self.server.process.cpu()? - before;
        Ok(self.stored as f64 / cpu / 1e6)
    }

    fn consume(&self, lab: &Lab, name: &str) -> Command {
        let mut command = lab.dp();
        command.args(["consume", "--log-level", "error", "--from", &self.admin, "--name", name]);
        command.stdout(Stdio::null());
        command
    }

    fn groups(&self) -> Result<Groups> {
        Ok(Groups::new(&Endpoint { address: self.admin.clone(), ..Endpoint::default() })?)
    }
}

pub(super) fn records(kind: Kind, mebibytes: usize) -> Records {
    Records::new(Generator::new(kind, 1).record_size(150), mebibytes << 20)
}

/// `ADDRESS NAME COUNT [TOPIC]`: looks at each record, and ends once it has seen that many.
pub(super) fn role(args: &[String]) -> Result<()> {
    let [address, name, count, topic @ ..] = args else { anyhow::bail!("too few arguments") };
    let source = match topic {
        [] => Source::collector(address),
        topics => Source::Kafka(Kafka::new(address, topics)),
    };
    let (sender, counts) = mpsc::channel();
    let (expected, seen) = (count.parse()?, AtomicUsize::new(0));
    let worker = Worker::start(group::Config::new(source, name), move |batch| {
        let whole = batch.records().filter(|record| black_box(record.data).len() == 150).count();
        let total = seen.fetch_add(whole, Relaxed) + whole;
        if total >= expected {
            sender.send(total)?;
        }
        Ok(())
    })?;
    ensure!(counts.recv_timeout(PATIENCE)? == expected, "records came twice");
    Ok(worker.shutdown()?)
}

pub(super) fn throughput(lab: &Lab) -> Result<()> {
    let shapes = [
        ("logs", Kind::Logs, 1024, 1, 390),
        ("held-out logs", Kind::HeldOutLogs, 256, 1, 390),
        ("JSON", Kind::Json, 256, 1, 390),
        ("noise", Kind::Noise, 128, 1, 390),
        ("logs, 8 channels", Kind::Logs, 256, 8, 390),
        ("logs, 1,000 channels", Kind::Logs, 256, 1000, 390),
        ("logs, 50 records a frame", Kind::Logs, 256, 1, 50),
        ("logs, 1 record a frame", Kind::Logs, 24, 1, 1),
    ];
    let mut rows = Vec::new();
    for (name, kind, size, streams, per_frame) in shapes {
        let collector = Store::start(lab, &[])?.fill(&records(kind, size), streams, per_frame)?;
        rows.push((name, (0..lab.rounds).map(|_| collector.read_all(lab)).collect::<Result<_>>()?));
    }
    lab.table("One worker reads stored 150-byte records", UNIT, rows);

    let (records, mut figures) = (records(Kind::Logs, 256), Vec::new());
    for _ in 0..lab.rounds {
        let collector = Store::start(lab, &[])?;
        let mut command = lab.role("worker");
        let worker =
            Process::start(command.args([&collector.admin, "live", &records.count().to_string()]))?;
        let collector = collector.fill(&records, 1, 390)?;
        figures.push(
            records.count() as f64 / (worker.finish()?.cpu + collector.server.process.cpu()?) / 1e6,
        );
    }
    lab.table("The same as they arrive, storing included", UNIT, [("logs", figures)]);
    Ok(())
}

pub(super) fn consume(lab: &Lab) -> Result<()> {
    for (title, mebibytes) in [("512 MiB", 512), ("1 MiB", 1)] {
        let collector = Store::start(lab, &[])?.fill(&records(Kind::Logs, mebibytes), 1, 390)?;
        let consume = |format| {
            let name = collector.new_name();
            let mut command = collector.consume(lab, &name);
            let rate = collector.rate(command.args(["--kind", "history", "--format", format]))?;
            let read = collector.groups()?.show(&name)?.channels[0].checkpoint;
            ensure!(read == collector.stored as u64, "records are missing");
            Ok(rate)
        };
        let mut read = || {
            let mut command = lab.dp();
            collector.rate(
                command
                    .args(["read", "--data"])
                    .arg(collector.server.data.path())
                    .stdout(Stdio::null()),
            )
        };
        lab.compare(
            &format!("Printing {title} of 150-byte records"),
            UNIT,
            &mut [
                ("dp read", &mut read),
                ("dp consume", &mut || consume("lines")),
                ("dp consume --format json", &mut || consume("json")),
            ],
        )?;
    }
    Ok(())
}

pub(super) fn latency(lab: &Lab) -> Result<()> {
    const TRIPS: usize = 2000;
    for idle in [0, 1000] {
        let collector = Store::start(lab, &[])?;
        (0..idle)
            .try_for_each(|stream| collector.sender.send("idle", &format!("s{stream}"), b"x"))?;
        collector.sender.flush()?;
        let (sender, calls) = mpsc::channel();
        let config = group::Config::new(Source::collector(&collector.admin), "latency");
        let worker = Worker::start(config, move |_| Ok(sender.send(Instant::now())?))?;
        let producer = collector.sender.producer(Route::new("bench", "bench"))?;
        producer.send_wait(b"opens the channel")?;
        (0..=idle).try_for_each(|_| calls.recv_timeout(PATIENCE).map(drop))?;

        let mut rows =
            ["p50", "p99", "p99 from the send, with its sync"].map(|it| (it, Vec::new()));
        for _ in 0..lab.rounds {
            let (mut acked, mut sent) = (Vec::new(), Vec::new());
            for _ in 0..TRIPS {
                let start = Instant::now();
                producer.send_wait(&[b'x'; 150])?;
                let (ack, call) = (Instant::now(), calls.recv_timeout(PATIENCE)?);
                acked.push(call.saturating_duration_since(ack));
                sent.push(call - start);
                thread::sleep(Duration::from_micros(200));
            }
            acked.sort();
            sent.sort();
            let figures = [acked[TRIPS / 2], acked[TRIPS * 99 / 100], sent[TRIPS * 99 / 100]];
            rows.iter_mut().zip(figures).for_each(|(row, it)| row.1.push(it.as_secs_f64() * 1e3));
        }
        lab.table(&format!("From ack to callback, beside {idle} idle channels"), "ms", rows);

        let cpu = || anyhow::Ok(own_cpu()? + collector.server.process.cpu()?);
        let before = cpu()?;
        thread::sleep(Duration::from_secs(3));
        lab.report("Worker and collector, idle", (cpu()? - before) * 1e3 / 3.0, "CPU ms a second");
        worker.shutdown()?;
    }
    Ok(())
}

/// Eight channels under load, and two workers at default settings.
pub(super) fn handover(lab: &Lab) -> Result<()> {
    let collector = Store::start(lab, &[])?;
    let (groups, loading) = (collector.groups()?, AtomicBool::new(true));
    groups.create("moving", group::Kind::Live, &[])?;
    let (sender, calls) = mpsc::channel();
    let config = group::Config::new(Source::collector(&collector.admin), "moving");
    let _stays = Worker::start(config, move |batch| {
        Ok(sender.send((Instant::now(), batch.channel().place().clone()))?)
    })?;

    // The time until the worker that stays has had a batch from every channel.
    let takeover = |start: Instant| {
        let (mut places, mut last) = (BTreeSet::new(), start);
        while places.len() < 8 {
            let (time, place) = calls.recv_timeout(PATIENCE)?;
            ensure!(start.elapsed() < PATIENCE, "the channels did not move");
            places.extend((time >= start).then_some(place));
            last = time;
        }
        Ok((last - start).as_secs_f64() * 1e3)
    };
    let join = || {
        let (start, other) =
            (Instant::now(), Process::start(&mut collector.consume(lab, "moving"))?);
        loop {
            let group = groups.show("moving")?;
            let open = group.channels.iter().filter(|row| row.state == ChannelState::Open);
            let first = group.workers.first().map(|worker| &worker.client);
            let (theirs, others): (Vec<_>, Vec<_>) =
                open.partition(|row| row.owner.as_ref() == first);
            if (theirs.len(), others.len()) == (4, 4) {
                return Ok((other, start.elapsed().as_secs_f64() * 1e3));
            }
            ensure!(start.elapsed() < PATIENCE, "the channels were not shared");
            thread::sleep(Duration::from_millis(1));
        }
    };
    let measure = || {
        takeover(Instant::now())?;
        let (mut joins, mut stops) = (Vec::new(), Vec::new());
        let mut stop = |signal| {
            let (other, time) = join()?;
            joins.push(time);
            thread::sleep(Duration::from_millis(100));
            let start = Instant::now();
            kill(other.pid(), signal)?;
            takeover(start)
        };
        for _ in 0..lab.rounds {
            stops.push(stop(Signal::SIGTERM)?);
        }
        let crash = stop(Signal::SIGKILL)?;
        lab.table("From a second worker's start to an even split", "ms", [("8 channels", joins)]);
        lab.table("From SIGTERM to the other's callbacks", "ms", [("4 channels", stops)]);
        lab.report("From SIGKILL, with a heartbeat timeout of 10 s", crash, "ms");
        Ok(())
    };
    thread::scope(|scope| {
        let load = scope.spawn(|| {
            let start = Instant::now();
            while loading.load(Relaxed) && start.elapsed() < 10 * PATIENCE {
                for turn in 0..800 {
                    collector.sender.send("bench", &format!("s{}", turn % 8), &[b'x'; 150])?;
                }
                collector.sender.flush()?;
                thread::sleep(Duration::from_millis(2));
            }
            anyhow::Ok(())
        });
        let result = measure();
        loading.store(false, Relaxed);
        load.join().expect("the load does not panic").and(result)
    })
}
