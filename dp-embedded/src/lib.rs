//! Apache InLong DataProxy client for firmware: no `std`, no allocator, no compare-and-swap.
//!
//! One [`Storage`] holds all the memory. Starting it gives a [`Client`], which takes records
//! whether or not there is a network, and a [`Driver`], which moves them: as a future with a
//! [`Runner`], or from a superloop with a [`Poller`].
//!
//! ```
//! use core::net::{IpAddr, Ipv4Addr, SocketAddr};
//!
//! use dp_embedded::{Boot, Config, Error, Runner, Storage};
//! use embassy_futures::select::{Either, select};
//! use embedded_nal_async::TcpConnect;
//! use static_cell::ConstStaticCell;
//! # fn uptime_ms() -> u32 { 0 }
//! # async fn sleep_ms(_: u32) {}
//!
//! const COLLECTOR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1)), 46801);
//! static CONFIG: Config = Config::new(&[COLLECTOR], "plant", "boiler", uptime_ms);
//!
//! // One node, four batches in flight, a queue of 8 KiB, frames of 1 KiB.
//! static STORAGE: ConstStaticCell<Storage<1, 4, 8192, 1024>> = ConstStaticCell::new(Storage::new());
//!
//! async fn report(network: impl TcpConnect, boot: Boot) -> Result<(), Error> {
//!     let (client, mut driver) = STORAGE.take().start(&CONFIG, boot).expect("a valid configuration");
//!     let readings = async {
//!         client.send(b"21.5").await?;
//!         client.send(b"21.7").await?;
//!         client.flush().await
//!     };
//!     let mut runner = Runner::new(&mut driver, &network);
//!     let Either::First(result) = select(readings, runner.run(sleep_ms)).await;
//!     result
//! }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `crypto` | `Encryption`: AES with the RSA key wrap |
//! | `defmt` | `defmt::Format` for every public type, and a log of connection events |

#![no_std]
#![forbid(unsafe_code)]

/// Logs through `defmt`, if that is on.
macro_rules! log {
    ($level:ident, $text:literal $(, $value:expr)*) => {{
        #[cfg(feature = "defmt")]
        defmt::$level!($text $(, $value)*);
        #[cfg(not(feature = "defmt"))]
        let _ = ($(&$value),*);
    }};
}

mod calendar;
mod client;
mod config;
mod driver;
#[cfg(feature = "crypto")]
mod encryption;
mod format;
mod inbox;
mod link;
mod poller;
mod queue;
mod runner;
mod state;
mod storage;

pub use client::{Client, Error, Stats};
pub use config::{Boot, Config, ConfigError};
pub use dp_core::{Backoff, Millis};
pub use dp_proto::{AckMode, AttrError, Code};
pub use driver::Driver;
#[cfg(feature = "crypto")]
pub use encryption::Encryption;
pub use poller::Poller;
pub use runner::Runner;
pub use storage::Storage;
pub use {embedded_io_async, embedded_nal, embedded_nal_async};
