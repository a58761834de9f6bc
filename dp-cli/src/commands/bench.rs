//! `dp bench`.

use std::io::{self, Write};
use std::num::{NonZeroU16, NonZeroU64};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use dp_uring::{Config, Failure, Producer, Route, SendError};
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::destination::Destination;
use crate::report::Report;
use crate::{args, exit, signals};

/// The clock is read, and a latency taken, once in about so many bytes or each millisecond.
const BURST_BYTES: usize = 32 << 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to send for
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = args::duration)]
    duration: Duration,

    /// Stop after this many records
    #[arg(long, value_name = "N")]
    records: Option<u64>,

    /// Records a second, in all [default: as many as the server takes]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU64>,

    /// The size of a record, up to 16MiB
    #[arg(long, default_value = "150", value_name = "SIZE", value_parser = record_size)]
    size: usize,

    /// Send random bytes, which do not compress, in place of text like a log's
    #[arg(long)]
    random: bool,

    /// How many threads send
    #[arg(long, default_value = "1", value_name = "N")]
    threads: NonZeroU16,

    /// The InLong group id
    #[arg(long, default_value = "bench")]
    group: String,

    /// The InLong stream id; with --streams, a number follows it
    #[arg(long, default_value = "bench")]
    stream: String,

    /// How many streams to take turns among
    #[arg(long, default_value = "1", value_name = "N")]
    streams: NonZeroU16,

    /// How long a record waits for others to share its frame
    #[arg(long, default_value = "5ms", value_name = "TIME", value_parser = args::duration)]
    linger: Duration,

    #[command(flatten)]
    report: Report,

    #[command(flatten)]
    destination: Destination,
}

/// What the sending threads share.
struct Load<'a> {
    args: &'a Args,
    /// Records are cut from this.
    text: Vec<u8>,
    start: Instant,
    stop: Arc<AtomicBool>,
    samples: Arc<Mutex<Samples>>,
}

struct Samples {
    /// In microseconds.
    latencies: Histogram<u64>,
    failure: Option<Failure>,
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<()> {
    args.destination.make_room_for(args.size);
    let link =
        args.destination.start(&args.group, |config| Config { linger: args.linger, ..config })?;
    let producer = |number| {
        let suffix = if args.streams.get() > 1 { format!("{number}") } else { String::new() };
        link.sender.producer(Route::new(&args.group, format!("{}{suffix}", args.stream)))
    };
    let producers =
        (0..args.threads.get()).map(|_| (0..args.streams.get()).map(producer).collect());
    let producers: Vec<Vec<_>> = producers.collect::<Result<_, _>>().map_err(exit::usage)?;

    let (text, stop) = (made_up(args.size, args.random), signals::stop_flag()?);
    let samples = Arc::new(Mutex::new(Samples { latencies: Histogram::new(3)?, failure: None }));
    let (cpu_before, load) =
        (cpu()?, Load { args: &args, text, start: Instant::now(), stop, samples });
    let sent = thread::scope(|scope| {
        let load = &load;
        let threads = (0..).zip(&producers).map(|(index, own)| {
            thread::Builder::new().spawn_scoped(scope, move || load.send(index, own))
        });
        let threads = threads.collect::<io::Result<Vec<_>>>()?;
        threads.into_iter().filter_map(|thread| thread.join().ok()).try_for_each(|sent| Ok(sent?))
    });
    let delivered = link.sender.close(args.destination.timeout);
    let (took, cpu) = (load.start.elapsed(), cpu()? - cpu_before);
    let records = link.sender.stats().delivered_records;
    link.close()?;
    let mut samples = load.samples.lock();
    samples.failure.take().map_or(Ok(()), Err)?;
    delivered.map_err(anyhow::Error::new).and(sent)?;
    report(&args, records, took, cpu, &samples.latencies)
}

impl Load<'_> {
    /// Sends the share of thread number `index`.
    fn send(&self, index: u64, producers: &[Producer]) -> Result<(), SendError> {
        let Args { size, duration, .. } = *self.args;
        let threads = u64::from(self.args.threads.get());
        let quota =
            self.args.records.map_or(u64::MAX, |all| all.saturating_sub(index).div_ceil(threads));
        let rate = self.args.rate.map(|rate| rate.get() as f64 / threads as f64);
        let burst =
            (BURST_BYTES / size).min(rate.map_or(usize::MAX, |rate| rate as usize / 1000)).max(1);
        let mut records = self.text.chunks_exact(size).cycle().zip(producers.iter().cycle());

        for done in (0..quota).step_by(burst) {
            // At a set rate, latency counts from when the record was due: a stall must not hide
            // the records that it held up.
            let now = self.start.elapsed();
            let due = rate.map_or(now, |rate| Duration::from_secs_f64(done as f64 / rate));
            let failed = self.samples.lock().failure.is_some();
            if now.max(due) >= duration || failed || self.stop.load(Relaxed) {
                break;
            }
            thread::sleep(due.saturating_sub(now));
            let mut records = records.by_ref().take((quota - done).min(burst as u64) as usize);
            if let Some((record, producer)) = records.next() {
                let (due, samples) = (self.start + due, self.samples.clone());
                producer.send_tracked(record)?.on_outcome(move |outcome| match outcome {
                    Ok(_) => _ = samples.lock().latencies.record(due.elapsed().as_micros() as u64),
                    Err(failure) => samples.lock().failure = Some(failure.clone()),
                });
            }
            records.try_for_each(|(record, producer)| producer.send(record))?;
        }
        Ok(())
    }
}

