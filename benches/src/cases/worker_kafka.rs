//! A worker beside an rdkafka consumer that reads one message a record from the real broker.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use dp_benches::corpus::Kind;
use nix::time::ClockId;
use nix::unistd::Pid;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message};

use super::worker::{Store, UNIT, records};
use crate::lab::Lab;
use crate::process::Process;
use crate::records::Records;

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn run(lab: &Lab) -> Result<()> {
    let role = lab.role("beside-kafka");
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/with-kafka"));
    script.arg("plain,lz4,bench").arg(role.get_program()).args(role.get_args());
    ensure!(script.status()?.success(), "benches/with-kafka failed");
    Ok(())
}

/// `BROKERS PID`: the comparison, where the broker is.
pub(super) fn compare(args: &[String]) -> Result<()> {
    let [brokers, pid] = args else { bail!("expected the brokers and a process id") };
    let (lab, records) = (Lab::new()?, records(Kind::Logs, 192));
    let broker = ClockId::pid_cpu_clock_id(Pid::from_raw(pid.parse()?))?;
    produce(brokers, "plain", "none", &records)?;
    produce(brokers, "lz4", "lz4", &records)?;
    let collector = Store::start(&lab, &["--kafka", brokers])?.fill(&records, 1, 390)?;

    let from_kafka = |role: &str, topic: &str| {
        let (mut command, before) = (lab.role(role), broker.now()?);
        let name = format!("{role}-{topic}-{before}");
        command.args([brokers.as_str(), &name, &records.count().to_string(), topic]);
        let cpu = Process::start(&mut command)?.finish()?.cpu;
        let cpu = cpu + Duration::from(broker.now()? - before).as_secs_f64();
        Ok(records.count() as f64 / cpu / 1e6)
    };
    // This lets the broker compile its hot code.
    from_kafka("kafka-consumer", "plain")?;
    lab.compare(
        "Reading stored 150-byte records",
        UNIT,
        &mut [
            ("rdkafka, a message a record", &mut || from_kafka("kafka-consumer", "plain")),
            ("rdkafka, a message a record, lz4", &mut || from_kafka("kafka-consumer", "lz4")),
            ("Worker on Kafka, a message a frame", &mut || from_kafka("worker", "bench")),
            ("Worker on the collector", &mut || collector.read_all(&lab)),
        ],
    )
}

fn produce(brokers: &str, topic: &str, codec: &str, records: &Records) -> Result<()> {
    let producer: BaseProducer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("compression.codec", codec)
        .set("queue.buffering.max.messages", "0")
        .set("linger.ms", "100")
        .create()?;
    for record in records.iter() {
        let message = BaseRecord::<(), _>::to(topic).partition(0).payload(record);
        producer.send(message).map_err(|(error, _)| error)?;
    }
    Ok(producer.flush(PATIENCE)?)
}

/// `BROKERS NAME COUNT TOPIC`: looks at each message, and ends once it has seen that many.
pub(super) fn consumer(args: &[String]) -> Result<()> {
    let [brokers, name, count, topic] = args else { bail!("expected four arguments") };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", name)
        .set("auto.offset.reset", "earliest")
        .set("fetch.queue.backoff.ms", "5")
        .create()?;
    consumer.subscribe(&[topic])?;
    let (start, mut left) = (Instant::now(), count.parse::<usize>()?);
    while left > 0 {
        match consumer.poll(Duration::from_secs(1)) {
            Some(message) => {
                ensure!(black_box(message?.payload().context("no value")?).len() == 150);
                left -= 1;
            }
            None => ensure!(start.elapsed() < PATIENCE, "{left} records are missing"),
        }
    }
    Ok(())
}
