use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use dp_collector::admin::{Client, Endpoint};
use dp_collector::log::{Item, Reader};
use dp_collector::{Collector, Config};
use dp_proto::{Attrs, BinaryFrame, Ext};
use dp_uring::testing::wait_until;
use dp_uring::{AckMode, Batch, Outcome, Route, Sender};

pub(crate) const DEADLINE: Duration = Duration::from_secs(90);

/// A collector with every port open.
pub(crate) fn start(dir: impl AsRef<Path>, configure: impl FnOnce(&mut Config)) -> Collector {
    let mut config = Config::local(dir.as_ref());
    (config.http.listen, config.admin.listen) =
        (Some(config.server.listen), Some(config.server.listen));
    configure(&mut config);
    Collector::start(config).unwrap()
}

pub(crate) fn admin(collector: &Collector) -> Client {
    let address = collector.admin_addr().unwrap().to_string();
    Client::new(&Endpoint { address, ..Endpoint::default() }).unwrap()
}

pub(crate) fn metric(collector: &Collector, name: &str) -> u64 {
    let text = admin(collector).metrics().unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(name)
}

#[track_caller]
pub(crate) fn wait_for(collector: &Collector, name: &str, value: u64) {
    wait_until(|| metric(collector, name) >= value);
    assert_eq!(metric(collector, name), value, "{name}");
}

pub(crate) fn numbered(numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers
        .map(|number| format!("record {number:06} of a few, which share most of their text"))
        .collect()
}

/// Sends frames of up to `per_frame` records in order, and gives the last one's outcome.
pub(crate) fn send_to(
    collector: &Collector,
    route: Route,
    records: &[String],
    per_frame: usize,
) -> Outcome {
    let sender = Sender::start(dp_uring::Config::to(collector.local_addr())).unwrap();
    let producer = sender.producer(route.ordered()).unwrap();
    let send = |chunk: &[String]| producer.send_batch(&Batch::from_iter(chunk)).unwrap();
    let mut receipts: Vec<_> = records.chunks(per_frame).map(send).collect();
    receipts.pop().unwrap().wait()
}

pub(crate) fn send(collector: &Collector, stream: &str, records: &[String]) {
    send_to(collector, Route::new("g", stream), records, 50).unwrap();
}

pub(crate) fn send_confirmed(collector: &Collector, records: &[String]) -> Outcome {
    send_to(collector, Route::new("g", "s").ack(AckMode::Sink), records, 50)
}

/// Sends a type 7 frame in which each record has attributes of its own, as the C++ SDK can.
pub(crate) fn send_with_attrs(collector: &Collector, attrs: &str, records: &[(&str, &str)]) {
    let items = records.iter().flat_map(|&(data, attrs)| [data, attrs]);
    let body: Vec<_> = items
        .flat_map(|item| [&(item.len() as u32).to_be_bytes(), item.as_bytes()].concat())
        .collect();
    let (ext, attrs, mut wire) =
        (Ext::NAMED | Ext::RECORD_ATTRS, Attrs(attrs.as_bytes()), [0; 1024]);
    let frame = BinaryFrame {
        ext,
        count: 1,
        time_s: 1_700_000_000,
        body: &body,
        attrs,
        ..Default::default()
    };
    let len = frame.encode(&mut wire).unwrap();
    let mut socket = TcpStream::connect(collector.local_addr()).unwrap();
    socket.write_all(&wire[..len]).unwrap();
    assert!(socket.read(&mut wire).unwrap() > 0);
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) stream: String,
    pub(crate) attrs: String,
    pub(crate) time_ms: u64,
    pub(crate) data: Vec<u8>,
}

pub(crate) fn stored(dir: impl AsRef<Path>) -> Vec<Stored> {
    let (mut reader, mut scratch, mut all) = (Reader::open(dir).unwrap(), Vec::new(), Vec::new());
    while let Some(item) = reader.read().unwrap() {
        let Item::Entry(entry) = item else { panic!("{item:?}") };
        all.extend(entry.records(&mut scratch).unwrap().map(|record| Stored {
            stream: entry.stream.to_owned(),
            attrs: String::from_utf8(entry.attrs.0.to_vec()).unwrap(),
            time_ms: entry.time_ms,
            data: record.data.to_vec(),
        }));
    }
    all
}

pub(crate) fn texts(dir: impl AsRef<Path>) -> Vec<String> {
    stored(dir).into_iter().map(|record| String::from_utf8(record.data).unwrap()).collect()
}
