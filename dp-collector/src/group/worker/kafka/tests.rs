//! Values that a stock DataProxy wrote, and the worker on librdkafka's mock cluster. The real
//! broker is in `interop/run`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use dp_proto::{Attrs, Layout, inlong_msg};
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{ClientConfig, Timestamp};
use serde_json::Value;

use super::values::Values;
use crate::group::worker::Shared;
use crate::group::worker::batch::Buffers;
use crate::group::worker::pipeline::Chunk;
use crate::group::*;
use crate::log::Filter;

const VECTORS: &str = include_str!("../../../../../dp-proto/tests/vectors/kafka-records.jsonl");
const DEADLINE: Duration = Duration::from_secs(90);

/// Each record as `GROUP/STREAM DATA`, or why the value cannot be read.
fn expand(value: &[u8], headers: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let add = |all: OwnedHeaders, &(key, value): &(_, &str)| {
        all.insert(Header { key, value: Some(value) })
    };
    let (headers, time) = (headers.iter().fold(OwnedHeaders::new(), add), Timestamp::CreateTime(1));
    let message =
        OwnedMessage::new(Some(value.into()), None, "t".into(), time, 0, 7, Some(headers));
    let config = Config::new(Source::Kafka(Kafka::new("", ["t"])), "n");
    let shared = Arc::new(Shared::new(config, Box::new(|_| Err("unused".into()))));
    let mut buffers = Buffers::default();
    let step = Values { messages: vec![message], shared }.expand(0, &mut buffers).unwrap();
    let place = Place::Kafka { topic: "t".into(), partition: 0 };
    let channel = Channel::new(place, 0, 7, tokio::sync::mpsc::unbounded_channel().0);
    let batch = Batch { channel: &channel, offsets: step.offsets, buffers: &buffers };
    let records = batch.records().map(|Record { data, offset, frame, .. }| {
        assert_eq!(offset, 7);
        format!("{}/{} {}", frame.group, frame.stream, String::from_utf8_lossy(data))
    });
    step.failure.map_or_else(|| Ok(records.collect()), Err)
}

