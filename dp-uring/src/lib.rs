//! Apache InLong DataProxy sender and server for Linux, on io_uring or epoll.
//!
//! A [`Sender`] batches, compresses and delivers records, and gives each exactly one outcome.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use dp_uring::{Config, Route, Sender};
//!
//! let sender = Sender::start(Config::to("127.0.0.1:46801"))?;
//! let orders = sender.producer(Route::new("shop", "orders"))?;
//! orders.send(b"queued; a failure surfaces from flush or close")?;
//! orders.send_wait(b"acknowledged when this returns")?;
//! sender.close(Duration::from_secs(30))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The [`server`] module is the other end.

mod clock;
mod pem;
mod reactor;
pub mod receiver;
mod sender;
pub mod server;
#[cfg(feature = "testing")]
pub mod testing;
mod throttle;
mod tls;

pub use reactor::{Io, SocketOptions};
pub use sender::*;
pub use tls::{ClientTls, Identity, ServerTls};

#[cfg(doctest)]
#[doc = include_str!("../../docs/sender.md")]
struct SenderManual;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