fn report(
    args: &Args,
    records: u64,
    took: Duration,
    cpu: Duration,
    latencies: &Histogram<u64>,
) -> anyhow::Result<()> {
    let per = |time: Duration| (records as f64 / time.as_secs_f64()) as u64;
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|at| latencies.value_at_quantile(at));
    let figures = serde_json::json!({
        "records": records,
        "seconds": took.as_secs_f64(),
        "records_per_second": per(took),
        "records_per_cpu_second": per(cpu),
        "latency_us": { "p50": p50, "p90": p90, "p99": p99, "p99.9": p999, "max": max },
    });
    args.report.print(&figures, |out, _| {
        let [p50, p90, p99, p999, max] = [p50, p90, p99, p999, max].map(Duration::from_micros);
        let bytes = ByteSize(per(took).saturating_mul(args.size as u64)).display().si();
        writeln!(out, "delivered\t{records} records in {took:.2?}")?;
        writeln!(out, "rate\t{} records/s, {bytes}/s", per(took))?;
        writeln!(out, "cost\t{} records per CPU-second of this process", per(cpu))?;
        write!(out, "latency\tp50 {p50:.2?}, p90 {p90:.2?}, p99 {p99:.2?}, ")?;
        writeln!(out, "p99.9 {p999:.2?}, max {max:.2?}")
    })
}

/// A megabyte, or one record if that is more.
fn made_up(size: usize, random: bool) -> Vec<u8> {
    let (mut rng, len, mut text) = (fastrand::Rng::with_seed(1), size.max(1 << 20), Vec::new());
    while !random && text.len() < len {
        let (time, path) =
            (1_800_000_000_000 + text.len() / 50, ["cart", "search", "orders"][rng.usize(..3)]);
        let (item, client, ms) = (rng.u32(..100_000), rng.u8(..), rng.u16(..300));
        _ = write!(
            text,
            "{time} INFO com.example.shop.Gateway request finished: method=GET path=/api/v2/{path}/{item} \
             client=192.0.2.{client} status=200 took={ms}ms; "
        );
    }
    text.resize_with(len, || rng.u8(..));
    text
}

fn cpu() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

fn record_size(text: &str) -> Result<usize, String> {
    let size = args::size(text)?;
    (1..=16 << 20).contains(&size).then_some(size).ok_or_else(|| "expected 1 byte to 16MiB".into())
}
