//! The HTTP port and the forwarders. `interop/run` repeats the Kafka cases on a real broker.

mod config;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[path = "../../../dp-uring/tests/support/pki.rs"]
mod pki;
mod relay;
mod support;
