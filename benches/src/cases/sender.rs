//! The sender library, through each of its calls and options, toward a server that only answers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use dp_benches::corpus::{Generator, Kind};
use dp_benches::cost::own_cpu;
use dp_uring::{Batch, ClientTls, Config, Encryption, Format, Io, PublicKey, Route, Sender};

use crate::ack_server::AckServer;
use crate::lab::Lab;
use crate::records::Records;
use crate::{delay, keys};

const UNIT: &str = "CPU ns a record, all threads";
const PATIENCE: Duration = Duration::from_secs(60);

type Load<'a> = &'a dyn Fn(&Sender, &Records) -> Result<()>;

/// A server, and the records that each run must get to it.
struct Track {
    server: RefCell<AckServer>,
    records: Records,
}

impl Track {
    fn new(server: AckServer) -> Self {
        Self {
            server: server.into(),
            records: Records::new(Generator::new(Kind::Logs, 1), 256 << 20),
        }
    }

    fn config(&self) -> Config {
        Config::to(self.server.borrow().address)
    }

    /// CPU nanoseconds a record, from before the sender starts until it has closed.
    fn cost(&self, run: impl FnOnce() -> Result<()>) -> Result<f64> {
        let start = own_cpu()?;
        run()?;
        let cpu = own_cpu()? - start;
        let (arrived, sent) = (self.server.borrow_mut().records()?, self.records.count());
        ensure!(arrived == sent as u64, "{arrived} of {sent} records arrived");
        Ok(cpu * 1e9 / sent as f64)
    }

    fn run(&self, config: Config, load: Load<'_>) -> Result<f64> {
        self.cost(|| {
            let sender = Sender::start(config)?;
            load(&sender, &self.records)?;
            Ok(sender.close(PATIENCE)?)
        })
    }

    fn with(&self, load: Load<'_>) -> Result<f64> {
        self.run(self.config(), load)
    }

    fn on_tokio_uring(&self) -> Result<f64> {
        self.cost(|| {
            tokio_uring::start(async {
                let sender = Sender::start_on_tokio_uring(self.config()).await?;
                let producer = sender.producer(route())?;
                for (index, record) in self.records.iter().enumerate() {
                    if producer.try_send(record).is_err() {
                        producer.send_async(record).await?;
                    } else if index % 8192 == 0 {
                        tokio::task::yield_now().await;
                    }
                }
                Ok(sender.close_async(PATIENCE).await?)
            })
        })
    }
}

fn route() -> Route {
    Route::new("bench", "bench")
}

fn each(sender: &Sender, records: &Records) -> Result<()> {
    each_to(route())(sender, records)
}

fn each_to(route: Route) -> impl Fn(&Sender, &Records) -> Result<()> {
    move |sender, records| {
        let producer = sender.producer(route.clone())?;
        Ok(records.iter().try_for_each(|record| producer.send(record))?)
    }
}

pub(super) fn against_snap(lab: &Lab) -> Result<()> {
    let track = Track::new(lab.ack_server()?);
    lab.compare(
        "One send call a record, 150-byte logs, compressed and acknowledged",
        UNIT,
        &mut [
            ("snap alone", &mut || track.records.snap_alone()),
            ("io_uring", &mut || track.run(Config { io: Io::Uring, ..track.config() }, &each)),
            ("epoll", &mut || track.run(Config { io: Io::Epoll, ..track.config() }, &each)),
            ("tokio-uring", &mut || track.on_tokio_uring()),
        ],
    )
}

pub(super) fn corpora(lab: &Lab) -> Result<()> {
    let mut track = Track::new(lab.ack_server()?);
    for kind in [Kind::Logs, Kind::HeldOutLogs, Kind::Json, Kind::Noise] {
        for size in [20, 150, 4 << 10, 256 << 10] {
            track.records = Records::new(Generator::new(kind, 2).record_size(size), 64 << 20);
            lab.compare(
                &format!("{kind:?}, {size} bytes a record"),
                UNIT,
                &mut [
                    ("snap alone", &mut || track.records.snap_alone()),
                    ("Producer::send", &mut || track.with(&each)),
                ],
            )?;
        }
    }
    Ok(())
}

