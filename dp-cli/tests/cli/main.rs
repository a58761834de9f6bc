//! Runs the real `dp` binary in scratch directories.

mod admin;
mod basics;
mod bench;
mod config;
#[allow(dead_code)]
mod forward;
mod harness;
#[path = "../../../dp-uring/tests/support/pki.rs"]
mod pki;
mod read;
mod send;
mod serve;
mod wire;
