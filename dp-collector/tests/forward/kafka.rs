//! Against librdkafka's mock broker.

use std::collections::BTreeMap;
use std::time::Duration;

use dp_collector::forward::{Forwarder, KafkaFormat, Replayed};
use dp_collector::{Collector, Config};
use dp_proto::{Code, inlong_msg};
use dp_uring::{Cause, Route};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tempfile::{TempDir, tempdir};

use crate::support::*;

const DELIVERED: &str = "dp_kafka_delivered_records_total";
const SET_ASIDE: &str = "dp_kafka_set_aside_records_total";

struct Rig {
    broker: MockCluster<'static, DefaultProducerContext>,
    dir: TempDir,
}

impl Rig {
    fn new() -> Self {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("g", 1, 1).unwrap();
        Self { broker, dir: tempdir().unwrap() }
    }

    fn start(&self, configure: impl FnOnce(&mut Config)) -> Collector {
        start(&self.dir, |config| {
            config.kafka.brokers = vec![self.broker.bootstrap_servers()];
            config.kafka.options.insert("reconnect.backoff.max.ms".into(), "200".into());
            configure(config);
        })
    }

    fn messages(&self) -> Vec<OwnedMessage> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.broker.bootstrap_servers()).set("group.id", "test");
        let (consumer, mut all): (BaseConsumer, _) =
            (config.create().unwrap(), TopicPartitionList::new());
        all.add_partition_offset("g", 0, Offset::Beginning).unwrap();
        consumer.assign(&all).unwrap();
        let (_, end) = consumer.fetch_watermarks("g", 0, DEADLINE).unwrap();
        (0..end).map(|_| consumer.poll(DEADLINE).unwrap().unwrap().detach()).collect()
    }

    fn records(&self) -> Vec<String> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
        let mut records = Vec::new();
        for message in self.messages() {
            let value = message.payload().unwrap();
            if headers(&message)["version"] == "0" {
                records.push(text(value));
                continue;
            }
            for group in inlong_msg::groups(value).unwrap().map(Result::unwrap) {
                let expand = || snap::raw::Decoder::new().decompress_vec(group.data).unwrap();
                let plain = if group.compressed { expand() } else { group.data.to_vec() };
                records.extend(group.records(&plain).map(|record| text(record.unwrap().data)));
            }
        }
        records
    }
}

fn headers(message: &OwnedMessage) -> BTreeMap<&str, &str> {
    let headers = message.headers().unwrap().iter();
    headers.map(|header| (header.key, str::from_utf8(header.value.unwrap()).unwrap())).collect()
}

#[test]
fn a_frame_becomes_one_message_with_stock_headers_and_a_restart_repeats_nothing() {
    let (rig, records) = (Rig::new(), numbered(0..200));
    let collector = start(&rig.dir, |_| {});
    send(&collector, "s", &records[..50]);
    drop(collector);
    for part in [&records[50..100], &records[100..150]] {
        send(&rig.start(|_| {}), "s", part);
    }
    send_to(&rig.start(|_| {}), Route::new("g", "s").key("k"), &records[150..], 50).unwrap();

    assert_eq!(rig.records(), records);
    let messages = rig.messages();
    assert_eq!(
        messages.iter().map(Message::key).collect::<Vec<_>>(),
        [None, None, None, Some(&b"k"[..])]
    );
    let mut headers = headers(&messages[0]);
    let [received, sent] =
        ["rt", "st"].map(|key| headers.remove(key).unwrap().parse::<u64>().unwrap());
    assert!(received <= sent);
    let rest =
        [("dpIp", "127.0.0.1"), ("msgEnType", "2"), ("srcIp", "127.0.0.1"), ("version", "2")];
    assert_eq!(headers, rest.into());
}

#[test]
fn plain_messages_carry_names_time_and_attributes_in_headers() {
    let rig = Rig::new();
    let collector = rig.start(|config| config.kafka.format = KafkaFormat::Records);
    send_with_attrs(&collector, "groupId=g&streamId=s", &[("one", "k=1"), ("two", "")]);
    drop(collector);
    assert_eq!(rig.records(), ["one", "two"]);
    let messages = rig.messages();
    let (first, second) = (headers(&messages[0]), headers(&messages[1]));
    let values = ["groupId", "streamId", "dt", "attrs", "recordAttrs"].map(|key| first[key]);
    assert_eq!(values, ["g", "s", "1700000000000", "groupId=g&streamId=s", "k=1"]);
    assert!(!second.contains_key("recordAttrs"));
}

#[test]
fn a_body_that_inlongs_reader_would_cut_short_is_repacked() {
    let rig = Rig::new();
    let records = [("one", "k=1"), ("", "k=2"), ("two", "k=3"), ("three", ""), ("four", "k=4")];
    send_with_attrs(&rig.start(|_| {}), "groupId=g&streamId=s", &records);
    assert_eq!(rig.records(), ["one", "two", "three", "four"]);
    assert_eq!(rig.messages().len(), 3);
}