pub(super) fn calls(lab: &Lab) -> Result<()> {
    let track = Track::new(lab.ack_server()?);
    let by_name: Load = &|sender, records| {
        Ok(records.iter().try_for_each(|record| sender.send("bench", "bench", record))?)
    };
    let all: Load = &|sender, records| Ok(sender.producer(route())?.send_all(records.iter())?);
    let batches: Load = &|sender, records| {
        let (producer, mut batch) = (sender.producer(route())?, Batch::new());
        for (index, record) in records.iter().enumerate() {
            if batch.push(record).len() == 350 || index + 1 == records.count() {
                producer.send_batch(&batch)?;
                batch.clear();
            }
        }
        Ok(())
    };
    let callbacks: Load = &|sender, records| {
        let (producer, heard) = (sender.producer(route())?, Arc::new(AtomicUsize::new(0)));
        for record in records.iter() {
            let heard = heard.clone();
            producer.send_tracked(record)?.on_outcome(move |_| _ = heard.fetch_add(1, Relaxed));
        }
        sender.flush()?;
        ensure!(heard.load(Relaxed) == records.count());
        Ok(())
    };
    let futures: Load = &|sender, records| {
        let (producer, mut window) = (sender.producer(route())?, VecDeque::new());
        tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
            for record in records.iter() {
                window.push_back(producer.send_async(record).await?);
                if window.len() > 50_000
                    && let Some(oldest) = window.pop_front()
                {
                    oldest.await?;
                }
            }
            Ok(())
        })
    };
    lab.compare(
        "Ways to send",
        UNIT,
        &mut [
            ("Producer::send", &mut || track.with(&each)),
            ("Sender::send", &mut || track.with(by_name)),
            ("send_all", &mut || track.with(all)),
            ("send_batch", &mut || track.with(batches)),
            ("a callback a record", &mut || track.with(callbacks)),
            ("a future a record", &mut || track.with(futures)),
        ],
    )
}

pub(super) fn threads(lab: &Lab) -> Result<()> {
    let track = Track::new(lab.ack_server()?);
    let threads = |count: usize, by_name: bool| {
        track.with(&|sender, records| {
            let work = |part| -> Result<()> {
                let producer = sender.producer(route())?;
                Ok(records.share(part, count).try_for_each(|record| match by_name {
                    true => sender.send("bench", "bench", record),
                    false => producer.send(record),
                })?)
            };
            thread::scope(|scope| {
                let running: Vec<_> =
                    (0..count).map(|part| scope.spawn(move || work(part))).collect();
                running.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
            })
        })
    };
    let streams: Load = &|sender, records| {
        let routes =
            (0..1000).map(|number| sender.producer(Route::new("bench", format!("s{number}"))));
        let producers = routes.collect::<Result<Vec<_>, _>>()?;
        Ok(records
            .iter()
            .zip(producers.iter().cycle())
            .try_for_each(|(record, to)| to.send(record))?)
    };
    lab.compare(
        "Threads and streams",
        UNIT,
        &mut [
            ("1 thread", &mut || threads(1, false)),
            ("2 threads, a producer each", &mut || threads(2, false)),
            ("16 threads, a producer each", &mut || threads(16, false)),
            ("2 threads, Sender::send", &mut || threads(2, true)),
            ("16 threads, Sender::send", &mut || threads(16, true)),
            ("1,000 streams, record by record", &mut || track.with(streams)),
        ],
    )
}

pub(super) fn options(lab: &Lab) -> Result<()> {
    let folder = lab.folder()?;
    let keys = keys::make(folder.path())?;
    let track = Track::new(AckServer::start(lab, &["decrypt".as_ref(), folder.path().as_ref()])?);
    let secure = Track::new(AckServer::start(lab, &["tls".as_ref(), folder.path().as_ref()])?);
    let key = PublicKey::File { path: keys.public, version: "1".into() };
    let encryption = Some(Encryption { user: "bench".into(), key });
    let encrypted = Config { encryption, ..track.config() };
    let tls = Some(ClientTls { ca: keys.identity.certificate, server_name: None, identity: None });
    let in_format = |format| track.run(Config { format, ..track.config() }, &each);
    lab.compare(
        "Options",
        UNIT,
        &mut [
            ("defaults", &mut || track.with(&each)),
            ("ordered, a frame at a time", &mut || track.with(&each_to(route().ordered()))),
            ("type 3", &mut || in_format(Format::TextLines)),
            ("type 5", &mut || in_format(Format::Text)),
            ("not compressed", &mut || {
                track.run(Config { compress_from: None, ..track.config() }, &each)
            }),
            ("encrypted", &mut || track.run(encrypted.clone(), &each)),
            ("TLS", &mut || secure.run(Config { tls: tls.clone(), ..secure.config() }, &each)),
        ],
    )
}

pub(super) fn delayed(lab: &Lab) -> Result<()> {
    let track = Track::new(AckServer::start(lab, &["marks".as_ref()])?);
    let rate = |delay_ms, route| {
        let link = delay::Link::start(lab, track.server.borrow().address, delay_ms)?;
        let start = Instant::now();
        track.run(Config::to(link.address), &each_to(route))?;
        Ok(track.records.count() as f64 / start.elapsed().as_secs_f64() / 1e6)
    };
    lab.compare(
        "Through a relay that holds bytes back",
        "million records a second",
        &mut [
            ("no delay", &mut || rate(0, route())),
            ("20 ms a round trip", &mut || rate(20, route())),
            ("20 ms a round trip, ordered", &mut || rate(20, route().ordered())),
        ],
    )
}
