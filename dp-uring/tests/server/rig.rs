//! A server whose sink keeps what it gets, and waits or refuses when told to.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use dp_uring::Io;
use dp_uring::server::{Ack, Config, Head, Incoming, Monitor, Outcome, Server, Sink, Stats};
pub(crate) use dp_uring::testing::{PATIENCE, wait_until};
use parking_lot::Mutex;

use crate::client::Client;

pub(crate) struct Rig {
    pub(crate) address: SocketAddr,
    server: Mutex<Option<Server>>,
    monitor: Monitor,
    store: Store,
}

/// One batch, as the sink saw it.
#[derive(Clone, Debug)]
pub(crate) struct Kept {
    pub(crate) names: (String, String),
    pub(crate) attrs: String,
    pub(crate) records: Vec<Vec<u8>>,
    pub(crate) record_attrs: Vec<Vec<u8>>,
}

#[derive(Clone, Default)]
struct Store(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    kept: Vec<Kept>,
    /// Batches of the stream `held`, which the test answers.
    acks: Vec<Ack>,
    /// Until this is set, the stream `blocked` has no room.
    unblocked: bool,
    wakers: Vec<Waker>,
}

pub(crate) fn config(io: Io) -> Config {
    Config { io, threads: 2, ..Config::new(([127, 0, 0, 1], 0).into()) }
}

impl Rig {
    pub(crate) fn start(io: Io) -> Self {
        Self::start_with(io, |_| {})
    }

    pub(crate) fn start_with(io: Io, configure: impl FnOnce(&mut Config)) -> Self {
        Self::try_start(io, configure).unwrap()
    }

    pub(crate) fn try_start(io: Io, configure: impl FnOnce(&mut Config)) -> Result<Self, String> {
        let (mut config, store) = (config(io), Store::default());
        configure(&mut config);
        let server = Server::start(config, store.clone()).map_err(|error| error.to_string())?;
        assert!(io == Io::Auto || server.io() == io);
        let (address, monitor) = (server.local_addr(), server.monitor());
        Ok(Self { address, server: Mutex::new(Some(server)), monitor, store })
    }

    pub(crate) fn io(&self) -> Io {
        self.server.lock().as_ref().unwrap().io()
    }

    pub(crate) fn connect(&self) -> Client {
        Client::connect(self.address)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.monitor.stats()
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, condition: impl Fn(Stats) -> bool) {
        wait_until(|| condition(self.stats()));
    }

    /// The batches since the last call.
    pub(crate) fn take(&self) -> Vec<Kept> {
        mem::take(&mut self.store.0.lock().kept)
    }

    pub(crate) fn take_records(&self) -> Vec<Vec<u8>> {
        self.take().into_iter().flat_map(|kept| kept.records).collect()
    }

    /// Waits for at least `count` batches of the stream `held`.
    pub(crate) fn take_acks(&self, count: usize) -> Vec<Ack> {
        wait_until(|| self.store.0.lock().acks.len() >= count);
        mem::take(&mut self.store.0.lock().acks)
    }

    pub(crate) fn unblock(&self) {
        let mut state = self.store.0.lock();
        state.unblocked = true;
        state.wakers.drain(..).for_each(Waker::wake);
    }

    pub(crate) fn shutdown(&self, timeout: Duration) {
        self.server.lock().take().unwrap().shutdown(timeout).unwrap();
    }
}

impl Sink for Store {
    fn has_room(&mut self, head: &Head<'_>, _: SocketAddr, waker: &Waker) -> bool {
        let mut state = self.0.lock();
        let room = head.stream != "blocked" || state.unblocked;
        state.wakers.extend((!room).then(|| waker.clone()));
        room
    }

    fn store(&mut self, batch: Incoming<'_>, ack: Ack) {
        let (head, mut state) = (batch.head, self.0.lock());
        assert_eq!(batch.records().count(), batch.count as usize);
        state.kept.push(Kept {
            names: (head.group.into(), head.stream.into()),
            attrs: String::from_utf8(head.attrs.0.into()).unwrap(),
            records: batch.records().map(|record| record.data.into()).collect(),
            record_attrs: batch.records().map(|record| record.attrs.0.into()).collect(),
        });
        match head.stream {
            "held" => state.acks.push(ack),
            _ => ack.finish(Outcome::stored()),
        }
    }
}