#[test]
fn sink_ack_waits_for_the_broker_and_source_ack_does_not() {
    let (rig, records) = (Rig::new(), numbered(0..300));
    rig.broker.broker_down(1).unwrap();
    let collector = rig.start(|_| {});
    send(&collector, "s", &records[..250]);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| send_confirmed(&collector, &records[250..]));
        wait_for(&collector, "dp_kafka_stalled", 1);
        assert!(admin(&collector).status().unwrap().parts["kafka"].is_some());
        assert!(!waiting.is_finished());
        rig.broker.broker_up(1).unwrap();
        waiting.join().unwrap().unwrap();
    });
    assert_eq!(rig.records(), records);
    assert_eq!(admin(&collector).status().unwrap().parts["kafka"], None);
}

#[test]
fn what_a_shutdown_cannot_forward_goes_after_the_next_start() {
    let (rig, records) = (Rig::new(), numbered(0..100));
    rig.broker.broker_down(1).unwrap();
    let collector = rig.start(|config| config.drain = Duration::from_secs(3600));
    send(&collector, "s", &records);
    collector.shutdown().unwrap();
    rig.broker.broker_up(1).unwrap();
    wait_for(&rig.start(|_| {}), DELIVERED, 100);
    assert_eq!(rig.records(), records);
}

#[test]
fn one_record_over_the_limit_is_set_aside_alone_and_can_be_replayed() {
    for format in [KafkaFormat::InLong, KafkaFormat::Records] {
        let (rig, mut records, mut random) =
            (Rig::new(), numbered(0..1000), fastrand::Rng::with_seed(1));
        records[499] = (0..9000).map(|_| random.alphanumeric()).collect();
        let collector = rig.start(|config| {
            config.kafka.format = format;
            config.kafka.options.insert("message.max.bytes".into(), "5000".into());
        });
        send_to(&collector, Route::new("g", "s"), &records, 300).unwrap();
        let large = records.remove(499);
        wait_for(&collector, DELIVERED, 999);
        wait_for(&collector, SET_ASIDE, 1);
        assert_eq!(rig.records(), records);

        let cause = send_confirmed(&collector, std::slice::from_ref(&large)).unwrap_err().cause;
        assert!(
            matches!(&cause, Cause::Refused(no) if no.code == Code::LENGTH_MISMATCH),
            "{cause}"
        );
        let again = admin(&collector).replay(Forwarder::Kafka).unwrap();
        assert_eq!(again, Replayed { delivered: 0, refused: 2 });
        let [row] = &admin(&collector).set_aside().unwrap()[..] else { panic!() };
        assert!(
            row.records == 2 && row.stream == "s" && row.reason.contains("too large"),
            "{row:?}"
        );
        drop(collector);

        let collector = rig.start(|config| config.kafka.format = format);
        assert!(admin(&collector).status().unwrap().parts["kafka"].is_some());
        for delivered in [2, 0] {
            assert_eq!(
                admin(&collector).replay(Forwarder::Kafka).unwrap(),
                Replayed { delivered, refused: 0 }
            );
        }
        assert_eq!(rig.records()[999..], [large.clone(), large]);
        assert!(!format!("{:?}", headers(rig.messages().last().unwrap())).contains("dpRefused"));
        assert_eq!(admin(&collector).set_aside().unwrap(), []);
        assert_eq!(admin(&collector).status().unwrap().parts["kafka"], None);
    }
}

#[test]
fn a_stream_without_a_topic_does_not_hold_up_the_others() {
    let (rig, records) = (Rig::new(), numbered(0..100));
    let collector = rig.start(|_| {});
    send_to(&collector, Route::new("数据", "s"), &records[50..], 10).unwrap();
    send_confirmed(&collector, &records[..50]).unwrap();
    assert_eq!(texts(rig.dir.path().join("aside/kafka")), records[50..]);
    drop(collector);

    let collector = rig.start(|config| _ = config.kafka.topics.insert("数据".into(), "g".into()));
    admin(&collector).replay(Forwarder::Kafka).unwrap();
    assert_eq!(rig.records(), records);
}

#[test]
fn errors_from_the_broker_and_a_dead_producer_lose_nothing() {
    use RDKafkaRespErr::*;
    for errors in [
        &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS, RD_KAFKA_RESP_ERR_UNKNOWN][..],
        &[RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED],
        &[RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER],
    ] {
        let (rig, records) = (Rig::new(), numbered(0..500));
        rig.broker.request_errors(RDKafkaApiKey::Produce, errors);
        let collector = rig.start(|config| {
            config.kafka.options.insert("enable.gapless.guarantee".into(), "true".into());
        });
        send(&collector, "s", &records);
        wait_for(&collector, DELIVERED, 500);
        let mut forwarded = rig.records();
        forwarded.sort();
        forwarded.dedup();
        assert_eq!(forwarded, records, "{errors:?}");
    }
}
