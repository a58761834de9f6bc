//! Runs the real `dp` binary in scratch directories.

mod admin;
mod basics;
mod bench;
mod config;
mod consume;
mod decode;
mod forward;
mod groups;
mod harness;
#[path = "../../../dp-uring/tests/support/pki.rs"]
mod pki;
mod read;
mod send;
mod serve;
mod tail;
#[path = "../../../dp-proto/tests/codec/vectors.rs"]
#[expect(dead_code, reason = "shared with the codec's tests")]
mod vectors;
mod wire;
