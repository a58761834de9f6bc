//! A durable Apache InLong DataProxy collector: log, consumer groups and forwarding.

#[allow(dead_code, unused_imports)]
pub mod log;
