//! The sender over real sockets, against the scripted server, each case on every driver.

/// Makes three tests of each function, which takes the [`Driver`](rig::Driver) to run on.
macro_rules! on_all {
    ($($case:ident),* $(,)?) => {
        on_all!(@ uring Uring $($case)*);
        on_all!(@ epoll Epoll $($case)*);
        on_all!(@ tokio_uring TokioUring $($case)*);
    };
    (@ $module:ident $driver:ident $($case:ident)*) => {
        mod $module { $(#[test] fn $case() { super::$case(crate::rig::Driver::$driver) })* }
    };
}

mod allocation;
#[path = "../support/alone.rs"]
mod alone;
mod calls;
mod discovery;
mod failures;
mod frames;
mod memory;
mod nodes;
mod order;
#[cfg(feature = "tls")]
#[path = "../support/pki.rs"]
mod pki;
mod process;
mod rig;
mod security;
#[cfg(feature = "tls")]
mod tls;
#[path = "../../../dp-proto/tests/codec/vectors.rs"]
#[expect(dead_code, reason = "shared with the codec's tests")]
mod vectors;
mod web;
