//! What stands for Kafka in a build without it.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use super::KafkaConfig;
use super::target::{Boxed, Reports};
use crate::config::invalid;

const ABSENT: &str = "this dp cannot forward to Kafka; build it with the feature `kafka`";

pub(super) fn check(_: &KafkaConfig) -> io::Result<()> {
    Err(invalid(ABSENT))
}

pub(super) fn start(_: &KafkaConfig, _: IpAddr, _: Arc<Reports>) -> io::Result<Boxed> {
    Err(invalid(ABSENT))
}
