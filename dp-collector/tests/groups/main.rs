//! The `Worker` against a collector in this process.

#[path = "../../../dp-uring/tests/support/pki.rs"]
mod pki;
mod port;
mod stored;
mod worker;

use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use dp_collector::Collector;
use dp_collector::admin::Endpoint;
use dp_collector::group::{Batch, Config, GroupInfo, Groups, Source, Worker};
use dp_collector::log::Message;
use dp_uring::testing::wait_until;
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(90);

/// A collector with an admin port. Its one group is called `n`.
struct Rig {
    collector: Collector,
    endpoint: Endpoint,
    dir: TempDir,
}

impl Rig {
    fn new() -> Self {
        Self::with(TempDir::new().unwrap(), |_| {})
    }

    fn with(dir: TempDir, amend: impl FnOnce(&mut dp_collector::Config)) -> Self {
        let mut config = settings(dir.path());
        amend(&mut config);
        let collector = Collector::start(config).unwrap();
        let address = collector.admin_addr().unwrap().to_string();
        Self { collector, endpoint: Endpoint { address, ..Endpoint::default() }, dir }
    }

    fn put(&self, stream: &str, record: impl AsRef<[u8]>) {
        self.put_keyed(stream, None, record.as_ref());
    }

    fn put_keyed(&self, stream: &str, key: Option<&str>, body: &[u8]) {
        let message = Message { group: "g", stream, body, ..Message::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(self.collector.log().store(&message, key)).result.unwrap();
    }

    /// One record to a batch, and a timeout that a busy machine does not reach.
    fn config(&self) -> Config {
        let mut config = Config::new(Source::Collector(self.endpoint.clone()), "n");
        (config.batch_bytes, config.heartbeat_timeout) = (1, DEADLINE);
        (config.heartbeat_interval, config.max_backoff) = (20 * MS, 10 * MS);
        config
    }

    fn groups(&self) -> Groups {
        Groups::new(&self.endpoint).unwrap()
    }

    fn show(&self) -> GroupInfo {
        self.groups().show("n").unwrap()
    }

    fn checkpoints(&self) -> Vec<u64> {
        self.show().channels.iter().map(|row| row.checkpoint).collect()
    }
}

const MS: Duration = Duration::from_millis(1);

fn settings(dir: &Path) -> dp_collector::Config {
    let mut config = dp_collector::Config::local(dir);
    config.admin.listen = Some("127.0.0.1:0".parse().unwrap());
    config
}

fn text(batch: &Batch<'_>) -> String {
    batch.records().map(|record| str::from_utf8(record.data).unwrap()).collect()
}

/// A worker that passes on the text of each batch.
fn listener(config: Config) -> (Worker, Receiver<String>) {
    let (sender, texts) = mpsc::channel();
    (Worker::start(config, move |batch| Ok(sender.send(text(batch))?)).unwrap(), texts)
}

#[track_caller]
fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(DEADLINE).unwrap()
}