#[test]
fn every_captured_value_gives_the_records_that_the_stock_reader_finds() {
    let bytes = |text: &Value| hex::decode(text.as_str().unwrap()).unwrap();
    let mut compared = 0;
    for vector in VECTORS.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let headers = vector["headers"].as_object().unwrap().iter();
        let headers: Vec<_> =
            headers.map(|(key, value)| (&**key, value.as_str().unwrap())).collect();
        let (name, value) = (vector["name"].as_str().unwrap(), bytes(&vector["value_hex"]));
        let found = expand(&value, &headers);
        (0..value.len()).for_each(|len| _ = expand(&value[..len], &headers));
        match name {
            "t7_aes" => assert!(found.unwrap_err().contains("encrypted")),
            "ok_t5_truncated_second_record" => {
                assert_eq!(found.unwrap(), ["test_group/test_stream hello"])
            }
            // The stock reader fails on this one.
            "ok_t7_numeric_translated" => {
                assert_eq!(found.unwrap(), ["num_group_named/num_stream hello"])
            }
            "v1_snappy" => {
                let record = "2023-11-14 22:13:00|INFO|order service|accepted order 1000|ok";
                assert_eq!(found.unwrap(), [format!("test_group/test_stream {record}")]);
            }
            _ => {
                let mut expected = Vec::new();
                for view in vector["consumer_view"].as_array().unwrap() {
                    let attrs = Attrs(view["attrs"].as_str().unwrap().as_bytes());
                    let [group, stream] = ["groupId", "streamId"]
                        .map(|key| String::from_utf8_lossy(attrs.get(key).unwrap_or_default()));
                    for record in view["records_hex"].as_array().unwrap() {
                        let record = String::from_utf8(bytes(record)).unwrap();
                        // The stock reader leaves an LF-joined body in one piece.
                        expected
                            .extend(record.lines().map(|line| format!("{group}/{stream} {line}")));
                    }
                }
                assert_eq!(found.unwrap(), expected, "{name}");
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 13);
}

#[test]
fn the_forms_that_no_stock_proxy_writes_are_read_too() {
    let part = |count: &[u8]| {
        [b"\0\x14groupId=g&streamId=s", count, b"\0\0\0\x0b\0\0\0\0\x01a\0\0\0\x01b"].concat()
    };
    let untimed = [&b"\x0f\0\0\0\0\x02"[..], &part(b""), &part(b""), b"\x0f\0"].concat();
    assert_eq!(expand(&untimed, &[]).unwrap(), ["g/s a", "g/s b", "g/s a", "g/s b"]);
    let counted = [&b"\x0f\x02"[..], &[0; 12], b"\0\0\0\x01", &part(b"\0\0\0\x02"), b"\x0f\x02"];
    assert_eq!(expand(&counted.concat(), &[]).unwrap(), ["g/s a", "g/s b"]);
    let bare = [("version", "0"), ("groupId", "g"), ("streamId", "s")];
    assert_eq!(expand(b"two\nlines", &bare).unwrap(), ["g/s two\nlines"]);
    assert!(expand(b"anything else", &[]).unwrap_err().contains("not an InLongMsg"));
}

struct Cluster {
    producer: BaseProducer,
    mock: MockCluster<'static, DefaultProducerContext>,
}

impl Cluster {
    fn new(partitions: i32) -> Self {
        let mock = MockCluster::new(1).unwrap();
        mock.create_topic("t", partitions, 1).unwrap();
        let producer =
            ClientConfig::new().set("bootstrap.servers", mock.bootstrap_servers()).create();
        Self { producer: producer.unwrap(), mock }
    }

    fn put(&self, partition: i32, stream: &str, lines: &str) {
        let attrs = format!("groupId=g&streamId={stream}");
        let batch = inlong_msg::Batch {
            attrs: Attrs(attrs.as_bytes()),
            body: lines.as_bytes(),
            compressed: false,
            layout: Layout::Lines,
            binary: None,
            count: lines.lines().count() as u32,
            time_ms: 0,
            received_ms: 0,
        };
        let mut value = vec![0; batch.max_len()];
        let len = batch.encode(&mut value).unwrap();
        self.put_value(partition, &value[..len]);
    }

    fn put_value(&self, partition: i32, value: &[u8]) {
        self.producer
            .send(BaseRecord::<(), _>::to("t").partition(partition).payload(value))
            .unwrap();
        self.producer.flush(DEADLINE).unwrap();
    }

    fn worker(&self, amend: impl FnOnce(&mut Config)) -> (Worker, Receiver<String>) {
        let kafka = Kafka::new(self.mock.bootstrap_servers(), ["t"]);
        let (mut config, (sender, calls)) =
            (Config::new(Source::Kafka(kafka), "n"), mpsc::channel());
        config.heartbeat_timeout = Duration::from_secs(6);
        config.heartbeat_interval = Duration::from_millis(100);
        amend(&mut config);
        (Worker::with_factory(config, move |_| Ok(Teller(sender.clone()))).unwrap(), calls)
    }

    /// All that a worker is told before it ends by itself.
    fn drain(&self, amend: impl FnOnce(&mut Config)) -> Vec<String> {
        let (worker, calls) = self.worker(|config| {
            config.until_idle = Some(Duration::from_millis(1));
            amend(config);
        });
        worker.wait().unwrap();
        calls.try_iter().collect()
    }
}

struct Teller(mpsc::Sender<String>);

impl Processor for Teller {
    fn process(&mut self, batch: &Batch<'_>) -> Result<(), BoxError> {
        for record in batch.records() {
            self.0.send(String::from_utf8(record.data.into())?)?;
            if record.data == b"checkpoint" {
                batch.checkpoint()?;
            }
        }
        Ok(())
    }

    fn gap(&mut self, gap: &Gap) {
        self.0.send(format!("gap {:?}", gap.offsets)).unwrap();
    }
}

#[test]
fn an_unreadable_value_is_passed_only_by_choice() {
    let cluster = Cluster::new(1);
    cluster.put(0, "s", "a\nb");
    cluster.put_value(0, b"junk");
    cluster.put(0, "other", "x");
    cluster.put(0, "s", "c");
    let (worker, calls) = cluster.worker(|_| {});
    assert_eq!([(); 3].map(|()| calls.recv_timeout(DEADLINE).unwrap()), ["a", "b", "gap 1..2"]);
    worker.shutdown().unwrap();
    let rest = cluster.drain(|config| {
        config.on_gap = OnGap::Skip;
        config.streams.push(Filter { group: None, stream: Some("s".into()) });
    });
    assert_eq!(rest, ["gap 1..2", "c"]);
}

#[test]
fn a_live_group_keeps_its_start_and_a_checkpoint_by_hand_is_the_only_one() {
    let cluster = Cluster::new(1);
    cluster.put(0, "s", "old");
    assert!(cluster.drain(|config| config.kind = Some(Kind::Live)).is_empty());
    cluster.put(0, "s", "checkpoint");
    cluster.put(0, "s", "new");
    let by_hand = cluster.drain(|config| {
        (config.checkpoints, config.batch_bytes) = (Checkpoints::ByHand, 1);
        config.kind = Some(Kind::Live);
    });
    assert_eq!(by_hand, ["checkpoint", "new"]);
    let history =
        cluster.drain(|config| (config.kind, config.until_idle) = (Some(Kind::History), None));
    assert_eq!(history, ["new"]);
}

#[test]
fn two_workers_share_a_topic() {
    let cluster = Cluster::new(2);
    let workers = [(); 2].map(|()| cluster.worker(|_| {}));
    let (started, mut seen) = (std::time::Instant::now(), [BTreeSet::new(), BTreeSet::new()]);
    let mut sent = 0;
    while seen.iter().any(BTreeSet::is_empty) || seen[0].union(&seen[1]).count() < sent {
        assert!(started.elapsed() < DEADLINE, "{seen:?} of {sent}");
        if seen.iter().any(BTreeSet::is_empty) {
            cluster.put(sent as i32 % 2, "s", &sent.to_string());
            sent += 1;
        }
        std::thread::sleep(Duration::from_millis(50));
        workers.iter().zip(&mut seen).for_each(|((_, calls), seen)| seen.extend(calls.try_iter()));
    }
}
