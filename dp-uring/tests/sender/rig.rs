//! Starting a sender on any driver, and numbered records to send through it.

use std::ops::{Deref, Range};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use dp_uring::testing::{Action, Arrival, Mode, TestServer};
pub(crate) use dp_uring::testing::{PATIENCE, wait_until};
use dp_uring::{Batch, Code, Config, Discovery, Io, Producer, Route, Sender, StartError};
use tokio::sync::oneshot;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Uring,
    Epoll,
    TokioUring,
}

/// A sender, with the runtime that it needs if it needs one.
pub(crate) struct Running {
    // Dropped first, while the runtime still runs.
    sender: Sender,
    _runtime: Option<Runtime>,
}

struct Runtime(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Driver {
    pub(crate) fn start(self, config: Config) -> Running {
        self.try_start(config).unwrap()
    }

    pub(crate) fn try_start(self, config: Config) -> Result<Running, StartError> {
        let io = match self {
            Self::Uring => Io::Uring,
            Self::Epoll => Io::Epoll,
            Self::TokioUring => return on_tokio_uring(config),
        };
        Ok(Running { sender: Sender::start(Config { io, ..config })?, _runtime: None })
    }

    /// The text of the error that keeps it from starting.
    pub(crate) fn refusal(self, config: Config) -> String {
        self.try_start(config).err().expect("it started").to_string()
    }
}

fn on_tokio_uring(config: Config) -> Result<Running, StartError> {
    let ((report, started), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
    let thread = thread::Builder::new().name("dp-send-tokio".into()).spawn(move || {
        tokio_uring::start(async {
            report.send(Sender::start_on_tokio_uring(config).await).unwrap();
            _ = stopped.await;
        });
    });
    let runtime = Runtime(Some((stop, thread.unwrap())));
    Ok(Running { sender: started.recv().unwrap()?, _runtime: Some(runtime) })
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let (stop, thread) = self.0.take().unwrap();
        drop(stop);
        thread.join().unwrap();
    }
}

impl Deref for Running {
    type Target = Sender;

    fn deref(&self) -> &Sender {
        &self.sender
    }
}

impl Running {
    /// A producer for a stream of the group `g`.
    pub(crate) fn stream(&self, stream: &str) -> Producer {
        self.producer(Route::new("g", stream)).unwrap()
    }
}

/// Quick to retry, and too patient for a loaded machine to cause a retry.
pub(crate) fn config_for(discovery: Discovery) -> Config {
    Config {
        backoff: ms(4),
        max_backoff: ms(40),
        connect_timeout: PATIENCE,
        reply_timeout: PATIENCE,
        delivery_timeout: Some(PATIENCE),
        drop_timeout: Duration::ZERO,
        ..Config::new(discovery)
    }
}

pub(crate) fn config_to(server: &TestServer) -> Config {
    config_to_all([server])
}

/// No batch leaves by lingering before a test gives up.
pub(crate) fn lingering(server: &TestServer) -> Config {
    Config { linger: PATIENCE * 9, delivery_timeout: None, ..config_to(server) }
}

pub(crate) fn config_to_all<'a>(servers: impl IntoIterator<Item = &'a TestServer>) -> Config {
    config_for(Discovery::Static(addresses(servers)))
}

pub(crate) fn addresses<'a>(servers: impl IntoIterator<Item = &'a TestServer>) -> Vec<String> {
    servers.into_iter().map(|server| server.address().to_string()).collect()
}

pub(crate) fn server_in(mode: Mode) -> TestServer {
    let mut server = TestServer::start();
    server.set_mode(mode);
    server
}

pub(crate) fn refuse(code: Code) -> Action {
    Action::Refuse(code, format!("because of {}", code.0))
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn record(number: usize) -> Vec<u8> {
    format!("record {number:08}").into_bytes()
}

pub(crate) fn records(numbers: Range<usize>) -> Vec<Vec<u8>> {
    numbers.map(record).collect()
}

pub(crate) fn batch(numbers: Range<usize>) -> Batch {
    numbers.map(record).collect()
}

/// Bytes that do not compress.
pub(crate) fn noise(len: usize, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// What all of these have stored, sorted.
pub(crate) fn stored_by<'a>(servers: impl IntoIterator<Item = &'a TestServer>) -> Vec<Vec<u8>> {
    let mut all: Vec<_> = servers.into_iter().flat_map(TestServer::stored).collect();
    all.sort();
    all
}

pub(crate) fn attr<'a>(arrival: &'a Arrival, key: &str) -> Option<&'a str> {
    arrival.attrs.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// Sends one record after another, each waited for, until `condition` holds. `next` numbers them.
#[track_caller]
pub(crate) fn send_until(
    producer: &Producer,
    next: &mut usize,
    mut condition: impl FnMut() -> bool,
) {
    wait_until(|| {
        producer.send_wait(&record(*next)).unwrap();
        *next += 1;
        condition()
    });
}

#[track_caller]
pub(crate) fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
