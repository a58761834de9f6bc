//! Another DataProxy as a target.
//!
//! Each channel is a source of positioned batches, numbered by offset, so a dp collector stores each
//! record once and in order.

mod stream;

use std::io;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use dp_uring::{AckMode, Discovery, Sender};
use foldhash::HashMap;

use self::stream::Stream;
use super::config::RelayConfig;
use super::target::{Boxed, Job, Reports, Target};
use super::window::Fault;
use crate::config::invalid;

struct Relay {
    /// Places in `streams`, by group, then stream.
    places: HashMap<String, HashMap<String, usize>>,
    streams: Vec<Stream>,
    /// The streams that have had a job in this round.
    active: Vec<usize>,
    sender: Sender,
    reports: Arc<Reports>,
    waker: Waker,
    scratch: Vec<u8>,
}

pub(super) fn start(config: &RelayConfig, reports: Arc<Reports>) -> io::Result<Boxed> {
    let sender = Sender::start(dp_uring::Config {
        ack: if config.sink_ack { AckMode::Sink } else { AckMode::Source },
        tls: config.tls.clone(),
        // A name that does not resolve is an outage like any other.
        require_nodes: false,
        // Only the collector that has a batch can know it for a repeat.
        connections: 1,
        shuffle: false,
        // A batch that gave up could be overtaken by the next.
        delivery_timeout: None,
        drop_timeout: Duration::ZERO,
        memory: 64 << 20,
        ..dp_uring::Config::new(Discovery::Static(config.to.clone()))
    });
    let sender = sender.map_err(|error| invalid(format!("cannot relay: {error}")))?;
    *reports.hint.lock() = Some(format!("no answer from {}", config.to.join(" or ")));
    let (places, streams, active, scratch) = Default::default();
    let waker = reports.clone().into();
    Ok(Box::new(Relay { places, streams, active, sender, reports, waker, scratch }))
}

impl Target for Relay {
    fn send(&mut self, job: &mut Job<'_>) -> Result<(), Fault> {
        let (group, name) = (job.entry.group, job.entry.stream);
        let place = match self.places.get(group).and_then(|streams| streams.get(name)) {
            Some(&place) => place,
            None => {
                let place = self.streams.len();
                self.streams.push(Stream::new(&self.sender, group, name, self.reports.clone())?);
                self.places.entry(group.to_owned()).or_default().insert(name.to_owned(), place);
                place
            }
        };
        let stream = &mut self.streams[place];
        if stream.is_untouched() {
            self.active.push(place);
        }
        stream.send(job, &mut self.scratch)
    }

    fn poll(&mut self) {
        let mut context = Context::from_waker(&self.waker);
        self.active.iter().for_each(|&place| self.streams[place].poll(&mut context));
    }

    fn end_round(&mut self) {
        self.active.drain(..).for_each(|place| self.streams[place].end_round());
    }

    fn tend(&mut self) {
        self.active.iter().for_each(|&place| self.streams[place].tend());
    }
}

impl Wake for Reports {
    fn wake(self: Arc<Self>) {
        self.arrived.notify_one();
    }
}
