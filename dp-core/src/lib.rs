//! Sans-I/O state machines for the Apache InLong DataProxy protocol.

#![no_std]
#![forbid(unsafe_code)]

mod backoff;
pub mod origin;
mod time;

pub use backoff::{Backoff, Jitter};
pub use time::{Instant, MAX_MILLIS, Millis};
