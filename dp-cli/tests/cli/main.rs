//! Runs the real `dp` binary in scratch directories.

mod basics;
#[allow(dead_code)]
mod harness;
mod read;
mod serve;
#[allow(dead_code)]
mod wire;
