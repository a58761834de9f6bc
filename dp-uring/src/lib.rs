//! Apache InLong DataProxy sender and server for Linux, on io_uring or epoll.

mod pem;
#[allow(dead_code, unused_imports)]
mod reactor;
pub mod receiver;
mod sender;
pub mod server;
#[cfg(feature = "testing")]
pub mod testing;
mod throttle;
#[allow(dead_code, unused_imports)]
mod tls;

pub use reactor::{Io, SocketOptions};
pub use sender::*;
pub use tls::{ClientTls, Identity, ServerTls};
