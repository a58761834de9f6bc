//! The server and the receiver over real sockets, each case on both reactors.

/// Makes two tests of each function, which takes the [`Io`](dp_uring::Io) to run on.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        mod uring { $(#[test] fn $case() { super::$case(dp_uring::Io::Uring) })* }
        mod epoll { $(#[test] fn $case() { super::$case(dp_uring::Io::Epoll) })* }
    };
}

#[path = "../support/alone.rs"]
mod alone;
mod captures;
mod client;
mod drain;
mod frames;
mod limits;
#[cfg(feature = "tls")]
#[path = "../support/pki.rs"]
mod pki;
mod process;
mod receiver;
mod rig;
mod security;
#[cfg(feature = "tls")]
mod tls;
#[path = "../../../dp-proto/tests/codec/vectors.rs"]
#[expect(dead_code, reason = "shared with the codec's tests")]
mod vectors;
