//! The cases, and the programs that they start.

mod files;
mod forward;
mod latency;
mod log;
mod peers;
mod sender;
mod server;
mod soak;
mod tail;
mod worker;
mod worker_kafka;

use anyhow::Result;

use crate::lab::Lab;
use crate::{ack_server, delay};

type Case = fn(&Lab) -> Result<()>;
type Role = fn(&[String]) -> Result<()>;

#[rustfmt::skip]
pub(crate) const CASES: &[(&str, Case)] = &[
    ("sender", sender::against_snap),
    ("sender-corpora", sender::corpora),
    ("sender-calls", sender::calls),
    ("sender-threads", sender::threads),
    ("sender-options", sender::options),
    ("sender-delayed", sender::delayed),
    ("sender-round-trip", latency::round_trip),
    ("sender-idle", latency::idle),
    ("peers-send", peers::senders),
    ("peers-send-held-out", peers::senders_held_out),
    ("peers-round-trip", peers::round_trip),
    ("peers-collect-1", peers::collect_1),
    ("peers-collect-50", peers::collect_50),
    ("peers-kafka", peers::kafka),
    ("http", forward::http),
    ("relay", forward::relay),
    ("collect-small", server::small_frames),
    ("collect-large", server::large_frames),
    ("collect-corpora", server::corpora),
    ("collect-lockstep", server::lockstep),
    ("collect-streams", log::streams),
    ("read", log::read),
    ("start-up", log::start_up),
    ("connections", server::connections),
    ("receiver", server::receiver),
    ("worker", worker::throughput),
    ("worker-kafka", worker_kafka::run),
    ("worker-latency", worker::latency),
    ("worker-handover", worker::handover),
    ("consume", worker::consume),
    ("files", files::against_bare_loop),
    ("files-corpora", files::corpora),
    ("files-options", files::options),
    ("files-memory", files::memory),
    ("tail-latency", tail::latency),
    ("tail-idle", tail::idle),
    ("soak", soak::run),
];

#[rustfmt::skip]
pub(crate) const ROLES: &[(&str, Role)] = &[
    ("ack-server", ack_server::serve),
    ("bare-loop", files::bare_loop),
    ("delay", delay::relay),
    ("receiver", server::receive),
    ("worker", worker::role),
    ("beside-kafka", worker_kafka::compare),
    ("kafka-consumer", worker_kafka::consumer),
];
